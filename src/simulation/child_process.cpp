#include "simulation/child_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "io/files.hpp"

namespace difftree::detail {
namespace {

void close_pipe_end(int& descriptor) {
  if (descriptor >= 0) ::close(std::exchange(descriptor, -1));
}

}  // namespace

ChildProcess::Stream::~Stream() {
  close_pipe_end(read_end);
  close_pipe_end(write_end);
}

void ChildProcess::Stream::read_available_text() {
  std::array<char, 16'384> buffer{};
  // The bound lets the caller check its timeout while a program writes without pause.
  for (std::size_t total = 0; read_end >= 0 && total < kMaxCapturedBytes;) {
    const ssize_t count = ::read(read_end, buffer.data(), buffer.size());
    if (count == 0) close_pipe_end(read_end);
    if (count <= 0) break;
    text.append(buffer.data(), static_cast<std::size_t>(count));
    total += static_cast<std::size_t>(count);
  }
  if (text.size() > 2 * kMaxCapturedBytes) text.erase(0, text.size() - kMaxCapturedBytes);
}

ChildProcess::ChildProcess(std::vector<std::string> arguments) {
  for (Stream& stream : streams_) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_file_error("start", arguments[0]);
    stream.read_end = ends[0];
    stream.write_end = ends[1];
    ::fcntl(stream.read_end, F_SETFL, O_NONBLOCK);
  }
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, streams_[0].write_end, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, streams_[1].write_end, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error =
      ::posix_spawnp(&pid_, pointers[0], &actions, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  for (Stream& stream : streams_) close_pipe_end(stream.write_end);
  errno = error;
  if (error != 0) throw_file_error("start", arguments[0]);
}

ChildProcess::~ChildProcess() {
  if (exit_status_) return;
  ::kill(-pid_, SIGKILL);
  ::kill(pid_, SIGKILL);  // The child may be in another process group.
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool ChildProcess::append_poll_requests(std::vector<pollfd>& requests) const {
  const std::size_t count = requests.size();
  for (const Stream& stream : streams_) {
    if (stream.read_end >= 0) requests.push_back({stream.read_end, POLLIN, 0});
  }
  return requests.size() > count;
}

std::optional<int> ChildProcess::poll_exit_status() {
  int status = 0;
  // If SIGCHLD is ignored, waitpid fails after the exit, and the output alone decides.
  if (!exit_status_ && ::waitpid(pid_, &status, WNOHANG) != 0) exit_status_ = status;
  for (Stream& stream : streams_) stream.read_available_text();
  return exit_status_;
}

}  // namespace difftree::detail

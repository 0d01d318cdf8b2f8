#pragma once

#include <poll.h>
#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace difftree::detail {

/// A program in its own process group, with an empty standard input and captured output. The
/// destructor kills the group unless the program has exited.
class ChildProcess {
 public:
  /// Only the end of a longer stream is kept.
  static constexpr std::size_t kMaxCapturedBytes = std::size_t{1} << 20;

  /// Searches PATH for arguments[0]. Throws FileError if it cannot be started.
  explicit ChildProcess(std::vector<std::string> arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// Appends the streams that are still open. Returns false if there is none.
  bool append_poll_requests(std::vector<pollfd>& requests) const;
  /// Reads the available output without blocking. Returns the status of waitpid after the exit.
  std::optional<int> poll_exit_status();

  const std::string& standard_output() const { return streams_[0].text; }
  const std::string& standard_error() const { return streams_[1].text; }

 private:
  struct Stream {
    int read_end = -1;
    int write_end = -1;
    std::string text;

    Stream() = default;
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();
    void read_available_text();
  };

  std::array<Stream, 2> streams_;
  pid_t pid_ = 0;
  std::optional<int> exit_status_;
};

}  // namespace difftree::detail

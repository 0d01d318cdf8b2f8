#include "difftree/atomic_file.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <optional>
#include <tuple>
#include <utility>

#include "base/random.hpp"
#include "base/text.hpp"
#include "io/files.hpp"

namespace difftree {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kDefaultMode = 0666;

// Defers signals to this thread for as long as a temporary file has a name.
class SignalBlocker {
 public:
  SignalBlocker() {
    sigset_t all_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_BLOCK, &all_signals, &previous_mask_);
  }
  SignalBlocker(const SignalBlocker&) = delete;
  SignalBlocker& operator=(const SignalBlocker&) = delete;
  ~SignalBlocker() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

 private:
  sigset_t previous_mask_{};
};

// Returns N if `path` is an entry /proc/self/fd/N, under any name of that directory.
std::optional<int> parse_descriptor_path(const fs::path& path) {
  std::error_code error;
  if (fs::canonical(path.parent_path(), error) != fs::canonical("/proc/self/fd", error) || error) {
    return std::nullopt;
  }
  const std::string name = path.filename().string();
  int descriptor = -1;
  std::from_chars(name.data(), name.data() + name.size(), descriptor);
  return descriptor;
}

// Follows symbolic links, including a dangling one, up to a file or to a descriptor's entry.
fs::path resolve_links(const fs::path& path) {
  constexpr int kMaxLinkCount = 40;  // As in Linux.
  fs::path target = fs::path(".") / path;
  for (int link_count = 0; link_count <= kMaxLinkCount; ++link_count) {
    std::error_code error;
    const fs::path link = fs::read_symlink(target, error);
    if (error || parse_descriptor_path(target)) return target;
    target = target.parent_path() / link;
  }
  errno = ELOOP;
  detail::throw_file_error("write", path);
}

fs::path make_temporary_path(const fs::path& target) {
  return target.parent_path() /
         detail::format_string(".difftree-{:x}.tmp", detail::resolve_seed(std::nullopt));
}

// Opens a file without a name in the directory of `target`, which no signal can leave behind.
int open_anonymous_file(const fs::path& target) {
  const int descriptor =
      open(target.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kDefaultMode);
  if (descriptor >= 0) return descriptor;
  // Network file systems lack O_TMPFILE.
  const SignalBlocker blocker;
  const fs::path path = make_temporary_path(target);
  const int named_descriptor = open(path.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (named_descriptor >= 0) unlink(path.c_str());
  return named_descriptor;
}

// Gives `descriptor` the owner and permissions of `target`, if that exists, and syncs it.
bool finalize_file(int descriptor, const fs::path& target) {
  struct stat status{};
  if (stat(target.c_str(), &status) == 0) {
    // Only a privileged process may change the owner; a member of the group may still set that.
    if (fchown(descriptor, status.st_uid, status.st_gid) != 0) {
      std::ignore = fchown(descriptor, static_cast<uid_t>(-1), status.st_gid);
    }
    fchmod(descriptor, status.st_mode & 0777);
  }
  return fsync(descriptor) == 0;
}

// Creates `path` with the content of an anonymous file: by a link or, where that fails, a copy.
bool link_or_copy_file(int descriptor, const fs::path& path, const fs::path& target) {
  const std::string source = detail::format_string("/proc/self/fd/{}", descriptor);
  if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  const int copy = open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kDefaultMode);
  if (copy < 0) return false;
  off_t offset = 0;
  ssize_t count = finalize_file(copy, target) ? 1 : -1;
  while (count > 0) count = sendfile(copy, descriptor, &offset, std::size_t{1} << 30);
  const bool is_copied = count == 0 && fsync(copy) == 0;
  return close(copy) == 0 && is_copied;
}

// Makes a rename durable. Some file systems cannot sync a directory, which is not an error.
void sync_directory(const fs::path& directory) {
  const int descriptor = open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  const fs::path target = resolve_links(path_);
  const std::optional<int> open_descriptor = parse_descriptor_path(target);
  struct stat status{};
  const bool exists = stat(target.c_str(), &status) == 0;
  int descriptor = -1;
  if (open_descriptor) {
    // A duplicate shares the offset and the append mode that the shell's redirection set.
    descriptor = fcntl(*open_descriptor, F_DUPFD_CLOEXEC, 0);
  } else if (exists && !S_ISREG(status.st_mode)) {
    descriptor = open(target.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (exists ? access(target.c_str(), W_OK) == 0 : errno == ENOENT) {
    target_ = target;
    descriptor = open_anonymous_file(target);
  }
  if (descriptor < 0) detail::throw_file_error("write", path_);
  file_ = fdopen(descriptor, "w");
  if (file_ == nullptr) {
    close(descriptor);
    detail::throw_file_error("write", path_);
  }
}

AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
}

void AtomicFile::write(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), file_) != text.size()) {
    detail::throw_file_error("write", path_);
  }
}

void AtomicFile::commit() {
  if (std::fflush(file_) != 0) detail::throw_file_error("write", path_);
  if (target_.empty()) return;
  if (!finalize_file(fileno(file_), target_)) detail::throw_file_error("write", path_);
  const SignalBlocker blocker;
  const fs::path temporary_path = make_temporary_path(target_);
  if (!link_or_copy_file(fileno(file_), temporary_path, target_) ||
      std::rename(temporary_path.c_str(), target_.c_str()) != 0) {
    const int error_number = errno;
    unlink(temporary_path.c_str());
    errno = error_number;
    detail::throw_file_error("write", path_);
  }
  sync_directory(target_.parent_path());
}

void write_file_atomically(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace difftree

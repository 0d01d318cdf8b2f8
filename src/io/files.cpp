#include "io/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/text.hpp"

namespace difftree::detail {

void throw_file_error(std::string_view action, const std::filesystem::path& path) {
  const int error = errno;
  throw FileError(format_string("cannot {} '{}': {}", action, path.string(),
                                std::generic_category().message(error)),
                  error);
}

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(path_ == "-" ? STDIN_FILENO : open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw_file_error("read", path_);
}

InputFile::~InputFile() {
  if (path_ != "-") close(descriptor_);
}

std::size_t InputFile::read(char* buffer, std::size_t capacity) {
  for (;;) {
    const ssize_t count = ::read(descriptor_, buffer, capacity);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EINTR) throw_file_error("read", path_);
  }
}

std::size_t InputFile::size() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  InputFile file(path);
  const auto check_size = [&](std::size_t size) {
    require(size <= limit, "'{}' is larger than the limit of {} MiB", path.string(), limit >> 20);
  };
  std::string text;
  check_size(file.size());
  text.reserve(file.size());
  std::string block(std::size_t{1} << 16, '\0');
  while (const std::size_t count = file.read(block.data(), block.size())) {
    check_size(text.size() + count);
    text.append(block, 0, count);
  }
  return text;
}

}  // namespace difftree::detail

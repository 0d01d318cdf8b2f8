#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace difftree::detail {

/// Throws FileError from errno: "cannot ACTION 'PATH': REASON".
[[noreturn]] void throw_file_error(std::string_view action, const std::filesystem::path& path);

/// An open file, or standard input for the path "-".
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Reads what is available, up to `capacity` bytes, waiting for at least one. Returns 0 at end of
  /// file.
  std::size_t read(char* buffer, std::size_t capacity);
  /// In bytes; 0 if it is unknown, as for a pipe.
  std::size_t size() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Reads the whole file. Throws InvalidInput if it exceeds `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

}  // namespace difftree::detail

#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

namespace difftree {

/// Writes a temporary file that replaces `path` on commit(). Until then, and after any failure or
/// signal, an existing file is unchanged and no other file is left. It follows symbolic links and
/// keeps the permissions, and the owner and group if the process may set them. Devices, pipes and
/// open descriptors such as /dev/stdout are written directly. Failures throw FileError.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view text);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;  // path_ with links resolved; empty when writing directly.
  std::FILE* file_ = nullptr;
};

void write_file_atomically(const std::filesystem::path& path, std::string_view text);

}  // namespace difftree

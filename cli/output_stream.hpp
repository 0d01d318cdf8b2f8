#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "difftree/atomic_file.hpp"

namespace difftree::cli {

/// Whether `path` is "-" or a name of standard output.
bool is_standard_output(const std::string& path);

/// The destination of --output: standard output, or a file that commit() replaces atomically.
class OutputStream {
 public:
  explicit OutputStream(const std::string& path);

  void write(std::string_view text);
  void commit();

 private:
  std::optional<AtomicFile> file_;
};

}  // namespace difftree::cli

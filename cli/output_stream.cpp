#include "output_stream.hpp"

#include "console.hpp"

namespace difftree::cli {

bool is_standard_output(const std::string& path) {
  return path == "-" || path == "/dev/stdout" || path == "/dev/fd/1";
}

OutputStream::OutputStream(const std::string& path) {
  if (!is_standard_output(path)) file_.emplace(path);
}

void OutputStream::write(std::string_view text) {
  if (file_) {
    file_->write(text);
  } else {
    print_result(text);
    flush_results();
  }
}

void OutputStream::commit() {
  if (file_) file_->commit();
}

}  // namespace difftree::cli

#include "console.hpp"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "difftree/errors.hpp"

namespace difftree::cli {
namespace {

[[noreturn]] void throw_output_error() {
  const int error_number = errno;
  throw FileError("cannot write standard output: " + std::generic_category().message(error_number),
                  error_number);
}

}  // namespace

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) {
    throw_output_error();
  }
}

void flush_results() {
  if (std::fflush(stdout) != 0) throw_output_error();
}

void print_message(std::string_view text) {
  std::fflush(stdout);
  std::fwrite(text.data(), 1, text.size(), stderr);
  std::fputc('\n', stderr);
}

void print_warning(std::string_view text) {
  print_message("difftree: warning: " + std::string(text));
}

void print_notes(std::span<const std::string> notes) {
  for (const std::string& note : notes) print_message("difftree: note: " + note);
}

Control make_terminal_control(int threads) {
  return {threads, [bar = std::make_shared<ProgressBar>()](const Progress& progress) {
            bar->show(progress);
            return true;
          }};
}

}  // namespace difftree::cli

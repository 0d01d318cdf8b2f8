#pragma once

#include <span>
#include <string>
#include <string_view>

#include "difftree/control.hpp"

namespace difftree::cli {

/// Writes `text` to standard output.
void print_result(std::string_view text);
/// Throws FileError if standard output could not be written.
void flush_results();
/// Writes one line to standard error.
void print_message(std::string_view text);
void print_warning(std::string_view text);
void print_notes(std::span<const std::string> notes);

/// Draws a progress bar on a terminal, until the last copy of the result is destroyed.
Control make_terminal_control(int threads);

}  // namespace difftree::cli

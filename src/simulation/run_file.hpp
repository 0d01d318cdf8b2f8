#pragma once

// A CSV file of runs, with enough of its text to write it back in its own dialect.

#include <string>
#include <string_view>
#include <vector>

#include "difftree/simulator.hpp"

namespace difftree::detail {

inline constexpr std::string_view kFailureReasonColumn = "failure_reason";
inline constexpr std::size_t kMaxRunFileBytes = std::size_t{256} << 20;

struct RunFile {
  struct Row {
    std::vector<std::string> cells;  ///< One per name; empty for a comment or a blank line.
    std::string text;                ///< Of a comment or a blank line.
    std::size_t line_number = 0;
  };

  std::string description;  ///< For error messages.
  char separator = ',';
  char decimal_mark = '.';  ///< 0 if the file does not determine it.
  std::string preamble;     ///< The text above the header.
  std::vector<std::string> names;
  std::vector<Row> rows;
};

/// Empty text gives a file with a column for each input and no rows.
RunFile parse_run_file(std::string_view text, const InputSchema& inputs, std::string description);
RunTable extract_runs(const RunFile& file, const InputSchema& inputs);

/// The cell for the value of input `index`.
std::string format_input_cell(const RunFile& file, const InputSchema& inputs, std::size_t index,
                              double value);
/// The cell for a number; empty if it is not finite.
std::string format_number_cell(const RunFile& file, double value);
/// One line, with its line break.
std::string format_run_line(const RunFile& file, const std::vector<std::string>& cells);
std::string format_run_file(const RunFile& file);

}  // namespace difftree::detail

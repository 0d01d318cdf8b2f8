#pragma once

// CSV input and output. docs/command-line.md specifies the accepted dialects.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/dataset.hpp"
#include "difftree/matrix.hpp"

namespace difftree {

enum class DecimalMark {
  automatic,  ///< Inferred from the numbers. An ambiguous number is an error.
  point,      ///< 1,234 is 1234.
  comma,      ///< 1.234 is 1234.
};

struct TableOptions {
  /// Column names. If one list is empty, it is inferred as every other column that is not
  /// a row identifier or an annotation. An inferred input that is a function of the other inputs is
  /// an error.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  DecimalMark decimal_mark = DecimalMark::automatic;
  bool class_labels = false;  ///< The one named output holds labels, which may be text.
  int threads = 0;            ///< As in Control, for testing the inferred inputs.
  std::string encoding;       ///< A name that iconv accepts. Empty means UTF-8.
  std::string group_column;   ///< Optional. Its labels fill Table::groups.
  /// The names of the categorical inputs. If absent, they are the inputs that hold text.
  std::optional<std::vector<std::string>> categorical;
  /// The names of the integer inputs. If absent, fit_surrogate infers them.
  std::optional<std::vector<std::string>> integer;
  /// For the fitters other than fit_surrogate: no text column is inferred as an input, and a
  /// missing output is an error.
  bool numbers_only = false;
};

/// The columns that a fit uses.
struct Table {
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// Inputs, then outputs, then gradients if the file has a column "dOUTPUT/dINPUT" for each pair.
  /// A categorical input holds level indices, and a missing output is NaN.
  Matrix values;
  /// With `class_labels`: the labels in ascending order. The output then holds indices into them.
  std::vector<std::string> classes;
  /// Messages on the lines and columns that were skipped: titles, units, comments, text columns.
  std::vector<std::string> notes;
  /// For each row of `values`, the line of the file on which it starts, from 1.
  std::vector<std::size_t> line_numbers;
  /// With `group_column`: one index per row, equal where the labels are equal.
  std::vector<std::int64_t> groups;
  std::vector<CategoricalInput> categoricals;        ///< As in Dataset.
  std::optional<std::vector<std::size_t>> integers;  ///< As in Dataset.

  /// Views of `values`, which must outlive them.
  Dataset dataset() const&;
  Dataset dataset() && = delete;
};

/// Reads a file, or standard input for "-". A missing input, or a malformed number in a column that
/// is used, throws InvalidInput, naming the line and the column.
Table read_table(const std::filesystem::path& path, const TableOptions& options);
/// The same with a model's `inputs` and their levels, in place of `options.inputs`.
Table read_table(const std::filesystem::path& path, const InputSchema& inputs,
                 TableOptions options);

/// Streams named numeric columns in bounded memory, with the dialects and errors of read_table.
class TableReader {
 public:
  TableReader(const std::filesystem::path& path, std::span<const std::string> column_names,
              DecimalMark decimal_mark = DecimalMark::automatic, const std::string& encoding = {});
  /// Reads a model's inputs. A label becomes its level index, and an unknown one is an error.
  TableReader(const std::filesystem::path& path, const InputSchema& inputs,
              DecimalMark decimal_mark = DecimalMark::automatic, const std::string& encoding = {});
  ~TableReader();

  /// Reads up to `max_row_count` rows, with columns in the order of `column_names`. The result has
  /// no rows at the end of the file.
  Matrix read_rows(std::size_t max_row_count);
  /// As Table::notes, for the rows read so far.
  std::vector<std::string> get_notes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Splits one comma-separated row into unquoted cells. Throws InvalidInput if it is malformed.
std::vector<std::string> parse_csv_row(std::string_view row);

/// Appends `text` as one cell of a comma-separated row, quoted if necessary. Text that a
/// spreadsheet would evaluate as a formula is prefixed with an apostrophe.
void append_csv_text(std::string& output, std::string_view text);

}  // namespace difftree

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/labels.hpp"
#include "difftree/table.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/model_table.hpp"
#include "io/csv/row_reader.hpp"
#include "io/csv/text_cells.hpp"

namespace difftree {

struct TableReader::State {
  detail::RowReader reader;
  std::vector<std::size_t> columns;
  InputSchema inputs;  // Empty unless the columns are a model's inputs.
  std::vector<std::unordered_map<std::string, double>> level_by_cell;  // For each categorical.

  // A model's numeric input also accepts booleans.
  double read_number(std::size_t column) {
    if (!inputs.names.empty() && std::isnan(reader.try_read_number(column))) {
      if (const auto value = detail::parse_boolean_cell(reader.get_cell(column))) return *value;
    }
    return reader.read_number(column);
  }

  double read_level(const CategoricalInput& input, std::size_t column) {
    const std::string_view cell = reader.get_cell(column);
    const auto [entry, is_new] =
        level_by_cell[&input - inputs.categoricals.data()].try_emplace(std::string(cell));
    if (!is_new) return entry->second;
    std::string label = detail::unescape_cell(cell);
    if (!try_find_level(input, label) && !detail::is_long_digit_string(cell)) {
      const double number = reader.try_read_number(column);
      if (!std::isnan(number)) label = format_label(number);
    }
    reader.require_utf8("the label", label);
    try {
      return entry->second = static_cast<double>(find_level(inputs, input.index, label));
    } catch (const InvalidInput& error) {
      detail::throw_invalid_input("{}, line {}: {}", reader.file_name(), reader.line_number(),
                                  error.what());
    }
  }
};

TableReader::TableReader(const std::filesystem::path& path,
                         std::span<const std::string> column_names, DecimalMark decimal_mark,
                         const std::string& encoding)
    : state_(new State{{path, column_names, {decimal_mark, encoding, false}}}) {
  state_->columns = state_->reader.find_columns(column_names);
}

TableReader::TableReader(const std::filesystem::path& path, const InputSchema& inputs,
                         DecimalMark decimal_mark, const std::string& encoding)
    : TableReader(path, inputs.names, decimal_mark, encoding) {
  state_->inputs.names = inputs.names;
  state_->inputs.categoricals = inputs.categoricals;
  state_->level_by_cell.resize(inputs.categoricals.size());
}

TableReader::~TableReader() = default;

Matrix TableReader::read_rows(std::size_t max_row_count) {
  detail::RowReader& reader = state_->reader;
  const std::vector<std::size_t>& columns = state_->columns;
  std::vector<const CategoricalInput*> categoricals(columns.size());
  for (const CategoricalInput& input : state_->inputs.categoricals) {
    categoricals[input.index] = &input;
  }
  Vector values;
  std::size_t row_count = 0;
  for (; row_count < max_row_count && reader.read_row(); ++row_count) {
    for (std::size_t j = 0; j < columns.size(); ++j) {
      values.push_back(categoricals[j] == nullptr
                           ? state_->read_number(columns[j])
                           : state_->read_level(*categoricals[j], columns[j]));
    }
  }
  return {row_count, columns.size(), std::move(values)};
}

std::vector<std::string> TableReader::get_notes() const { return state_->reader.get_notes(); }

Table read_table(const std::filesystem::path& path, const InputSchema& inputs,
                 TableOptions options) {
  options.inputs = inputs.names;
  options.categorical.emplace();
  for (const CategoricalInput& input : inputs.categoricals) {
    options.categorical->push_back(inputs.names[input.index]);
  }
  Table table = detail::read_model_table(path, options, inputs);
  for (const CategoricalInput& input : table.categoricals) {
    Vector indices;
    for (const Label& label : input.levels) {
      std::string text = format_label(label);
      if (!try_find_level(*find_categorical(inputs, input.index), text) &&
          !detail::is_long_digit_string(text)) {
        if (const auto number = detail::parse_number(text, '.')) text = format_label(*number);
      }
      indices.push_back(static_cast<double>(find_level(inputs, input.index, text)));
    }
    for (std::size_t i = 0; i < table.values.rows(); ++i) {
      double& value = table.values(i, input.index);
      value = indices[static_cast<std::size_t>(value)];
    }
  }
  table.categoricals = inputs.categoricals;
  return table;
}

}  // namespace difftree

#include "io/csv/labels.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/text_cells.hpp"

namespace difftree::detail {
namespace {

std::string read_label(RowReader& reader, std::size_t column) {
  const std::string_view cell = reader.get_cell(column);
  if (is_long_digit_string(cell)) return std::string(cell);
  const double number = reader.try_read_number(column);
  if (!std::isnan(number)) return format_string("{}{}", number, cell.ends_with('%') ? "%" : "");
  if (is_missing_label(cell)) throw InvalidInput(reader.describe_cell_error(column));
  return unescape_cell(cell);
}

}  // namespace

std::size_t LabelEncoder::encode_cell(RowReader& reader, std::size_t column) {
  return indices_.try_emplace(read_label(reader, column), indices_.size()).first->second;
}

std::vector<std::string> LabelEncoder::sort_labels(Matrix& values, std::size_t column) const {
  std::vector<std::string> labels;
  labels.reserve(indices_.size());
  for (const auto& entry : indices_) labels.push_back(entry.first);
  const auto parse_label = [](const std::string& label) { return parse_number(label, '.'); };
  std::ranges::sort(labels);
  if (std::ranges::all_of(labels,
                          [&](const auto& label) { return parse_label(label).has_value(); })) {
    std::ranges::sort(labels, {},
                      [&](const auto& label) { return std::pair(parse_label(label), label); });
  }
  Vector rank(labels.size());
  for (std::size_t k = 0; k < labels.size(); ++k) rank[indices_.at(labels[k])] = k;
  for (std::size_t i = 0; i < values.rows(); ++i) {
    values(i, column) = rank[static_cast<std::size_t>(values(i, column))];
  }
  return labels;
}

}  // namespace difftree::detail

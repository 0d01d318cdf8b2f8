#include "io/csv/text_cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <optional>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/records.hpp"

namespace difftree::detail {
namespace {

// A boolean or an integer if the text spells one, and otherwise the text.
Label parse_text_label(const std::string& text) {
  if (const auto value = parse_boolean_cell(text)) return *value == 1;
  std::int64_t integer = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), integer);
  if (error == std::errc() && end == text.data() + text.size()) return integer;
  return text;
}

Label convert_number_to_label(double number) {
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return number;
  return static_cast<std::int64_t>(number);
}

// Whether the labels are all booleans or all numbers, given that there are numbers besides them if
// `has_numbers`.
bool have_common_type(const std::vector<Label>& labels, bool has_numbers) {
  const auto is_boolean = [](const Label& label) { return std::holds_alternative<bool>(label); };
  const auto is_integer = [](const Label& label) {
    return std::holds_alternative<std::int64_t>(label);
  };
  return std::ranges::all_of(labels, is_integer) ||
         (!has_numbers && std::ranges::all_of(labels, is_boolean));
}

// Converts the integers among `labels` to reals if any label is a real.
void promote_integer_labels(std::vector<Label>& labels) {
  const auto is_real = [](const Label& label) { return std::holds_alternative<double>(label); };
  if (std::ranges::none_of(labels, is_real)) return;
  for (Label& label : labels) {
    if (const auto* integer = std::get_if<std::int64_t>(&label)) {
      label = static_cast<double>(*integer);
    }
  }
}

}  // namespace

bool is_missing_label(std::string_view cell) {
  return is_missing(cell) && cell != "Na" && to_lower_case(cell) != "none";
}

bool is_long_digit_string(std::string_view cell) {
  constexpr std::size_t kExactDigits = std::numeric_limits<double>::digits10;
  return cell.size() > kExactDigits && std::ranges::all_of(cell, is_digit);
}

std::optional<double> parse_boolean_cell(std::string_view cell) {
  const std::string lower_case = to_lower_case(cell);
  if (lower_case != "true" && lower_case != "false") return std::nullopt;
  return lower_case == "true" ? 1.0 : 0.0;
}

void TextCells::add_number(std::size_t row, std::string_view cell) {
  if (code_by_spelling_.size() > limits::kLevels) return;
  const std::string_view digits = cell.substr(cell.starts_with('-') ? 1 : 0);
  const bool has_leading_zero = cell.size() > 1 && digits.front() == '0';
  if (!has_leading_zero && std::ranges::all_of(digits, is_digit) && !is_long_digit_string(digits)) {
    return;
  }
  const auto code = static_cast<std::int32_t>(code_by_spelling_.size());
  spelling_codes_.resize(row, kNumber);
  spelling_codes_.push_back(code_by_spelling_.try_emplace(std::string(cell), code).first->second);
}

void TextCells::set_code(std::size_t row, std::int32_t code) {
  codes_.resize(row, kNumber);
  codes_.push_back(code);
}

void TextCells::add_label(std::size_t row, std::string_view cell) {
  auto code = static_cast<std::int32_t>(code_by_label_.size());
  if (code_by_label_.size() <= limits::kLevels) {
    code = code_by_label_.try_emplace(unescape_cell(cell), code).first->second;
  }
  set_code(row, code);
}

void TextCells::add_missing(std::size_t row) { set_code(row, kMissing); }

std::size_t TextCells::count_missing() const { return std::ranges::count(codes_, kMissing); }

bool TextCells::has_only_timestamps() const {
  return std::ranges::all_of(code_by_label_, [](const auto& entry) {
    const std::string& label = entry.first;
    const auto is_date_separator = [](char c) { return c == '-' || c == '/' || c == '.'; };
    return label.find_first_not_of("0123456789-/.:+ TZAPM") == std::string::npos &&
           is_digit(label.front()) &&
           (std::ranges::count_if(label, is_date_separator) >= 2 ||
            (label.size() >= 4 && label.find(':') != std::string::npos));
  });
}

std::vector<Label> TextCells::encode_levels(MatrixView numbers, Vector& indices) const {
  std::vector<std::string> texts(code_by_label_.size());
  for (const auto& [text, code] : code_by_label_) texts[code] = text;
  std::vector<Label> labels(texts.size());
  std::ranges::transform(texts, labels.begin(), parse_text_label);
  const bool has_numbers =
      codes_.size() < numbers.rows() || std::ranges::count(codes_, kNumber) > 0;
  const bool is_text = keeps_spellings_ || !have_common_type(labels, has_numbers);
  const std::size_t first_spelling = labels.size();
  if (is_text) {
    labels.assign(texts.begin(), texts.end());
    labels.resize(first_spelling + code_by_spelling_.size());
    for (const auto& [text, code] : code_by_spelling_) labels[first_spelling + code] = text;
  }
  std::map<double, std::size_t> code_by_number;
  std::vector<std::size_t> codes(numbers.rows());
  for (std::size_t i = 0; i < codes.size() && labels.size() <= limits::kLevels; ++i) {
    if (get_code(i) != kNumber) {
      codes[i] = std::max(get_code(i), 0);
      continue;
    }
    if (is_text && i < spelling_codes_.size() && spelling_codes_[i] != kNumber) {
      codes[i] = first_spelling + spelling_codes_[i];
      continue;
    }
    const auto [entry, is_new] = code_by_number.try_emplace(numbers(i, 0), labels.size());
    codes[i] = entry->second;
    if (is_new) {
      const Label label = convert_number_to_label(numbers(i, 0));
      labels.push_back(is_text ? Label(format_label(label)) : label);
    }
  }
  if (labels.size() > limits::kLevels) return {};
  promote_integer_labels(labels);

  std::vector<Label> levels = labels;
  std::ranges::sort(levels);
  levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
  Vector ranks;
  for (const Label& label : labels) {
    ranks.push_back(static_cast<double>(std::ranges::lower_bound(levels, label) - levels.begin()));
  }
  indices.clear();
  for (const std::size_t code : codes) indices.push_back(code < ranks.size() ? ranks[code] : 0);
  return levels;
}

}  // namespace difftree::detail

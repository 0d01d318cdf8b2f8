#include "io/csv/row_identifiers.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace difftree::detail {
namespace {

// Splits "RunOrder", "run_order" or "Run order." into lower-case words.
std::vector<std::string> split_words(std::string_view name) {
  std::vector<std::string> words(1);
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool is_delimiter = std::string_view(" _-.:()[]").find(name[i]) != std::string_view::npos;
    const bool starts_word = i > 0 && std::islower(static_cast<unsigned char>(name[i - 1])) != 0 &&
                             std::isupper(static_cast<unsigned char>(name[i])) != 0;
    if (is_delimiter || starts_word) words.emplace_back();
    if (!is_delimiter) words.back() += name[i];
  }
  std::erase(words, "");
  for (std::string& word : words) word = to_lower_case(word);
  return words;
}

bool contains_any_word(std::span<const std::string> words,
                       std::initializer_list<std::string_view> keywords) {
  return std::ranges::find_first_of(words, keywords) != words.end();
}

}  // namespace

bool is_named_row_identifier(std::string_view name, MatrixView values) {
  // pandas and R write the index without a name; pandas reads it back as "Unnamed: 0".
  if (name.empty() || name.starts_with("Unnamed: ")) return true;
  const std::vector<std::string> words = split_words(name);
  if (contains_any_word(words, {"date", "datetime", "timestamp", "stamp", "datum"})) return true;
  const bool is_time = contains_any_word(words, {"time", "epoch", "unix", "ts"});
  const bool has_keyword =
      contains_any_word(words, {"id", "index", "idx", "run", "row", "trial", "sample", "experiment",
                                "exp", "case", "obs", "order", "no", "nr", "#"});
  if (!is_time && !has_keyword) return false;

  Matrix copy = values.copy();
  const VectorSpan numbers = copy.values();
  const bool is_ascending = std::ranges::is_sorted(numbers);
  std::ranges::sort(numbers);
  constexpr double kMinUnixTime = 5e8;  // 1985; no duration in seconds is as long.
  if (is_time && numbers.front() > kMinUnixTime) return true;
  // A refractive index or a sample mass is not an integer, and a catalyst's id repeats.
  if (!has_keyword || !std::ranges::all_of(numbers, [](double x) { return x == std::round(x); })) {
    return false;
  }
  const bool is_unique = std::ranges::adjacent_find(numbers) == numbers.end();
  const bool is_bare_keyword = std::ranges::all_of(words, [](const std::string& word) {
    return contains_any_word({&word, 1}, {"id", "index", "idx", "run", "row", "trial", "sample",
                                          "experiment", "exp", "case", "obs", "number", "#"});
  });
  if (is_bare_keyword) return true;
  // "run time" and "NO" may be unique integers too, but they are not also sorted or contiguous.
  const bool is_contiguous =
      numbers.back() - numbers.front() + 1 == static_cast<double>(numbers.size());
  return is_unique &&
         (is_contiguous || words.back() == "id" ||
          (is_ascending && contains_any_word({&words.back(), 1}, {"index", "no", "nr"})));
}

bool is_comment_name(std::string_view name) {
  return contains_any_word(split_words(name), {"comment", "comments", "note", "notes", "remark",
                                               "remarks", "description", "message"});
}

bool is_row_counter(MatrixView values) {
  constexpr std::size_t kMinRowCount = 12;
  if (values.rows() < kMinRowCount || (values(0, 0) != 0 && values(0, 0) != 1)) return false;
  for (std::size_t i = 1; i < values.rows(); ++i) {
    if (values(i, 0) != values(i - 1, 0) + 1) return false;
  }
  return true;
}

}  // namespace difftree::detail

#include "export/writers/identifiers.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxNameLength = 60;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Whether some LP or MPS reader parses the name as a keyword, or its prefix as a number.
bool is_reserved(std::string_view name) {
  static constexpr auto kKeywords = std::to_array<std::string_view>({"bin",
                                                                     "binaries",
                                                                     "binary",
                                                                     "bound",
                                                                     "bounds",
                                                                     "columns",
                                                                     "csection",
                                                                     "delayedrows",
                                                                     "e",
                                                                     "end",
                                                                     "endata",
                                                                     "free",
                                                                     "gen",
                                                                     "gencons",
                                                                     "general",
                                                                     "generals",
                                                                     "indicators",
                                                                     "int",
                                                                     "integer",
                                                                     "integers",
                                                                     "lazy",
                                                                     "lazycons",
                                                                     "marker",
                                                                     "max",
                                                                     "maximise",
                                                                     "maximize",
                                                                     "maximum",
                                                                     "min",
                                                                     "minimise",
                                                                     "minimize",
                                                                     "minimum",
                                                                     "name",
                                                                     "objname",
                                                                     "objsen",
                                                                     "objsense",
                                                                     "pwl",
                                                                     "pwlcon",
                                                                     "pwlobj",
                                                                     "qcmatrix",
                                                                     "qmatrix",
                                                                     "qsection",
                                                                     "quadobj",
                                                                     "ranges",
                                                                     "rhs",
                                                                     "rows",
                                                                     "scenario",
                                                                     "scenarios",
                                                                     "semi",
                                                                     "semicontinuous",
                                                                     "semis",
                                                                     "sos",
                                                                     "sos1",
                                                                     "sos2",
                                                                     "st",
                                                                     "subject",
                                                                     "such",
                                                                     "that",
                                                                     "to",
                                                                     "user",
                                                                     "usercuts"});
  const std::string lower = to_lower_case(name);
  if (lower.starts_with("inf") || lower.starts_with("nan")) return true;
  if (lower.size() > 1 && lower[0] == 'e' && (is_digit(lower[1]) || lower[1] == 'e')) return true;
  return std::ranges::find(kKeywords, lower) != kKeywords.end();
}

bool is_safe(std::string_view name) {
  return is_identifier(name) && name.size() <= kMaxNameLength && !is_reserved(name);
}

}  // namespace

std::string sanitize_identifier(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (result.size() == kMaxNameLength) break;
    if (is_letter(c) || is_digit(c)) {
      result += c;
    } else if (!result.empty() && result.back() != '_') {
      result += '_';
    }
  }
  if (result.ends_with('_')) result.pop_back();
  return result;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && is_letter(text[0]) &&
         std::ranges::all_of(text, [](char c) { return is_letter(c) || is_digit(c) || c == '_'; });
}

std::vector<std::string> make_solver_names(std::span<const std::string> inputs,
                                           std::span<const std::string> outputs) {
  std::vector<std::string> original_names(inputs.begin(), inputs.end());
  original_names.insert(original_names.end(), outputs.begin(), outputs.end());
  std::vector<std::string> names(original_names.size());
  std::map<std::string, int> last_suffix;  // Has a key for every reserved name.
  const auto reserve_name = [&](const std::string& name) {
    return last_suffix.emplace(name, 1).second;
  };
  for (std::size_t i = 0; i < original_names.size(); ++i) {
    if (is_safe(original_names[i]) && reserve_name(original_names[i])) names[i] = original_names[i];
  }
  for (std::size_t i = 0; i < original_names.size(); ++i) {
    if (!names[i].empty()) continue;
    const bool is_input = i < inputs.size();
    std::string stem = sanitize_identifier(original_names[i]);
    if (stem.empty())
      stem = format_string("{}{}", is_input ? 'x' : 'y', is_input ? i : i - inputs.size());
    if (!is_safe(stem)) stem.insert(0, is_input ? "x_" : "y_");
    names[i] = stem;
    while (!reserve_name(names[i])) names[i] = format_string("{}_{}", stem, ++last_suffix[stem]);
  }
  return names;
}

}  // namespace difftree::detail

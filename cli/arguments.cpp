#include "arguments.hpp"

#include <charconv>
#include <set>

#include "difftree/labels.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

double parse_bound_value(std::string_view text, const std::string& bound) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0.0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size(),
          "--bound {}: expected NAME=LO:HI, NAME=VALUE or LO:HI", quote_string(bound));
  return value;
}

}  // namespace

Argument make_model_argument(std::string& path) {
  return {"model", &path, "FILE", "A model file, or - for standard input", true};
}

Argument make_json_argument(bool& json) { return {"--json", &json, "", "Print one JSON object"}; }

Argument make_threads_argument(int& threads) {
  return {"--threads", &threads, "N", "Threads to use; 0 means every core"};
}

std::vector<std::string> split_names(const std::vector<std::string>& lists) {
  std::vector<std::string> names;
  for (const std::string& list : lists) {
    for (std::string& name : parse_csv_row(list)) {
      if (!name.empty()) names.push_back(std::move(name));
    }
  }
  return names;
}

void require_distinct_files(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code ignored_error;
    require(!std::filesystem::equivalent(output, input, ignored_error),
            "--output would overwrite the input file '{}'", input);
  }
}

Argument make_table_argument(std::string& path) {
  return {"data", &path, "FILE", "A CSV table, or - for standard input", true};
}

Argument make_decimal_argument(std::string& mark) {
  mark = "auto";
  return {"--decimal", &mark,
          "MARK",      "The table's decimal mark, if numbers such as 1,234 are ambiguous",
          false,       {"auto", "point", "comma"}};
}

DecimalMark parse_decimal_mark(const std::string& mark) {
  if (mark == "auto") return DecimalMark::automatic;
  return mark == "point" ? DecimalMark::point : DecimalMark::comma;
}

Argument make_encoding_argument(std::string& encoding) {
  return {"--encoding", &encoding, "NAME",
          "The table's encoding, such as windows-1252 or utf-16; UTF-8 by default"};
}

Argument make_bound_argument(std::vector<std::string>& bounds) {
  return {"--bound", &bounds, "NAME=LO:HI",
          "The range of an input, in place of its range in the data. NAME=VALUE fixes it, and "
          "LO:HI alone applies to every input. May be repeated"};
}

Bounds parse_bounds(const std::vector<std::string>& bounds) {
  Bounds parsed;
  for (const std::string& bound : bounds) {
    const std::size_t equals = bound.rfind('=');
    const bool has_name = equals != std::string::npos;
    const std::string_view range = std::string_view(bound).substr(has_name ? equals + 1 : 0);
    const std::size_t colon = range.find(':');
    const double lo = parse_bound_value(range.substr(0, colon), bound);
    const double hi =
        colon == std::string::npos ? lo : parse_bound_value(range.substr(colon + 1), bound);
    if (has_name) {
      parsed.columns.push_back({bound.substr(0, equals), lo, hi});
    } else {
      parsed.lo = {lo};
      parsed.hi = {hi};
    }
  }
  return parsed;
}

Bounds parse_bounds(const std::vector<std::string>& bounds, const Model& model) {
  std::vector<std::string> numeric_bounds;
  std::vector<ColumnBound> levels;
  std::set<std::size_t> bounded_indices;
  for (const std::string& bound : bounds) {
    // Both the name and the label may contain '='.
    std::optional<std::size_t> index;
    std::size_t equals = 0;
    while (!index && (equals = bound.find('=', equals + 1)) != std::string::npos) {
      index = find_categorical_index(model.inputs, std::string_view(bound).substr(0, equals));
    }
    if (!index) {
      numeric_bounds.push_back(bound);
      continue;
    }
    const auto level =
        static_cast<double>(find_level(model.inputs, *index, bound.substr(equals + 1)));
    require(bounded_indices.insert(*index).second,
            "--bound is repeated for the categorical input {}; to allow several levels, exclude "
            "each other level with --subject-to \"NAME != 'LABEL'\"",
            quote_string(model.inputs.names[*index]));
    levels.push_back({static_cast<std::int64_t>(*index), level, level});
  }
  Bounds parsed = parse_bounds(numeric_bounds);
  parsed.columns.insert(parsed.columns.end(), levels.begin(), levels.end());
  return parsed;
}

Argument make_domain_argument(std::string& domain) {
  domain = "auto";
  return {"--domain",
          &domain,
          "WHERE",
          "auto: the data domain, with --bound replacing the sides of its box; data: the same "
          "within the training box; box: the whole box",
          false,
          {"auto", "box", "data"}};
}

}  // namespace difftree::cli

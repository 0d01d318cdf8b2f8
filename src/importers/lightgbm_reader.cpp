// LightGBM's text format: a header of key=value lines, one such section for each tree, then the
// training parameters and the labels of pandas categories.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/text.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/limits.hpp"
#include "io/json.hpp"

namespace difftree {
namespace {

using detail::require;

// LightGBM replaces a value of at most this magnitude by 0. Its constant is a float.
constexpr double kLightgbmZero = 1e-35F;

// Removes the text up to the first `separator`, and returns it.
std::string_view take_token(std::string_view& text, char separator) {
  const std::string_view token = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(token.size() + 1, text.size()));
  return token;
}

std::vector<std::string_view> split_tokens(std::string_view text, char separator) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    if (const auto token = take_token(text, separator); !token.empty()) tokens.push_back(token);
  }
  return tokens;
}

template <class Number>
Number parse_lightgbm_number(std::string_view token, std::string_view key) {
  Number value{};
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
  if (error != std::errc() || end != token.data() + token.size()) {
    detail::throw_invalid_input("{} holds {}, which is not a valid number", key,
                                quote_string(token));
  }
  return value;
}

class LightgbmSection {
 public:
  void add_line(std::string_view line) {
    const std::string_view key = take_token(line, '=');
    values_[key] = line;
  }
  bool contains(std::string_view key) const { return values_.contains(key); }
  std::string_view get_text(std::string_view key) const {
    require(contains(key), "the line '{}=' is missing", key);
    return values_.at(key);
  }
  template <class Number>
  std::vector<Number> get_numbers(std::string_view key, std::size_t count) const {
    std::vector<Number> numbers;
    if (count == 0) return numbers;
    for (const std::string_view token : split_tokens(get_text(key), ' ')) {
      numbers.push_back(parse_lightgbm_number<Number>(token, key));
    }
    require(numbers.size() == count, "{} has {} entries, not {}", key, numbers.size(), count);
    return numbers;
  }
  std::size_t get_count(std::string_view key) const {
    return get_numbers<std::uint32_t>(key, 1)[0];
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

void read_lightgbm_objective(const LightgbmSection& header, ForeignEnsemble& ensemble) {
  if (!header.contains("objective")) return;  // A custom objective has no link.
  const std::vector<std::string_view> words = split_tokens(header.get_text("objective"), ' ');
  const std::string_view name = words.empty() ? "custom" : words.front();
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (is_one_of({"poisson", "gamma", "tweedie"})) {
    ensemble.link = OutputLink::exponential;
  } else if (is_one_of({"binary", "multiclassova", "cross_entropy"})) {
    ensemble.link = OutputLink::logistic;
  } else if (!is_one_of({"regression", "regression_l1", "huber", "fair", "quantile", "mape",
                         "lambdarank", "rank_xendcg", "custom"})) {
    detail::throw_invalid_input(
        "the objective {} is not supported: the link must be the identity, an exponential, a "
        "logistic function or a square",
        quote_string(name));
  } else if (std::ranges::count(words, "sqrt") > 0) {
    ensemble.link = OutputLink::signed_square;
  }
  for (std::string_view word : words) {
    if (take_token(word, ':') != "sigmoid") continue;
    ensemble.tree_weight *= parse_lightgbm_number<double>(word, "sigmoid");
  }
}

// An entry of feature_infos is "[lo:hi]", the codes of a categorical column, or "none" for a column
// that no tree could split.
void read_lightgbm_columns(const LightgbmSection& header, ForeignEnsemble& ensemble) {
  const std::size_t count = ensemble.column_count = header.get_count("max_feature_idx") + 1;
  const auto names = split_tokens(header.get_text("feature_names"), ' ');
  const auto infos = split_tokens(header.get_text("feature_infos"), ' ');
  require(names.size() == count && infos.size() == count,
          "feature_names and feature_infos must have max_feature_idx + 1 = {} entries", count);
  Box box{Vector(count), Vector(count)};
  bool has_box = true;
  for (std::size_t j = 0; j < count; ++j) {
    if (ensemble.column_names.empty() && names[j] != detail::format_string("Column_{}", j)) {
      ensemble.column_names.assign(names.begin(), names.end());
    }
    if (infos[j] == "none") {
      has_box = false;
    } else if (infos[j].starts_with('[') && infos[j].ends_with(']')) {
      std::string_view range = infos[j].substr(1, infos[j].size() - 2);
      box.lo[j] = parse_lightgbm_number<double>(take_token(range, ':'), "feature_infos");
      box.hi[j] = parse_lightgbm_number<double>(range, "feature_infos");
      has_box = has_box && std::isfinite(box.hi[j] - box.lo[j]);
    } else {
      Vector codes;
      for (const std::string_view token : split_tokens(infos[j], ':')) {
        codes.push_back(parse_lightgbm_number<std::int32_t>(token, "feature_infos"));
      }
      add_known_codes(ensemble, j, codes);
    }
  }
  if (has_box) ensemble.box = std::move(box);
}

// Returns the largest value that goes left. Bit 1 of `decision_type` is the direction of missing
// values, and bits 2 and 3 are 1 if zeros count as missing.
double resolve_lightgbm_threshold(double threshold, unsigned decision_type) {
  const bool is_zero_left = threshold >= 0;
  require(((decision_type >> 2) & 3) != 1 || is_zero_left == ((decision_type & 2) != 0),
          "zero_as_missing is not supported: it routes 0 apart from the values around it");
  if (threshold < -kLightgbmZero || threshold > kLightgbmZero || std::isnan(threshold)) {
    return threshold;
  }
  return is_zero_left ? kLightgbmZero : std::nextafter(-kLightgbmZero, -1.0);
}

// The codes in each bit set of a tree.
std::vector<std::vector<std::int64_t>> read_lightgbm_code_sets(const LightgbmSection& section) {
  const std::size_t count = section.get_count("num_cat");
  if (count == 0) return {};
  const auto offsets = section.get_numbers<std::uint32_t>("cat_boundaries", count + 1);
  require(std::ranges::is_sorted(offsets), "cat_boundaries is not ascending");
  const auto words = section.get_numbers<std::uint32_t>("cat_threshold", offsets.back());
  std::vector<std::vector<std::int64_t>> sets(count);
  for (std::size_t set = 0; set < count; ++set) {
    for (std::int64_t word = offsets[set]; word < offsets[set + 1]; ++word) {
      for (int bit = 0; bit < 32; ++bit) {
        if (((words[word] >> bit) & 1) != 0) sets[set].push_back(32 * (word - offsets[set]) + bit);
      }
    }
  }
  return sets;
}

std::vector<LinearTerms> read_lightgbm_terms(const LightgbmSection& section,
                                             std::size_t leaf_count) {
  const auto counts = section.get_numbers<std::uint32_t>("num_features", leaf_count);
  std::size_t total = 0;
  for (const std::size_t count : counts) total += count;
  const auto columns = section.get_numbers<std::size_t>("leaf_features", total);
  const auto coefficients = section.get_numbers<double>("leaf_coeff", total);
  std::vector<LinearTerms> terms(leaf_count - 1);
  std::ptrdiff_t first = 0;
  for (const std::ptrdiff_t count : counts) {
    terms.push_back({{columns.begin() + first, columns.begin() + first + count},
                     {coefficients.begin() + first, coefficients.begin() + first + count}});
    first += count;
  }
  return terms;
}

// The nodes are the splits, then the leaves.
ForeignTree read_lightgbm_tree(const LightgbmSection& section) {
  const std::size_t leaf_count = section.get_count("num_leaves");
  require(leaf_count > 0, "num_leaves is 0");
  const std::size_t split_count = leaf_count - 1, node_count = split_count + leaf_count;
  const bool is_linear = section.contains("is_linear") && section.get_count("is_linear") != 0;
  Vector values = section.get_numbers<double>(is_linear ? "leaf_const" : "leaf_value", leaf_count);
  values.insert(values.begin(), split_count, 0.0);
  const auto read_children = [&](std::string_view key) {
    std::vector<std::int64_t> nodes;
    for (const std::int64_t child : section.get_numbers<std::int32_t>(key, split_count)) {
      nodes.push_back(child < 0 ? static_cast<std::int64_t>(split_count) + ~child : child);
    }
    nodes.resize(node_count, -1);
    return nodes;
  };
  ForeignTree tree{.left = read_children("left_child"),
                   .right = read_children("right_child"),
                   .columns = section.get_numbers<std::int64_t>("split_feature", split_count),
                   .thresholds = section.get_numbers<double>("threshold", split_count),
                   .values = Matrix(node_count, 1, std::move(values))};
  tree.columns.resize(node_count);
  tree.thresholds.resize(node_count);
  if (is_linear) tree.terms = read_lightgbm_terms(section, leaf_count);
  const auto decision_types = section.get_numbers<std::uint32_t>("decision_type", split_count);
  auto code_sets = read_lightgbm_code_sets(section);
  if (!code_sets.empty()) tree.left_codes.resize(node_count);
  for (std::size_t split = 0; split < split_count; ++split) {
    double& threshold = tree.thresholds[split];
    if ((decision_types[split] & 1) == 0) {
      threshold = resolve_lightgbm_threshold(threshold, decision_types[split]);
      continue;
    }
    require(threshold >= 0 && threshold < static_cast<double>(code_sets.size()),
            "the categorical split {} refers to the missing bit set {}", split, threshold);
    tree.left_codes[split] = code_sets[static_cast<std::size_t>(threshold)];
  }
  return tree;
}

Label decode_pandas_label(const detail::Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (value.is_number()) return value.get<double>();
  require(value.is_string(), "pandas_categorical holds a label that is not text or a number");
  return value.get<std::string>();
}

// pandas_categorical lists the labels of each category column, but not its index. LightGBM treats
// the unordered ones as categorical and the ordered ones as numeric.
void read_lightgbm_trailer(std::string_view text, ForeignEnsemble& ensemble) {
  std::vector<std::size_t> declared_columns, coded_columns;
  while (!text.empty()) {
    std::string_view line = detail::trim_whitespace(take_token(text, '\n'));
    const std::string_view key = take_token(line, ':');
    if (key == "[categorical_feature" && line.find_first_not_of("0123456789, ]") == line.npos) {
      for (const auto token : split_tokens(detail::trim_whitespace(take_token(line, ']')), ',')) {
        declared_columns.push_back(parse_lightgbm_number<std::size_t>(token, key.substr(1)));
      }
    }
    if (key != "pandas_categorical") continue;
    for (const detail::Json& labels : detail::parse_json(line, "pandas_categorical")) {
      std::vector<Label>& decoded = ensemble.unassigned_labels.emplace_back();
      for (const detail::Json& label : labels) decoded.push_back(decode_pandas_label(label));
    }
  }
  for (const CodedColumn& column : ensemble.coded_columns) coded_columns.push_back(column.index);
  // Only the parameter lists a categorical column whose feature_infos is "none".
  const auto& columns =
      declared_columns.size() > coded_columns.size() ? declared_columns : coded_columns;
  if (columns.size() == ensemble.unassigned_labels.size()) assign_labels(ensemble, columns);
}

ForeignEnsemble read_lightgbm_sections(std::string_view text) {
  require(detail::trim_whitespace(take_token(text, '\n')) == "tree",
          "the first line is not 'tree'; use the file that Booster.save_model writes");
  // Reads the lines before the next "Tree=" or "end of trees".
  bool has_next_tree = false;
  const auto read_section = [&] {
    LightgbmSection section;
    while (true) {
      require(!text.empty(), "it is cut off before the line 'end of trees'");
      const std::string_view line = detail::trim_whitespace(take_token(text, '\n'));
      has_next_tree = line.starts_with("Tree=");
      if (has_next_tree || line == "end of trees") return section;
      section.add_line(line);
    }
  };
  const LightgbmSection header = read_section();
  ForeignEnsemble ensemble;
  const std::size_t m = header.get_count("num_tree_per_iteration");
  require(m >= 1 && m <= limits::kOutputs, "num_tree_per_iteration is {}, not in [1, {}]", m,
          limits::kOutputs);
  ensemble.base_scores.resize(m);
  read_lightgbm_objective(header, ensemble);
  read_lightgbm_columns(header, ensemble);
  while (has_next_tree) {
    const std::size_t index = ensemble.trees.size();
    const LightgbmSection section = read_section();
    try {
      ensemble.trees.push_back(read_lightgbm_tree(section));
    } catch (const InvalidInput& error) {
      detail::throw_invalid_input("tree {}: {}", index, error.what());
    }
    ensemble.trees.back().first_output = index % m;
  }
  if (header.contains("average_output") && !ensemble.trees.empty()) {
    ensemble.tree_weight *= static_cast<double>(m) / static_cast<double>(ensemble.trees.size());
  }
  read_lightgbm_trailer(text, ensemble);
  return ensemble;
}

}  // namespace

ForeignEnsemble read_lightgbm(std::string_view text) {
  try {
    return read_lightgbm_sections(text);
  } catch (const InvalidInput& error) {
    detail::throw_invalid_input("cannot import the LightGBM model: {}", error.what());
  }
}

}  // namespace difftree

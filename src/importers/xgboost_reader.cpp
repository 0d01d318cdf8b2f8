// XGBoost's model schema, in JSON or UBJSON. Its numbers are floats, and its parameters are
// strings.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/limits.hpp"
#include "importers/ubjson.hpp"
#include "models/output_link.hpp"

namespace difftree {
namespace {

using detail::Json;
using detail::require;

// XGBoost writes NaN and Infinity, which JSON lacks. A float cannot hold 1e99 either.
std::string replace_non_finite_tokens(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (bool is_in_string = false; !text.empty();) {
    const bool is_nan = text.starts_with("NaN");
    if (!is_in_string && (is_nan || text.starts_with("Infinity"))) {
      result += is_nan ? "null" : "1e99";
      text.remove_prefix(is_nan ? 3 : 8);
      continue;
    }
    is_in_string ^= text.front() == '"';
    const std::string_view unit = text.substr(0, text.front() == '\\' ? 2 : 1);
    result += unit;
    text.remove_prefix(unit.size());
  }
  return result;
}

Json parse_xgboost_document(std::string_view bytes) {
  require(detail::trim_whitespace(bytes).starts_with('{'),
          "it is not JSON or UBJSON; use the file that save_model('model.json') writes");
  // In UBJSON the first key starts with the type marker of its length.
  const bool is_binary = bytes.size() > 1 && std::string_view("iUIlL").find(bytes[1]) != bytes.npos;
  return is_binary ? detail::parse_ubjson(bytes)
                   : detail::parse_json(replace_non_finite_tokens(bytes), "the file");
}

const Json& get_xgboost_member(const Json& object, const char* key) {
  require(object.contains(key), "the key '{}' is missing", key);
  return object[key];
}

const std::string& get_xgboost_text(const Json& object, const char* key) {
  const Json& value = get_xgboost_member(object, key);
  require(value.is_string(), "'{}' must be a string", key);
  return value.get_ref<const std::string&>();
}

// A parameter is a string such as "3" or "[5E-1,2E0]".
template <class Number>
std::vector<Number> get_xgboost_parameter(const Json& object, const char* key) {
  std::string_view text = get_xgboost_text(object, key);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<Number> numbers;
  for (const char *next = text.data(), *last = next + text.size();; ++next) {
    const auto [end, error] = std::from_chars(next, last, numbers.emplace_back());
    require(error == std::errc() && (end == last || *end == ','), "'{}' is not a valid number",
            key);
    if (end == last) return numbers;
    next = end;
  }
}

std::size_t get_xgboost_count(const Json& object, const char* key, std::size_t default_count) {
  return object.contains(key) ? get_xgboost_parameter<std::uint32_t>(object, key).front()
                              : default_count;
}

// Empty if the key is absent.
const Json::array_t& get_xgboost_array(const Json& object, const char* key) {
  static const Json::array_t kEmptyArray;
  if (!object.contains(key)) return kEmptyArray;
  require(object[key].is_array(), "'{}' must be an array", key);
  return object[key].get_ref<const Json::array_t&>();
}

std::vector<std::int64_t> get_xgboost_integers(const Json& object, const char* key) {
  std::vector<std::int64_t> integers;
  for (const Json& value : get_xgboost_array(object, key)) {
    require(value.is_number_integer(), "'{}' must hold integers", key);
    integers.push_back(value.get<std::int64_t>());
  }
  return integers;
}

Vector get_xgboost_floats(const Json& object, const char* key) {
  Vector numbers;
  for (const Json& value : get_xgboost_array(object, key)) {
    require(value.is_number() || value.is_null(), "'{}' must hold numbers", key);
    numbers.push_back(value.is_null() ? NAN : static_cast<float>(value.get<double>()));
  }
  return numbers;
}

OutputLink get_xgboost_link(std::string_view objective) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, objective) > 0;
  };
  if (is_one_of({"count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"})) {
    return OutputLink::exponential;
  }
  if (is_one_of({"reg:logistic", "binary:logistic"})) return OutputLink::logistic;
  require(is_one_of({"reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:absoluteerror",
                     "reg:pseudohubererror", "reg:quantileerror", "binary:logitraw", "rank:ndcg",
                     "rank:pairwise", "rank:map"}),
          "the objective {} is not supported: the link must be the identity, an exponential or a "
          "logistic function",
          quote_string(objective));
  return OutputLink::identity;
}

// Integer labels are listed in "values". Text labels are its bytes, delimited by "offsets".
// For a pandas column, XGBoost counts the offsets in characters and truncates the bytes to that
// count. The file does not say whether that happened, so only ASCII labels are reliable.
std::vector<Label> read_xgboost_labels(const Json& encoding, const std::string& column_name) {
  const std::vector<std::int64_t> values = get_xgboost_integers(encoding, "values");
  if (!encoding.contains("offsets")) return {values.begin(), values.end()};
  const std::vector<std::int64_t> offsets = get_xgboost_integers(encoding, "offsets");
  require(std::ranges::all_of(values, [](std::int64_t byte) { return byte >= 0 && byte < 128; }),
          "the categorical column {} has non-ASCII labels, which XGBoost stores truncated; rename "
          "them in ASCII or use integer codes, and train again",
          column_name);
  std::vector<Label> labels;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    require(offsets[i - 1] >= 0 && offsets[i - 1] <= offsets[i] && offsets[i] <= std::ssize(values),
            "'offsets' of the category labels is out of range");
    labels.emplace_back(std::string(values.begin() + offsets[i - 1], values.begin() + offsets[i]));
  }
  return labels;
}

void read_xgboost_columns(const Json& learner, const Json& model, ForeignEnsemble& ensemble) {
  for (const Json& name : get_xgboost_array(learner, "feature_names")) {
    require(name.is_string(), "'feature_names' must hold strings");
    ensemble.column_names.push_back(name.get<std::string>());
  }
  const Json::array_t& types = get_xgboost_array(learner, "feature_types");
  const Json::array_t& encodings =
      get_xgboost_array(model.contains("cats") ? model["cats"] : model, "enc");
  for (std::size_t j = 0; j < types.size(); ++j) {
    if (types[j] != "c") continue;
    const std::string name = j < ensemble.column_names.size()
                                 ? quote_string(ensemble.column_names[j])
                                 : std::to_string(j);
    ensemble.coded_columns.push_back(
        {j, j < encodings.size() ? read_xgboost_labels(encodings[j], name) : std::vector<Label>()});
  }
}

// The listed codes go right, so these splits exchange their children.
void read_xgboost_code_sets(const Json& source, ForeignTree& tree) {
  const auto nodes = get_xgboost_integers(source, "categories_nodes");
  const auto offsets = get_xgboost_integers(source, "categories_segments");
  const auto sizes = get_xgboost_integers(source, "categories_sizes");
  const auto codes = get_xgboost_integers(source, "categories");
  require(offsets.size() == nodes.size() && sizes.size() == nodes.size(),
          "the arrays of its categorical splits differ in length");
  if (!nodes.empty()) tree.left_codes.resize(tree.left.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const auto node = static_cast<std::size_t>(nodes[i]);
    require(node < tree.left.size() && offsets[i] >= 0 && sizes[i] >= 0 &&
                sizes[i] <= std::ssize(codes) - offsets[i],
            "the categories of node {} are out of range", nodes[i]);
    if (tree.left[node] < 0) continue;
    tree.left_codes[node].emplace(codes.begin() + offsets[i],
                                  codes.begin() + offsets[i] + sizes[i]);
    std::swap(tree.left[node], tree.right[node]);
  }
}

ForeignTree read_xgboost_tree(const Json& source, double weight) {
  ForeignTree tree{.left = get_xgboost_integers(source, "left_children"),
                   .right = get_xgboost_integers(source, "right_children"),
                   .columns = get_xgboost_integers(source, "split_indices"),
                   .thresholds = get_xgboost_floats(source, "split_conditions")};
  const std::size_t node_count = tree.left.size();
  require(tree.right.size() == node_count && tree.thresholds.size() == node_count,
          "its arrays must have one entry for each of its {} nodes", node_count);
  const std::size_t width = std::max<std::size_t>(
      get_xgboost_count(get_xgboost_member(source, "tree_param"), "size_leaf_vector", 1), 1);
  // A scalar leaf's value is its split condition. A vector leaf's is a row of "leaf_weights",
  // indexed by its right child, or before version 3.2 a row of "base_weights".
  const bool has_leaf_rows = width > 1 && source.contains("leaf_weights");
  const Vector values =
      width == 1 ? tree.thresholds
                 : get_xgboost_floats(source, has_leaf_rows ? "leaf_weights" : "base_weights");
  require(width <= limits::kOutputs && node_count / 2 < values.size() / width + 1,
          "it has {} leaf values for {} nodes of {} outputs", values.size(), node_count, width);
  tree.values = Matrix(node_count, width);
  for (std::size_t node = 0; node < node_count; ++node) {
    // A row goes left if it is strictly below the split condition.
    tree.thresholds[node] = std::nextafter(tree.thresholds[node], -detail::kInfinity);
    if (tree.left[node] >= 0) continue;
    const std::size_t row = has_leaf_rows ? static_cast<std::size_t>(tree.right[node]) : node;
    require(row < values.size() / width, "leaf {} has no value", node);
    for (std::size_t k = 0; k < width; ++k) tree.values(node, k) = weight * values[row * width + k];
  }
  read_xgboost_code_sets(source, tree);
  return tree;
}

std::size_t count_xgboost_trees(const Json& learner, const Json& model, std::size_t output_count,
                                std::optional<bool> stops_at_best_iteration) {
  const std::size_t tree_count = get_xgboost_array(model, "trees").size();
  const Json& attributes = get_xgboost_member(learner, "attributes");
  if (!attributes.contains("best_iteration") ||
      !stops_at_best_iteration.value_or(attributes.contains("scikit_learn"))) {
    return tree_count;
  }
  const std::size_t round_count = get_xgboost_count(attributes, "best_iteration", 0) + 1;
  const std::vector<std::int64_t> offsets = get_xgboost_integers(model, "iteration_indptr");
  if (round_count < offsets.size()) return std::min<std::size_t>(offsets[round_count], tree_count);
  if (!offsets.empty()) return tree_count;
  const std::size_t parallel_tree_count =
      get_xgboost_count(get_xgboost_member(model, "gbtree_model_param"), "num_parallel_tree", 1);
  return std::min(round_count * output_count * parallel_tree_count, tree_count);
}

ForeignEnsemble read_xgboost_learner(const Json& learner,
                                     std::optional<bool> stops_at_best_iteration) {
  const Json& parameters = get_xgboost_member(learner, "learner_model_param");
  const Json& booster = get_xgboost_member(learner, "gradient_booster");
  const std::string& booster_name = get_xgboost_text(booster, "name");
  require(booster_name == "gbtree" || booster_name == "dart",
          "the booster {} is not supported, only 'gbtree' and 'dart'", quote_string(booster_name));
  const Json& model = get_xgboost_member(
      booster_name == "dart" ? get_xgboost_member(booster, "gbtree") : booster, "model");
  ForeignEnsemble ensemble{
      .column_count = get_xgboost_count(parameters, "num_feature", 0),
      .rounding = Float32Rounding::after_last_step,
      .link = get_xgboost_link(get_xgboost_text(get_xgboost_member(learner, "objective"), "name"))};
  read_xgboost_columns(learner, model, ensemble);

  const std::size_t m = std::max(get_xgboost_count(parameters, "num_target", 1),
                                 get_xgboost_count(parameters, "num_class", 0));
  const std::vector<float> base_outputs = get_xgboost_parameter<float>(parameters, "base_score");
  require(m <= limits::kOutputs, "it has {} outputs; the limit is {}", m, limits::kOutputs);
  require(base_outputs.size() == 1 || base_outputs.size() == m,
          "'base_score' has {} entries for {} outputs", base_outputs.size(), m);
  for (std::size_t k = 0; k < m; ++k) {
    ensemble.base_scores.push_back(
        detail::invert_link(ensemble.link, base_outputs[k % base_outputs.size()]));
  }

  require(model.contains("trees"), "the key 'trees' is missing");
  const Json::array_t& trees = get_xgboost_array(model, "trees");
  const std::vector<std::int64_t> outputs = get_xgboost_integers(model, "tree_info");
  const Vector weights = get_xgboost_floats(booster, "weight_drop");
  require(outputs.size() == trees.size() && (weights.empty() || weights.size() == trees.size()),
          "'tree_info' and 'weight_drop' must have one entry for each of {} trees", trees.size());
  const std::size_t tree_count = count_xgboost_trees(learner, model, m, stops_at_best_iteration);
  for (std::size_t index = 0; index < tree_count; ++index) {
    try {
      ensemble.trees.push_back(
          read_xgboost_tree(trees[index], weights.empty() ? 1.0 : weights[index]));
    } catch (const InvalidInput& error) {
      detail::throw_invalid_input("tree {}: {}", index, error.what());
    }
    ensemble.trees.back().first_output = static_cast<std::size_t>(outputs[index]);
  }
  return ensemble;
}

}  // namespace

ForeignEnsemble read_xgboost(std::string_view bytes, std::optional<bool> stops_at_best_iteration) {
  try {
    const Json document = parse_xgboost_document(bytes);
    return read_xgboost_learner(get_xgboost_member(document, "learner"), stops_at_best_iteration);
  } catch (const InvalidInput& error) {
    detail::throw_invalid_input("cannot import the XGBoost model: {}", error.what());
  }
}

}  // namespace difftree

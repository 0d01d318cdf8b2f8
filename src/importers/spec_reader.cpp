// Reads jax-ldt's version 1 spec; docs/spec.md describes the layout.

#include <algorithm>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/import.hpp"
#include "difftree/limits.hpp"
#include "io/json.hpp"
#include "models/affine_tree.hpp"
#include "models/conversions.hpp"

namespace difftree {
namespace {

using detail::Json;
using detail::require;
using detail::throw_invalid_input;

constexpr auto kMaxCount = static_cast<std::int64_t>(limits::kParameters);

const Json* find_field(const Json& object, const char* key) {
  const auto entry = object.find(key);
  return entry == object.end() || entry->is_null() ? nullptr : &*entry;
}

const Json& require_field(const Json& object, const char* key) {
  const Json* entry = find_field(object, key);
  require(entry != nullptr, "spec: '{}' is missing", key);
  return *entry;
}

const Json::array_t& read_list(const Json& value, std::string_view name, std::size_t size) {
  require(value.is_array(), "spec: '{}' must contain lists", name);
  require(value.size() == size, "spec: a list in '{}' has {} entries, not {}", name, value.size(),
          size);
  return value.get_ref<const Json::array_t&>();
}

std::int64_t read_integer(const Json& value, std::string_view name, std::int64_t lo,
                          std::int64_t hi) {
  require(value.is_number_integer(), "spec: '{}' contains a value that is not an integer", name);
  const auto rounded = value.get<double>();
  require(rounded >= static_cast<double>(lo) && rounded <= static_cast<double>(hi),
          "spec: '{}' contains {}, which is not between {} and {}", name, rounded, lo, hi);
  return value.get<std::int64_t>();
}

std::size_t read_count(const Json& object, const char* key, std::size_t limit) {
  return static_cast<std::size_t>(
      read_integer(require_field(object, key), key, 1, static_cast<std::int64_t>(limit)));
}

double read_number(const Json& value, std::string_view name) {
  require(value.is_number(), "spec: '{}' contains a value that is not a number", name);
  return value.get<double>();
}

Matrix read_matrix(const Json& value, std::string_view name, std::size_t rows, std::size_t cols) {
  Vector values;
  for (const Json& row : read_list(value, name, rows)) {
    for (const Json& entry : read_list(row, name, cols)) values.push_back(read_number(entry, name));
  }
  return {rows, cols, std::move(values)};
}

Label read_spec_label(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  return value.is_string() ? Label(value.get<std::string>()) : Label(read_number(value, "levels"));
}

// `columns` describes the inputs whose features are the inputs of `features`.
InputSchema restore_discrete_inputs(const Json& columns, InputSchema features) {
  require(columns.is_array(), "spec: 'inputs' must be a list");
  std::vector<std::string> names;
  std::vector<CategoricalInput> categoricals;
  std::size_t feature_count = 0;
  for (const Json& column : columns) {
    const Json& name = require_field(column, "name");
    require(name.is_string(), "spec: 'name' must be a string");
    if (const Json* levels = find_field(column, "levels")) {
      require(levels->is_array() && !levels->empty(), "spec: 'levels' must be a list of labels");
      categoricals.push_back({names.size(), {}});
      for (const Json& level : *levels)
        categoricals.back().levels.push_back(read_spec_label(level));
      feature_count += levels->size();
    } else {
      const Json* is_integer = find_field(column, "integer");
      if (is_integer != nullptr && *is_integer == true) features.integers.push_back(feature_count);
      ++feature_count;
    }
    names.push_back(name.get<std::string>());
  }
  require(feature_count == features.names.size(), "spec: 'inputs' describes {} features, not {}",
          feature_count, features.names.size());
  features.has_user_names = true;
  return collapse_categories(std::move(features), std::move(names), std::move(categoricals));
}

class SpecReader {
 public:
  explicit SpecReader(const Json& spec)
      : input_count_(read_count(spec, "n_features_in", limits::kInputs)),
        output_count_(read_count(spec, "n_targets", limits::kOutputs)),
        lifted_count_(read_count(spec, "n_features_transformed", limits::kParameters)),
        tree_(require_field(spec, "tree")),
        node_count_(read_count(tree_, "node_count", limits::kParameters)),
        extras_(find_field(spec, "difftree")) {
    require(node_count_ * input_count_ * output_count_ <= 2 * limits::kParameters,
            "spec: the tree exceeds the limit of {} parameters", limits::kParameters);
    read_directions(spec);
    std::int64_t leaf_count = 0;
    for (const Json& flag : read_node_list(tree_, "is_leaf")) {
      const bool is_leaf =
          flag.is_boolean() ? flag.get<bool>() : read_integer(flag, "is_leaf", 0, 1) == 1;
      leaf_ranks_.push_back(is_leaf ? leaf_count++ : -1);
    }
  }

  AffineTree read_tree() const {
    detail::AffineTreeBuilder builder(input_count_, output_count_);
    std::vector<bool> is_visited(node_count_, false);
    std::vector<std::size_t> pending{0};
    while (!pending.empty()) {
      const std::size_t node = pending.back();
      pending.pop_back();
      require(!is_visited[node], "spec: 'left' and 'right' reach node {} twice", node);
      is_visited[node] = true;
      if (leaf_ranks_[node] >= 0) {
        add_leaf(node, builder);
        continue;
      }
      builder.add_split(directions_.row(read_index("feature", node, lifted_count_)),
                        read_number(read_node_list(tree_, "threshold")[node], "threshold"),
                        static_cast<std::int64_t>(node));
      pending.push_back(read_index("right", node, node_count_));
      pending.push_back(read_index("left", node, node_count_));
    }
    const auto unvisited = std::find(is_visited.begin(), is_visited.end(), false);
    require(unvisited == is_visited.end(), "spec: 'left' and 'right' never reach node {}",
            unvisited - is_visited.begin());
    return std::move(builder).finish();
  }

  // Returns the ids in node order.
  std::vector<std::int64_t> read_leaf_ids() const {
    std::vector<std::int64_t> ids;
    for (std::size_t node = 0; node < node_count_; ++node) {
      if (leaf_ranks_[node] >= 0) ids.push_back(read_leaf_id(node));
    }
    return ids;
  }

  std::optional<Box> read_box() const {
    const Json* bounds = find_extra_field("bounds");
    if (bounds == nullptr) return std::nullopt;
    const Matrix sides = read_matrix(*bounds, "bounds", 2, input_count_);
    return Box{detail::to_vector(sides.row(0)), detail::to_vector(sides.row(1))};
  }

  const Json* find_extra_field(const char* key) const {
    return extras_ == nullptr ? nullptr : find_field(*extras_, key);
  }

 private:
  const Json::array_t& read_node_list(const Json& object, const char* key) const {
    return read_list(require_field(object, key), key, node_count_);
  }

  std::size_t read_index(const char* key, std::size_t node, std::size_t size) const {
    return static_cast<std::size_t>(read_integer(read_node_list(tree_, key)[node], key, 0,
                                                 static_cast<std::int64_t>(size) - 1));
  }

  void read_directions(const Json& spec) {
    if (const Json* transform = find_field(spec, "transform_matrix")) {
      const Matrix columns =
          read_matrix(*transform, "transform_matrix", input_count_, lifted_count_);
      directions_ = MatrixView(columns).transposed().copy();
      return;
    }
    require(lifted_count_ == input_count_, "spec: 'transform_matrix' is missing");
    directions_ = Matrix(input_count_, input_count_);
    for (std::size_t j = 0; j < input_count_; ++j) directions_(j, j) = 1;
  }

  void add_leaf(std::size_t node, detail::AffineTreeBuilder& builder) const {
    const Matrix parameters = read_matrix(read_node_list(tree_, "leaf_params")[node], "leaf_params",
                                          1 + lifted_count_, output_count_);
    Matrix slopes(output_count_, input_count_);
    for (std::size_t column = 0; column < lifted_count_; ++column) {
      for (std::size_t k = 0; k < output_count_; ++k) {
        const double weight = parameters(1 + column, k);
        if (weight != 0) detail::add_scaled(slopes.row(k), weight, directions_.row(column));
      }
    }
    Matrix covariance;
    if (find_extra_field("leaf_cov") != nullptr) {
      const Json& entry = read_node_list(*extras_, "leaf_cov")[node];
      if (!entry.is_null())
        covariance = read_matrix(entry, "leaf_cov", output_count_, output_count_);
    }
    builder.add_leaf(slopes.values(), parameters.row(0), covariance.values(), read_leaf_id(node));
  }

  std::int64_t read_leaf_id(std::size_t node) const {
    if (find_extra_field("leaf_index") == nullptr) return leaf_ranks_[node];
    return read_integer(read_node_list(*extras_, "leaf_index")[node], "leaf_index", 0, kMaxCount);
  }

  std::size_t input_count_;
  std::size_t output_count_;
  std::size_t lifted_count_;
  const Json& tree_;
  std::size_t node_count_;
  const Json* extras_;
  Matrix directions_;                     // (lifted, p): each lifted column as a form in x.
  std::vector<std::int64_t> leaf_ranks_;  // Per node: its index among the leaves, or -1.
};

void require_distinct(std::vector<std::int64_t> leaf_ids) {
  std::sort(leaf_ids.begin(), leaf_ids.end());
  const auto repeated = std::adjacent_find(leaf_ids.begin(), leaf_ids.end());
  if (repeated != leaf_ids.end())
    throw_invalid_input("spec: 'leaf_index' contains {} twice", *repeated);
}

Json parse_spec(std::string_view text) {
  require(text.size() <= limits::kModelFileBytes, "the spec is longer than the limit of {} bytes",
          limits::kModelFileBytes);
  Json spec = detail::parse_json(text, "the spec");
  require(spec.is_object(), "the spec must be a JSON object");
  require(!spec.contains("format") || spec.contains("n_features_in"),
          "this is a model file, not a spec; open it with load");
  const std::int64_t version =
      read_integer(require_field(spec, "version"), "version", 0, kMaxCount);
  require(version == 1, "spec: 'version' is {}, but only version 1 can be read", version);
  return spec;
}

}  // namespace

Model from_spec(std::string_view text) {
  const Json spec = parse_spec(text);
  const SpecReader reader(spec);
  Model model = detail::make_imported_model(reader.read_tree());
  model.inputs.box = reader.read_box();
  if (const Json* columns = reader.find_extra_field("inputs")) {
    model.inputs = restore_discrete_inputs(*columns, std::move(model.inputs));
  }
  require_distinct(model.get_tree()->leaf_ids);
  try {
    check_model(model);
  } catch (const InvalidInput& error) {
    throw_invalid_input("spec: {}", error.what());
  }
  return model;
}

std::int64_t leaf_from_binaries(std::string_view spec, VectorView z) {
  const Json parsed = parse_spec(spec);
  const std::vector<std::int64_t> ids = SpecReader(parsed).read_leaf_ids();
  require(z.size() == ids.size() && !z.empty(), "z has {} entries, but the spec has {} leaves",
          z.size(), ids.size());
  detail::require_finite("z", MatrixView::one_row(z));
  return ids[static_cast<std::size_t>(std::ranges::max_element(z) - z.begin())];
}

}  // namespace difftree

#include "sequential_design/design_space.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "problem/expression_evaluation.hpp"

namespace difftree {
namespace detail {
namespace {

void check_simulator_input(const SimulatorInput& input) {
  require(!trim_whitespace(input.name).empty(), "inputs: a name is empty");
  const std::string name = quote_string(input.name);
  if (!input.levels.empty()) {
    require(input.levels.size() <= limits::kLevels, "input {} has {} levels; the limit is {}", name,
            input.levels.size(), limits::kLevels);
    std::vector<std::string> labels;
    for (const Label& level : input.levels) {
      labels.emplace_back(trim_whitespace(format_label(level)));
      require(!labels.back().empty(), "input {} has an empty label", name);
    }
    const std::optional<std::string> repeated = find_repeated_name(labels);
    require(!repeated, "input {} lists the level {} twice", name,
            quote_string(repeated.value_or("")));
    return;
  }
  require(std::isfinite(input.hi - input.lo) && input.lo <= input.hi,
          "input {} must have a finite range with lo <= hi, got lo={} and hi={}", name, input.lo,
          input.hi);
  require(input.step >= 0, "input {} must have a step >= 0, got {}", name, input.step);
  require(input.step == 0 || (input.lo == std::round(input.lo) &&
                              std::max(std::abs(input.lo), std::abs(input.hi)) <= 1e12),
          "integer input {} must have whole bounds of magnitude at most 1e12, got lo={} and hi={}",
          name, input.lo, input.hi);
}

}  // namespace

DesignSpace::DesignSpace(std::vector<SimulatorInput> inputs, bool allow_log_scale)
    : inputs_(std::move(inputs)),
      schema_(make_input_schema(inputs_)),
      feature_offsets_(get_feature_offsets(schema_)) {
  for (SimulatorInput& input : inputs_) {
    double count = input.lo < input.hi ? kInfinity : 1.0;
    if (!input.levels.empty()) {
      count = static_cast<double>(input.levels.size());
    } else if (input.step > 0) {
      count = std::floor((input.hi - input.lo) / static_cast<double>(input.step)) + 1;
      input.hi = input.lo + (count - 1) * static_cast<double>(input.step);
    }
    value_counts_.push_back(count);
    is_log_scaled_.push_back(allow_log_scale && std::isinf(count) && input.lo > 0 &&
                             input.hi >= 1000 * input.lo);
  }
}

double DesignSpace::count_points() const {
  double count = 1.0;
  for (const double value_count : value_counts_) count *= value_count;
  return count;
}

std::size_t DesignSpace::count_free_inputs() const {
  return std::ranges::count_if(value_counts_, [](double count) { return count > 1; });
}

Box DesignSpace::make_relaxed_box(VectorView point) const {
  Box box{Vector(size(), 0.0), Vector(size(), 1.0)};
  for (std::size_t j = 0; j < size(); ++j) {
    if (is_categorical(j) || value_counts_[j] == 1) box.lo[j] = box.hi[j] = point[j];
  }
  return box;
}

double DesignSpace::encode_value(std::size_t j, double value) const {
  const SimulatorInput& input = inputs_[j];
  if (is_categorical(j)) return value;
  if (is_log_scaled_[j]) return std::log(value / input.lo) / std::log(input.hi / input.lo);
  // Earlier runs may have other values of an input that is now fixed.
  return (value - input.lo) /
         (input.lo < input.hi ? input.hi - input.lo : std::max(std::abs(input.lo), 1.0));
}

double DesignSpace::decode_value(std::size_t j, double coordinate, double& slope) const {
  const SimulatorInput& input = inputs_[j];
  if (!is_log_scaled_[j]) {
    slope = input.lo < input.hi ? input.hi - input.lo : std::max(std::abs(input.lo), 1.0);
    return coordinate == 1 && input.lo < input.hi ? input.hi : input.lo + slope * coordinate;
  }
  const double log_ratio = std::log(input.hi / input.lo);
  const double value = coordinate == 1 ? input.hi : input.lo * std::exp(log_ratio * coordinate);
  slope = log_ratio * value;
  return value;
}

Vector DesignSpace::encode_point(VectorView x) const {
  Vector point(size());
  for (std::size_t j = 0; j < size(); ++j) point[j] = encode_value(j, x[j]);
  return point;
}

Vector DesignSpace::decode_point(VectorView point) const {
  Vector x = to_vector(point);
  for (std::size_t j = 0; j < size(); ++j) {
    if (is_categorical(j)) continue;
    double slope = 0.0;
    const double value = decode_value(j, round_coordinate(j, point[j]), slope);
    // Adding 0 turns -0 into 0.
    x[j] =
        std::clamp(is_integer(j) ? std::round(value) : value, inputs_[j].lo, inputs_[j].hi) + 0.0;
  }
  return x;
}

bool DesignSpace::contains(VectorView x) const {
  for (std::size_t j = 0; j < size(); ++j) {
    const SimulatorInput& input = inputs_[j];
    if (is_categorical(j)) continue;
    // A spreadsheet keeps 15 digits.
    const double slack = 1e-12 * std::abs(x[j]);
    if (x[j] < input.lo - slack || x[j] > input.hi + slack) return false;
    if (is_integer(j) && std::fmod(x[j] - input.lo, static_cast<double>(input.step)) != 0) {
      return false;
    }
  }
  return true;
}

double DesignSpace::compute_quantile(std::size_t j, double level) const {
  if (std::isinf(value_counts_[j])) return level;
  const double index = std::min(std::floor(level * value_counts_[j]), value_counts_[j] - 1);
  return is_categorical(j) || index == 0 ? index : index / (value_counts_[j] - 1);
}

Vector DesignSpace::draw_point(Random& random) const {
  Vector point(size());
  for (std::size_t j = 0; j < size(); ++j) point[j] = compute_quantile(j, random.draw_uniform());
  return point;
}

double DesignSpace::round_coordinate(std::size_t j, double coordinate) const {
  if (is_categorical(j)) return coordinate;
  if (value_counts_[j] == 1) return 0.0;
  const double clamped = std::clamp(coordinate, 0.0, 1.0), last_index = value_counts_[j] - 1;
  return is_integer(j) ? std::round(clamped * last_index) / last_index : clamped;
}

double DesignSpace::compute_squared_distance(VectorView a, VectorView b) const {
  double sum = 0.0;
  for (std::size_t j = 0; j < a.size(); ++j) sum += std::min(square(a[j] - b[j]), 1.0);
  return sum;
}

double DesignSpace::compute_min_squared_distance(VectorView point,
                                                 std::span<const Vector> others) const {
  double minimum = kInfinity;
  for (const Vector& other : others) {
    minimum = std::min(minimum, compute_squared_distance(point, other));
  }
  return minimum;
}

bool DesignSpace::is_duplicate(VectorView point, std::span<const Vector> others) const {
  return std::ranges::any_of(others, [&](const Vector& other) {
    for (std::size_t j = 0; j < size(); ++j) {
      const double tolerance = std::isinf(value_counts_[j]) ? 1e-6 : 1e-14;
      if (std::abs(point[j] - other[j]) > tolerance) return false;
    }
    return true;
  });
}

double DesignSpace::evaluate(const Expression& expression, VectorView point, VectorView y,
                             VectorSpan gradient) const {
  Vector features(feature_offsets_.back());
  for (std::size_t j = 0; j < size(); ++j) {
    double slope = 0.0;
    if (is_categorical(j)) {
      features[feature_offsets_[j] + static_cast<std::size_t>(point[j])] = 1.0;
    } else {
      const double value = decode_value(j, point[j], slope);
      const bool is_whole = is_integer(j) && std::abs(value - std::round(value)) < 1e-9;
      features[feature_offsets_[j]] = is_whole ? std::round(value) : value;
    }
    if (!gradient.empty()) gradient[j] = slope;
  }
  if (gradient.empty()) return evaluate_expression(expression, features, y);
  Vector derivatives(features.size() + y.size());
  const double value = differentiate_expression(expression, features, y, derivatives);
  for (std::size_t j = 0; j < size(); ++j) {
    // An infinite slope, as of sqrt at 0, would stop a local search at a valid point.
    const double derivative = gradient[j] * derivatives[feature_offsets_[j]];
    gradient[j] = std::isfinite(derivative) ? derivative : 0.0;
  }
  std::ranges::copy(VectorView(derivatives).subspan(features.size()),
                    gradient.subspan(size()).begin());
  return value;
}

}  // namespace detail

InputSchema make_input_schema(const std::vector<SimulatorInput>& inputs) {
  detail::require(!inputs.empty() && inputs.size() <= limits::kSimulatorInputs,
                  "inputs must have between 1 and {} entries, got {}", limits::kSimulatorInputs,
                  inputs.size());
  InputSchema schema{.has_user_names = true};
  for (std::size_t j = 0; j < inputs.size(); ++j) {
    detail::check_simulator_input(inputs[j]);
    schema.names.push_back(inputs[j].name);
    if (!inputs[j].levels.empty()) {
      schema.categoricals.push_back({j, inputs[j].levels});
    } else if (inputs[j].step > 0) {
      schema.integers.push_back(j);
    }
  }
  const std::optional<std::string> repeated = detail::find_repeated_name(schema.names);
  detail::require(!repeated, "inputs: the name {} occurs twice",
                  quote_string(repeated.value_or("")));
  detail::require(schema.feature_count() <= limits::kInputs,
                  "the inputs have {} numeric columns and levels in total; the limit is {}",
                  schema.feature_count(), limits::kInputs);
  return schema;
}

}  // namespace difftree

#pragma once

// The search works on points (p,) in unit coordinates: a numeric input's range maps to [0, 1], and
// a categorical input holds the index of its level.

#include <cstddef>
#include <span>
#include <vector>

#include "base/random.hpp"
#include "difftree/problem.hpp"
#include "difftree/suggest.hpp"

namespace difftree::detail {

using Points = std::vector<Vector>;

class DesignSpace {
 public:
  /// With `allow_log_scale`, the coordinate of a real input whose range spans at least three
  /// decades is logarithmic.
  DesignSpace(std::vector<SimulatorInput> inputs, bool allow_log_scale);

  std::size_t size() const { return inputs_.size(); }
  const SimulatorInput& get_input(std::size_t j) const { return inputs_[j]; }
  const InputSchema& schema() const { return schema_; }
  bool is_categorical(std::size_t j) const { return !inputs_[j].levels.empty(); }
  bool is_integer(std::size_t j) const { return !is_categorical(j) && inputs_[j].step > 0; }
  bool is_log_scaled(std::size_t j) const { return is_log_scaled_[j]; }
  /// The number of values of input j: 1 if it is fixed, and infinite if it is real.
  double count_values(std::size_t j) const { return value_counts_[j]; }
  /// The product of count_values.
  double count_points() const;
  /// The number of inputs that are not fixed.
  std::size_t count_free_inputs() const;
  /// The distance between consecutive values of an integer input that is not fixed.
  double get_spacing(std::size_t j) const { return 1 / (value_counts_[j] - 1); }
  /// Bounds that fix the categorical and the fixed inputs at `point`, and leave the others free.
  Box make_relaxed_box(VectorView point) const;

  double encode_value(std::size_t j, double value) const;
  /// Neither rounds nor clamps. `slope` receives the derivative by the coordinate.
  double decode_value(std::size_t j, double coordinate, double& slope) const;
  Vector encode_point(VectorView x) const;
  /// The nearest valid inputs, in the user's units.
  Vector decode_point(VectorView point) const;
  /// Whether x, in the user's units, is within the ranges and on the integer grids.
  bool contains(VectorView x) const;

  /// The coordinate at this quantile, in [0, 1), of the uniform distribution on input j.
  double compute_quantile(std::size_t j, double level) const;
  Vector draw_point(Random& random) const;
  double round_coordinate(std::size_t j, double coordinate) const;

  /// Different levels of a categorical input are at distance 1.
  double compute_squared_distance(VectorView a, VectorView b) const;
  /// Infinite if there are no `others`.
  double compute_min_squared_distance(VectorView point, std::span<const Vector> others) const;
  /// Whether `point` equals one of `others`, to 1e-6 in each real coordinate.
  bool is_duplicate(VectorView point, std::span<const Vector> others) const;

  /// The value at `point` and the outputs y (m,). Unless `gradient` (p + m,) is empty, it receives
  /// the derivatives by the coordinates, then by y.
  double evaluate(const Expression& expression, VectorView point, VectorView y,
                  VectorSpan gradient = {}) const;

 private:
  std::vector<SimulatorInput> inputs_;
  InputSchema schema_;
  std::vector<std::size_t> feature_offsets_;
  Vector value_counts_;
  std::vector<bool> is_log_scaled_;
};

}  // namespace difftree::detail

#include "training/constrained/convex_parameterization.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {

ConvexParameterization::ConvexParameterization(const Net& net, std::vector<ConvexSum> sums,
                                               std::vector<bool> is_zero,
                                               std::vector<bool> is_convex, double smoothing)
    : sums_(std::move(sums)),
      is_zero_(std::move(is_zero)),
      is_convex_(std::move(is_convex)),
      smoothing_(smoothing),
      offsets_(net.weights.size()) {
  if (std::ranges::count(is_convex_, true) == 0 && sums_.empty()) return;
  const std::size_t affine_count = 1 + net.inputs();
  for (const Net::Layer& layer : net.layers()) {
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      ranges_.push_back(
          {layer.first_weight + unit * layer.sources + affine_count, layer.sources - affine_count});
    }
  }
  for (ConvexSum& sum : sums_) {
    std::erase_if(sum.units, [&](std::size_t unit) -> bool {
      return is_zero_[get_output_weight(sum.pivot, unit)];
    });
  }
}

double ConvexParameterization::combine_coefficients(const ConvexSum& sum, std::size_t unit) const {
  double total = 0.0;
  for (std::size_t k = 0; k < sum.outputs.size(); ++k) {
    total += sum.outputs[k] * coefficients_[get_output_weight(k, unit)];
  }
  return total;
}

double ConvexParameterization::compute_negative_part(std::size_t weight) const {
  const double coefficient = coefficients_[weight];
  return (std::sqrt(square(coefficient) + square(smoothing_)) - coefficient) / 2;
}

// Adds `factor` times the offset of `unit` to the entries of `target` from `first` on.
void ConvexParameterization::add_offset(Vector& target, std::size_t first, double factor,
                                        std::size_t unit) const {
  add_scaled(VectorSpan(target).subspan(first, ranges_[unit].count), factor,
             VectorView(offsets_).subspan(ranges_[unit].first));
}

void ConvexParameterization::update_offset(std::size_t reader) {
  if (!has_basis_function(reader)) return;
  const auto [first, count] = ranges_[reader];
  for (std::size_t unit = 0; unit < count; ++unit) {
    offsets_[first + unit] = is_zero_[first + unit] ? 0.0 : compute_negative_part(first + unit);
    add_offset(offsets_, first, offsets_[first + unit], unit);
  }
}

void ConvexParameterization::decompose_weights(VectorView weights) {
  coefficients_ = to_vector(weights);
  for (std::size_t reader = 0; reader < ranges_.size(); ++reader) {
    const auto [first, count] = ranges_[reader];
    for (std::size_t unit = count; unit-- > 0;) {
      add_offset(coefficients_, first, -coefficients_[first + unit], unit);
    }
    update_offset(reader);
  }
}

Vector ConvexParameterization::compute_parameters(VectorView weights, double min_coefficient) {
  decompose_weights(weights);
  Vector parameters = coefficients_;
  for (const ConvexSum& sum : sums_) {
    for (const std::size_t unit : sum.units) {
      parameters[get_output_weight(sum.pivot, unit)] =
          std::sqrt(std::max(combine_coefficients(sum, unit), min_coefficient));
    }
  }
  return parameters;
}

Matrix ConvexParameterization::compute_coefficient_forms(VectorView weights) {
  decompose_weights(weights);
  Matrix forms = identity(is_convex_.size());
  for (std::size_t reader = forms.rows(); reader-- > 0;) {
    if (!has_basis_function(reader)) continue;
    const auto [first, count] = ranges_[reader];
    for (std::size_t unit = 0; unit < count; ++unit) {
      add_scaled(forms.row(unit), -offsets_[first + unit], forms.row(reader));
    }
  }
  return forms;
}

const Vector& ConvexParameterization::compute_weights(VectorView parameters) {
  parameters_ = coefficients_ = to_vector(parameters);
  for (const ConvexSum& sum : sums_) {
    for (const std::size_t unit : sum.units) {
      double& pivot = coefficients_[get_output_weight(sum.pivot, unit)];
      const double root = std::exchange(pivot, 0.0);
      pivot = (square(root) - combine_coefficients(sum, unit)) / sum.outputs[sum.pivot];
    }
  }
  weights_ = coefficients_;
  for (std::size_t reader = 0; reader < ranges_.size(); ++reader) {
    const auto [first, count] = ranges_[reader];
    for (std::size_t unit = 0; unit < count; ++unit) {
      add_offset(weights_, first, coefficients_[first + unit], unit);
    }
    update_offset(reader);
  }
  return weights_;
}

// Reverse-mode differentiation of compute_weights, on a matrix with a row for each weight. For one
// column, `second_derivatives` can receive a diagonal bound on the curvature of the squares and the
// negative parts, which Gauss-Newton omits although it dominates near their minima.
void ConvexParameterization::backpropagate_rows(VectorSpan rows, Vector* second_derivatives) const {
  const std::size_t width = rows.size() / weights_.size();
  const auto slice = [width](VectorSpan matrix, std::size_t first, std::size_t count = 1) {
    return matrix.subspan(first * width, count * width);
  };
  Vector offset_rows(ranges_.empty() ? 0 : rows.size());
  for (std::size_t reader = ranges_.size(); reader-- > 0;) {
    const std::size_t first = ranges_[reader].first;
    for (std::size_t unit = ranges_[reader].count; unit-- > 0;) {
      const std::size_t w = first + unit;
      if (is_zero_[w]) continue;
      const WeightRange offset = ranges_[unit];
      const auto backpropagate_offset = [&](VectorSpan matrix, double factor) {
        add_scaled(slice(offset_rows, offset.first, offset.count), factor,
                   slice(matrix, first, offset.count));
        for (std::size_t source = 0; source < offset.count; ++source) {
          add_scaled(slice(matrix, w), offsets_[offset.first + source],
                     slice(matrix, first + source));
        }
      };
      backpropagate_offset(rows, coefficients_[w]);
      if (!has_basis_function(reader)) continue;
      const double negative_part = compute_negative_part(w);
      const double magnitude = 2 * negative_part + coefficients_[w];
      backpropagate_offset(offset_rows, negative_part);
      add_scaled(slice(rows, w), -negative_part / magnitude, slice(offset_rows, w));
      if (second_derivatives != nullptr)
        (*second_derivatives)[w] = std::abs(offset_rows[w]) / (2 * magnitude);
    }
  }
  for (auto sum = sums_.rbegin(); sum != sums_.rend(); ++sum) {
    for (const std::size_t unit : sum->units) {
      const std::size_t pivot = get_output_weight(sum->pivot, unit);
      scale(slice(rows, pivot), 1 / sum->outputs[sum->pivot]);
      for (std::size_t k = 0; k < sum->outputs.size(); ++k) {
        if (k == sum->pivot) continue;
        add_scaled(slice(rows, get_output_weight(k, unit)), -sum->outputs[k], slice(rows, pivot));
      }
      if (second_derivatives != nullptr) (*second_derivatives)[pivot] = 2 * std::abs(rows[pivot]);
      scale(slice(rows, pivot), 2 * parameters_[pivot]);
    }
  }
  for (std::size_t w = 0; w < is_zero_.size(); ++w) {
    if (is_zero_[w]) std::ranges::fill(slice(rows, w), 0.0);
  }
}

void ConvexParameterization::transform_curvature(Matrix& curvature, Vector gradient) const {
  const std::size_t count = curvature.rows();
  Vector diagonal(count);
  backpropagate_rows(gradient, &diagonal);
  for (std::size_t w = 0; w < count; ++w) {
    if (is_zero_[w]) diagonal[w] = curvature(w, w);
    for (std::size_t other = 0; other < w; ++other) curvature(other, w) = curvature(w, other);
  }
  backpropagate_rows(curvature.values(), nullptr);
  curvature = MatrixView(curvature).transposed().copy();
  backpropagate_rows(curvature.values(), nullptr);
  for (std::size_t w = 0; w < count; ++w) curvature(w, w) += diagonal[w];
}

}  // namespace difftree::detail

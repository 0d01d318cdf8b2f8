#include "certification/lipschitz/jacobian_bounds.hpp"

#include <algorithm>

#include "certification/lipschitz/slope.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

// With more inputs, rotating the basis costs more than the sweeps.
constexpr std::size_t kMaxRotatedInputs = 128;

// A linear upper bound on |t| for t in [lo, hi].
LinearBound compute_abs_chord(double lo, double hi) {
  const LinearBound half = compute_chord(lo, hi, 0.0);
  return {2 * half.slope - 1, 2 * half.offset + kEpsilon * std::max(-lo, hi)};
}

// Reflects the orthonormal rows of `basis` from `first` on, so that the others among them are
// orthogonal to `target`.
void reflect_basis(Matrix& basis, std::size_t first, VectorView target, Vector& work) {
  const std::size_t n = basis.cols();
  work.assign(2 * n, 0.0);
  const VectorSpan reflector(work.data(), n), image(work.data() + n, n);
  for (std::size_t i = first; i < n; ++i) reflector[i] = dot(basis.row(i), target);
  const double largest = max_abs(reflector);
  if (!(largest > 1e-300 && largest < 1e300)) return;
  scale(reflector, 1 / largest);
  reflector[first] += std::copysign(norm(reflector), reflector[first]);
  const double factor = 2 / dot(reflector, reflector);
  for (std::size_t i = first; i < n; ++i) add_scaled(image, reflector[i], basis.row(i));
  for (std::size_t i = first; i < n; ++i) add_scaled(basis.row(i), -factor * reflector[i], image);
}

}  // namespace

void SlopeRanges::update_ranges(const FlatNetwork& network, const Region& region) {
  for (Vector* values : {&lo, &hi, &middle}) values->resize(network.unit_count());
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    const double minimum = region.preactivations.lo[unit], maximum = region.preactivations.hi[unit];
    const double band = network.bands[unit];
    hi[unit] = evaluate_smooth_hinge_slope(maximum, band);
    lo[unit] = minimum >= band ? hi[unit] : evaluate_smooth_hinge_slope(minimum, band);
    middle[unit] = (lo[unit] + hi[unit]) / 2;
  }
}

void compute_jacobian(const FlatNetwork& network, VectorView slopes,
                      std::span<const std::size_t> free, Vector& adjoints, Matrix& jacobian) {
  if (jacobian.empty()) jacobian = Matrix(network.outputs.size(), free.size());
  adjoints.resize(network.value_count());
  for (std::size_t k = 0; k < network.outputs.size(); ++k) {
    expand_coefficients(network.outputs[k], adjoints);
    backpropagate_adjoints(network, slopes, adjoints);
    for (std::size_t j = 0; j < free.size(); ++j) jacobian(k, j) = adjoints[free[j]];
  }
}

JacobianBounds::JacobianBounds(const FlatNetwork& network, std::span<const std::size_t> free,
                               Norm norm, const Deadline& deadline, Monitor& monitor)
    : network_(network),
      free_(free),
      norm_(norm),
      directional_(network, free, deadline, monitor),
      lo_(network.outputs.size(), free.size()),
      hi_(lo_),
      directions_(1, free.size()) {}

void JacobianBounds::select_output_direction(VectorView weights) {
  directional_.set_outputs(weights);
  for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
    sensitivities_[unit] += directional_.get_sensitivity(unit);
  }
}

// Bounds the 1-norm of one output's gradient. Chords make it linear in the entries, which preserves
// their correlation.
double JacobianBounds::bound_max_norm(std::size_t output, double pruning_threshold) {
  weights_.assign(lo_.rows(), 0.0);
  weights_[output] = 1.0;
  select_output_direction(weights_);
  const VectorSpan lo = lo_.row(0), hi = hi_.row(0);
  directional_.compute_axis_ranges(lo, hi);
  double by_entries = 0.0, offset = 0.0;
  for (std::size_t j = 0; j < free_.size(); ++j) {
    const LinearBound line = compute_abs_chord(lo[j], hi[j]);
    by_entries += std::max(-lo[j], hi[j]);
    directions_(0, j) = line.slope;
    offset += line.offset;
  }
  if (by_entries <= pruning_threshold || free_.size() == 1) return by_entries;
  directional_.compute_ranges(directions_, lo.first(1), hi.first(1));
  return std::min(by_entries, hi[0] + offset);
}

double JacobianBounds::bound_one_norm(double pruning_threshold) {
  const std::size_t m = lo_.rows();
  for (std::size_t k = 0; k < m; ++k) {
    weights_.assign(m, 0.0);
    weights_[k] = 1.0;
    select_output_direction(weights_);
    directional_.compute_axis_ranges(lo_.row(k), hi_.row(k));
  }
  double largest = 0.0;
  for (std::size_t j = 0; j < free_.size(); ++j) {
    double column = 0.0, offset = 0.0;
    for (std::size_t k = 0; k < m; ++k) {
      const LinearBound line = compute_abs_chord(lo_(k, j), hi_(k, j));
      column += std::max(-lo_(k, j), hi_(k, j));
      weights_[k] = line.slope;
      offset += line.offset;
    }
    if (m > 1 && column > std::max(largest, pruning_threshold) &&
        !directional_.is_deadline_exceeded()) {
      directional_.set_outputs(weights_);
      std::ranges::fill(directions_.values(), 0.0);
      directions_(0, j) = 1.0;
      double lo = 0.0, hi = 0.0;
      directional_.compute_ranges(directions_, {&lo, 1}, {&hi, 1});
      column = std::min(column, hi + offset);
    }
    largest = std::max(largest, column);
  }
  return largest;
}

// The 2-norm is invariant under rotations. In the singular vectors of the midpoint Jacobian, it
// depends on only one entry's range to first order.
double JacobianBounds::bound_two_norm(const SlopeRanges& slopes) {
  const std::size_t m = lo_.rows(), n = free_.size();
  compute_jacobian(network_, slopes.middle, free_, adjoints_, centre_);
  const double largest = max_abs(centre_.values());
  if (largest > 1e-300) scale(centre_.values(), 1 / largest);
  const Matrix left =
      m > 1 && std::isfinite(largest)
          ? decompose_symmetric(multiply(centre_, MatrixView(centre_).transposed())).vectors
          : identity(m);
  const bool is_rotated = n > 1 && n <= kMaxRotatedInputs;
  if (is_rotated) {
    directions_ = identity(n);
    for (std::size_t i = 0; i < std::min(m, n - 1); ++i) {
      weights_.assign(n, 0.0);
      for (std::size_t k = 0; k < m; ++k) add_scaled(weights_, left(m - 1 - i, k), centre_.row(k));
      reflect_basis(directions_, i, weights_, adjoints_);
    }
  }
  for (std::size_t k = 0; k < m; ++k) {
    select_output_direction(left.row(k));
    if (is_rotated) {
      directional_.compute_ranges(directions_, lo_.row(k), hi_.row(k));
    } else {
      directional_.compute_axis_ranges(lo_.row(k), hi_.row(k));
    }
    for (std::size_t j = 0; j < n; ++j) hi_(k, j) = std::max(-lo_(k, j), hi_(k, j));
  }
  return compute_operator_norm(hi_, Norm::two);
}

double JacobianBounds::compute_bound(const Region& region, std::size_t output,
                                     const SlopeRanges& slopes, Relaxation& relaxation,
                                     double pruning_threshold) {
  directional_.set_region(region, slopes, relaxation);
  sensitivities_.assign(network_.unit_count(), 0.0);
  const double bound = norm_ == Norm::max   ? bound_max_norm(output, pruning_threshold)
                       : norm_ == Norm::one ? bound_one_norm(pruning_threshold)
                                            : bound_two_norm(slopes);
  return bound * (1 + 4 * network_.relative_round_off);
}

}  // namespace difftree::detail

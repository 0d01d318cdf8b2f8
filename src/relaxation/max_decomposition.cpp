#include "relaxation/max_decomposition.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace difftree::detail {
namespace {

// The memory is quadratic in the unit count. This covers limits::kConstrainedCoefficients.
constexpr std::size_t kMaxDecomposedUnitCount = 4'096;
// A coefficient below this fraction of the magnitude of its terms is 0.
constexpr double kCancellationTolerance = 1e-12;

}  // namespace

MaxDecomposition::MaxDecomposition(const FlatNetwork& network) : network_(network) {
  if (network.unit_count() > kMaxDecomposedUnitCount) return;
  for (const AffineFormView& preactivation : network.preactivations) {
    const Vector& coefficients = coefficients_.emplace_back(compute_coefficients(preactivation));
    Vector offset;
    for (std::size_t unit = 0; unit < coefficients.size(); ++unit) {
      if (coefficients[unit] >= 0) continue;
      offset.resize(unit + 1);
      offset[unit] = -coefficients[unit];
      add_scaled(VectorSpan(offset).first(offsets_[unit].size()), offset[unit], offsets_[unit]);
    }
    offsets_.push_back(std::move(offset));
  }
}

// One for each unit up to the last that `form` reads, by back-substitution.
Vector MaxDecomposition::compute_coefficients(const AffineFormView& form) const {
  const std::size_t p = network_.inputs;
  Vector coefficients(std::max(form.end(), p) - p), magnitudes(coefficients.size());
  for (std::size_t value = std::max(form.first, p); value < form.end(); ++value) {
    coefficients[value - p] = form.weights[value - form.first];
  }
  for (std::size_t unit = std::min(coefficients.size(), offsets_.size()); unit-- > 0;) {
    double& coefficient = coefficients[unit];
    if (std::abs(coefficient) <= kCancellationTolerance * magnitudes[unit]) {
      coefficient = 0.0;
      continue;
    }
    const Vector& offset = offsets_[unit];
    add_scaled(VectorSpan(coefficients).first(offset.size()), -coefficient, offset);
    add_scaled(VectorSpan(magnitudes).first(offset.size()), std::abs(coefficient), offset);
  }
  return coefficients;
}

Box MaxDecomposition::bound_adjoints(const AffineFormView& form) const {
  const std::size_t p = network_.inputs;
  Box adjoints{compute_coefficients(form), {}};
  adjoints.lo.resize(network_.unit_count());
  adjoints.hi = adjoints.lo;
  for (double& lo : adjoints.lo) lo = std::min(lo, 0.0);
  for (double& hi : adjoints.hi) hi = std::max(hi, 0.0);
  const bool is_decomposed = !coefficients_.empty();
  for (std::size_t unit = network_.unit_count(); unit-- > 0;) {
    const double lo = adjoints.lo[unit], hi = adjoints.hi[unit];
    const AffineFormView sources =
        is_decomposed ? AffineFormView{coefficients_[unit], p} : network_.preactivations[unit];
    for (std::size_t value = std::max(sources.first, p); value < sources.end(); ++value) {
      const double weight = sources.weights[value - sources.first];
      if (weight == 0) continue;
      const bool is_increasing = is_decomposed || weight > 0;
      adjoints.lo[value - p] += std::abs(weight) * (is_increasing ? lo : -hi);
      adjoints.hi[value - p] += std::abs(weight) * (is_increasing ? hi : -lo);
    }
  }
  return adjoints;
}

}  // namespace difftree::detail

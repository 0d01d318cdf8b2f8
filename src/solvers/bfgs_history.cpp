#include "solvers/bfgs_history.hpp"

#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {

bool BfgsHistory::add_step(Vector step, Vector gradient_change) {
  const double curvature = dot_simd(step, gradient_change);
  const double norm_product =
      std::sqrt(dot_simd(step, step)) * std::sqrt(dot_simd(gradient_change, gradient_change));
  if (!(curvature > 1e-10 * norm_product)) return false;
  if (!empty() && updates_.size() >= capacity_) updates_.erase(updates_.begin());
  updates_.push_back({std::move(step), std::move(gradient_change), curvature, 0.0});
  return true;
}

double BfgsHistory::estimate_inverse_curvature() const {
  const Update& last = updates_.back();
  return last.curvature / dot_simd(last.gradient_change, last.gradient_change);
}

void BfgsHistory::apply(VectorSpan direction,
                        const std::function<void(VectorSpan)>& apply_initial) {
  for (std::size_t i = updates_.size(); i-- > 0;) {
    Update& update = updates_[i];
    update.coefficient = dot_simd(update.step, direction) / update.curvature;
    add_scaled(direction, -update.coefficient, update.gradient_change);
  }
  apply_initial(direction);
  for (const Update& update : updates_) {
    add_scaled(direction,
               update.coefficient - dot_simd(update.gradient_change, direction) / update.curvature,
               update.step);
  }
}

}  // namespace difftree::detail

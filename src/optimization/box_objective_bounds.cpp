#include "optimization/box_objective_bounds.hpp"

#include <algorithm>

namespace difftree::detail {
namespace {

double sum_absolute_slopes(VectorView slopes) {
  double sum = 0.0;
  for (const double slope : slopes) sum += std::abs(slope);
  return sum;
}

}  // namespace

// A linear bound is its maximum - |slopes|_1 + slopes . v, for the inputs' variables v.
double BoxObjectiveBounds::solve_linear_bounds(NetworkZonotope& zonotope) {
  const VectorView bounds = zonotope.solve_queries();
  if (requirements_.empty()) return bounds[0];
  const std::size_t input_count = zonotope.get_view().input_count;
  slopes_.resize(input_count);
  program_.reset(Vector(input_count, -1.0), Vector(input_count, 1.0));
  for (std::size_t i = 1; i < bounds.size(); ++i) {
    const double limit = requirements_[i - 1].limit;
    if (bounds[i] < limit) return -kInfinity;
    const double slack = zonotope.fit_linear_bound(i, slopes_) - limit;
    const double radius = sum_absolute_slopes(slopes_);
    if (slack < 2 * radius) program_.add_at_least(slopes_, radius - slack);
  }
  const double maximum = zonotope.fit_linear_bound(0, slopes_);
  if (program_.maximize(slopes_) == LpStatus::infeasible) return -kInfinity;
  // The margins in the bounds exceed the round-off of these few sums.
  return std::min(bounds[0], maximum + program_.bound() - sum_absolute_slopes(slopes_));
}

Vector BoxObjectiveBounds::find_maximizer(NetworkZonotope& zonotope) {
  slopes_.resize(zonotope.get_view().input_count);
  zonotope.fit_linear_bound(0, slopes_);
  maximizer_.resize(slopes_.size());
  for (std::size_t j = 0; j < slopes_.size(); ++j) {
    maximizer_[j] = static_cast<float>(requirements_.empty() ? std::copysign(1.0, slopes_[j])
                                                             : program_.point()[j]);
  }
  return zonotope.compute_point(maximizer_);
}

// A negative coefficient counts less, because back-substitution removes part of its gap.
void BoxObjectiveBounds::add_branching_weights(const ZonotopeForm& form, double sign, double weight,
                                               const ZonotopeView& view) {
  if (!(form.radius > 0)) return;
  const double factor = sign * weight / form.radius;
  for (std::size_t i = view.input_count; i < view.variable_count; ++i) {
    const double coefficient = factor * form.coefficients[i];
    weights_[i] += static_cast<float>(std::max(coefficient, -coefficient / 2));
  }
}

BoxBound BoxObjectiveBounds::compute_bound(NetworkZonotope& zonotope,
                                           const AffineFormView& objective,
                                           std::span<const AffineConstraintView> constraints,
                                           double best_value) {
  forms_.assign(1, objective);
  for (const AffineConstraintView& constraint : constraints) forms_.push_back(constraint.form);
  const std::span<const ZonotopeForm> forms = zonotope.express_forms(forms_);
  for (const ZonotopeForm& form : forms) {
    if (!std::isfinite(form.value_size)) return {};
  }
  zonotope.add_query(forms[0], 1.0);
  requirements_.clear();
  for (std::size_t i = 1; i < forms.size(); ++i) {
    for (const double sign : {1.0, -1.0}) {
      const double limit = sign > 0 ? constraints[i - 1].lo : -constraints[i - 1].hi;
      if (sign * forms[i].centre - forms[i].radius >= limit) continue;
      requirements_.push_back({i, sign, limit});
      zonotope.add_query(forms[i], sign);
    }
  }
  const double bound =
      std::min(solve_linear_bounds(zonotope), zonotope.bound_by_intervals(objective));
  if (bound <= best_value) return {bound, std::nullopt};
  const double round_off =
      zonotope.get_kernel_round_off() * std::max(forms[0].radius, kMinFormRadius) +
      zonotope.get_form_round_off() * forms[0].value_size;

  zonotope.clip_box(0, best_value);
  for (std::size_t i = 0; i < requirements_.size(); ++i) {
    zonotope.clip_box(i + 1, requirements_[i].limit);
  }
  const ZonotopeView& view = zonotope.get_view();
  weights_.assign(round_up_to_lanes(view.variable_count), 0.0F);
  add_branching_weights(forms[0], 1.0, 1.0, view);
  for (const Requirement& requirement : requirements_) {
    add_branching_weights(forms[requirement.form], requirement.sign,
                          1 / static_cast<double>(requirements_.size()), view);
  }
  return {bound, zonotope.select_input(weights_),
          bound <= best_value + kRoundOffMultiple * round_off};
}

}  // namespace difftree::detail

#include "optimization/local_search.hpp"

#include <algorithm>

#include "geometry/affine_form.hpp"
#include "models/relu_network.hpp"
#include "problem/integer_variables.hpp"

namespace difftree::detail {
namespace {

constexpr int kMaxNewtonSteps = 10;
// Radii are fractions of the box's widths.
constexpr double kMinRadius = 1e-10;
constexpr double kFeasibleDistance = 1e-13;

}  // namespace

void LocalSearch::evaluate_point(const NetworkSubproblem& subproblem, VectorView x) {
  point_.evaluate(network_, x);
  std::size_t j = terms_.get_feature_count();
  auto definition = subproblem.definitions.begin();
  for (const AuxiliaryVariable& variable : terms_.get_variables()) {
    point_.values[j] = 0.0;
    point_.values[j] = variable.is_operand() ? (definition++)->form(point_.values)
                                             : terms_.evaluate_term(variable, point_.values);
    ++j;
  }
}

void LocalSearch::set_movable_box(const NetworkSubproblem& subproblem, VectorView x) {
  box_ = subproblem.box;
  fix_integer_variables(terms_.get_problem(), x, box_);
  for (std::size_t j = terms_.get_feature_count(); j < x.size(); ++j)
    box_.lo[j] = box_.hi[j] = x[j];
}

double LocalSearch::evaluate_objective(const NetworkSubproblem& subproblem, VectorView x) {
  evaluate_point(subproblem, x);
  return subproblem.objective(point_.values);
}

double LocalSearch::bound_round_off(const AffineFormView& form) const {
  double size = std::abs(form.bias);
  for (std::size_t i = 0; i < form.weights.size(); ++i) {
    size += std::abs(form.weights[i] * point_.values[form.first + i]);
  }
  return 8 * kEpsilon * size;
}

void LocalSearch::compute_unit_slopes(const NetworkSubproblem& subproblem, VectorView x) {
  evaluate_point(subproblem, x);
  slopes_.resize(network_.unit_count());
  for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
    slopes_[unit] = evaluate_smooth_hinge_slope(point_.preactivations[unit], network_.bands[unit]);
  }
}

VectorView LocalSearch::compute_gradient(const NetworkSubproblem& subproblem,
                                         const AffineFormView& form) {
  adjoints_.resize(network_.value_count());
  expand_coefficients(form, adjoints_);
  const std::span<const AuxiliaryVariable> variables = terms_.get_variables();
  auto definition = subproblem.definitions.end();
  for (std::size_t i = variables.size(); i-- > 0;) {
    const double adjoint = adjoints_[terms_.get_feature_count() + i];
    if (variables[i].is_operand()) --definition;
    if (adjoint == 0) continue;
    if (variables[i].is_operand()) {
      const VectorView weights = definition->form.weights;
      add_scaled(VectorSpan(adjoints_).first(weights.size()), adjoint, weights);
    } else {
      const PartialDerivatives partials = terms_.differentiate_term(variables[i], point_.values);
      adjoints_[variables[i].left] += adjoint * partials.left;
      adjoints_[variables[i].right] += adjoint * partials.right;
    }
    adjoints_[terms_.get_feature_count() + i] = 0.0;
  }
  if (form.end() > terms_.get_feature_count()) backpropagate_adjoints(network_, slopes_, adjoints_);
  return VectorView(adjoints_).first(network_.inputs);
}

// Returns the step radius that the most violated constraint requires, or 0 if none is violated.
double LocalSearch::linearize_constraints(const NetworkSubproblem& subproblem,
                                          bool strictly_feasible) {
  const std::size_t count = subproblem.constraints.size();
  if (normals_.rows() != count) normals_ = Matrix(count, network_.inputs);
  step_limits_.lo.resize(count);
  step_limits_.hi.resize(count);
  double distance = 0.0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto& [form, lo, hi] = subproblem.constraints[i];
    const VectorView normal = compute_gradient(subproblem, form);
    std::ranges::copy(normal, normals_.row(i).begin());
    const double value = form(point_.values), span = compute_range_width(normal, box_);
    double round_off = bound_round_off(form);
    for (std::size_t j = 0; j < normal.size(); ++j) {
      round_off += 2 * kEpsilon * std::abs(normal[j] * point_.values[j]);
    }
    const double tolerance = round_off + kFeasibleDistance * span;
    const double margin =
        strictly_feasible && span > 0 && hi - lo > 8 * tolerance ? 2 * tolerance : 0.0;
    step_limits_.lo[i] = lo + margin - value;
    step_limits_.hi[i] = hi - margin - value;
    const double violation = std::max(step_limits_.lo[i], -step_limits_.hi[i]);
    if (violation > tolerance) {
      distance = std::max(distance, span > 0 ? violation / span : kInfinity);
    } else {
      step_limits_.lo[i] = std::min(step_limits_.lo[i], 0.0);
      step_limits_.hi[i] = std::max(step_limits_.hi[i], 0.0);
    }
  }
  return distance;
}

// The LP's variables are the step, so that its tolerance shrinks with the radius.
void LocalSearch::build_step_lp(VectorView x, double radius) {
  step_box_ = box_;
  for (std::size_t j = 0; j < x.size(); ++j) {
    const double max_step = radius * (box_.hi[j] - box_.lo[j]);
    step_box_.lo[j] = std::max(box_.lo[j] - x[j], -max_step);
    step_box_.hi[j] = std::min(box_.hi[j] - x[j], max_step);
  }
  step_.reset(step_box_.lo, step_box_.hi);
  for (std::size_t i = 0; i < normals_.rows(); ++i) {
    step_.add_row(normals_.row(i), step_limits_.lo[i], step_limits_.hi[i]);
  }
}

void LocalSearch::apply_step(Vector& x) const {
  for (std::size_t j = 0; j < x.size(); ++j) {
    const double step = step_.point()[j], lo = box_.lo[j], hi = box_.hi[j];
    x[j] = step >= hi - x[j] ? hi : step <= lo - x[j] ? lo : std::clamp(x[j] + step, lo, hi);
  }
}

bool LocalSearch::restore_feasibility(const NetworkSubproblem& subproblem, Vector& x,
                                      bool strictly_feasible) {
  if (subproblem.constraints.empty()) return true;
  set_movable_box(subproblem, x);
  for (int iteration = 0; iteration < kMaxNewtonSteps; ++iteration) {
    compute_unit_slopes(subproblem, x);
    double radius = 1.5 * linearize_constraints(subproblem, strictly_feasible);
    if (radius == 0) return true;
    while (true) {
      monitor_.check_cancellation();
      build_step_lp(x, std::min(radius, 1.0));
      if (step_.maximize(compute_gradient(subproblem, subproblem.objective)) == LpStatus::optimal)
        break;
      if (!(radius < 1)) return false;
      radius *= 4;
    }
    apply_step(x);
  }
  return false;
}

// Adds a row for each plain unit that a step could switch, so that the linearisation is exact.
void LocalSearch::add_phase_constraints(double radius) {
  compute_preactivation_gradients(network_, slopes_, network_.unit_count(),
                                  preactivation_gradients_);
  phase_units_.clear();
  for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
    const VectorView normal = preactivation_gradients_.row(unit);
    const double value = point_.preactivations[unit];
    if (network_.bands[unit] > 0 || std::abs(value) > radius * compute_range_width(normal, box_))
      continue;
    phase_units_.push_back(unit);
    if (slopes_[unit] > 0) {
      step_.add_at_least(normal, std::min(-value, 0.0));
    } else {
      step_.add_at_most(normal, std::max(-value, 0.0));
    }
  }
}

double LocalSearch::improve_point(const NetworkSubproblem& subproblem, Vector& x, int steps) {
  set_movable_box(subproblem, x);
  double best = evaluate_objective(subproblem, x);
  double radius = is_curved_ ? 0.25 : 1.0;
  std::vector<std::pair<std::size_t, double>>
      crossings;  // (unit at its kink, slope to use in the next step)
  int failures = 0;
  for (int step = 0; step < steps && !deadline_.is_exceeded(); ++step) {
    monitor_.check_cancellation();
    compute_unit_slopes(subproblem, x);
    for (const auto& [unit, slope] : crossings) slopes_[unit] = slope;
    linearize_constraints(subproblem, false);
    build_step_lp(x, radius);
    add_phase_constraints(radius);
    if (step_.maximize(compute_gradient(subproblem, subproblem.objective)) != LpStatus::optimal)
      break;
    const double min_gain = bound_round_off(subproblem.objective);
    const bool is_ascent_step = step_.value() > min_gain;
    crossings.clear();
    for (std::size_t i = 0; i < phase_units_.size(); ++i) {
      if (step_.multiplier(normals_.rows() + i) == 0) continue;
      crossings.emplace_back(phase_units_[i], 1 - slopes_[phase_units_[i]]);
    }
    Vector next = x;
    apply_step(next);
    const double next_value = is_ascent_step && restore_feasibility(subproblem, next)
                                  ? evaluate_objective(subproblem, next)
                                  : -kInfinity;
    if (next_value > best + min_gain) {
      best = next_value;
      x = next;
      radius = std::min(1.5 * radius, 1.0);
      failures = 0;
    } else if (is_ascent_step && is_curved_ && radius > kMinRadius) {
      crossings.clear();
      radius /= 3;
    } else if (crossings.empty() || ++failures == 2) {
      break;
    }
  }
  return best;
}

}  // namespace difftree::detail

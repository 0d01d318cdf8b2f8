#include "relaxation/network_lp.hpp"

#include <algorithm>

#include "models/relu_network.hpp"

namespace difftree::detail {

void NetworkLp::add_directions(const AffineFormView& form, unsigned directions) {
  const unsigned reversed = (directions & kUp) << 1U | (directions & kDown) >> 1U;
  for (std::size_t i = 0; i < form.weights.size(); ++i) {
    const double weight = form.weights[i];
    directions_[form.first + i] |= weight > 0 ? directions : weight < 0 ? reversed : 0U;
  }
}

void NetworkLp::add_constraint_directions(std::span<const AffineConstraintView> constraints) {
  for (const AffineConstraintView& constraint : constraints) {
    if (std::isfinite(constraint.lo)) add_directions(constraint.form, kUp);
    if (std::isfinite(constraint.hi)) add_directions(constraint.form, kDown);
  }
  for (const UnitSplit& split : region_->splits) {
    add_directions(network_.preactivations[split.unit], split.above ? kUp : kDown);
  }
}

void NetworkLp::build_for_ranges(const Region& region, const Relaxation& relaxation,
                                 std::size_t units,
                                 std::span<const AffineConstraintView> constraints) {
  region_ = &region;
  relaxation_ = &relaxation;
  units_ = units;
  directions_.assign(network_.value_count(), kUp | kDown);
  build(constraints);
}

void NetworkLp::build_for_maximum(const Region& region, const Relaxation& relaxation,
                                  const AffineFormView& objective,
                                  std::span<const AffineConstraintView> constraints) {
  region_ = &region;
  relaxation_ = &relaxation;
  units_ = network_.unit_count();
  directions_.assign(network_.value_count(), 0);
  add_directions(objective, kUp);
  add_constraint_directions(constraints);
  for (std::size_t unit = units_; unit-- > 0;) {
    if (region.preactivations.hi[unit] <= -network_.bands[unit]) continue;
    add_directions(network_.preactivations[unit], directions_[network_.inputs + unit]);
  }
  build(constraints);
}

void NetworkLp::choose_variables() {
  box_ = region_->box;
  variables_.assign(units_, 0);
  for (std::size_t unit = 0; unit < units_; ++unit) {
    const double lo = region_->preactivations.lo[unit], hi = region_->preactivations.hi[unit];
    if (!network_.is_unstable(unit, lo, hi) || (directions_[network_.inputs + unit] & kDown) == 0)
      continue;
    variables_[unit] = box_.lo.size();
    box_.lo.push_back(evaluate_smooth_hinge(lo, network_.bands[unit]) * (1 - 4 * kEpsilon));
    box_.hi.push_back(evaluate_smooth_hinge(hi, network_.bands[unit]) * (1 + 4 * kEpsilon));
  }
}

NetworkLp::ConstantTerm NetworkLp::expand_form(const AffineFormView& form, double factor,
                                               VectorSpan coefficients) const {
  const std::size_t n = coefficients.size(), p = network_.inputs;
  std::ranges::fill(coefficients, 0.0);
  ConstantTerm constant_term{factor * form.bias, relaxation_->bound_round_off(form)};
  for (std::size_t source = form.first; source < form.end(); ++source) {
    const double weight = factor * form.weights[source - form.first];
    if (source < p) {
      coefficients[source] += weight;
    } else if (const std::size_t unit = source - p; variables_[unit] != 0) {
      coefficients[variables_[unit]] += weight;
    } else if (weight != 0 && region_->preactivations.hi[unit] > -network_.bands[unit]) {
      add_scaled(coefficients, weight, {&value_terms_[unit * n], n});
      constant_term.constant += weight * value_constants_[unit].constant;
      constant_term.error += std::abs(weight) * value_constants_[unit].error;
    }
  }
  return constant_term;
}

// Adds lo <= row_ . variables + terms <= hi.
void NetworkLp::add_row(double lo, double hi, ConstantTerm terms) {
  const auto round_outwards = [&](double side, double sign) {
    return side - terms.constant + sign * (terms.error + kEpsilon * std::abs(side));
  };
  program_.add_row(row_, round_outwards(lo, -1.0), round_outwards(hi, 1.0));
}

void NetworkLp::add_linear_bound(std::size_t unit, LinearBound line, bool above) {
  const std::size_t n = row_.size();
  for (std::size_t j = 0; j < n; ++j) row_[j] = -line.slope * preactivation_terms_[unit * n + j];
  row_[variables_[unit]] = 1.0;
  const ConstantTerm& preactivation = preactivation_constants_[unit];
  add_row(above ? -kInfinity : line.offset, above ? line.offset : kInfinity,
          {-line.slope * preactivation.constant, line.slope * preactivation.error});
}

void NetworkLp::build(std::span<const AffineConstraintView> constraints) {
  choose_variables();
  const std::size_t n = box_.lo.size();
  program_.reset(box_.lo, box_.hi);
  constraint_rows_.clear();
  row_.resize(n);
  value_terms_.assign(units_ * n, 0.0);
  preactivation_terms_.resize(units_ * n);
  value_constants_.assign(units_, {});
  preactivation_constants_.resize(units_);
  for (std::size_t unit = 0; unit < units_; ++unit) {
    const double lo = region_->preactivations.lo[unit], hi = region_->preactivations.hi[unit];
    const double band = network_.bands[unit];
    if (hi <= -band) continue;
    const VectorSpan terms(&preactivation_terms_[unit * n], n);
    const ConstantTerm preactivation = preactivation_constants_[unit] =
        expand_form(network_.preactivations[unit], 1.0, terms);
    const LinearBound chord = compute_chord(lo, hi, band);
    if (variables_[unit] == 0) {
      add_scaled({&value_terms_[unit * n], n}, chord.slope, terms);
      // The terms can be much larger than their sum, so the round-off is bounded by their
      // magnitudes.
      double size = std::abs(preactivation.constant);
      for (std::size_t j = 0; j < n; ++j) {
        size += std::abs(terms[j]) * std::max(-box_.lo[j], box_.hi[j]);
      }
      value_constants_[unit] = {
          chord.slope * preactivation.constant + chord.offset,
          chord.slope * (preactivation.error + network_.relative_round_off * size)};
      continue;
    }
    if ((directions_[network_.inputs + unit] & kUp) != 0) add_linear_bound(unit, chord, true);
    add_linear_bound(unit, compute_tangent(hi, band), false);
    if (band == 0) continue;
    if (lo > -band) add_linear_bound(unit, compute_tangent(lo, band), false);
    add_linear_bound(unit, compute_tangent((std::max(lo, -band) + std::min(hi, band)) / 2, band),
                     false);
  }
  for (const auto& [unit, threshold, above] : region_->splits) {
    add_constraint({network_.preactivations[unit], above ? threshold : -kInfinity,
                    above ? kInfinity : threshold});
  }
  for (const AffineConstraintView& constraint : constraints) add_constraint(constraint);
}

void NetworkLp::add_constraint(const AffineConstraintView& constraint) {
  constraint_rows_.push_back({constraint.form, program_.row_count()});
  add_row(constraint.lo, constraint.hi, expand_form(constraint.form, 1.0, row_));
}

double NetworkLp::bound_maximum(const AffineFormView& form, double sign) {
  const ConstantTerm constant_term = expand_form(form, sign, row_);
  if (program_.maximize(row_) == LpStatus::infeasible) return -kInfinity;
  const VectorView solution = program_.point();
  const std::size_t n = solution.size(), p = network_.inputs;
  values_.assign(network_.value_count(), 0.0);
  std::copy_n(solution.begin(), p, values_.begin());
  for (std::size_t unit = 0; unit < units_; ++unit) {
    values_[p + unit] = variables_[unit] != 0 ? solution[variables_[unit]]
                                              : dot({&value_terms_[unit * n], n}, solution) +
                                                    value_constants_[unit].constant;
  }
  const double bound = program_.bound() + constant_term.constant + constant_term.error;
  return bound + kEpsilon * (std::abs(bound) + std::abs(program_.bound()));
}

void NetworkLp::subtract_dual_terms(VectorSpan coefficients) const {
  for (const auto& [form, row] : constraint_rows_) {
    add_scaled(coefficients.subspan(form.first, form.weights.size()), -program_.multiplier(row),
               form.weights);
  }
}

bool NetworkLp::add_tangents() {
  const std::size_t before = program_.row_count();
  for (std::size_t unit = 0; unit < units_; ++unit) {
    const double band = network_.bands[unit];
    if (variables_[unit] == 0 || band == 0) continue;
    const double preactivation = network_.preactivations[unit](values_);
    const double violation =
        evaluate_smooth_hinge(preactivation, band) - values_[network_.inputs + unit];
    if (violation > 1e-11 * band + preactivation_constants_[unit].error) {
      add_linear_bound(unit, compute_tangent(preactivation, band), false);
    }
  }
  return program_.row_count() > before;
}

}  // namespace difftree::detail

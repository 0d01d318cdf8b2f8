// The problem's data, its scaling, and the proofs. The pivoting is in lp_simplex.cpp.

#include "solvers/lp.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace difftree::detail {
namespace {

// A solve whose duality gap exceeds this is repeated after a refactorisation.
constexpr double kMaxDualityGap = 1e-9;

// The power of two in (value, 2 value], for a normal value > 0.
double round_up_to_power_of_two(double value) {
  constexpr std::uint64_t kExponent = 0x7ffULL << 52;
  const double below = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & kExponent);
  return 2 * std::clamp(below, 0x1p-1000, 0x1p1000);
}

}  // namespace

void LinearProgram::reset(VectorView lo, VectorView hi) {
  const std::size_t n = lo.size();
  for (Vector* values : {&centre_, &unit_, &box_lo_, &box_hi_, &objective_, &duals_, &z_, &point_,
                         &entering_, &work_, &residual_}) {
    values->assign(n, 0.0);
  }
  feasible_ = false;
  coefficients_.clear();
  rows_.clear();
  ranges_.resize(n);
  for (std::size_t j = 0; j < n; ++j) {
    centre_[j] = lo[j] + (hi[j] - lo[j]) / 2;
    const double radius = std::max(hi[j] - centre_[j], centre_[j] - lo[j]);
    unit_[j] = radius > 0 ? round_up_to_power_of_two(radius) : 0.0;
    set_variable_bounds(j, lo[j], hi[j]);
  }
  reset_basis();
}

void LinearProgram::set_variable_bounds(std::size_t variable, double lo, double hi) {
  feasible_ = false;
  box_lo_[variable] = lo;
  box_hi_[variable] = hi;
  const double unit = unit_[variable], centre = centre_[variable];
  ranges_[variable] = unit > 0 ? Range{(lo - centre) / unit, (hi - centre) / unit} : Range{};
}

LinearProgram::Row LinearProgram::scale_form(VectorView a, double factor, VectorSpan scaled) const {
  Row row;
  double maximum = 0.0;
  for (std::size_t j = 0; j < a.size(); ++j) {
    scaled[j] = factor * a[j] * unit_[j];
    maximum = std::max(maximum, std::abs(scaled[j]));
    if (centre_[j] == 0) continue;
    row.shift += static_cast<long double>(a[j]) * centre_[j];
    row.magnitude += std::abs(a[j] * centre_[j]);
  }
  std::ranges::fill(scaled.subspan(a.size()), 0.0);
  row.unit = round_up_to_power_of_two(maximum > 0 ? maximum : std::max(row.magnitude, 0x1p-400));
  const double inverse_unit = 1 / row.unit;
  for (double& entry : scaled) {
    entry *= inverse_unit;
    row.max_activity += std::abs(entry);
  }
  row.max_activity *= 1 + 1e-9;
  return row;
}

std::size_t LinearProgram::add_row(VectorView a, double lo, double hi) {
  const std::size_t n = variable_count(), row = row_count();
  coefficients_.resize((row + 1) * n);
  rows_.push_back(scale_form(a, 1.0, VectorSpan(coefficients_).last(n)));
  store_column_entries(row);
  ranges_.emplace_back();
  set_row_bounds(row, lo, hi);
  return row;
}

void LinearProgram::set_row_bounds(std::size_t row, double lo, double hi) {
  feasible_ = false;
  const Row& form = rows_[row];
  // Arithmetic on an infinite long double is very slow on x86.
  const auto scaled = [&](double side) {
    return std::isinf(side) ? side : static_cast<double>(side - form.shift) / form.unit;
  };
  constexpr auto kShiftEpsilon = static_cast<double>(std::numeric_limits<long double>::epsilon());
  const double shift_error = (variable_count() + 1) * kShiftEpsilon * form.magnitude / form.unit;
  ranges_[variable_count() + row] = {scaled(lo), scaled(hi),
                                     shift_error + kEpsilon * form.max_activity};
}

void LinearProgram::truncate_rows(std::size_t count) {
  if (count >= row_count()) return;
  feasible_ = false;
  const std::size_t n = variable_count();
  for (std::size_t slot = 0; slot < n; ++slot) {
    if (vertex_.active[slot] < n + count) continue;
    // The basic variable with the largest pivot replaces the removed row in this slot.
    std::size_t best = 0;
    for (std::size_t i = 1; i < vertex_.basic.size(); ++i) {
      if (std::abs(vertex_.inverse[i * n + slot]) > std::abs(vertex_.inverse[best * n + slot])) {
        best = i;
      }
    }
    const std::size_t variable = vertex_.basic[best];
    express_constraint(variable);
    if (!(std::abs(entering_[slot]) > 0)) {
      reset_basis();
      break;
    }
    pivot(slot, variable);
  }
  rows_.resize(count);
  ranges_.resize(n + count);
  coefficients_.resize(count * n);
}

bool LinearProgram::has_infeasible_row() const {
  for (std::size_t row = 0; row < row_count(); ++row) {
    const Range& range = ranges_[variable_count() + row];
    const double max_activity = rows_[row].max_activity;
    if (std::max(range.lo, -max_activity) - std::min(range.hi, max_activity) >
        2 * range.rounding + kTolerance) {
      return true;
    }
  }
  return false;
}

LpStatus LinearProgram::solve(VectorView c, double sense) {
  const Row form = scale_form(c, sense, objective_);
  objective_unit_ = sense * form.unit;
  LpStatus status = LpStatus::infeasible;
  double scaled_bound = kInfinity;
  const bool may_be_feasible = feasible_ || !has_infeasible_row();
  if (feasible_) run_primal_simplex();
  for (int attempt = 0; attempt < 3 && may_be_feasible; ++attempt) {
    if (attempt == 1) refactor();
    if (attempt == 2) reset_basis();
    status = run_dual_simplex(form.max_activity > 0);
    if (status == LpStatus::infeasible) break;
    express_in_basis(objective_, duals_);
    residual_ = objective_;
    scaled_bound = std::min({scaled_bound, compute_proven_maximum(duals_), form.max_activity});
    if (status == LpStatus::optimal && scaled_bound - dot(objective_, z_) <= kMaxDualityGap) break;
    if (is_deadline_exceeded()) break;
  }
  feasible_ = status == LpStatus::optimal;
  store_solution(c);
  if (status == LpStatus::infeasible) {
    bound_ = -sense * kInfinity;
    return status;
  }
  const double offset = scaled_bound * objective_unit_;
  const double rounding = kEpsilon * (2 * form.magnitude + std::abs(offset));
  bound_ = static_cast<double>(form.shift + offset) + sense * rounding;
  return status;
}

void LinearProgram::store_solution(VectorView c) {
  for (std::size_t j = 0; j < variable_count(); ++j) {
    const double inside = std::clamp(centre_[j] + unit_[j] * z_[j], box_lo_[j], box_hi_[j]);
    point_[j] = z_[j] >= ranges_[j].hi ? box_hi_[j] : z_[j] > ranges_[j].lo ? inside : box_lo_[j];
  }
  value_ = dot(c, point_);
}

double LinearProgram::multiplier(std::size_t row) const {
  const auto found = std::ranges::find(vertex_.active, variable_count() + row);
  if (found == vertex_.active.end()) return 0.0;
  return duals_[static_cast<std::size_t>(found - vertex_.active.begin())] * objective_unit_ /
         rows_[row].unit;
}

// An upper bound on residual_ . z over the feasible set that holds for any weights on the active
// rows: the remaining residual is bounded over the box (Neumaier and Shcherbina).
double LinearProgram::compute_proven_maximum(VectorView weights) {
  const std::size_t n = variable_count();
  double total = 0.0, size = 0.0, rounding = 0.0;
  for (const double entry : residual_) size += std::abs(entry);
  for (std::size_t slot = 0; slot < n; ++slot) {
    const std::size_t constraint = vertex_.active[slot];
    const double weight = weights[slot];
    if (constraint < n || weight == 0) continue;
    const Range range = get_finite_range(constraint);
    add_scaled(residual_, -weight, get_coefficients(constraint - n));
    total += weight * (weight > 0 ? range.hi : range.lo);
    size += std::abs(weight) * rows_[constraint - n].max_activity;
    rounding += std::abs(weight) * range.rounding;
  }
  for (std::size_t j = 0; j < n; ++j) {
    total += residual_[j] * (residual_[j] > 0 ? ranges_[j].hi : ranges_[j].lo);
  }
  const double bound = total + rounding + (n + 2 * vertex_.basic.size() + 4) * kEpsilon * size;
  return std::isnan(bound) ? kInfinity : bound;
}

bool LinearProgram::prove_infeasible(const ConstraintViolation& violation) {
  const std::size_t n = variable_count();
  std::ranges::fill(residual_, 0.0);
  if (violation.constraint < n) {
    residual_[violation.constraint] = -violation.sign;
  } else {
    add_scaled(residual_, -violation.sign, get_coefficients(violation.constraint - n));
  }
  for (std::size_t slot = 0; slot < n; ++slot) work_[slot] = -violation.sign * entering_[slot];
  const Range& range = ranges_[violation.constraint];
  const double needed = violation.sign > 0 ? -range.hi : range.lo;
  return compute_proven_maximum(work_) < needed - range.rounding - kEpsilon;
}

}  // namespace difftree::detail

// The simplex method, in scaled coordinates: primal steps if only the objective has changed, always
// followed by dual steps, which restore feasibility.
//
// Every constraint has two finite bounds, because the box bounds a one-sided row. Any vertex
// therefore becomes dual feasible by bound flips, and no phase 1 is needed.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/products.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {
namespace {

constexpr double kDualTolerance = 1e-14;
constexpr double kMinPivot = 1e-11;  // Relative to the largest entry of the entering row.
constexpr double kPerturbation = 1e-12;
constexpr double kMaxAcceptedViolation = 1e-9;
constexpr std::size_t kDeadlineCheckInterval = 32;
constexpr std::size_t kRefactorInterval = 50;
constexpr std::size_t kRowMultiple = 8;

}  // namespace

VectorView LinearProgram::get_coefficients(std::size_t row) const {
  return {coefficients_.data() + row * variable_count(), variable_count()};
}

LinearProgram::Range LinearProgram::get_finite_range(std::size_t constraint) const {
  const Range& range = ranges_[constraint];
  if (constraint < variable_count()) return range;
  const double max_activity = rows_[constraint - variable_count()].max_activity;
  return {std::max(range.lo, -max_activity), std::min(range.hi, max_activity), range.rounding};
}

double LinearProgram::get_active_bound(std::size_t slot) const {
  const Range range = get_finite_range(vertex_.active[slot]);
  return vertex_.at_upper[slot] != 0 ? range.hi : range.lo;
}

void LinearProgram::reset_basis() {
  vertex_.active.resize(variable_count());
  std::iota(vertex_.active.begin(), vertex_.active.end(), std::size_t{0});
  vertex_.at_upper.assign(variable_count(), 0);
  vertex_.basic.clear();
  vertex_.inverse.clear();
  vertex_.update_count = 0;
}

void LinearProgram::express_in_basis(VectorView form, VectorSpan in_slots) const {
  const std::size_t n = variable_count();
  for (std::size_t slot = 0; slot < n; ++slot) {
    in_slots[slot] = vertex_.active[slot] < n ? form[vertex_.active[slot]] : 0.0;
  }
  for (std::size_t i = 0; i < vertex_.basic.size(); ++i) {
    const double weight = form[vertex_.basic[i]];
    if (weight != 0) add_scaled(in_slots, weight, {&vertex_.inverse[i * n], n});
  }
}

void LinearProgram::express_constraint(std::size_t constraint) {
  const std::size_t n = variable_count();
  if (constraint >= n) {
    express_in_basis(get_coefficients(constraint - n), entering_);
    return;
  }
  const auto position = std::ranges::find(vertex_.basic, constraint) - vertex_.basic.begin();
  std::copy_n(&vertex_.inverse[static_cast<std::size_t>(position) * n], n, entering_.begin());
}

// Makes `constraint` active in `slot`. entering_ must hold its coefficients in the basis.
void LinearProgram::pivot(std::size_t slot, std::size_t constraint) {
  const std::size_t n = variable_count();
  auto& [active, at_upper, basic, inverse, update_count] = vertex_;
  if (constraint < n) {
    const auto position = std::ranges::find(basic, constraint);
    const auto i = static_cast<std::size_t>(position - basic.begin());
    if (i + 1 < basic.size()) std::copy_n(&inverse[inverse.size() - n], n, &inverse[i * n]);
    *position = basic.back();
    basic.pop_back();
    inverse.resize(basic.size() * n);
  }
  if (active[slot] < n) {
    basic.push_back(active[slot]);
    inverse.resize(basic.size() * n, 0.0);
    inverse[inverse.size() - n + slot] = 1.0;
  }
  const double reciprocal = 1 / entering_[slot];
  for (std::size_t i = 0; i < basic.size(); ++i) {
    const VectorSpan row(&inverse[i * n], n);
    const double weight = row[slot] * reciprocal;
    if (weight == 0) continue;
    add_scaled(row, -weight, entering_);
    row[slot] = weight;
  }
  active[slot] = constraint;
  ++update_count;
}

// Gauss-Jordan elimination with partial pivoting. A dependent row is left out.
void LinearProgram::refactor() {
  const std::size_t n = variable_count();
  const Vertex old = vertex_;
  reset_basis();
  for (std::size_t from = 0; from < n; ++from) {
    const std::size_t constraint = old.active[from];
    std::size_t slot = constraint;
    if (constraint >= n) {
      express_constraint(constraint);
      double maximum = 1e-14;
      for (const std::size_t variable : old.basic) {
        if (vertex_.active[variable] != variable || std::abs(entering_[variable]) <= maximum)
          continue;
        maximum = std::abs(entering_[variable]);
        slot = variable;
      }
      if (slot >= n) continue;
      pivot(slot, constraint);
    }
    vertex_.at_upper[slot] = old.at_upper[from];
  }
  vertex_.update_count = 0;
}

void LinearProgram::compute_duals() {
  express_in_basis(objective_, duals_);
  for (std::size_t slot = 0; slot < variable_count(); ++slot) {
    std::uint8_t& at_upper = vertex_.at_upper[slot];
    const Range& range = ranges_[vertex_.active[slot]];
    if (std::abs(duals_[slot]) > kDualTolerance) {
      at_upper = duals_[slot] > 0 ? 1 : 0;
    } else if (std::isinf(at_upper != 0 ? range.hi : range.lo)) {
      at_upper ^= 1U;
    }
  }
}

// Moves each dual away from 0 by a different amount, which breaks ties and prevents cycling.
void LinearProgram::perturb_duals(double size) {
  double phase = 0.0;
  for (std::size_t slot = 0; slot < variable_count(); ++slot) {
    phase += phase < 0.382 ? 0.6180339887498949 : -0.3819660112501051;
    duals_[slot] += (vertex_.at_upper[slot] != 0 ? size : -size) * (1 + phase * phase);
  }
}

void LinearProgram::compute_point() {
  const std::size_t n = variable_count();
  for (std::size_t slot = 0; slot < n; ++slot) {
    work_[slot] = get_active_bound(slot);
    if (vertex_.active[slot] < n) z_[vertex_.active[slot]] = work_[slot];
  }
  for (std::size_t i = 0; i < vertex_.basic.size(); ++i) {
    z_[vertex_.basic[i]] = dot({&vertex_.inverse[i * n], n}, work_);
  }
}

// One step of iterative refinement. Returns the largest residual of an active row before it.
double LinearProgram::refine_point() {
  const std::size_t n = variable_count();
  for (std::size_t slot = 0; slot < n; ++slot) {
    const std::size_t constraint = vertex_.active[slot];
    work_[slot] =
        constraint < n ? 0.0 : get_active_bound(slot) - dot(get_coefficients(constraint - n), z_);
  }
  for (std::size_t i = 0; i < vertex_.basic.size(); ++i) {
    z_[vertex_.basic[i]] += dot({&vertex_.inverse[i * n], n}, work_);
  }
  return max_abs(work_);
}

void LinearProgram::store_column_entries(std::size_t row) {
  std::size_t first = row;
  if (row >= row_capacity_) {
    // An odd multiple keeps the columns out of each other's cache sets.
    row_capacity_ = (2 * row / kRowMultiple | 3) * kRowMultiple;
    first = 0;
  }
  negated_columns_.resize(variable_count() * row_capacity_);
  for (std::size_t i = first; i <= row; ++i) {
    const VectorView coefficients = get_coefficients(i);
    for (std::size_t j = 0; j < coefficients.size(); ++j)
      negated_columns_[j * row_capacity_ + i] = -coefficients[j];
  }
}

void LinearProgram::evaluate_constraints(VectorView z, Vector& activities) const {
  const std::size_t n = variable_count();
  // Whole vectors are faster than a remainder, and the columns are padded for them.
  const std::size_t padded_count = (row_count() + kRowMultiple - 1) / kRowMultiple * kRowMultiple;
  activities.assign(n + padded_count, 0.0);
  std::ranges::copy(z, activities.begin());
  kernels<ProductKernels>().subtract_product(z.data(), 0, 1, negated_columns_.data(),
                                             activities.data() + n, row_capacity_, 1, padded_count,
                                             n);
  activities.resize(ranges_.size());
}

LinearProgram::ConstraintViolation LinearProgram::find_max_violation() {
  evaluate_constraints(z_, activities_);
  ConstraintViolation max_violation;
  for (std::size_t i = 0; i < ranges_.size(); ++i) {
    const double above = activities_[i] - ranges_[i].hi;
    const double amount = std::max(above, ranges_[i].lo - activities_[i]);
    if (amount > std::max(max_violation.amount, allowed_violations_[i]))
      max_violation = {i, above > 0 ? 1.0 : -1.0, amount};
  }
  return max_violation;
}

void LinearProgram::mark_active_constraints() {
  allowed_violations_.resize(ranges_.size());
  for (std::size_t i = 0; i < ranges_.size(); ++i)
    allowed_violations_[i] = kTolerance + ranges_[i].rounding;
  for (const std::size_t constraint : vertex_.active) allowed_violations_[constraint] = kInfinity;
}

// The slot whose edge has the largest gain per unit of distance, or n at the optimum.
std::size_t LinearProgram::find_steepest_edge() {
  const std::size_t n = variable_count();
  for (std::size_t slot = 0; slot < n; ++slot) work_[slot] = vertex_.active[slot] < n ? 1.0 : 0.0;
  for (std::size_t i = 0; i < vertex_.basic.size(); ++i) {
    for (std::size_t slot = 0; slot < n; ++slot)
      work_[slot] += square(vertex_.inverse[i * n + slot]);
  }
  std::size_t steepest = n;
  double maximum = square(kDualTolerance);
  for (std::size_t slot = 0; slot < n; ++slot) {
    const Range& range = ranges_[vertex_.active[slot]];
    const double gain = (1 - 2 * vertex_.at_upper[slot]) * duals_[slot];
    const double steepness = range.lo < range.hi ? gain * std::abs(gain) / work_[slot] : 0.0;
    steepest = steepness > maximum ? slot : steepest;
    maximum = std::max(maximum, steepness);
  }
  return steepest;
}

// Primal steps from a feasible vertex. It may stop anywhere, since dual steps follow.
void LinearProgram::run_primal_simplex() {
  const std::size_t n = variable_count();
  if (vertex_.basic.empty()) return;  // At a vertex of the box, bound flips are faster.
  express_in_basis(objective_, duals_);
  mark_active_constraints();
  for (std::size_t step = 0; step < 10 + 3 * n; ++step) {
    const std::size_t slot = find_steepest_edge();
    if (slot == n) return;
    const std::size_t released = vertex_.active[slot];
    const double direction = 1 - 2 * vertex_.at_upper[slot];
    std::ranges::fill(work_, 0.0);
    if (released < n) work_[released] = direction;
    for (std::size_t i = 0; i < vertex_.basic.size(); ++i) {
      work_[vertex_.basic[i]] = direction * vertex_.inverse[i * n + slot];
    }
    evaluate_constraints(work_, rates_);
    allowed_violations_[released] = kTolerance;
    // The slack in the ratio test favours large pivots among ties, and excludes active constraints.
    std::size_t blocking = released;
    double length = kInfinity;
    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      const double slack = allowed_violations_[i] / 4;
      const double above = ranges_[i].hi + slack - activities_[i];
      const double below = ranges_[i].lo - slack - activities_[i];
      // Few constraints shorten the step, and only those need a division.
      if (!(length * rates_[i] > above || length * rates_[i] < below)) continue;
      const double step_limit = std::max(above / rates_[i], below / rates_[i]);
      blocking = step_limit < length ? i : blocking;
      length = step_limit < length ? step_limit : length;
    }
    const double rate = rates_[blocking];
    if (!std::isfinite(length) || std::abs(rate) < 1e-7 * max_abs(work_)) return;
    const double side = rate > 0 ? ranges_[blocking].hi : ranges_[blocking].lo;
    add_scaled(activities_, (side - activities_[blocking]) / rate, rates_);
    allowed_violations_[blocking] = kInfinity;
    vertex_.at_upper[slot] = rate > 0 ? 1 : 0;
    if (blocking == released) continue;
    express_constraint(blocking);
    const double dual = duals_[slot] / entering_[slot];
    add_scaled(duals_, -dual, entering_);
    duals_[slot] = dual;
    pivot(slot, blocking);
  }
}

// The long-step ratio test: slots flip to their other bound while some violation remains, and the
// next slot leaves the basis. Returns false if the problem is proven infeasible.
bool LinearProgram::run_dual_pivot(const ConstraintViolation& violation) {
  express_constraint(violation.constraint);
  const double min_pivot = kMinPivot * max_abs(entering_);
  candidates_.clear();
  for (std::size_t slot = 0; slot < variable_count(); ++slot) {
    const double side = vertex_.at_upper[slot] != 0 ? 1.0 : -1.0;
    const double size = side * violation.sign * entering_[slot];
    const Range& range = ranges_[vertex_.active[slot]];
    if (size > min_pivot && range.lo < range.hi) {
      candidates_.push_back({slot, std::max(side * duals_[slot], 0.0) / size, size});
    }
  }
  std::ranges::sort(candidates_, {}, &Candidate::ratio);
  double remaining = violation.amount;
  std::size_t first = 0, chosen = 0;
  for (std::size_t next = 0; next < candidates_.size() && remaining > kTolerance;) {
    // Among nearly tied candidates the largest pivot is the most stable (Harris's rule).
    first = chosen = next;
    double limit = kInfinity;
    for (; next < candidates_.size() && candidates_[next].ratio <= limit; ++next) {
      const Candidate& candidate = candidates_[next];
      limit = std::min(limit, candidate.ratio + kDualTolerance / candidate.pivot);
      const Range range = get_finite_range(vertex_.active[candidate.slot]);
      remaining -= candidate.pivot * (range.hi - range.lo);
      if (candidate.pivot > candidates_[chosen].pivot) chosen = next;
    }
  }
  if (remaining > kTolerance && prove_infeasible(violation)) return false;
  if (candidates_.empty()) {
    allowed_violations_[violation.constraint] = 2 * violation.amount;
    return true;
  }
  for (std::size_t i = 0; i < first; ++i) vertex_.at_upper[candidates_[i].slot] ^= 1U;
  const std::size_t slot = candidates_[chosen].slot;
  const double step = violation.sign * candidates_[chosen].ratio;
  add_scaled(duals_, -step, entering_);
  duals_[slot] = step;
  allowed_violations_[vertex_.active[slot]] = kTolerance + ranges_[vertex_.active[slot]].rounding;
  allowed_violations_[violation.constraint] = kInfinity;
  pivot(slot, violation.constraint);
  vertex_.at_upper[slot] = violation.sign > 0 ? 1 : 0;
  return true;
}

LpStatus LinearProgram::run_dual_simplex(bool has_objective) {
  const std::size_t n = variable_count();
  const auto reset_iteration = [&] {
    if (vertex_.update_count > kRefactorInterval + 2 * n) refactor();
    compute_duals();
    if (!has_objective) perturb_duals(1.0);
    mark_active_constraints();
  };
  reset_iteration();
  const std::size_t perturbation_interval = 20 + 3 * n + row_count() / 2;
  for (std::size_t iteration = 1; iteration < 20 * perturbation_interval; ++iteration) {
    if (iteration % kDeadlineCheckInterval == 0 && is_deadline_exceeded()) break;
    if (iteration % perturbation_interval == 0) {
      reset_iteration();
      perturb_duals(kPerturbation * static_cast<double>(iteration) /
                    static_cast<double>(perturbation_interval));
    }
    compute_point();
    ConstraintViolation violation = find_max_violation();
    if (violation.amount < kMaxAcceptedViolation && !vertex_.basic.empty()) {
      const double residual = refine_point();
      if (residual > kTolerance / 64) {
        if (!(refine_point() <= kTolerance)) return LpStatus::stalled;
        violation = find_max_violation();
      }
    }
    if (violation.amount == 0) {
      for (std::size_t i = 0; i < ranges_.size(); ++i) {
        const double excess = allowed_violations_[i] - 4 * ranges_[i].rounding;
        if (excess > kMaxAcceptedViolation && std::isfinite(excess)) return LpStatus::stalled;
      }
      return std::isfinite(dot(z_, z_)) ? LpStatus::optimal : LpStatus::stalled;
    }
    if (!run_dual_pivot(violation)) return LpStatus::infeasible;
  }
  return LpStatus::stalled;
}

}  // namespace difftree::detail

// The methods of Polytope that solve an LP.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "geometry/affine_form.hpp"
#include "geometry/polytope.hpp"

namespace difftree::detail {
namespace {

constexpr double kRadiusAccuracy = 1e-10;
constexpr int kMaxCenteringSteps = 30;

}  // namespace

void Polytope::update_range_lp() {
  LinearProgram& lp = range_.lp;
  if (!range_.started) {
    lp.reset(initial_box_.lo, initial_box_.hi);
    if (!plane_.empty()) lp.add_row(plane_, plane_threshold_, plane_threshold_);
    range_.start(initial_box_);
  }
  for (std::size_t j = 0; j < scale_.size(); ++j) {
    if (range_.update_input_range(box_, j)) lp.set_variable_bounds(j, box_.lo[j], box_.hi[j]);
  }
  lp.truncate_rows(range_.first_row + range_.rows);
  for (std::size_t& row = range_.rows; row < rows_.size(); ++row) {
    lp.add_at_most(get_coefficients(row), rows_[row].limit);
  }
}

bool Polytope::maximize(VectorView c) {
  if (is_trivially_empty()) return false;
  if (is_box()) {
    point_.resize(c.size());
    for (std::size_t j = 0; j < c.size(); ++j) {
      const double lo = box_.lo[j], hi = box_.hi[j];
      point_[j] = c[j] > 0 ? hi : c[j] < 0 ? lo : std::midpoint(lo, hi);
    }
    bound_ = dot(c, point_);
    return true;
  }
  update_range_lp();
  if (range_.lp.maximize(c) == LpStatus::infeasible) return false;
  point_.assign(range_.lp.point().begin(), range_.lp.point().end());
  bound_ = range_.lp.bound();
  return true;
}

HalfSpaces Polytope::find_irredundant_rows() {
  HalfSpaces irredundant{Matrix(0, scale_.size()), {}};
  if (rows_.empty() || is_trivially_empty()) return irredundant;
  update_range_lp();
  LinearProgram& lp = range_.lp;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    const VectorView a = get_coefficients(row);
    const double limit = rows_[row].limit;
    lp.set_row_bounds(range_.first_row + row, -kInfinity, kInfinity);
    if (lp.maximize(a) == LpStatus::optimal &&
        lp.bound() <= limit + LinearProgram::kTolerance * compute_range_width(a, box_)) {
      continue;
    }
    lp.set_row_bounds(range_.first_row + row, -kInfinity, limit);
    irredundant.G.append_row(a);
    irredundant.h.push_back(limit);
  }
  range_.rows = 0;
  return irredundant;
}

// The largest change of normal . x over a step of scaled length 1 within the hyperplane.
double Polytope::compute_length_in_plane(VectorView normal) const {
  double along = 0.0;
  if (!plane_.empty()) {
    for (std::size_t j = 0; j < normal.size(); ++j) {
      along += normal[j] * scale_[j] * plane_direction_[j];
    }
  }
  double sum = 0.0;
  for (std::size_t j = 0; j < normal.size(); ++j) {
    if (!is_free(j)) continue;
    sum += square(normal[j] * scale_[j] - (plane_.empty() ? 0.0 : along * plane_direction_[j]));
  }
  return std::sqrt(sum);
}

// The variables are the centre, then its clearance: the minimum signed distance to a row. The
// hyperplane, if any, is the only permanent row.
void Polytope::start_ball_lp() {
  const std::size_t p = scale_.size();
  double squared_diagonal = 0.0;
  unit_ball_extents_.assign(p, 0.0);
  for (std::size_t j = 0; j < p; ++j) {
    if (!is_free(j)) continue;
    squared_diagonal += square((initial_box_.hi[j] - initial_box_.lo[j]) / scale_[j]);
    const double across = plane_.empty() ? 0.0 : plane_direction_[j];
    unit_ball_extents_[j] = scale_[j] * std::sqrt(std::max(1 - square(across), 0.0));
  }
  Vector lo = initial_box_.lo, hi = initial_box_.hi;
  lo.push_back(-std::sqrt(squared_diagonal));
  hi.push_back(std::sqrt(squared_diagonal));
  ball_.lp.reset(lo, hi);
  if (!plane_.empty()) ball_.lp.add_row(plane_, plane_threshold_, plane_threshold_);
  ball_.start(initial_box_);
  work_.resize(p + 1);
}

void Polytope::update_ball_lp() {
  if (!ball_.started) start_ball_lp();
  ball_.lp.truncate_rows(ball_.first_row + ball_.rows);
  for (std::size_t& row = ball_.rows; row < rows_.size(); ++row) {
    const VectorView a = get_coefficients(row);
    std::copy(a.begin(), a.end(), work_.begin());
    work_.back() = compute_length_in_plane(a);
    ball_.lp.add_at_most(work_, rows_[row].limit);
  }
}

// An upper bound on the radius, from the box, the hyperplane and the ancestors' radii.
double Polytope::compute_max_radius() const {
  double limit = steps_.empty() ? 1.0 : steps_.back().radius;
  for (std::size_t j = 0; j < unit_ball_extents_.size(); ++j) {
    if (unit_ball_extents_[j] > 0)
      limit = std::min(limit, (box_.hi[j] - box_.lo[j]) / (2 * unit_ball_extents_[j]));
  }
  if (plane_.empty()) return limit;
  const double above = maximize_over_box(plane_, box_) - plane_threshold_;
  const double plane_distance = std::min(above, compute_range_width(plane_, box_) - above);
  return std::clamp(plane_distance / compute_term_magnitude(plane_, unit_ball_extents_), 0.0,
                    limit);
}

// Maximises the clearance over the centres whose ball of this radius lies in the box.
bool Polytope::maximize_clearance(double radius) {
  for (std::size_t j = 0; j < unit_ball_extents_.size(); ++j) {
    if (!is_free(j)) continue;
    const double lo = box_.lo[j] + radius * unit_ball_extents_[j],
                 hi = box_.hi[j] - radius * unit_ball_extents_[j];
    ball_.lp.set_variable_bounds(j, std::min(lo, hi), std::max(lo, hi));
  }
  std::fill(work_.begin(), work_.end(), 0.0);
  work_.back() = 1.0;
  return ball_.lp.maximize(work_) != LpStatus::infeasible;
}

// The negated derivative of that clearance with respect to the radius, from the LP's duals.
double Polytope::compute_clearance_slope() {
  const VectorSpan dual_sum = VectorSpan(work_).first(unit_ball_extents_.size());
  std::fill(dual_sum.begin(), dual_sum.end(), 0.0);
  if (!plane_.empty()) add_scaled(dual_sum, ball_.lp.multiplier(0), plane_);
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    const double weight = ball_.lp.multiplier(ball_.first_row + row);
    if (weight != 0) add_scaled(dual_sum, weight, get_coefficients(row));
  }
  return compute_term_magnitude(dual_sum, unit_ball_extents_);
}

// Adding the box's faces as rows would make the LP's cost cubic in the inputs. They remain variable
// bounds, and Newton's method finds the radius that equals its clearance. The clearance is concave
// and piecewise linear in the radius, so a few steps from above converge.
std::optional<Ball> Polytope::find_ball_by_lp() {
  update_ball_lp();
  const LinearProgram& lp = ball_.lp;
  double radius = compute_max_radius();
  for (int step = 0;; ++step) {
    if (!maximize_clearance(radius)) {
      // At the maximum radius the hyperplane is tangent to the shrunken box, and round-off may
      // separate them.
      radius *= 0.999;
      if (!maximize_clearance(radius)) return std::nullopt;
    }
    if (radius == 0 && lp.bound() < 0) return std::nullopt;
    if (radius == 0 || lp.value() >= radius * (1 - kRadiusAccuracy) || step == kMaxCenteringSteps)
      break;
    const double clearance_slope = compute_clearance_slope();
    if (lp.bound() + clearance_slope * radius * (1 + 1e-6) < -radius_resolution_)
      return std::nullopt;
    radius = std::max((lp.value() + clearance_slope * radius) / (1 + clearance_slope), 0.0);
  }
  if (!steps_.empty()) steps_.back().radius = radius;
  return Ball{to_vector(lp.point().first(unit_ball_extents_.size())),
              is_trivially_flat() ? 0.0 : std::clamp(lp.value(), 0.0, radius)};
}

std::optional<Ball> Polytope::find_largest_ball() {
  if (is_trivially_empty()) return std::nullopt;
  if (!is_box()) return find_ball_by_lp();
  Ball ball{Vector(scale_.size()), 1.0};
  for (std::size_t j = 0; j < scale_.size(); ++j) {
    ball.centre[j] = std::midpoint(box_.lo[j], box_.hi[j]);
    if (!is_free(j)) continue;
    ball.radius = std::min(ball.radius, (box_.hi[j] - box_.lo[j]) / (2 * scale_[j]));
  }
  return ball;
}

void Polytope::IncrementalLp::start(const Box& initial_box) {
  started = true;
  first_row = lp.row_count();
  rows = 0;
  box = initial_box;
}

bool Polytope::IncrementalLp::update_input_range(const Box& current, std::size_t input) {
  if (box.lo[input] == current.lo[input] && box.hi[input] == current.hi[input]) return false;
  box.lo[input] = current.lo[input];
  box.hi[input] = current.hi[input];
  return true;
}

}  // namespace difftree::detail

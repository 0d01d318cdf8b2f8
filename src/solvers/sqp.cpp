#include "solvers/sqp.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"

namespace difftree::detail {
namespace {

// Minimises g . d + d^T H^-1 d / 2 subject to rows a . d + c <= 0, by the active-set method of
// Lawson and Hanson on the dual. A small ridge on the dual makes inconsistent rows a least-squares
// problem. The rows are the constraints, then each variable's upper and lower bound.
class SqpSubproblem {
 public:
  SqpSubproblem(std::size_t variable_count, const SqpOptions& options)
      : constraint_count_(options.constraint_count),
        equality_count_(options.equality_count),
        rows_(constraint_count_ + 2 * variable_count, variable_count),
        scaled_rows_(rows_.rows(), variable_count),
        offsets_(rows_.rows()),
        norms_(rows_.rows()),
        multipliers_(rows_.rows()),
        free_step_(variable_count),
        step_(variable_count) {
    for (std::size_t j = 0; j < variable_count; ++j) {
      rows_(constraint_count_ + 2 * j, j) = 1.0;
      rows_(constraint_count_ + 2 * j + 1, j) = -1.0;
    }
  }

  void solve(const SqpEvaluation& point, const Matrix& inverse_hessian, VectorView x, VectorView lo,
             VectorView hi) {
    load_rows(point, inverse_hessian, x, lo, hi);
    active_.clear();
    std::ranges::fill(multipliers_, 0.0);
    for (std::size_t i = 0; i < equality_count_; ++i) {
      if (norms_[i] > 0) active_.push_back(i);
    }
    step_ = free_step_;
    for (std::size_t iteration = 0; iteration < 2 * rows_.rows() && solve_active_rows();
         ++iteration) {
      const std::size_t row = find_most_violated_row();
      if (row == rows_.rows()) break;
      active_.push_back(row);
    }
    for (std::size_t j = 0; j < x.size(); ++j) {
      step_[j] = std::clamp(step_[j], lo[j] - x[j], hi[j] - x[j]);
    }
  }

  VectorView step() const { return step_; }
  double get_multiplier(std::size_t row) const { return multipliers_[row]; }
  double compute_linearized_value(std::size_t row) const {
    return dot(rows_.row(row), step_) + offsets_[row];
  }
  // Whether a step can change the constraint.
  bool is_controllable(std::size_t row) const { return norms_[row] > 0; }

  // H^-1 step, for the step before it was clamped.
  Vector compute_hessian_product(VectorView gradient) const {
    Vector product(gradient.size());
    add_scaled(product, -1.0, gradient);
    for (const std::size_t row : active_) add_scaled(product, -multipliers_[row], rows_.row(row));
    return product;
  }

 private:
  void load_rows(const SqpEvaluation& point, const Matrix& inverse_hessian, VectorView x,
                 VectorView lo, VectorView hi) {
    std::ranges::copy(point.jacobian.values(), rows_.data());
    std::ranges::copy(point.constraints, offsets_.begin());
    for (std::size_t j = 0; j < x.size(); ++j) {
      const std::size_t upper = constraint_count_ + 2 * j;
      offsets_[upper] = x[j] - hi[j];
      offsets_[upper + 1] = lo[j] - x[j];
      free_step_[j] = -dot(inverse_hessian.row(j), point.gradient);
      for (std::size_t i = 0; i < constraint_count_; ++i) {
        scaled_rows_(i, j) = dot(inverse_hessian.row(j), rows_.row(i));
      }
      for (std::size_t k = 0; k < x.size(); ++k) {
        scaled_rows_(upper, k) = inverse_hessian(j, k);
        scaled_rows_(upper + 1, k) = -inverse_hessian(j, k);
      }
    }
    for (std::size_t i = 0; i < rows_.rows(); ++i) {
      norms_[i] = std::sqrt(std::max(0.0, dot(rows_.row(i), scaled_rows_.row(i))));
    }
  }

  std::size_t find_most_violated_row() const {
    std::size_t worst_row = rows_.rows();
    double worst_distance = 0.0;
    for (std::size_t i = equality_count_; i < rows_.rows(); ++i) {
      if (!is_controllable(i) || multipliers_[i] > 0) continue;
      const double value = compute_linearized_value(i);
      if (value > 1e-14 && value > worst_distance * norms_[i]) {
        worst_distance = value / norms_[i];
        worst_row = i;
      }
    }
    return worst_row;
  }

  // Drops rows until the multipliers of the rest are positive. False if round-off prevents it.
  bool solve_active_rows() {
    while (!active_.empty()) {
      const std::size_t count = active_.size();
      Matrix gram(count, count);
      target_.resize(count);
      for (std::size_t a = 0; a < count; ++a) {
        const VectorView row = rows_.row(active_[a]);
        for (std::size_t b = 0; b <= a; ++b) gram(a, b) = dot(row, scaled_rows_.row(active_[b]));
        gram(a, a) *= 1 + (active_[a] < constraint_count_ ? 1e-8 : 1e-11);
        target_[a] = dot(row, free_step_) + offsets_[active_[a]];
      }
      if (!cholesky(gram)) return false;
      cholesky_solve(gram, target_);
      double fraction = 1.0;
      std::size_t blocking = count;
      for (std::size_t a = 0; a < count; ++a) {
        const double current = multipliers_[active_[a]];
        if (active_[a] >= equality_count_ && target_[a] < 0 &&
            current < fraction * (current - target_[a])) {
          fraction = current / (current - target_[a]);
          blocking = a;
        }
      }
      for (std::size_t a = 0; a < count; ++a) {
        multipliers_[active_[a]] += fraction * (target_[a] - multipliers_[active_[a]]);
      }
      if (blocking == count) break;
      multipliers_[active_[blocking]] = 0.0;
      active_.erase(active_.begin() + static_cast<std::ptrdiff_t>(blocking));
    }
    step_ = free_step_;
    for (const std::size_t row : active_)
      add_scaled(step_, -multipliers_[row], scaled_rows_.row(row));
    return true;
  }

  std::size_t constraint_count_;
  std::size_t equality_count_;
  Matrix rows_;
  Matrix scaled_rows_;  // Each row times H.
  Vector offsets_;
  Vector norms_;  // sqrt(a H a)
  Vector multipliers_;
  Vector free_step_;  // -H g
  Vector step_;
  Vector target_;
  std::vector<std::size_t> active_;
};

// Powell's damped BFGS update of the inverse Hessian H. `hessian_product` is H^-1 step.
void update_inverse_hessian(Matrix& inverse_hessian, VectorView step, Vector gradient_change,
                            VectorView hessian_product) {
  const double model_curvature = dot(step, hessian_product);
  double curvature = dot(step, gradient_change);
  if (!(model_curvature > 0) || !std::isfinite(curvature)) return;
  if (curvature < 0.2 * model_curvature) {
    const double weight = 0.8 * model_curvature / (model_curvature - curvature);
    scale(gradient_change, weight);
    add_scaled(gradient_change, 1 - weight, hessian_product);
    curvature = 0.2 * model_curvature;
  }
  Vector scaled(step.size());
  for (std::size_t j = 0; j < step.size(); ++j)
    scaled[j] = dot(inverse_hessian.row(j), gradient_change);
  const double factor = 1 + dot(scaled, gradient_change) / curvature;
  for (std::size_t j = 0; j < step.size(); ++j) {
    add_scaled(inverse_hessian.row(j), (factor * step[j] - scaled[j]) / curvature, step);
    add_scaled(inverse_hessian.row(j), -step[j] / curvature, scaled);
  }
}

class SqpSolver {
 public:
  SqpSolver(const SqpFunction& function, VectorView lo, VectorView hi, const SqpOptions& options)
      : function_(function),
        lo_(lo),
        hi_(hi),
        options_(options),
        subproblem_(lo.size(), options),
        inverse_hessian_(lo.size(), lo.size()),
        penalties_(options.constraint_count),
        current_{0.0, Vector(lo.size()), penalties_, Matrix(penalties_.size(), lo.size())},
        trial_(current_),
        trial_x_(lo.size()) {}

  SqpEvaluation minimize(VectorSpan x) {
    if (!evaluate(x, current_)) return current_;
    double max_slope = 0.0;
    for (std::size_t j = 0; j < x.size(); ++j) {
      if (lo_[j] < hi_[j]) max_slope = std::max(max_slope, std::abs(current_.gradient[j]));
    }
    for (std::size_t j = 0; j < x.size(); ++j) {
      if (lo_[j] < hi_[j]) inverse_hessian_(j, j) = options_.first_step / std::max(max_slope, 1e-6);
    }
    while (take_step(x)) {
    }
    return std::move(current_);
  }

 private:
  bool evaluate(VectorView x, SqpEvaluation& result) {
    result.objective = 0.0;
    std::ranges::fill(result.gradient, 0.0);
    std::ranges::fill(result.constraints, 0.0);
    std::ranges::fill(result.jacobian.values(), 0.0);
    function_(x, result);
    ++evaluation_count_;
    return std::isfinite(result.objective + norm(result.gradient) + norm(result.constraints) +
                         norm(result.jacobian.values()));
  }

  double compute_violation(std::size_t row, double value) const {
    return row < options_.equality_count ? std::abs(value) : std::max(value, 0.0);
  }

  double compute_merit(const SqpEvaluation& point) const {
    double merit = point.objective;
    for (std::size_t i = 0; i < penalties_.size(); ++i) {
      merit += penalties_[i] * compute_violation(i, point.constraints[i]);
    }
    return merit;
  }

  bool take_step(VectorSpan x) {
    subproblem_.solve(current_, inverse_hessian_, x, lo_, hi_);
    const VectorView step = subproblem_.step();
    if (!(max_abs(step) > options_.step_tolerance)) return false;
    double decrease = -dot(step, current_.gradient), violation = 0.0, residual = 0.0;
    for (std::size_t i = 0; i < penalties_.size(); ++i) {
      if (!subproblem_.is_controllable(i)) continue;
      const double required = 1.5 * std::abs(subproblem_.get_multiplier(i));
      penalties_[i] =
          is_consistent_ ? std::max(required, (penalties_[i] + required) / 2) : required;
      const double before = compute_violation(i, current_.constraints[i]);
      const double after = compute_violation(i, subproblem_.compute_linearized_value(i));
      decrease += penalties_[i] * (before - after);
      violation += before;
      residual += after;
    }
    is_consistent_ = residual <= 1e-3 * violation + 1e-6;
    if (!(decrease > (violation < 1e-9 ? options_.value_tolerance : 0.0))) return false;
    if (!is_consistent_ && decrease < 1e-3 * (compute_merit(current_) - current_.objective)) {
      return false;
    }
    const double length = search_line(x, decrease);
    if (length == 0) return false;
    // The multipliers of inconsistent constraints say nothing about the curvature.
    if (is_consistent_) update_curvature(length);
    std::ranges::copy(trial_x_, x.begin());
    std::swap(current_, trial_);
    return true;
  }

  // Returns the accepted fraction of the step, or 0.
  double search_line(VectorView x, double decrease) {
    const VectorView step = subproblem_.step();
    const double merit = compute_merit(current_);
    for (double length = 1.0; evaluation_count_ < options_.max_evaluations &&
                              length * max_abs(step) > options_.step_tolerance;) {
      for (std::size_t j = 0; j < x.size(); ++j) {
        trial_x_[j] = std::clamp(x[j] + length * step[j], lo_[j], hi_[j]);
      }
      const double increase =
          evaluate(trial_x_, trial_) ? compute_merit(trial_) - merit : kInfinity;
      if (increase <= -1e-4 * length * decrease) return length;
      length *= std::clamp(decrease * length / (2 * (increase + decrease * length)), 0.1, 0.5);
    }
    return 0.0;
  }

  void update_curvature(double length) {
    Vector step = to_vector(subproblem_.step()), change = trial_.gradient;
    Vector hessian_product = subproblem_.compute_hessian_product(current_.gradient);
    scale(step, length);
    scale(hessian_product, length);
    add_scaled(change, -1.0, current_.gradient);
    for (std::size_t i = 0; i < penalties_.size(); ++i) {
      add_scaled(change, subproblem_.get_multiplier(i), trial_.jacobian.row(i));
      add_scaled(change, -subproblem_.get_multiplier(i), current_.jacobian.row(i));
    }
    update_inverse_hessian(inverse_hessian_, step, std::move(change), hessian_product);
  }

  const SqpFunction& function_;
  VectorView lo_;
  VectorView hi_;
  SqpOptions options_;
  SqpSubproblem subproblem_;
  Matrix inverse_hessian_;  // The row and column of a fixed variable stay 0.
  Vector penalties_;
  SqpEvaluation current_;
  SqpEvaluation trial_;
  Vector trial_x_;
  int evaluation_count_ = 0;
  bool is_consistent_ = true;  // Whether the last subproblem's constraints could all be met.
};

}  // namespace

SqpEvaluation minimize_sqp(const SqpFunction& function, VectorView lo, VectorView hi, VectorSpan x,
                           const SqpOptions& options) {
  return SqpSolver(function, lo, hi, options).minimize(x);
}

}  // namespace difftree::detail

#include "solvers/levenberg_marquardt.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/gauss_newton_factor.hpp"
#include "linalg/products.hpp"
#include "solvers/bfgs_history.hpp"

namespace difftree::detail {
namespace {

constexpr double kMinDamping = 1e-9;
constexpr int kMaxLineSearchTrials = 4;
constexpr double kMinStepFraction = 0.15;

// Quasi-Newton steps whose initial Hessian is the damped Gauss-Newton matrix.
class PreconditionedDescent {
 public:
  PreconditionedDescent(LeastSquares& problem, Vector& x, Monitor* monitor)
      : problem_(problem),
        x_(x),
        gradient_(x.size()),
        cost_(problem.evaluate(x, gradient_)),
        factor_(monitor) {}

  double cost() const { return cost_; }
  Matrix release_curvature() { return std::move(curvature_); }

  // Restarts from the matrix at x. Raises `damping` as needed; false if no damping suffices.
  bool factorize(double& damping) {
    curvature_ = problem_.compute_curvature(x_);
    const std::optional<double> raised = factor_.factorize(curvature_, damping);
    if (!raised) return false;
    damping = *raised;
    history_.clear();
    return true;
  }

  // Backtracks along the quasi-Newton direction. Returns the ratio of the actual to the predicted
  // decrease if the full step was accepted, 0 if a shorter one was, and -1 if none was.
  double take_step() {
    Vector step = gradient_, trial_gradient(x_.size());
    history_.apply(step, [&](VectorSpan v) { factor_.solve(v); });
    scale(step, -1.0);
    for (int attempt = 0; attempt < kMaxLineSearchTrials; ++attempt) {
      const double slope = dot_simd(step, gradient_);
      if (!(slope < 0)) break;
      Vector trial = x_;
      add_scaled(trial, 1.0, step);
      const double change = problem_.evaluate(trial, trial_gradient) - cost_;
      if (change < 0) {
        x_ = std::move(trial);
        cost_ += change;
        Vector gradient_change = trial_gradient;
        add_scaled(gradient_change, -1.0, gradient_);
        gradient_ = std::move(trial_gradient);
        history_.add_step(std::move(step), std::move(gradient_change));
        return attempt == 0 ? 2 * change / slope : 0.0;
      }
      const double parabola_minimum = slope / (2 * (slope - change));
      scale(step, parabola_minimum > kMinStepFraction ? parabola_minimum : kMinStepFraction);
    }
    return -1.0;
  }

 private:
  LeastSquares& problem_;
  Vector& x_;
  Vector gradient_;
  double cost_;
  Matrix curvature_;
  GaussNewtonFactor factor_;
  BfgsHistory history_{SIZE_MAX};
};

}  // namespace

LevenbergMarquardtSummary minimize_levenberg_marquardt(LeastSquares& problem, Vector& x,
                                                       const LevenbergMarquardtOptions& options) {
  PreconditionedDescent descent(problem, x, options.monitor);
  double damping = std::clamp(options.damping, kMinDamping, 1.0);
  int iteration = 0;
  for (int stalled_count = 0; iteration < options.iterations && stalled_count < 2; ++iteration) {
    if (!descent.factorize(damping)) break;
    const double previous_cost = descent.cost();
    const double gain_ratio = descent.take_step();
    for (int extra = 0; gain_ratio >= 0 && extra < options.extra_steps; ++extra) {
      if (descent.take_step() < 0) break;
    }
    damping *= gain_ratio < 0 ? 30 : gain_ratio == 0 ? 2 : gain_ratio > 0.5 ? 0.2 : 1;
    damping = std::max(damping, kMinDamping);
    stalled_count =
        previous_cost - descent.cost() <= options.tolerance * previous_cost ? stalled_count + 1 : 0;
  }
  return {descent.cost(), damping, iteration, descent.release_curvature()};
}

}  // namespace difftree::detail

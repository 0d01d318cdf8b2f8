// Mehrotra's predictor-corrector interior-point method for
//
//     minimise v' A v / 2 - b' v + mu * sum(up + down)   with   d = up - down,  up, down >= 0.
//
// The multiplier z of each difference lies in [-mu, mu]. Every Newton step is one tridiagonal
// solve.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "training/smoother/knot_system.hpp"

namespace difftree::detail {
namespace {

constexpr int kMaxSteps = 200;
constexpr std::size_t kMinCancellationKnotCount = 4'096;

struct Difference {
  double up, down;
  double up_slack, down_slack;  // mu - z and mu + z, kept apart because either may be tiny.
  double up_step = 0.0, down_step = 0.0, z_step = 0.0;
  double inverse_up_slack = 0.0, inverse_down_slack = 0.0;
  double barrier_curvature = 0.0;
};

class InteriorPoint {
 public:
  InteriorPoint(const KnotSystem& system, double mu)
      : system_(system),
        mu_(mu),
        damping_(system.compute_negligible_weight()),
        values_(system.size()),
        quadratic_weights_(system.size() - 1),
        linear_weights_(system.size() - 1) {
    const double start = 4.0 / system.size();
    differences_.assign(system.size() - 1, {start, start, mu, mu});
  }

  Vector run(double tolerance, Monitor& monitor) {
    double infeasibility = 1.0;  // The fraction of the first residual that remains.
    for (int step = 0; step < kMaxSteps; ++step) {
      if (differences_.size() >= kMinCancellationKnotCount) monitor.check_cancellation();
      const double gap = compute_gap(0.0);
      if (gap <= tolerance * mu_ && infeasibility <= tolerance) break;
      factorize();
      const double reduction = compute_gap(compute_newton_step(0.0, false)) / gap;
      const double target = reduction * reduction * reduction * gap / (2 * differences_.size());
      const double length = 0.995 * compute_newton_step(target, true);
      advance(length);
      infeasibility *= 1 - length;
    }
    return values_;
  }

 private:
  double compute_gap(double length) const {
    double gap = 0.0;
    for (const Difference& e : differences_) {
      gap += (e.up + length * e.up_step) * (e.up_slack - length * e.z_step) +
             (e.down + length * e.down_step) * (e.down_slack + length * e.z_step);
    }
    return gap;
  }

  void factorize() {
    for (std::size_t k = 0; k < differences_.size(); ++k) {
      Difference& e = differences_[k];
      e.inverse_up_slack = 1 / e.up_slack;
      e.inverse_down_slack = 1 / e.down_slack;
      e.barrier_curvature = 1 / (e.up * e.inverse_up_slack + e.down * e.inverse_down_slack);
      // Between knots with no rows, damping the step keeps the pivots above round-off.
      quadratic_weights_[k] = e.barrier_curvature + damping_;
    }
    solver_.factorize(system_, quadratic_weights_);
  }

  // Sets the Newton step that brings each product of a variable and its slack to `target`, and
  // returns how much of it stays feasible. `correct` adds the last step's second-order term.
  double compute_newton_step(double target, bool correct) {
    for (std::size_t k = 0; k < differences_.size(); ++k) {
      Difference& e = differences_[k];
      const double z_step = correct ? e.z_step : 0.0;
      // Until the solve is done, the steps hold the new values that an unchanged z would give.
      e.up_step = (target + e.up_step * z_step) * e.inverse_up_slack;
      e.down_step = (target - e.down_step * z_step) * e.inverse_down_slack;
      linear_weights_[k] = (e.down_slack - e.up_slack) / 2 -
                           e.barrier_curvature * (e.up_step - e.down_step) -
                           damping_ * (e.up - e.down);
    }
    solver_.solve(linear_weights_);
    double overshoot = 1.0;
    for (std::size_t k = 0; k < differences_.size(); ++k) {
      Difference& e = differences_[k];
      e.z_step = e.barrier_curvature * (solver_.differences()[k] - (e.up_step - e.down_step));
      const double up_ratio = e.z_step * e.inverse_up_slack;
      const double down_ratio = -e.z_step * e.inverse_down_slack;
      e.up_step += e.up * (up_ratio - 1);
      e.down_step += e.down * (down_ratio - 1);
      overshoot = std::max(overshoot, std::max(up_ratio, down_ratio));
      if (-e.up_step > overshoot * e.up) overshoot = -e.up_step / e.up;
      if (-e.down_step > overshoot * e.down) overshoot = -e.down_step / e.down;
    }
    return 1 / overshoot;
  }

  void advance(double length) {
    for (Difference& e : differences_) {
      e.up += length * e.up_step;
      e.down += length * e.down_step;
      e.up_slack -= length * e.z_step;
      e.down_slack += length * e.z_step;
    }
    for (std::size_t k = 0; k < values_.size(); ++k) {
      values_[k] += length * (solver_.values()[k] - values_[k]);
    }
  }

  const KnotSystem& system_;
  double mu_;
  double damping_;
  Vector values_;
  Vector quadratic_weights_;
  Vector linear_weights_;
  std::vector<Difference> differences_;
  TridiagonalSolver solver_;
};

double fit_constant(const KnotSystem& system) {
  return std::reduce(system.b.begin(), system.b.end()) / system.compute_total_weight();
}

}  // namespace

// At a constant, the multipliers are the running sums of the residual b - A v.
double compute_flattening_weight(const KnotSystem& system) {
  const double level = fit_constant(system);
  double sum = 0.0, largest = 0.0;
  for (std::size_t k = 0; k + 1 < system.size(); ++k) {
    const double before = k > 0 ? system.off_diagonal[k - 1] : 0.0;
    sum += system.b[k] - level * (before + system.diagonal[k] + system.off_diagonal[k]);
    largest = std::max(largest, std::abs(sum));
  }
  return 2 * largest;
}

Vector solve_tv(const KnotSystem& system, double weight, double tolerance, Monitor& monitor) {
  weight = std::max(weight, 1e3 * system.compute_negligible_weight());
  if (weight >= compute_flattening_weight(system))
    return Vector(system.size(), fit_constant(system));
  return InteriorPoint(system, weight / 2).run(tolerance, monitor);
}

}  // namespace difftree::detail

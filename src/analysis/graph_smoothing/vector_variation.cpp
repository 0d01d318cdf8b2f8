// Total-variation smoothing of vectors, by accelerated projected gradients on the dual: the
// solution is the values minus the net outflow of edge vectors that are no longer than their edge's
// weight.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "analysis/graph_smoothing/solvers.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::int64_t kStepsBetweenChecks = 20;
// Iteration continues to kPolishedGap while the count of scalar updates is below kPolishingWork.
constexpr double kPolishedGap = 1e-14;
constexpr std::size_t kPolishingWork = 10'000'000;
// An edge is saturated if its flow exceeds this fraction of its weight.
constexpr double kSaturationThreshold = 1 - 1e-9;

double compute_squared_distance(VectorView a, VectorView b) {
  double sum = 0.0;
  for (std::size_t k = 0; k < a.size(); ++k) sum += square(a[k] - b[k]);
  return sum;
}

class DualDescent {
 public:
  DualDescent(const GraphEdges& edges, const Matrix& values)
      : edges_(edges),
        values_(values),
        flows_(edges.size(), values.cols()),
        last_flows_(flows_),
        x_(values),
        last_x_(values),
        extrapolated_x_(values) {
    Vector degrees(values.rows());
    for (const GraphEdge& edge : edges) {
      ++degrees[edge.a];
      ++degrees[edge.b];
    }
    step_sizes_.reserve(edges.size());
    for (const GraphEdge& edge : edges)
      step_sizes_.push_back(1 / (degrees[edge.a] + degrees[edge.b]));
  }

  void take_step() {
    const double momentum = momentum_step_count_ / (momentum_step_count_ + 3);
    for (std::size_t i = 0; i < x_.size(); ++i) {
      extrapolated_x_.data()[i] = x_.data()[i] + momentum * (x_.data()[i] - last_x_.data()[i]);
    }
    std::swap(x_, last_x_);
    std::swap(flows_, last_flows_);
    x_ = values_;
    const double restart_criterion = x_.cols() == 2   ? update_flows<2>(momentum)
                                     : x_.cols() == 3 ? update_flows<3>(momentum)
                                                      : update_flows<0>(momentum);
    momentum_step_count_ = restart_criterion > 0 ? 0 : momentum_step_count_ + 1;
  }

  // Sets `best` to the better of two candidates, and returns its duality gap over its objective.
  double compute_relative_gap(Matrix& best) const {
    best = average_fused_regions();
    Score score = compute_score(best);
    if (const Score iterate_score = compute_score(x_); iterate_score.gap < score.gap) {
      score = iterate_score;
      best = x_;
    }
    // The round-off floor of the gap for values of about 1.
    const double round_off = square(16 * kEpsilon) * x_.size();
    return score.gap <= round_off ? 0.0 : score.gap / score.objective;
  }

 private:
  struct Score {
    double objective;
    double gap;
  };

  // Overwrites flows_, the iterate of two steps ago, with the new one. The result is positive if
  // the momentum is no longer a descent direction. `kWidth` is the length of the vectors, or 0 for
  // any.
  template <std::size_t kWidth>
  double update_flows(double momentum) {
    const std::size_t d = kWidth > 0 ? kWidth : x_.cols();
    std::conditional_t<kWidth == 0, Vector, std::array<double, kWidth>> moved{};
    if constexpr (kWidth == 0) moved.resize(d);
    double restart_criterion = 0.0;
    for (std::size_t e = 0; e < edges_.size(); ++e) {
      const std::size_t a = edges_[e].a * d, b = edges_[e].b * d;
      double* const flow = flows_.data() + e * d;
      const double* const last = last_flows_.data() + e * d;
      double squared = 0.0, edge_criterion = 0.0;
      for (std::size_t k = 0; k < d; ++k) {
        flow[k] = last[k] + momentum * (last[k] - flow[k]);
        moved[k] = flow[k] +
                   step_sizes_[e] * (extrapolated_x_.data()[a + k] - extrapolated_x_.data()[b + k]);
        squared += square(moved[k]);
      }
      const double shrink = edges_[e].weight / std::max(std::sqrt(squared), edges_[e].weight);
      for (std::size_t k = 0; k < d; ++k) {
        const double next = shrink * moved[k];
        edge_criterion += (flow[k] - next) * (next - last[k]);
        flow[k] = next;
        x_.data()[a + k] -= next;
        x_.data()[b + k] += next;
      }
      restart_criterion += edge_criterion;
    }
    return restart_criterion;
  }

  // At the solution, an edge whose flow is below its limit joins equal values. Averaging over such
  // edges gives exactly flat regions long before the iterates have them.
  Matrix average_fused_regions() const {
    std::vector<std::uint32_t> parent(x_.rows());
    std::iota(parent.begin(), parent.end(), 0U);
    const auto find_root = [&](std::uint32_t node) {
      while (parent[node] != node) node = parent[node] = parent[parent[node]];
      return node;
    };
    for (std::size_t e = 0; e < edges_.size(); ++e) {
      if (norm(flows_.row(e)) >= kSaturationThreshold * edges_[e].weight) continue;
      const std::uint32_t a = find_root(edges_[e].a), b = find_root(edges_[e].b);
      parent[std::max(a, b)] = std::min(a, b);
    }
    Matrix means(x_.rows(), x_.cols());
    Vector counts(x_.rows());
    for (std::uint32_t node = 0; node < x_.rows(); ++node) {
      add_scaled(means.row(find_root(node)), 1.0, x_.row(node));
      ++counts[find_root(node)];
    }
    // A root comes before the rest of its region.
    for (std::uint32_t node = 0; node < x_.rows(); ++node) {
      if (find_root(node) == node) {
        scale(means.row(node), 1 / counts[node]);
      } else {
        std::ranges::copy(means.row(find_root(node)), means.row(node).begin());
      }
    }
    return means;
  }

  Score compute_score(const Matrix& candidate) const {
    Score score{compute_squared_distance(candidate.values(), values_.values()) / 2,
                compute_squared_distance(candidate.values(), x_.values()) / 2};
    for (std::size_t e = 0; e < edges_.size(); ++e) {
      const VectorView a = candidate.row(edges_[e].a), b = candidate.row(edges_[e].b);
      const double penalty = edges_[e].weight * std::sqrt(compute_squared_distance(a, b));
      double dual_term = 0.0;
      for (std::size_t k = 0; k < a.size(); ++k) dual_term += flows_(e, k) * (a[k] - b[k]);
      score.objective += penalty;
      score.gap += penalty - dual_term;
    }
    return score;
  }

  const GraphEdges& edges_;
  const Matrix& values_;
  Matrix flows_;  // (edges, d)
  Matrix last_flows_;
  Matrix x_;  // (nodes, d): the values minus the net outflow.
  Matrix last_x_;
  Matrix extrapolated_x_;
  Vector step_sizes_;
  double momentum_step_count_ = 0;  // Steps since the last momentum restart.
};

}  // namespace

bool smooth_vector_variation(const GraphEdges& edges, Matrix& values, double tolerance,
                             std::int64_t max_iterations, Monitor& monitor) {
  const Matrix original_values = values;
  DualDescent descent(edges, original_values);
  double progress = 0.0;
  bool converged = false;
  for (std::int64_t step = 1, next_check = kStepsBetweenChecks; step <= max_iterations; ++step) {
    descent.take_step();
    monitor.report_progress("smoothing", progress);
    if (step < std::min(next_check, max_iterations)) continue;
    next_check += std::max(kStepsBetweenChecks, step / 10);
    const double gap = descent.compute_relative_gap(values);
    converged = gap <= tolerance;
    const bool is_within_polishing_budget = step * edges.size() * values.cols() < kPolishingWork;
    if (converged && (gap <= kPolishedGap || !is_within_polishing_budget)) break;
    progress = std::clamp(std::log(gap) / std::log(tolerance), progress, 1.0);
  }
  return converged;
}

}  // namespace difftree::detail

#include "training/oblique_tree/leaf_solver.hpp"

#include <algorithm>
#include <cmath>

namespace difftree::detail::crisp {
namespace {

// Keeps a leaf's equations solvable however few rows reach it.
constexpr double kRidge = 1e-6;
// The sums are in single precision, so a pivot below this fraction of its diagonal is round-off.
constexpr double kMinPivot = 2e-6;

double compute_optimism(double observations, double parameters) {
  return (observations + parameters) / std::max(observations - parameters, 0.01 * parameters);
}

}  // namespace

LeafSolver::LeafSolver(const TreeProblem& problem)
    : problem_(problem),
      terms_(problem.term_count()),
      lower_((terms_ + problem.outputs) * terms_),
      inverse_(terms_),
      row_(terms_) {}

double LeafSolver::solve(const double* sums) {
  const std::size_t d = terms_;
  // Eliminates the first `count` terms from row i, and returns the sum of squares that they
  // explain.
  const auto eliminate = [&](std::size_t i, std::size_t count) {
    double explained = 0.0;
    for (std::size_t j = 0; j < count; ++j) {
      double value = sums[i * (d + 1) + j];
      for (std::size_t t = 0; t < j; ++t) value -= row_[t] * lower_[j * d + t];
      row_[j] = value;
      lower_[i * d + j] = value * inverse_[j];
      explained += value * value * inverse_[j];
    }
    return explained;
  };
  for (std::size_t i = 0; i < d; ++i) {
    const double diagonal =
        sums[i * (d + 2)] + kRidge + (i > 0 ? problem_.jacobian_weight * sums[0] : 0.0);
    const double pivot = diagonal - eliminate(i, i);
    inverse_[i] = pivot > kMinPivot * diagonal ? 1 / pivot : 0.0;
  }
  double error = 0.0;
  for (std::size_t k = 0; k < problem_.outputs; ++k) {
    const double total = sums[(d + k) * (d + 1) + d];
    error += std::max(total - eliminate(d + k, problem_.affine[k] != 0 ? d : 1), 1e-7 * total);
  }
  return error;
}

void LeafSolver::add_slope_prior(double* sums, const float* model) const {
  const std::size_t d = terms_;
  for (std::size_t j = 1; j < d && problem_.slope_ridge > 0; ++j) {
    sums[j * (d + 2)] += problem_.slope_ridge;
    for (std::size_t k = 0; k < problem_.outputs; ++k) {
      const double slope = model[k * d + j];
      sums[(d + k) * (d + 1) + j] -= problem_.slope_ridge * slope;
      sums[(d + k) * (d + 1) + d] += problem_.slope_ridge * slope * slope;
    }
  }
}

void LeafSolver::apply_correction(float* model) {
  const std::size_t d = terms_;
  for (std::size_t k = 0; k < problem_.outputs; ++k) {
    double* step = &lower_[(d + k) * d];
    for (std::size_t j = problem_.affine[k] != 0 ? d : 1; j-- > 0;) {
      for (std::size_t t = 0; t < j; ++t) step[t] -= step[j] * lower_[j * d + t];
      model[k * d + j] += static_cast<float>(step[j]);
    }
  }
}

double compute_leaf_optimism(const TreeProblem& problem, double row_count) {
  return compute_optimism(row_count * problem.observations_per_row(),
                          static_cast<double>(problem.term_count()));
}

double compute_split_optimism(const TreeProblem& problem, double row_count) {
  return compute_optimism(row_count * problem.observations_per_row(),
                          problem.search.split_parameter_factor * (1.0 + problem.inputs));
}

}  // namespace difftree::detail::crisp

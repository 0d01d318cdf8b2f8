// Preconditioned conjugate gradients on (I + L) x = values.

#include <algorithm>
#include <atomic>
#include <optional>

#include "analysis/graph_smoothing/elimination.hpp"
#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// Relative to the norm of the values: the error as the preconditioner estimates it, and the
// residual, which bounds the error independently of that estimate.
constexpr double kTolerance = 1e-13;
constexpr double kResidualTolerance = 1e-9;
// With weak penalties or well-connected graphs, the Jacobi preconditioner converges within this
// many steps, which cost about as much as factoring.
constexpr std::int64_t kMaxJacobiStepCount = 60;
// With a larger diagonal entry the identity is lost to round-off, unless the graph is factored.
constexpr double kMaxDiagonalEntry = 1e9;

// Returns x' (I + L) x. Forming differences first avoids cancellation of the identity term by large
// weights.
double apply_system_matrix(const GraphEdges& edges, const Vector& x, Vector& product) {
  product = x;
  double energy = dot(x, x);
  for (const GraphEdge& edge : edges) {
    const double difference = x[edge.a] - x[edge.b], flow = edge.weight * difference;
    product[edge.a] += flow;
    product[edge.b] -= flow;
    energy += flow * difference;
  }
  return energy;
}

// Solves for one column, starting from 0.
class ConjugateGradients {
 public:
  explicit ConjugateGradients(MatrixView column) : x_(column.rows()), residual_(column.rows()) {
    column.transposed().copy_row(0, residual_);
    rhs_norm_ = norm(residual_);
  }

  // Takes up to `steps` steps from where the last call ended. True once it has converged.
  bool run_iterations(const GraphEdges& edges, const std::function<void(VectorSpan)>& precondition,
                      std::int64_t steps, Monitor& monitor) {
    Vector direction(x_.size()), work;
    double previous = kInfinity;
    for (std::int64_t step = 0;; ++step) {
      work = residual_;
      precondition(work);
      const double error = dot(residual_, work);
      if (error <= square(kTolerance * rhs_norm_) &&
          norm(residual_) <= kResidualTolerance * rhs_norm_)
        return true;
      if (step == steps) return false;
      monitor.check_cancellation();
      const double beta = error / previous;
      for (std::size_t i = 0; i < x_.size(); ++i) direction[i] = work[i] + beta * direction[i];
      const double length = error / apply_system_matrix(edges, direction, work);
      add_scaled(x_, length, direction);
      add_scaled(residual_, -length, work);
      previous = error;
    }
  }

  const Vector& solution() const { return x_; }

 private:
  Vector x_;
  Vector residual_;
  double rhs_norm_ = 0.0;
};

}  // namespace

bool smooth_quadratic(const GraphEdges& edges, Matrix& values, std::int64_t max_iterations,
                      Monitor& monitor) {
  std::vector<ConjugateGradients> columns;
  columns.reserve(values.cols());
  for (std::size_t k = 0; k < values.cols(); ++k) {
    columns.emplace_back(MatrixView(values).slice_cols(k, 1));
  }
  const auto solve_columns = [&](const std::function<void(VectorSpan)>& precondition,
                                 std::int64_t steps) {
    std::atomic<bool> converged = true;
    parallel_for(columns.size(), monitor, [&](std::size_t k, std::size_t) {
      if (!columns[k].run_iterations(edges, precondition, steps, monitor)) converged = false;
    });
    return converged.load();
  };

  Vector inverse_diagonal(values.rows(), 1.0);
  for (const GraphEdge& edge : edges) {
    inverse_diagonal[edge.a] += edge.weight;
    inverse_diagonal[edge.b] += edge.weight;
  }
  const bool is_well_conditioned = max_abs(inverse_diagonal) <= kMaxDiagonalEntry;
  for (double& entry : inverse_diagonal) entry = 1 / entry;
  const auto divide_by_diagonal = [&](VectorSpan x) {
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= inverse_diagonal[i];
  };
  bool converged = is_well_conditioned &&
                   solve_columns(divide_by_diagonal, std::min(kMaxJacobiStepCount, max_iterations));
  if (!converged) {
    const ApproximateCholesky factor(edges, values.rows(), monitor);
    converged = solve_columns([&](VectorSpan x) { factor.solve(x); }, max_iterations);
  }
  for (std::size_t k = 0; k < values.cols(); ++k) {
    for (std::size_t i = 0; i < values.rows(); ++i) values(i, k) = columns[k].solution()[i];
  }
  return converged;
}

}  // namespace difftree::detail

#include "training/network/active_subspace.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"
#include "models/relu_network.hpp"
#include "solvers/lbfgs.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxGradientCount = 4'096;
constexpr std::size_t kMaxDirectionFitRowCount = 65'536;
// An eigenvalue this many times the next is a true direction, however weak.
constexpr double kMinSpectralGap = 4.0;
// The pilot's errors in the directions would hide the gain of a large network, so networks of this
// many units in each layer correct them first.
constexpr std::size_t kPreliminaryLayerWidth = 3;

// The principal directions of the rows of `vectors`, with their mean squared components.
SymmetricEigen compute_principal_directions(const Matrix& vectors) {
  Matrix moments = multiply(MatrixView(vectors).transposed(), vectors);
  scale(moments.values(), 1.0 / vectors.rows());
  return decompose_symmetric(moments);
}

Matrix copy_leading_directions(const SymmetricEigen& eigen, std::size_t rank) {
  return MatrixView(eigen.vectors).slice_rows(eigen.values.size() - rank, rank).copy();
}

// One row for each output at each of the first rows of X.
Matrix sample_net_gradients(const Net& net, const Matrix& X) {
  const ReluNetwork network = net.to_network();
  NetworkEvaluator evaluator(network);
  const std::size_t m = net.outputs();
  const std::size_t count = std::min(X.rows(), std::max<std::size_t>(kMaxGradientCount / m, 128));
  Matrix gradients(count * m, X.cols());
  for (std::size_t i = 0; i < count; ++i) {
    evaluator.evaluate(X.row(i));
    for (std::size_t k = 0; k < m; ++k) evaluator.gradient(k, gradients.row(i * m + k));
  }
  return gradients;
}

// (units and outputs, inputs): the entries of `weights` that read the inputs of `net`.
Matrix gather_input_weights(const Net& net, VectorView weights) {
  Matrix result(0, net.inputs());
  for (const Net::Layer& layer : net.layers()) {
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      result.append_row(
          weights.subspan(layer.first_weight + unit * layer.sources + 1, net.inputs()));
    }
  }
  return result;
}

// The network x -> net(map x).
Net compose_with_linear_map(const Net& net, MatrixView map) {
  const Matrix input_weights = multiply(gather_input_weights(net, net.weights), map);
  Net result(map.cols(), net.widths(), net.outputs(), true);
  for (std::size_t l = 0, row = 0; l <= net.depth(); ++l) {
    for (std::size_t unit = 0; unit < net.layers()[l].units; ++unit, ++row) {
      const VectorView from = net.get_incoming_weights(l, unit);
      const VectorSpan into = result.get_incoming_weights(l, unit);
      into[0] = from[0];
      std::ranges::copy(input_weights.row(row), into.begin() + 1);
      std::ranges::copy(from.subspan(1 + net.inputs()), into.subspan(1 + map.cols()).begin());
    }
  }
  return result;
}

// The directions are orthonormal, so they also project the gradients.
ScaledRows project_rows(const ScaledRows& rows, const Matrix& subspace) {
  const MatrixView map = MatrixView(subspace).transposed();
  ScaledRows projected{multiply(rows.X, map), rows.y, {}, rows.weights};
  if (rows.dydx.empty()) return projected;
  const std::size_t n = rows.size(), m = rows.y.cols();
  const Matrix slopes = multiply(MatrixView(rows.dydx.data(), n * m, rows.X.cols()), map);
  projected.dydx = Matrix(n, m * subspace.rows(), to_vector(slopes.values()));
  return projected;
}

// Minimises the error of x -> net(subspace x) over `subspace`, and returns that function.
Net optimize_directions(const Net& net, const Matrix& subspace, const ScaledRows& rows,
                        const NetFitOptions& options, Monitor& monitor) {
  // In coordinates that whiten the network's gradients, the curvature is nearly the identity.
  const MatrixView sample =
      MatrixView(rows.X).slice_rows(0, std::min(rows.size(), kMaxGradientCount));
  SymmetricEigen eigen = compute_principal_directions(
      sample_net_gradients(net, multiply(sample, MatrixView(subspace).transposed())));
  for (std::size_t d = 0; d < eigen.values.size(); ++d) {
    scale(eigen.vectors.row(d),
          1 / std::sqrt(eigen.values[d] + 1e-4 * eigen.values.back() + 1e-12));
  }
  const auto compose = [&](VectorView change) {
    Matrix map = multiply(MatrixView(eigen.vectors).transposed(),
                          MatrixView(change.data(), subspace.rows(), subspace.cols()));
    add_scaled(map.values(), 1.0, subspace.values());
    return compose_with_linear_map(net, map);
  };
  const Matrix chain_factors =
      multiply(eigen.vectors, MatrixView(gather_input_weights(net, net.weights)).transposed());

  Vector change(subspace.size());
  const Net shape = compose(change);
  const Batches batches = make_batches(rows, options.jacobian_weight, 0, kMaxDirectionFitRowCount);
  NetworkObjective objective(shape, batches, {Vector(shape.weights.size())}, monitor);
  Vector weight_gradient(shape.weights.size());
  const auto evaluate = [&](VectorView x, VectorSpan gradient) {
    const double cost = objective.evaluate(compose(x).weights, weight_gradient);
    const Matrix product = multiply(chain_factors, gather_input_weights(shape, weight_gradient));
    std::ranges::copy(product.values(), gradient.begin());
    return cost;
  };
  minimize_lbfgs(evaluate, change, {.max_evaluations = 25, .first_step = 1e-3, .tolerance = 1e-3});
  return compose(change);
}

}  // namespace

Matrix recover_subspace(const Net& net, std::size_t rank) {
  return copy_leading_directions(
      compute_principal_directions(gather_input_weights(net, net.weights)), rank);
}

Matrix find_active_subspace(const Net& pilot, const Matrix& X, double mean_squared_error) {
  const SymmetricEigen eigen = compute_principal_directions(sample_net_gradients(pilot, X));
  const Vector& values = eigen.values;
  const std::size_t q = values.size(), max_rank = std::min(q / 2, kMaxSubspaceRank);
  // By Poincare's inequality, the dropped eigenvalues bound the variance that a projection loses.
  std::size_t dropped = 0;
  for (double loss = values[0]; dropped + 1 < q && loss < mean_squared_error;) {
    loss += values[++dropped];
    if (q - dropped <= max_rank && values[dropped] > kMinSpectralGap * values[dropped - 1]) break;
  }
  return q - dropped <= max_rank ? copy_leading_directions(eigen, q - dropped) : Matrix();
}

Net fit_projected_net(const ScaledRows& rows, Matrix subspace, const NetFitOptions& options,
                      Monitor& monitor) {
  NetFitOptions preliminary = options;
  preliminary.search_work = 0.0;
  for (std::size_t& width : preliminary.growth.widths)
    width = std::min(width, kPreliminaryLayerWidth);
  const auto fit = [&](const NetFitOptions& stage) {
    const Net net = fit_net(project_rows(rows, subspace), stage, monitor);
    return optimize_directions(net, subspace, rows, options, monitor);
  };
  Net first = fit(preliminary);
  subspace = recover_subspace(first, subspace.rows());
  const Net second = fit(options);
  // After the deadline, the second fit may have fewer units than the first.
  if (options.trainer.deadline.is_exceeded())
    return second.hidden_unit_count() > first.hidden_unit_count() ? second : first;
  return polish_projected_net(second, subspace.rows(), rows, options, monitor);
}

Net polish_projected_net(const Net& net, std::size_t rank, const ScaledRows& rows,
                         const NetFitOptions& options, Monitor& monitor) {
  const Matrix subspace = recover_subspace(net, rank);
  const Net polished = polish_net(compose_with_linear_map(net, MatrixView(subspace).transposed()),
                                  project_rows(rows, subspace), options, monitor);
  return optimize_directions(polished, subspace, rows, options, monitor);
}

}  // namespace difftree::detail

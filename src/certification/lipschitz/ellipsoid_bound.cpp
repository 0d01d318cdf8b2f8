// Propagates an ellipsoid that contains the image of the unit ball through the layers.
//
// Let the changes of a layer's preactivations lie in the ellipsoid with shape matrix P, and its
// slopes be c +- r. For any diagonal S with S - P positive definite, the changes of its outputs lie
// in the ellipsoid with shape matrix
//     Q = C (P + P (S - P)^-1 P) C + R S R,
// with C = diag(c) and R = diag(r); units with r = 0 need no entry of S. This solves the
// semidefinite program LipSDP one layer at a time. S is optimised by a fixed-point iteration, and
// every iterate gives a valid bound.

#include "certification/lipschitz/ellipsoid_bound.hpp"

#include <algorithm>
#include <utility>

#include "kernels/products.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxLayerWidth = 1'024;
constexpr int kIterations = 40;
constexpr double kFlopsPerSecond = 5e9;
// S - P must stay definite by this fraction of S, which is far above the factorisation's round-off.
constexpr double kMargin = 1e-8;

struct Stage {
  Matrix weights;  // Without the inactive units; those with r > 0 come first.
  Vector centres;
  Vector radii;  // Of those with r > 0.
};

struct Iterate {
  std::vector<Vector> multipliers;  // The diagonal of each S.
  std::vector<Vector> variances;    // The diagonal of each P.
  std::vector<Vector> steps;        // The next step in log S.
  double merit = kInfinity;         // A smooth approximation of the squared bound.
  double bound = kInfinity;
};

std::vector<Stage> make_stages(const ReluNetwork& network, std::span<const std::size_t> free,
                               const SlopeRanges& slopes) {
  std::vector<Stage> stages;
  std::vector<std::size_t> sources(free.begin(), free.end());
  const auto select = [&](const Matrix& weights, const std::vector<std::size_t>& rows) {
    Matrix kept(rows.size(), sources.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < sources.size(); ++j) kept(i, j) = weights(rows[i], sources[j]);
    }
    sources = rows;
    return kept;
  };
  std::size_t first = 0;
  for (const ReluNetwork::Layer& layer : network.hidden) {
    Stage& stage = stages.emplace_back();
    std::vector<std::size_t> rows;
    for (const bool unstable : {true, false}) {
      for (std::size_t i = 0; i < layer.units(); ++i) {
        const double lo = slopes.lo[first + i], hi = slopes.hi[first + i];
        if (hi == 0 || (lo < hi) != unstable) continue;
        rows.push_back(i);
        stage.centres.push_back((lo + hi) / 2);
        if (unstable) stage.radii.push_back((hi - lo) / 2);
      }
    }
    stage.weights = select(layer.weights, rows);
    first += layer.units();
  }
  std::vector<std::size_t> outputs(network.output_count());
  for (std::size_t k = 0; k < outputs.size(); ++k) outputs[k] = k;
  stages.push_back({select(network.output.weights, outputs)});
  return stages;
}

// Twice the smallest multiple of P's diagonal that dominates P, found by power iteration.
Vector initialize_multipliers(const Matrix& P, const Vector& variances) {
  const std::size_t n = variances.size();
  Vector v(n), next(n);
  for (std::size_t i = 0; i < n; ++i) v[i] = std::sin(static_cast<double>(i * i + 1));
  double growth = 1.0;
  for (int iteration = 0; iteration < 30; ++iteration) {
    for (std::size_t i = 0; i < n; ++i) v[i] /= growth * std::sqrt(variances[i]);
    for (std::size_t i = 0; i < n; ++i) next[i] = dot(v, P.row(i)) / std::sqrt(variances[i]);
    v = next;
    growth = std::max(norm(v), 1.0);
  }
  Vector multipliers = variances;
  scale(multipliers, 2 * growth);
  return multipliers;
}

class Propagation {
 public:
  Propagation(std::vector<Stage> stages, const Deadline& deadline, Monitor& monitor)
      : stages_(std::move(stages)),
        deadline_(deadline),
        monitor_(monitor),
        factors_(stages_.size() - 1),
        solved_(stages_.size() - 1) {}

  // Applies from.steps with step size `length`. With `rescale`, each S is also scaled by the change
  // in the diagonal of its P. The merit is infinite if S - P is not positive definite.
  Iterate take_step(const Iterate& from, double length, bool rescale) {
    Iterate next;
    Matrix P = multiply(stages_[0].weights, MatrixView(stages_[0].weights).transposed());
    for (std::size_t l = 0; l + 1 < stages_.size(); ++l) {
      monitor_.check_cancellation();
      if (deadline_.is_exceeded()) return {};
      Vector& variances = next.variances.emplace_back(stages_[l].radii.size());
      const double min_variance = 1e-24 * max_abs(P.values()) + 1e-200;
      for (std::size_t i = 0; i < variances.size(); ++i)
        variances[i] = std::max(P(i, i), min_variance);
      Vector& S = next.multipliers.emplace_back(
          from.steps.empty() ? initialize_multipliers(P, variances) : from.multipliers[l]);
      for (std::size_t i = 0; i < S.size() && !from.steps.empty(); ++i) {
        S[i] *= std::exp(length * from.steps[l][i]);
        if (rescale) S[i] *= variances[i] / from.variances[l][i];
      }
      if (!propagate_layer(l, S, P)) return {};
      const Matrix& W = stages_[l + 1].weights;
      P = multiply(multiply(W, P), MatrixView(W).transposed());
    }
    if (!std::isfinite(norm(P.values()))) return {};
    compute_steps(decompose_symmetric(P), next);
    return next;
  }

 private:
  // Replaces P by Q.
  bool propagate_layer(std::size_t l, const Vector& S, Matrix& P) {
    const Stage& stage = stages_[l];
    const std::size_t n = P.rows(), unstable = S.size();
    Matrix& L = factors_[l] = MatrixView(P).slice_rows(0, unstable).slice_cols(0, unstable).copy();
    scale(L.values(), -1.0);
    for (std::size_t i = 0; i < unstable; ++i) L(i, i) += S[i] * (1 - kMargin);
    if (!cholesky(L)) return false;
    const ProductKernels& products = kernels<ProductKernels>();
    Matrix& Y = solved_[l] = MatrixView(P).slice_cols(0, unstable).copy();  // Becomes P L^-T.
    Vector known(n);
    for (std::size_t j = 0; j < unstable; ++j) {
      std::ranges::fill(known, 0.0);
      products.add_row_products(Y.data(), unstable, n, &L(j, 0), unstable, 1, j, false,
                                known.data(), 1);
      for (std::size_t i = 0; i < n; ++i) Y(i, j) = (Y(i, j) - known[i]) / L(j, j);
    }
    products.add_row_products(Y.data(), unstable, n, Y.data(), unstable, n, unstable, false,
                              P.data(), n);
    for (std::size_t i = 0; i < n; ++i) {
      for (std::size_t j = 0; j < n; ++j) P(i, j) *= stage.centres[i] * stage.centres[j];
      P(i, i) *= 1 + kMargin;
      if (i < unstable) P(i, i) += square(stage.radii[i]) * S[i];
    }
    return true;
  }

  // The merit's derivative in each S is a difference of two positive terms; the step equalises
  // them.
  void compute_steps(SymmetricEigen last, Iterate& iterate) const {
    const double top = std::max(last.values.back(), 1e-300);
    double sum = 0.0;
    for (std::size_t k = 0; k < last.values.size(); ++k) {
      const double fraction = std::max(last.values[k], 0.0) / top;
      sum += std::pow(fraction, 9);
      scale(last.vectors.row(k), std::pow(fraction, 4));
    }
    iterate.bound = std::sqrt(top) * (1 + 100 * kMargin);
    iterate.merit = top * std::pow(sum, 1.0 / 9);
    iterate.steps.resize(factors_.size());
    Matrix adjoints = last.vectors;
    for (std::size_t l = factors_.size(); l-- > 0;) {
      const Stage& stage = stages_[l];
      adjoints = multiply(adjoints, stages_[l + 1].weights);
      Vector cost(stage.radii.size(), 1e-300), gain = cost;
      for (std::size_t k = 0; k < adjoints.rows(); ++k) {
        const VectorSpan row = adjoints.row(k);
        for (std::size_t i = 0; i < cost.size(); ++i) cost[i] += square(stage.radii[i] * row[i]);
        Vector extra(cost.size(), 0.0);
        for (std::size_t i = 0; i < row.size(); ++i) {
          row[i] *= stage.centres[i];
          add_scaled(extra, row[i], solved_[l].row(i));
        }
        solve_lower_transposed(factors_[l], extra);
        for (std::size_t i = 0; i < cost.size(); ++i) {
          gain[i] += square(extra[i]);
          row[i] += extra[i];
        }
      }
      for (std::size_t i = 0; i < cost.size(); ++i) {
        iterate.steps[l].push_back(std::clamp(std::log(gain[i] / cost[i]) / 2, -1.0, 1.0));
      }
    }
  }

  std::vector<Stage> stages_;
  const Deadline& deadline_;
  Monitor& monitor_;
  std::vector<Matrix> factors_;  // L, with L L^T = S - P.
  std::vector<Matrix> solved_;
};

}  // namespace

double estimate_ellipsoid_seconds(const ReluNetwork& network) {
  std::size_t previous = 0, end = network.input_count;
  double flops = 0.0;
  for (const ReluNetwork::Layer& layer : network.hidden) {
    if (layer.first_source != previous || layer.units() > kMaxLayerWidth) return 0.0;
    flops += 8 * std::pow(static_cast<double>(layer.units() + 16), 3);
    previous = end;
    end += layer.units();
  }
  return network.output.first_source == previous ? kIterations * flops / kFlopsPerSecond : 0.0;
}

double compute_ellipsoid_bound(const ReluNetwork& network, std::span<const std::size_t> free,
                               const SlopeRanges& slopes, const Deadline& deadline,
                               Monitor& monitor) {
  Propagation propagation(make_stages(network, free, slopes), deadline, monitor);
  Iterate current = propagation.take_step({}, 0.0, false);
  double bound = current.bound, length = 0.25;
  // Rescaling converges much faster at first, but is not a descent direction near the optimum.
  int failures = 0;
  for (int iteration = 1; iteration < kIterations && std::isfinite(bound); ++iteration) {
    Iterate next = propagation.take_step(current, length, failures < 2);
    bound = std::min(bound, next.bound);
    if (next.merit < current.merit) {
      current = std::move(next);
      length *= 1.2;
    } else {
      ++failures;
      length /= 2;
    }
  }
  return bound;
}

}  // namespace difftree::detail

#include "training/oblique_tree/leaf_fitting.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "kernels/products.hpp"
#include "linalg/eigendecomposition.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail::crisp {
namespace {

constexpr std::size_t kChunkRowCount = 128;

// One output's centred least-squares problem, along the eigenvectors of the inputs' scatter.
struct Spectrum {
  Vector scatter;
  Vector right_side;
  double total = 0.0;  // The squared error with no correction.
  double observations = 0.0;
};

// Maximises the marginal likelihood of a Gaussian prior on the correction, with the noise profiled
// out (MacKay, "Bayesian interpolation").
double select_ridge(const Spectrum& spectrum, double min_ridge) {
  const double max_eigenvalue = spectrum.scatter.back();
  min_ridge = std::max({min_ridge, 1e-13 * max_eigenvalue, 1e-200});
  double best = min_ridge, best_cost = kInfinity;
  for (int step = 0; step < 40; ++step) {
    const double ridge = std::max(min_ridge, 1e3 * max_eigenvalue * std::pow(0.35, step));
    double error = spectrum.total, log_determinant = 0.0;
    for (std::size_t j = 0; j < spectrum.scatter.size(); ++j) {
      error -= square(spectrum.right_side[j]) / (spectrum.scatter[j] + ridge);
      log_determinant += std::log1p(spectrum.scatter[j] / ridge);
    }
    const double cost =
        spectrum.observations * std::log(std::max(error, 1e-14 * spectrum.total) + 1e-300) +
        log_determinant;
    if (cost < best_cost) {
      best_cost = cost;
      best = ridge;
    }
    if (ridge == min_ridge) break;
  }
  return best;
}

class LeafFitter {
 public:
  LeafFitter(const ScaledRows& rows, const TreeProblem& problem, double ridge, Monitor& monitor)
      : rows_(rows),
        problem_(problem),
        ridge_(ridge),
        monitor_(monitor),
        builder_(problem.inputs, problem.outputs) {}

  // `model` is (m, 1 + q), offset first: the parent's.
  void add_subtree(const Node& node, std::span<std::size_t> row_indices, Matrix model) {
    if (!row_indices.empty()) update_model(row_indices, model);
    if (node.is_leaf()) {
      const MatrixView view(model);
      builder_.add_leaf(view.slice_cols(1, problem_.inputs).copy().values(),
                        view.slice_cols(0, 1).copy().values());
      return;
    }
    Vector plane = node.plane;
    const VectorView normal = VectorView(plane).subspan(1);
    scale(plane, 1 / norm(normal));
    builder_.add_split(normal, -plane[0], static_cast<std::int64_t>(node.tie_group));
    const auto middle = std::partition(row_indices.begin(), row_indices.end(), [&](std::size_t i) {
      return dot(normal, rows_.X.row(i)) <= -plane[0];
    });
    add_subtree(node.children[0], {row_indices.begin(), middle}, model);
    add_subtree(node.children[1], {middle, row_indices.end()}, model);
  }

  AffineTree finish() && { return std::move(builder_).finish(); }

 private:
  // The lower triangle of the weighted sum of z z^T, for z = [1, x - origin, residuals].
  Matrix compute_moments(std::span<const std::size_t> row_indices, VectorView origin,
                         const Matrix& model) const {
    const std::size_t f = problem_.slopes, m = problem_.outputs, d = 1 + f + m;
    Matrix sums(d, d), z(d, kChunkRowCount);
    for (std::size_t first = 0; first < row_indices.size(); first += kChunkRowCount) {
      const std::size_t count = std::min(kChunkRowCount, row_indices.size() - first);
      for (std::size_t c = 0; c < count; ++c) {
        const std::size_t i = row_indices[first + c];
        const VectorView x = rows_.X.row(i).first(f);
        const double root_weight = std::sqrt(rows_.get_weight(i));
        z(0, c) = root_weight;
        for (std::size_t j = 0; j < f; ++j) z(1 + j, c) = root_weight * (x[j] - origin[j]);
        for (std::size_t k = 0; k < m; ++k) {
          z(1 + f + k, c) =
              root_weight * (rows_.y(i, k) - model(k, 0) - dot(x, model.row(k).subspan(1)));
        }
      }
      kernels<ProductKernels>().add_row_products(z.data(), kChunkRowCount, d, z.data(),
                                                 kChunkRowCount, d, count, true, sums.data(), d);
      monitor_.check_cancellation();
    }
    return sums;
  }

  // Adds the derivatives' terms to output k's right-hand side, and returns their squared error.
  double add_derivatives(std::span<const std::size_t> row_indices, std::size_t k,
                         const Matrix& model, VectorSpan right_side) const {
    double error = 0.0;
    for (const std::size_t i : row_indices) {
      for (std::size_t j = 0; j < right_side.size(); ++j) {
        const double residual = rows_.dydx(i, k * right_side.size() + j) - model(k, 1 + j);
        right_side[j] += problem_.jacobian_weight * rows_.get_weight(i) * residual;
        error += problem_.jacobian_weight * rows_.get_weight(i) * residual * residual;
      }
    }
    return error;
  }

  void update_model(std::span<const std::size_t> row_indices, Matrix& model) const {
    const std::size_t f = problem_.slopes;
    const VectorView origin = rows_.X.row(row_indices[0]);
    const Matrix sums = compute_moments(row_indices, origin, model);
    const double total = sums(0, 0);
    if (!(total > 0)) return;
    double squared_weights = 0.0;
    for (const std::size_t i : row_indices) squared_weights += square(rows_.get_weight(i) / total);
    const auto compute_centered_sum = [&](std::size_t a, std::size_t b) {
      return sums(a, b) - sums(a, 0) * sums(b, 0) / total;
    };
    Matrix scatter(f, f);
    for (std::size_t a = 0; a < f; ++a) {
      for (std::size_t b = 0; b <= a; ++b) scatter(a, b) = compute_centered_sum(1 + a, 1 + b);
      scatter(a, a) += problem_.jacobian_weight * total + problem_.slope_ridge;
    }
    const SymmetricEigen eigen = decompose_symmetric(scatter);
    Spectrum spectrum{eigen.values, Vector(f), 0.0,
                      (problem_.jacobian_weight > 0 ? 1.0 + f : 1.0) / squared_weights - 1};
    for (double& value : spectrum.scatter) value = std::max(value, 0.0);
    Vector right_side(f);
    for (std::size_t k = 0; k < problem_.outputs; ++k) {
      const std::size_t r = 1 + f + k;
      model(k, 0) += sums(r, 0) / total;
      if (f == 0 || problem_.affine[k] == 0) continue;
      spectrum.total = compute_centered_sum(r, r);
      for (std::size_t j = 0; j < f; ++j) {
        right_side[j] = compute_centered_sum(r, 1 + j) - problem_.slope_ridge * model(k, 1 + j);
        spectrum.total += problem_.slope_ridge * square(model(k, 1 + j));
      }
      if (problem_.jacobian_weight > 0)
        spectrum.total += add_derivatives(row_indices, k, model, right_side);
      for (std::size_t e = 0; e < f; ++e)
        spectrum.right_side[e] = dot(eigen.vectors.row(e), right_side);
      const double ridge = select_ridge(spectrum, ridge_);
      for (std::size_t e = 0; e < f; ++e) {
        const double step = spectrum.right_side[e] / (spectrum.scatter[e] + ridge);
        for (std::size_t j = 0; j < f; ++j) {
          model(k, 1 + j) += step * eigen.vectors(e, j);
          model(k, 0) -= step * eigen.vectors(e, j) * (origin[j] + sums(1 + j, 0) / total);
        }
      }
    }
  }

  const ScaledRows& rows_;
  const TreeProblem& problem_;
  double ridge_;
  Monitor& monitor_;
  AffineTreeBuilder builder_;
};

}  // namespace

AffineTree fit_leaves(const Node& root, const ScaledRows& rows, const TreeProblem& problem,
                      double min_ridge, Monitor& monitor) {
  std::vector<std::size_t> all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  LeafFitter fitter(rows, problem, min_ridge, monitor);
  fitter.add_subtree(root, all, Matrix(problem.outputs, 1 + problem.inputs));
  return std::move(fitter).finish();
}

Matrix compute_tree_residuals(const AffineTree& tree, const ScaledRows& rows) {
  Matrix residuals = rows.y;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t leaf = route(tree, rows.X.row(i));
    for (std::size_t k = 0; k < residuals.cols(); ++k) {
      residuals(i, k) -= evaluate_leaf(tree, leaf, k, rows.X.row(i));
    }
  }
  return residuals;
}

}  // namespace difftree::detail::crisp

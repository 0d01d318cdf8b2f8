#include "training/model_selection/stacking.hpp"

#include <algorithm>
#include <numeric>

#include "base/parallel.hpp"
#include "base/vectors.hpp"
#include "training/data/metrics.hpp"

namespace difftree::detail {
namespace {

// The prior on the weights. Without it, their sampling error would cancel the gain of averaging.
constexpr double kFirstMemberPriorWeight = 0.7;
constexpr double kWeightPriorStddev = 0.2;
constexpr double kNegligibleWeight = 0.02;
constexpr int kStackingSweepCount = 100;

// The sums of products of the members' errors, in units of the least variance of each output. The
// outputs are averaged, since their errors are correlated.
Matrix compute_error_products(const std::vector<const Matrix*>& errors, VectorView row_weights) {
  const std::size_t n = errors[0]->rows(), m = errors[0]->cols();
  Vector min_rmse(m, kInfinity);
  for (const Matrix* member : errors) {
    const Vector rmse = compute_column_rmse(*member, row_weights);
    for (std::size_t k = 0; k < m; ++k) min_rmse[k] = std::min(min_rmse[k], rmse[k]);
  }
  // An output that one member fits exactly must not decide the weights alone.
  const double floor = square(0.1 * max_abs(min_rmse)) + 1e-30;
  Matrix products(errors.size(), errors.size());
  for (std::size_t e = 0; e < n * m; ++e) {
    const double factor =
        (row_weights.empty() ? 1.0 : row_weights[e / m]) / (m * (square(min_rmse[e % m]) + floor));
    for (std::size_t a = 0; a < errors.size(); ++a) {
      for (std::size_t b = 0; b < errors.size(); ++b)
        products(a, b) += factor * errors[a]->data()[e] * errors[b]->data()[e];
    }
  }
  return products;
}

}  // namespace

Vector fit_stacking_weights(const std::vector<const Matrix*>& errors, VectorView row_weights) {
  const std::size_t count = errors.size();
  if (count == 1) return {1.0};
  Vector prior(count, (1 - kFirstMemberPriorWeight) / (count - 1));
  prior[0] = kFirstMemberPriorWeight;
  const double precision = 1 / square(kWeightPriorStddev);
  Matrix curvature = compute_error_products(errors, row_weights);
  for (std::size_t a = 0; a < count; ++a) curvature(a, a) += precision;

  // Exact minimisation over each pair of weights in turn keeps their sum.
  Vector weights = prior;
  const auto compute_slope = [&](std::size_t a) {
    return dot(curvature.row(a), weights) - precision * prior[a];
  };
  for (int sweep = 0; sweep < kStackingSweepCount; ++sweep) {
    for (std::size_t a = 0; a < count; ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        const double pair_curvature =
            std::max(curvature(a, a) + curvature(b, b) - 2 * curvature(a, b), precision);
        const double step = std::clamp((compute_slope(b) - compute_slope(a)) / pair_curvature,
                                       -weights[a], weights[b]);
        weights[a] += step;
        weights[b] -= step;
      }
    }
  }
  std::ranges::replace_if(weights, [](double weight) { return weight < kNegligibleWeight; }, 0.0);
  scale(weights, 1 / std::reduce(weights.begin(), weights.end()));
  return weights;
}

Matrix StackedRegressor::predict(const Matrix& X, Monitor& monitor) const {
  constexpr std::size_t kBlockRowCount = 1'024;
  Matrix sum = regressor_->predict(X, monitor);
  scale(sum.values(), regressor_weight_);
  const std::size_t block_count = (X.rows() + kBlockRowCount - 1) / kBlockRowCount;
  parallel_for(block_count, monitor, [&](std::size_t index, std::size_t) {
    const std::size_t first = index * kBlockRowCount;
    const std::size_t count = std::min(kBlockRowCount, X.rows() - first);
    const Matrix block = MatrixView(X).slice_rows(first, count).copy();
    for (const Term& term : terms_) {
      add_scaled(sum.values().subspan(first * sum.cols(), count * sum.cols()), term.weight,
                 predict_function(term.function, block).values());
    }
  });
  return sum;
}

}  // namespace difftree::detail

#include "training/distillation/rbf_regressor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "kernels/products.hpp"
#include "kernels/radial.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"
#include "linalg/ridge.hpp"
#include "training/data/cross_validation.hpp"

namespace difftree::detail {
namespace {

// Hyperparameters are selected with the trial sizes, and the final fit uses the larger ones.
constexpr std::size_t kTrialRowCount = 2'000;
constexpr std::size_t kTrialCenterCount = 160;
constexpr std::size_t kFinalRowCount = 12'000;
constexpr std::size_t kFinalCenterCount = 384;
constexpr std::size_t kRbfFoldCount = 8;
// Folds are held out until they contain this many rows.
constexpr std::size_t kMinValidationRowCount = 450;
constexpr std::size_t kRbfChunkRowCount = 96;

struct RbfTrainingData {
  const ScaledRows& rows;
  double jacobian_weight;
  Monitor& monitor;

  std::size_t observations_per_row() const { return jacobian_weight > 0 ? 1 + rows.X.cols() : 1; }
};

// Sums z z^T over observations, where z holds the basis functions and then the outputs.
class GramAccumulator {
 public:
  GramAccumulator(const RbfRegressor& regressor, const RbfTrainingData& data)
      : regressor_(regressor),
        data_(data),
        center_count_(regressor.centers.rows()),
        inputs_(regressor.metric.rows()),
        terms_(center_count_ + 1 + inputs_ + data.rows.y.cols(), kRbfChunkRowCount),
        sums_(terms_.rows(), terms_.rows()) {}

  // The lower triangle, over rows [first, last).
  Matrix accumulate(std::size_t first, std::size_t last) && {
    for (; first < last; first += kRbfChunkRowCount)
      add_chunk(first, std::min(kRbfChunkRowCount, last - first));
    return std::move(sums_);
  }

 private:
  void add_chunk(std::size_t first, std::size_t count) {
    const ScaledRows& rows = data_.rows;
    const Matrix points =
        multiply(regressor_.metric, MatrixView(rows.X).slice_rows(first, count).transposed());
    for (std::size_t t = 0; t < center_count_; ++t) {
      kernels<RadialKernels>().compute_multiquadrics(points.data(), inputs_, count,
                                                     regressor_.centers.row(t).data(),
                                                     regressor_.offset, terms_.row(t).data());
    }
    for (std::size_t i = 0; i < count; ++i) {
      std::size_t t = center_count_;
      terms_(t++, i) = 1.0;
      for (const double x : rows.X.row(first + i)) terms_(t++, i) = x;
      for (const double y : rows.y.row(first + i)) terms_(t++, i) = y;
    }
    if (data_.jacobian_weight > 0) add_derivatives(points, first);
    add_products(terms_, first, count, 1.0);
  }

  void add_derivatives(const Matrix& points, std::size_t first) {
    const Matrix transformed_points = multiply(MatrixView(regressor_.metric).transposed(), points);
    const Matrix transformed_centers = multiply(regressor_.centers, regressor_.metric);
    for (std::size_t j = 0; j < inputs_; ++j) {
      Matrix slopes(terms_.rows(), kRbfChunkRowCount);
      for (std::size_t t = 0; t < center_count_; ++t) {
        for (std::size_t i = 0; i < points.cols(); ++i) {
          slopes(t, i) = (transformed_points(j, i) - transformed_centers(t, j)) / terms_(t, i);
        }
      }
      for (std::size_t i = 0; i < points.cols(); ++i) {
        slopes(center_count_ + 1 + j, i) = 1.0;
        for (std::size_t k = 0; k < data_.rows.y.cols(); ++k) {
          slopes(center_count_ + 1 + inputs_ + k, i) = data_.rows.dydx(first + i, k * inputs_ + j);
        }
      }
      add_products(slopes, first, points.cols(), data_.jacobian_weight);
    }
  }

  void add_products(Matrix& z, std::size_t first, std::size_t count, double factor) {
    for (std::size_t i = 0; i < count; ++i) {
      const double root_weight = std::sqrt(factor * data_.rows.get_weight(first + i));
      for (std::size_t t = 0; t < z.rows() && root_weight != 1; ++t) z(t, i) *= root_weight;
    }
    kernels<ProductKernels>().add_row_products(z.data(), kRbfChunkRowCount, z.rows(), z.data(),
                                               kRbfChunkRowCount, z.rows(), count, true,
                                               sums_.data(), z.rows());
    data_.monitor.check_cancellation();
  }

  const RbfRegressor& regressor_;
  const RbfTrainingData& data_;
  std::size_t center_count_;
  std::size_t inputs_;
  Matrix terms_;
  Matrix sums_;
};

// The first rows and, if derivatives support more centres than there are rows, recombinations of
// their values.
Matrix select_centers(const Matrix& X, std::size_t count) {
  Matrix centers(count, X.cols());
  for (std::size_t t = 0; t < count; ++t) {
    for (std::size_t j = 0; j < X.cols(); ++j)
      centers(t, j) = X((t + t / X.rows() * j) % X.rows(), j);
  }
  return centers;
}

// Ridge regression for the weights. Returns false if the factorisation fails.
bool solve_weights(RbfRegressor& regressor, MatrixView sums, double log_ridge) {
  const std::size_t c = regressor.centers.rows(), d = c + 1 + regressor.metric.rows();
  Vector ridge(c, std::pow(10.0, log_ridge));
  ridge.resize(d, std::min(ridge[0], 1e-3));
  std::optional<Matrix> weights =
      solve_ridge(sums.slice_rows(0, d).slice_cols(0, d).copy(), ridge,
                  sums.slice_rows(d, sums.rows() - d).slice_cols(0, d).copy());
  if (weights) regressor.weights = std::move(*weights);
  return weights.has_value();
}

struct RbfHyperparameters {
  Matrix metric;
  double offset = 0.0;
  double log_ridge = 0.0;  // Base 10; the initial value of its search.
};

class RbfCrossValidation {
 public:
  RbfCrossValidation(const RbfTrainingData& data, std::size_t observations, std::size_t centers,
                     RbfHyperparameters parameters)
      : rows_(data.rows),
        count_(std::min(
            std::max(2 * observations / (1 + data.observations_per_row()), kMinValidationRowCount),
            rows_.size())),
        monitor_(data.monitor) {
    const Matrix selected_centers =
        select_centers(rows_.X, std::min(centers, count_ * data.observations_per_row() * 2 / 3));
    regressor_.centers = multiply(selected_centers, MatrixView(parameters.metric).transposed());
    regressor_.metric = std::move(parameters.metric);
    regressor_.offset = parameters.offset;
    while (folds_.size() < kRbfFoldCount &&
           count_ - get_fold_boundary(folds_.size()) < kMinValidationRowCount) {
      folds_.push_back(
          GramAccumulator(regressor_, data)
              .accumulate(get_fold_boundary(folds_.size() + 1), get_fold_boundary(folds_.size())));
    }
    total_ = GramAccumulator(regressor_, data).accumulate(0, get_fold_boundary(folds_.size()));
    for (const Matrix& fold : folds_) add_scaled(total_.values(), 1.0, fold.values());
  }

  // Searches the ridge by factors of 10 from `log_ridge`, which receives the best value.
  RbfRegressor fit_with_best_ridge(double& log_ridge) {
    double best_error = compute_validation_error(log_ridge);
    for (const double step : {1.0, -1.0}) {
      const double start = log_ridge;
      while (log_ridge + step >= -10 && log_ridge + step <= 4) {
        const double error = compute_validation_error(log_ridge + step);
        if (!(error < 0.995 * best_error) && best_error < kInfinity) break;
        best_error = error;
        log_ridge += step;
      }
      if (log_ridge != start) break;
    }
    regressor_.error = solve_weights(regressor_, total_, log_ridge) ? best_error : kInfinity;
    return regressor_;
  }

 private:
  // Folds are counted from the last row, so that they contain centres only if the rows are few.
  std::size_t get_fold_boundary(std::size_t fold) const {
    return get_fold_start(count_, kRbfFoldCount - fold, kRbfFoldCount);
  }

  double compute_validation_error(double log_ridge) {
    double error = 0.0, total = 0.0;
    for (std::size_t f = 0; f < folds_.size(); ++f) {
      Matrix training_sums = total_;
      add_scaled(training_sums.values(), -1.0, folds_[f].values());
      if (!solve_weights(regressor_, training_sums, log_ridge)) return kInfinity;
      const std::size_t first = get_fold_boundary(f + 1), count = get_fold_boundary(f) - first;
      const Matrix fitted =
          regressor_.predict(MatrixView(rows_.X).slice_rows(first, count).copy(), monitor_);
      for (std::size_t i = 0; i < count; ++i) {
        const double weight = rows_.get_weight(first + i);
        total += weight;
        for (std::size_t k = 0; k < fitted.cols(); ++k) {
          error += weight * square(fitted(i, k) - rows_.y(first + i, k));
        }
      }
    }
    return std::isfinite(error / total) ? error / total : kInfinity;
  }

  const ScaledRows& rows_;
  std::size_t count_;
  Monitor& monitor_;
  RbfRegressor regressor_;
  std::vector<Matrix> folds_;
  Matrix total_;
};

// (samples, q): finite-difference gradients minus their mean, up to a factor.
Matrix compute_centered_gradients(const RbfRegressor& regressor, const ScaledRows& rows,
                                  Monitor& monitor) {
  constexpr double kStep = 1e-2;
  const std::size_t n = std::min<std::size_t>(rows.size(), 200), q = rows.X.cols();
  const std::size_t m = rows.y.cols();
  const Matrix X = MatrixView(rows.X).slice_rows(0, n).copy(),
               values = regressor.predict(X, monitor);
  Matrix slopes(q, n * m);
  for (std::size_t j = 0; j < q; ++j) {
    Matrix moved = X;
    for (std::size_t i = 0; i < n; ++i) moved(i, j) += kStep;
    Matrix change = regressor.predict(moved, monitor);
    add_scaled(change.values(), -1.0, values.values());
    Vector mean(m);
    for (std::size_t i = 0; i < n; ++i) add_scaled(mean, 1.0 / n, change.row(i));
    for (std::size_t i = 0; i < n; ++i) add_scaled(change.row(i), -1.0, mean);
    std::ranges::copy(change.values(), slopes.row(j).begin());
  }
  return MatrixView(slopes).transposed().copy();
}

// Stretches the directions along which the gradient changes, as the recursive feature machines of
// Radhakrishnan et al. do. The rows' mean squared length under the result is 1.
Matrix compute_metric(const Matrix& gradients, const ScaledRows& rows) {
  const std::size_t n = std::min<std::size_t>(rows.size(), 200);
  const MatrixView X = MatrixView(rows.X).slice_rows(0, n);
  SymmetricEigen eigen =
      decompose_symmetric(multiply(MatrixView(gradients).transposed(), gradients));
  for (std::size_t e = 0; e < X.cols(); ++e) {
    const double relative_eigenvalue =
        std::max(eigen.values[e], 0.0) / (eigen.values.back() + 1e-300) + 1e-4;
    scale(eigen.vectors.row(e), std::pow(relative_eigenvalue, 0.4));
  }
  const double length = norm(multiply(X, MatrixView(eigen.vectors).transposed()).values());
  scale(eigen.vectors.values(), length > 0 ? std::sqrt(n) / length : 1.0);
  return std::move(eigen.vectors);
}

}  // namespace

Matrix RbfRegressor::predict(const Matrix& X, Monitor& monitor) const {
  const std::size_t c = centers.rows(), q = X.cols(), d = weights.cols(), m = weights.rows();
  const Matrix by_input = MatrixView(centers).transposed().copy();
  const Matrix points = multiply(X, MatrixView(metric).transposed());
  Matrix values(X.rows(), m), terms(4, d, 1.0);
  for (std::size_t first = 0; first < X.rows(); first += terms.rows()) {
    const std::size_t count = std::min(terms.rows(), X.rows() - first);
    for (std::size_t i = 0; i < count; ++i) {
      kernels<RadialKernels>().compute_multiquadrics(
          by_input.data(), q, c, points.row(first + i).data(), offset, terms.row(i).data());
      std::ranges::copy(X.row(first + i), &terms(i, c + 1));
    }
    kernels<ProductKernels>().add_row_products(terms.data(), d, count, weights.data(), d, m, d,
                                               false, &values(first, 0), m);
    if (first % 1024 == 0) monitor.check_cancellation();
  }
  return values;
}

RbfRegressor fit_rbf_regressor(const ScaledRows& rows, double jacobian_weight, const Matrix& slopes,
                               Monitor& monitor) {
  const RbfTrainingData data{rows, jacobian_weight, monitor};
  const std::size_t q = rows.X.cols();
  RbfHyperparameters parameters{identity(q), 1.5, -3.0};
  scale(parameters.metric.values(), 1 / std::sqrt(q));
  RbfRegressor best = RbfCrossValidation(data, kTrialRowCount, kTrialCenterCount, parameters)
                          .fit_with_best_ridge(parameters.log_ridge);
  const auto try_parameters = [&](RbfHyperparameters other) {
    RbfRegressor trial = RbfCrossValidation(data, kTrialRowCount, kTrialCenterCount, other)
                             .fit_with_best_ridge(other.log_ridge);
    if (!(trial.error < best.error)) return false;
    best = std::move(trial);
    parameters = std::move(other);
    return true;
  };
  if (best.error == kInfinity) return best;
  if (q > 3 && !slopes.empty())
    try_parameters({compute_metric(slopes, rows), parameters.offset, parameters.log_ridge});
  for (int round = 0; round < 3 && q > 1; ++round) {
    const double previous_error = best.error;
    try_parameters({compute_metric(compute_centered_gradients(best, rows, monitor), rows),
                    parameters.offset, parameters.log_ridge});
    if (best.error > 0.8 * previous_error) break;
  }
  // A smaller offset resolves narrower features.
  for (int step = 0; step < 3; ++step) {
    if (!try_parameters({parameters.metric, parameters.offset / 4, parameters.log_ridge})) break;
  }
  if (best.centers.rows() < kTrialCenterCount) return best;
  return RbfCrossValidation(data, kFinalRowCount, kFinalCenterCount, parameters)
      .fit_with_best_ridge(parameters.log_ridge);
}

}  // namespace difftree::detail

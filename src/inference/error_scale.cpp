#include "inference/error_scale.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "kernels/covariance.hpp"
#include "kernels/products.hpp"
#include "linalg/cholesky.hpp"

namespace difftree::detail {

CenterProcess::CenterProcess(const ErrorScale& error_scale)
    : error_scale_(error_scale),
      columns_(error_scale.inverse_length_scales.size(), error_scale.centers.rows()),
      factor_(columns_.cols(), columns_.cols()),
      point_(columns_.rows()),
      covariances_(columns_.cols()),
      whitened_(columns_.cols()),
      block_points_(columns_.rows(), kBlockRows),
      block_covariances_(columns_.cols()) {
  for (std::size_t c = 0; c < columns_.cols(); ++c) {
    load_point(error_scale.centers, c);
    for (std::size_t j = 0; j < point_.size(); ++j) columns_(j, c) = point_[j];
    compute_covariances(factor_.row(c).first(c + 1));
    factor_(c, c) += error_scale.noise_variances[c];
  }
  require(cholesky(factor_), "error_scale.noise_variances is too small for error_scale.centers");
  const Matrix root = invert_transposed(factor_);
  inverse_factor_ = MatrixView(root).transposed().copy();
}

// Subtracting one center first keeps the digits of inputs with a large offset.
void CenterProcess::load_point(MatrixView X, std::size_t row) {
  for (std::size_t j = 0; j < point_.size(); ++j) {
    point_[j] = (X(row, j) - error_scale_.centers(0, j)) * error_scale_.inverse_length_scales[j];
  }
}

void CenterProcess::compute_covariances(VectorSpan covariances) const {
  const CovarianceKernels& covariance = kernels<CovarianceKernels>();
  covariance.compute_squared_distances(
      {columns_.data(), columns_.rows(), covariances.size(), columns_.cols()}, point_.data(),
      covariances.data());
  covariance.evaluate_covariance(CovarianceFunction::matern52, 0, covariances.data(),
                                 covariances.size(), covariances.data());
}

void CenterProcess::evaluate(MatrixView X, std::size_t row) {
  const std::size_t count = covariances_.size();
  if (count == 0) return;
  load_point(X, row);
  compute_covariances(covariances_);
  std::ranges::fill(whitened_, 0.0);
  kernels<ProductKernels>().add_row_products(inverse_factor_.data(), count, count,
                                             covariances_.data(), count, 1, count, false,
                                             whitened_.data(), 1);
}

RowBlockVector CenterProcess::compute_block_variances(MatrixView X, std::size_t first_row) {
  const std::size_t count = block_covariances_.size(), p = point_.size();
  for (std::size_t r = 0; r < kBlockRows && count > 0; ++r) {
    load_point(X, std::min(first_row + r, X.rows() - 1));
    for (std::size_t j = 0; j < p; ++j) block_points_(j, r) = point_[j];
  }
  const CovarianceKernels& covariance = kernels<CovarianceKernels>();
  for (std::size_t c = 0; c < count; ++c) {
    for (std::size_t j = 0; j < p; ++j) point_[j] = columns_(j, c);
    double* values = block_covariances_[c].at;
    covariance.compute_squared_distances({block_points_.data(), p, kBlockRows, kBlockRows},
                                         point_.data(), values);
    covariance.evaluate_covariance(CovarianceFunction::matern52, 0, values, kBlockRows, values);
  }
  // The factor is lower triangular, so a strip of its rows ends at its diagonal.
  const InferenceKernels& inference = kernels<InferenceKernels>();
  std::array<RowBlockVector, 4> whitened{};
  RowBlockVector variances{};
  for (std::size_t first = 0; first < count; first += whitened.size()) {
    const std::size_t strip_size = std::min(whitened.size(), count - first);
    inference.apply_affine(
        {inverse_factor_.row(first).data(), strip_size, count, first + strip_size, 1}, nullptr, 0,
        block_covariances_.data(), whitened.data());
    inference.add_products(whitened.data(), whitened.data(), strip_size, variances);
  }
  for (double& variance : variances.at) variance = std::max(0.0, 1 - variance);
  return variances;
}

RowBlockVector CenterProcess::compute_block_references(std::size_t output) const {
  const VectorView weights = error_scale_.reference_weights.row(output);
  RowBlockVector references{};
  kernels<InferenceKernels>().apply_affine({weights.data(), 1, 0, block_covariances_.size(), 1},
                                           &weights.back(), 0, block_covariances_.data(),
                                           &references);
  return references;
}

Matrix evaluate_error_scale(const ErrorScale& error_scale, MatrixView X, MatrixView predictions) {
  CenterProcess process(error_scale);
  Matrix scales(predictions.rows(), predictions.cols());
  for (std::size_t first = 0; first < scales.rows(); first += kBlockRows) {
    const RowBlockVector variances = process.compute_block_variances(X, first);
    for (std::size_t k = 0; k < scales.cols(); ++k) {
      const bool has_reference =
          !error_scale.reference_gains.empty() && error_scale.reference_gains[k] > 0;
      const RowBlockVector references =
          has_reference ? process.compute_block_references(k) : RowBlockVector{};
      for (std::size_t i = first; i < std::min(first + kBlockRows, scales.rows()); ++i) {
        const double excess_variance =
            std::max(0.0, variances.at[i - first] - error_scale.variance_threshold);
        double squared_scale = 1 + error_scale.variance_gains[k] * excess_variance;
        if (has_reference) {
          const double difference = predictions(i, k) - references.at[i - first];
          squared_scale += error_scale.reference_gains[k] *
                           std::max(0.0, square(difference) - error_scale.reference_thresholds[k]);
        }
        scales(i, k) = std::sqrt(squared_scale) *
                       std::hypot(1.0, error_scale.magnitude_gains[k] * predictions(i, k));
      }
    }
  }
  return scales;
}

}  // namespace difftree::detail

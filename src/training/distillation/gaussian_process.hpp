#pragma once

// Gaussian process regression (Rasmussen and Williams, Gaussian Processes for Machine Learning,
// chapters 2 and 5). All outputs share the length scales and the ratio of noise to signal; each has
// its own signal variance. The mean is the teacher in distillation, and the variance determines the
// data domain and the width of intervals.

#include <cstdint>
#include <optional>
#include <vector>

#include "base/monitor.hpp"
#include "kernels/covariance.hpp"
#include "training/data/standardization.hpp"
#include "training/distillation/smooth_regressor.hpp"

namespace difftree::detail {

struct KernelParameters {
  CovarianceFunction function = CovarianceFunction::rational_quadratic;
  /// (q,). A categorical input fits in as one-hot columns with a common value.
  Vector inverse_length_scales;
  /// Noise variances of a row of weight 1, as fractions of the signal variance.
  double value_noise = 0.0;
  double slope_noise = 0.0;
  /// Empty, or 3 values: entry d adds trend_variances[d] * (x . x')^d to the covariance, which is a
  /// polynomial trend with random coefficients. It requires rows without slopes.
  Vector trend_variances;
};

/// Every output's value at one row, or its slope along one input.
struct Observation {
  static constexpr std::int32_t kValue = -1;
  std::uint32_t row = 0;
  std::int32_t input = kValue;

  bool is_slope() const { return input != kValue; }
};

/// At most `max_count` observations of the first rows: their values in order, then their slopes.
std::vector<Observation> list_observations(const ScaledRows& rows, std::size_t max_count);

/// The negative log marginal likelihood per observation and output, up to a constant, with each
/// signal variance at its optimum; infinite if the covariance matrix is not positive definite.
/// `log_parameters` and `gradient` have q + 2 entries, or q + 5 with a trend, in the order of
/// KernelParameters.
double compute_negative_log_likelihood(const ScaledRows& rows,
                                       const std::vector<Observation>& observations,
                                       CovarianceFunction function, VectorView log_parameters,
                                       VectorSpan gradient);

/// The maximum a posteriori parameters on the first few hundred rows, under a log-normal prior on
/// the length scales.
KernelParameters fit_kernel(const ScaledRows& rows, Monitor& monitor,
                            CovarianceFunction function = CovarianceFunction::rational_quadratic);

/// (points, points): the prior covariance of the values at the rows of X, without noise.
Matrix compute_prior_covariance(const Matrix& X, const KernelParameters& parameters);

/// What a posterior can compute. The variance takes memory and time per point of order n^2.
enum class PosteriorMoments { mean, mean_and_variance };

class GaussianProcess final : public SmoothRegressor {
 public:
  /// Later rows are ignored, so the caller's row order selects the subset.
  static constexpr std::size_t kMaxObservations = 4'096;

  struct Prediction {
    Matrix mean;      ///< (points, m)
    Vector variance;  ///< (points,): without noise, as a fraction of the signal variance.
  };

  /// The posterior of the first output at one point. Reusing it avoids allocations.
  struct PointPrediction {
    double mean = 0.0;
    double variance = 0.0;     ///< As in Prediction.
    Vector mean_gradient;      ///< (q,), if requested.
    Vector variance_gradient;  ///< Likewise.
    Vector workspace;
  };

  /// Conditions on `rows`. Returns nothing if the covariance matrix cannot be factorized.
  static std::optional<GaussianProcess> fit(const ScaledRows& rows, KernelParameters parameters,
                                            PosteriorMoments moments = PosteriorMoments::mean,
                                            Monitor* monitor = nullptr);

  /// The posterior mean, (points, m).
  Matrix predict(const Matrix& X, Monitor& monitor) const override;
  /// Runs on the calling thread. Requires PosteriorMoments::mean_and_variance.
  Prediction predict_with_variance(const Matrix& X) const;
  /// Requires PosteriorMoments::mean_and_variance, and rows without slopes.
  void predict_point(VectorView x, bool with_gradients, PointPrediction& prediction) const;
  /// (q,): the gradient of the posterior mean of `output`. Requires rows without slopes, and no
  /// trend.
  Vector compute_mean_gradient(VectorView x, std::size_t output) const;
  /// (points, points): the posterior covariance, in the units of Prediction::variance. Requires
  /// PosteriorMoments::mean_and_variance.
  Matrix predict_covariance(const Matrix& X) const;
  /// (rows used,): the first output's value at each row less its mean given the other rows.
  /// Requires PosteriorMoments::mean_and_variance.
  Vector compute_leave_one_out_residuals() const;
  /// (rows used,): the variance at each row if its own value had not been observed. Requires
  /// PosteriorMoments::mean_and_variance.
  Vector compute_leave_one_out_variances() const;

  const KernelParameters& parameters() const { return parameters_; }
  /// (m,)
  const Vector& signal_variances() const { return signal_variances_; }
  /// Of the covariance matrix of the observations, for a signal variance of 1.
  double log_determinant() const { return log_determinant_; }

 private:
  GaussianProcess() = default;

  /// (points, observations)
  Matrix compute_cross_covariances(MatrixView X) const;
  /// (q,): the gradient in x of dot(weights, covariances), given k'(s) in `slopes` and the scaled x
  /// in `center`.
  void differentiate_covariances(VectorView center, VectorView slopes, VectorView weights,
                                 VectorSpan workspace, Vector& gradient) const;
  /// Adds (points, m) values to `mean`.
  void add_mean(const Matrix& cross_covariances, double* mean) const;

  KernelParameters parameters_;
  std::vector<Observation> observations_;
  Matrix columns_;        ///< (q, rows used): the inputs divided by their length scales.
  Matrix coefficients_;   ///< (m, observations)
  Matrix trend_columns_;  ///< (q, rows used): the inputs; empty without a trend.
  double log_determinant_ = 0.0;
  Vector signal_variances_;
  Vector noise_variances_;  ///< (observations,): what was added to the diagonal.
  Matrix inverse_factor_;   ///< L^-1 for the covariance matrix L L^T; empty for the mean only.
};

}  // namespace difftree::detail

#pragma once

// A Gaussian process on inputs whose skew has been removed by a logarithm. An input that spans
// decades, such as an age or a concentration, usually acts fastest where its rows are densest,
// which one length scale cannot express.

#include <optional>
#include <vector>

#include "training/distillation/gaussian_process.hpp"

namespace difftree::detail {

/// x -> gain * log(offset + u) for u = (x - origin) / range, continued linearly below u = 0.
struct InputWarp {
  std::size_t input = 0;
  double origin = 0.0;
  double range = 1.0;  ///< Negative if the long tail is the lower one.
  double offset = 1.0;
  double gain = 1.0;

  double apply(double x) const;
};

struct WarpedKernel {
  KernelParameters parameters;
  std::vector<InputWarp> warps;
};

/// As fit_kernel. The skewed inputs are warped if that raises the marginal likelihood.
WarpedKernel fit_warped_kernel(const ScaledRows& rows, Monitor& monitor);

class WarpedProcess final : public SmoothRegressor {
 public:
  /// Returns nothing if the covariance matrix cannot be factorized.
  static std::optional<WarpedProcess> fit(const ScaledRows& rows, const WarpedKernel& kernel,
                                          Monitor& monitor);

  Matrix predict(const Matrix& X, Monitor& monitor) const override;
  /// The variance of the noise in a row of weight 1, averaged over the outputs.
  double estimate_noise_variance() const;

 private:
  WarpedProcess(GaussianProcess process, std::vector<InputWarp> warps);

  GaussianProcess process_;
  std::vector<InputWarp> warps_;
};

}  // namespace difftree::detail

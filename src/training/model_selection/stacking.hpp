#pragma once

// Averages of fitted models (Breiman, Stacked regressions, 1996). On few or noisy rows, models of
// different families err differently, so their average is more accurate than the best of them,
// which validation could not identify anyway.

#include <memory>
#include <utility>
#include <vector>

#include "training/distillation/smooth_regressor.hpp"
#include "training/model_selection/model_candidate.hpp"

namespace difftree::detail {

/// Weights that are non-negative, sum to 1, and minimise the squared error of the weighted sum of
/// `errors`, each (n, m), under a normal prior that favours the first member. `row_weights` is (n,)
/// or empty. Negligible weights are 0.
Vector fit_stacking_weights(const std::vector<const Matrix*>& errors, VectorView row_weights);

/// A weighted sum of a smooth regressor and piecewise-affine functions.
class StackedRegressor final : public SmoothRegressor {
 public:
  StackedRegressor(std::shared_ptr<const SmoothRegressor> regressor, double weight)
      : regressor_(std::move(regressor)), regressor_weight_(weight) {}

  void add_function(const FittedFunction& function, double weight) {
    if (weight > 0) terms_.push_back({function, weight});
  }
  Matrix predict(const Matrix& X, Monitor& monitor) const override;

 private:
  struct Term {
    FittedFunction function;
    double weight;
  };

  std::shared_ptr<const SmoothRegressor> regressor_;
  double regressor_weight_;
  std::vector<Term> terms_;
};

}  // namespace difftree::detail

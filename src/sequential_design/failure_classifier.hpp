#pragma once

#include <vector>

#include "sequential_design/response_model.hpp"

namespace difftree::detail {

struct FailureClassifier {
  ResponseModel latent;
  double label_noise = 0.0;  ///< A variance. It is large if runs fail at random.

  /// The distribution of a value that is positive if the run at `point` fails.
  void predict(VectorView point, bool with_gradients, NormalEstimate& estimate) const;
};

/// Gaussian process classification by
/// expectation propagation (Rasmussen and Williams, section 3.6). `box` contains the points.
FailureClassifier fit_failure_classifier(const DesignSpace& space, const Points& points,
                                         const std::vector<bool>& is_failed, const Box& box,
                                         Monitor& monitor);

}  // namespace difftree::detail

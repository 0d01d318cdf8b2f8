#pragma once

#include "sequential_design/response_model.hpp"

namespace difftree::detail {

struct ResponseData {
  Points points;  ///< At least one. The first few dozen determine the hyperparameters.
  Vector values;  ///< Finite; one per point.
  Box box;        ///< Contains the points. Length scales are relative to it.
  /// Values that the transform must be able to represent, such as a bound that no run has met.
  Vector targets;
  bool allows_output_transform = true;
};

/// Selects the transforms of the inputs and of the output, the covariance function, the length
/// scales, the trend and the noise by their posterior density.
ResponseModel fit_response_model(const DesignSpace& space, const ResponseData& data,
                                 Monitor& monitor);

}  // namespace difftree::detail

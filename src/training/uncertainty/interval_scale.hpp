#pragma once

#include "training/uncertainty/supported_regions.hpp"

namespace difftree::detail {

/// A summary of the estimator that is small enough for a model file, and most accurate on the
/// `boundary` of the data domain. Its magnitude gains are 0. The model must have a held-out report.
ErrorScale fit_error_scale(const ErrorEstimator& estimator, const SupportedRegions& boundary);

/// The maximum likelihood h for which `errors` have a scale proportional to
/// sqrt(1 + (h * predictions)^2); 0 unless that is significantly better than a constant scale.
double fit_magnitude_gain(VectorView predictions, VectorView errors);

}  // namespace difftree::detail

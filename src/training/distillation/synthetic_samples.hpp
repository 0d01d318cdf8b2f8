#pragma once

// Distillation: a piecewise-affine student is fitted to many samples that a smooth teacher has
// labelled. Few rows cannot determine the student's parameters, but they determine the teacher's.

#include "base/random.hpp"
#include "training/data/standardization.hpp"
#include "training/distillation/smooth_regressor.hpp"

namespace difftree::detail {

struct DistillationOptions {
  std::size_t sample_count = 0;  ///< An upper bound, since duplicate samples are dropped.
  /// The probability that an input is drawn uniformly from its range instead of from its empirical
  /// distribution. It places samples between the levels of a grid.
  double uniform_fraction = 0.0;
  /// The fraction of points that keep most inputs of their row. Without them, a student of many
  /// inputs is unconstrained where the rows have dependences that no correlation reveals.
  double jitter_fraction = 0.0;
  /// A new row lies beyond each extreme of n rows with probability 1 / (n + 1). If positive, so do
  /// the samples, by up to this many spacings of the outer rows.
  double tail_length = 0.0;
  bool appends_real_rows = true;
};

/// (sample_count, q): points that are distributed like the inputs of `rows`. The rows are
/// partitioned into cells within which the columns are uncorrelated, and a point draws each input,
/// or all indicators of a categorical input, independently within one cell. A space-filling design
/// is thus filled further, while correlations and curved supports are preserved.
Matrix draw_sample_points(const ScaledRows& rows, const DistillationOptions& options,
                          Random& random);

/// Such points, weighted like `rows` and labelled by `teacher`. The result has no `dydx`.
ScaledRows build_distillation_dataset(const ScaledRows& rows, const SmoothRegressor& teacher,
                                      const DistillationOptions& options, Random& random,
                                      Monitor& monitor);

/// For `values` (n, c): (2 c, n), each column and then its square about the mean, both centred and
/// of norm 1, or 0 if constant. Products of these rows are correlations.
Matrix normalize_values_and_squares(MatrixView values);

}  // namespace difftree::detail

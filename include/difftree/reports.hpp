#pragma once

// What fits record about themselves. Vectors have one entry per output, in the user's units.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree {

/// Soft against crisp routing on the same rows.
struct SoftHardGap {
  Vector rmse_soft;
  Vector rmse_hard;
  Vector rmse_gap;  ///< rmse_hard - rmse_soft
  Vector r2_soft;
  Vector r2_hard;
  double nll_soft = 0.0;
  double nll_hard = 0.0;
  double mean_max_leaf_prob = 0.0;
  double routing_agreement = 0.0;
  bool operator==(const SoftHardGap&) const = default;
};

struct HardeningReport {
  SoftHardGap before;
  SoftHardGap after;
  std::int64_t validation_rows = 0;
  std::vector<std::int64_t> continuous;  ///< The outputs that were made continuous.
  Vector max_boundary_jump;
  Vector max_gradient_jump;
  int smoothness = 0;
  Matrix band_halfwidth;  ///< C1 only: (depth, continuous outputs), standardised input units.
  bool operator==(const HardeningReport&) const = default;
};

/// The hinge form of a tied, continuous tree, in standardised units, for k outputs.
struct HingeForm {
  std::vector<std::int64_t> outputs;  ///< (k,), ascending.
  Matrix W;                           ///< (depth, p)
  Vector b;                           ///< (depth,)
  Matrix eps;   ///< (depth, k): band half-widths in units of W x + b. Empty for C0.
  Matrix coef;  ///< (1 + p + depth, k): intercept, slopes, hinge weights.
  bool operator==(const HingeForm&) const = default;
};

/// One model that fit_surrogate compared.
struct Candidate {
  std::string name;
  std::int64_t binaries = 0;
  double error = 0.0;  ///< Held-out RMSE over the output's spread, averaged over outputs.
  bool chosen = false;
  bool operator==(const Candidate&) const = default;
};

/// How the size of a model's error varies. For output k at x, with prediction y, the scale is
///     sqrt(1 + variance_gains[k] * max(0, v(x) - variance_threshold)
///            + reference_gains[k] * max(0, (y - r(x))^2 - reference_thresholds[k]))
///     * sqrt(1 + (magnitude_gains[k] * y)^2).
/// v is the posterior variance of a Matern 5/2 Gaussian process with a prior variance of 1, given
/// noisy observations at `centers`. r is a smooth reference for the output: row k of
/// `reference_weights` times the covariances of x with the centers, followed by a 1.
struct ErrorScale {
  Vector inverse_length_scales;  ///< (p,)
  Matrix centers;                ///< (c, p): means of clusters of training rows.
  Vector noise_variances;        ///< (c,)
  double variance_threshold = 0.0;
  Vector variance_gains;        ///< (m,)
  Vector magnitude_gains;       ///< (m,)
  Matrix reference_weights;     ///< (m, c + 1), or empty to omit the term with r.
  Vector reference_thresholds;  ///< (m,), or empty likewise.
  Vector reference_gains;       ///< (m,), or empty likewise.
  bool operator==(const ErrorScale&) const = default;
};

/// Errors on rows that the fit did not see.
struct HeldOut {
  std::int64_t rows = 0;
  Vector rmse;  ///< Every held-out row counts once, whatever its sample weight.
  /// (m, r), each row ascending: r <= rows order statistics of the absolute errors, the i-th
  /// (from 1) being that of rank ceil(i * rows / r). Conformal intervals read them.
  Matrix absolute_errors;
  /// If present, each error was divided by this scale before it entered `absolute_errors`, and the
  /// width of an interval is proportional to it.
  std::optional<ErrorScale> error_scale;
  /// The unit of the validation split: "rows", "groups", "replicates", "time blocks" or "factor
  /// levels".
  std::string unit = "rows";
  bool operator==(const HeldOut&) const = default;
};

/// The value of one option of a fit. std::monostate is Python's None.
using Setting = std::variant<std::monostate, bool, std::int64_t, double, std::string,
                             std::vector<std::int64_t>, Vector, std::vector<std::string>>;
using Settings = std::map<std::string, Setting>;

/// A cell whose row a regressor left out; see docs/data-screening.md.
struct Outlier {
  std::int64_t row = 0;  ///< From 0.
  std::string column;
  double value = 0.0;
  /// "sentinel", "isolated" (an input far from all others), "equality" (inputs that violate one) or
  /// "residual" (an output that contradicts the neighbouring rows).
  std::string reason;
  std::optional<double> expected;  ///< For "residual": what the neighbouring rows predict.
  bool operator==(const Outlier&) const = default;
};

/// What a fit selected or counted. A field is empty unless the fitter that it names made the model.
struct FitFindings {
  /// Soft trees and forests: the seed in use, from which hardening derives the same validation
  /// rows.
  std::optional<std::uint64_t> seed;
  /// Hardened trees with tied splits: the leaves that are not empty within the training box.
  std::optional<std::int64_t> nonempty_leaf_count;
  Vector smoother_weights;                   ///< fit_smoother: the penalty weights, (m,).
  std::optional<double> learning_rate;       ///< Gradient descent: the rate that converged.
  std::optional<std::int64_t> member_index;  ///< fit_forest_member: its `index` argument.
  std::vector<Outlier> outliers;       ///< Regressors: ascending by row; only the first 1,000.
  std::int64_t outlier_row_count = 0;  ///< Regressors: all the rows that were left out as outliers.
  /// fit_surrogate: the indices of the outputs that were fitted for relative error, ascending.
  std::vector<std::int64_t> log_outputs;
  std::int64_t failed_row_count = 0;  ///< fit_surrogate: the rows in which every output is missing.
  bool reached_time_limit = false;    ///< fit_surrogate: `time_limit` ended the search.
  bool operator==(const FitFindings&) const = default;
};

/// A training row that contradicts a constraint on the fit.
struct RowViolation {
  std::int64_t row = 0;         ///< From 0.
  std::int64_t constraint = 0;  ///< Index into ConstraintReport::constraints.
  double violation = 0.0;
  bool operator==(const RowViolation&) const = default;
};

/// The constraints that a fit obeys throughout the training box, and their cost.
struct ConstraintReport {
  std::vector<std::string> constraints;  ///< As the user wrote them.
  Vector rmse;                           ///< On the training rows.
  Vector unconstrained_rmse;             ///< The same before the constraints were imposed.
  std::vector<RowViolation> worst_rows;  ///< Descending by violation.
  bool operator==(const ConstraintReport&) const = default;
};

/// What a fit recorded. The values of `predict` never depend on it.
struct FitReport {
  std::optional<HeldOut> held_out;
  std::vector<Candidate> candidates;
  /// One message for each candidate that could not be fitted and is not among `candidates`.
  std::vector<std::string> candidate_failures;
  std::optional<HardeningReport> hardening;
  std::optional<HingeForm> hinge_form;
  std::optional<ConstraintReport> constraints;
  Settings settings;  ///< The options of the fit, under the Python estimators' parameter names.
  FitFindings findings;
  /// Whether soft_parameters and reported_hinge_form use standardised units, or the user's.
  bool standardize = true;
  std::string label_dtype;  ///< Classifiers fitted from Python: the labels' NumPy type string.
  bool operator==(const FitReport&) const = default;
};

}  // namespace difftree

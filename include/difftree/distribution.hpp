#pragma once

// The predictive distribution of trees and forests; docs/uncertainty.md gives the mathematics.
// Throughout: n rows, p inputs, m outputs, and the user's units, densities included. Unless a
// function says otherwise it needs a regressor with soft trees, hardened or not, and throws
// WrongModelKind for any other model.

#include <cstdint>
#include <optional>
#include <vector>

#include "difftree/predict.hpp"

namespace difftree {

/// The mean and standard deviations, each (n, m). total^2 = aleatoric^2 + routing^2 + members^2.
struct Spread {
  Matrix mean;
  Matrix total;
  Matrix aleatoric;  ///< Noise within leaves.
  Matrix routing;    ///< Between a tree's leaves, and for distance outside the training box.
  Matrix members;    ///< Between a forest's trees; zero for one tree.
};
/// Without `components`, only `mean` and `total` are filled.
Spread predict_spread(const Model& model, MatrixView X, bool components = true,
                      const PredictOptions& options = {});

/// Moments of u outputs.
struct Moments {
  Matrix mean;          ///< (n, u)
  Matrix covariance;    ///< (n, u * u)
  Vector log_evidence;  ///< Conditional moments only, (n,): the log density of what was observed.
};
Moments predict_full_cov(const Model& model, MatrixView X, const PredictOptions& options = {});

/// The joint log density of each row of y (n, m).
Vector log_density(const Model& model, MatrixView X, MatrixView y,
                   const PredictOptions& options = {});

/// The marginal probability that each output is at most y (n, m), which may be infinite.
Matrix cdf(const Model& model, MatrixView X, MatrixView y, const PredictOptions& options = {});

/// Exact marginal quantiles, (levels, n * m). Levels 0 and 1 give infinities.
Matrix predict_quantile(const Model& model, MatrixView X, VectorView levels,
                        const PredictOptions& options = {});

struct Interval {
  Matrix lo;  ///< (n, m)
  Matrix hi;  ///< (n, m)
};
/// For each output, an interval that holds it with probability `level`, in (0, 1). It serves every
/// regressor: those with soft trees give central quantiles, and the others conformal intervals
/// from FitReport::held_out, which are proportional to its error scale. Their sides are infinite
/// if too few rows were held out for the level.
Interval predict_interval(const Model& model, MatrixView X, double level = 0.9,
                          const PredictOptions& options = {});

/// Whether `predict_interval` accepts the model. It is false for an imported model, for example.
bool has_intervals(const Model& model);

struct SampleOptions {
  std::int64_t samples = 1;
  std::optional<std::uint64_t> seed;  ///< Absent draws afresh.
  PredictOptions prediction;
};
/// Draws, (samples, n * m). A classifier gives class indices.
Matrix sample_y(const Model& model, MatrixView X, const SampleOptions& options = {});

/// The known values of one output.
struct Observation {
  Column output;
  Vector values;  ///< One for all rows, or one per row.
};
/// Moments of the u outputs that are not observed, in ascending order, given those that are.
Moments predict_conditional(const Model& model, MatrixView X,
                            const std::vector<Observation>& observed,
                            const PredictOptions& options = {});
/// Draws of those outputs, (samples, n * u).
Matrix sample_y_conditional(const Model& model, MatrixView X,
                            const std::vector<Observation>& observed,
                            const SampleOptions& options = {});

/// Soft against crisp routing on rows X with true outputs y (n, m). The routing figures of a
/// forest are averages over its trees.
SoftHardGap soft_hard_gap(const Model& model, MatrixView X, MatrixView y, int threads = 0);

/// A classifier's answer. The three entropies, (n,) in nats, add up to that of `probabilities`.
struct ClassProbabilities {
  Matrix probabilities;  ///< (n, classes)
  Vector aleatoric;      ///< The mean entropy of the leaves.
  Vector routing;        ///< What disagreement between a tree's leaves adds.
  Vector members;        ///< What disagreement between a forest's trees adds; zero for one tree.
};
/// Without `components`, only `probabilities` is filled.
ClassProbabilities predict_proba(const Model& model, MatrixView X, bool components = false,
                                 const PredictOptions& options = {});

}  // namespace difftree

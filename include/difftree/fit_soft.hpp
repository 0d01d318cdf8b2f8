#pragma once

// Training soft trees, classifiers and forests. docs/soft-trees.md describes the method.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree {

enum class LeafType { constant, affine };

/// From "constant" or "affine".
LeafType leaf_type_from_name(std::string_view name);
std::string_view leaf_type_name(LeafType type);

/// The fields have the names and defaults of the Python estimators' parameters.
struct SoftTreeOptions {
  int depth = 5;
  double learning_rate = 0.01;  ///< Adam's initial step size for the splits.
  std::int64_t batch_size = 256;
  std::int64_t n_epochs = 200;
  /// Small data is passed over more often, so that `n_epochs` comes to at least this many steps
  /// per epoch. 0 makes an epoch exactly one pass.
  std::int64_t min_steps_per_epoch = 10;
  /// On large data an epoch starts as a fraction of a pass, and its step count doubles, up to one
  /// pass, while that lowers the training error by this fraction. 0 makes every epoch a whole pass.
  double min_improvement = 0.0;

  /// The gates' steepness in epoch e is min(gamma_init + e * delta_gamma, gamma_max).
  double gamma_init = 1.0;
  double gamma_max = 5.0;
  double delta_gamma = 0.1;

  /// The fraction of rows that is held out for calibration.
  double validation_fraction = 0.1;
  std::int64_t n_calibration_steps = 300;  ///< At most; it stops once it has converged.
  std::optional<double> calibration_lr;    ///< If absent, 0.02, or 0.05 for a classifier.

  bool tied_splits = false;  ///< All the splits of a level share one hyperplane.
  /// Training is always in standardised units. This is recorded for the units of Python's params_.
  bool standardize = true;
  std::optional<std::uint64_t> random_state;  ///< If absent, a fresh seed.

  // Regression only.
  double sigma_init = 1.0;        ///< The leaves' initial standard deviation, standardised.
  double warmup_fraction = 0.25;  ///< The fraction of the epochs with frozen covariances.
  LeafType leaf_type = LeafType::constant;
  std::vector<Column> constant_outputs;  ///< Outputs whose leaves stay constant when affine.
  double jacobian_weight = 1.0;          ///< Of the term that matches Dataset::dydx.
};

/// A regression tree with Gaussian leaves. `FitReport::held_out` has its error on the validation
/// rows.
Model fit_soft_tree(const Dataset& data, const SoftTreeOptions& options = {},
                    const Control& control = {});

/// A tree with categorical leaves. `data.y` is one column of indices into `classes`.
Model fit_classifier(const Dataset& data, const std::vector<std::string>& classes,
                     const SoftTreeOptions& options = {}, const Control& control = {});

/// The options of every member, and their number. Members differ in their initialisation and the
/// order of their batches, and each group of three in the rows that it holds out.
struct ForestOptions : SoftTreeOptions {
  /// Deeper trees, more briefly trained, than a tree's defaults: averaging compensates for both.
  ForestOptions() {
    depth = 8;
    n_epochs = 50;
    min_steps_per_epoch = 36;
    validation_fraction = 0.05;
    leaf_type = LeafType::affine;
  }

  int n_estimators = 12;
  /// On small data the members are shallower than `depth`, so that a leaf has
  /// this many training rows on average. It takes no member below 8 leaves, or two for each class.
  /// 0 keeps `depth`.
  std::int64_t min_rows_per_leaf = 8;
};

/// The equal mixture of `n_estimators` regression trees, trained in parallel.
Model fit_forest(const Dataset& data, const ForestOptions& options = {},
                 const Control& control = {});
Model fit_forest_classifier(const Dataset& data, const std::vector<std::string>& classes,
                            const ForestOptions& options = {}, const Control& control = {});

// To train a forest on several machines, fit members 0 ... n_estimators - 1 anywhere and assemble
// them in that order. On one build and instruction set the result equals that of the functions
// above. `classes` is empty for a regressor, and `options.random_state` must be set.

/// A forest of that one member.
Model fit_forest_member(const Dataset& data, const std::vector<std::string>& classes,
                        const ForestOptions& options, int index, const Control& control = {});
Model assemble_forest(const Dataset& data, const std::vector<Model>& members,
                      const ForestOptions& options, const Control& control = {});

}  // namespace difftree

#pragma once

// Turning a soft regression tree into a crisp, piecewise one. docs/hardening.md has the method.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "difftree/bounds.hpp"
#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/fit_soft.hpp"
#include "difftree/model.hpp"

namespace difftree {

/// The fields have the names and defaults of the Python estimator's parameters.
struct HardenOptions {
  double gamma_hard = 50.0;         ///< The gates' steepness afterwards.
  std::int64_t n_hard_epochs = 50;  ///< The epochs over which they reach it; 0 skips that step.
  /// The minimum ridge between a node's slopes and its parent's, against the summed squared error
  /// in standardised units. Leaves with few or noisy rows get a larger one.
  double hard_ridge = 1e-6;

  /// The outputs that may not jump across a split: none, every affine one, or those listed.
  std::variant<bool, std::vector<Column>> continuous = false;
  /// Untied trees: penalises each facet's squared mismatch by this much instead of forbidding it.
  std::optional<double> continuity_weight;
  /// Where continuity is enforced and jumps are measured; the training box by default.
  Bounds bounds;

  // The hinge fit of a continuous tree.
  /// The iteration limit of each optimisation of the hyperplanes. 0 keeps the trained ones.
  std::int64_t refine_splits = 50;
  int smoothness = 0;  ///< 1 makes the gradient continuous too; it needs tied splits.
  /// The minimum and maximum half-width of a smoothing band, in standardised input units.
  std::pair<double, double> band_bounds{0.05, 3.0};
  /// On the hinge weights. If absent, `hard_ridge`, or 1e-2 with `smoothness` 1.
  std::optional<double> hinge_ridge;

  /// For the validation split, the seed, `jacobian_weight` and the steps of further training. If
  /// absent, the options that the model was fitted with. The tree's shape is always the model's.
  std::optional<SoftTreeOptions> training;

  /// Hold throughout the training box, such as "dB/dT >= 0"; see docs/constraints.md.
  std::vector<std::string> constraints;
};

/// A copy of a soft regression tree, hardened on `data`, which is usually what it was fitted to.
/// Its function is a HardenedTree, and its report has `hardening` and `held_out`, and `hinge_form`
/// if it is tied and continuous. It may be hardened again.
Model harden(const Model& model, const Dataset& data, const HardenOptions& options = {},
             const Control& control = {});

/// fit_soft_tree and then harden, with one seed and every option checked first. `training` replaces
/// `options.training`.
Model fit_hardened_tree(const Dataset& data, const SoftTreeOptions& training,
                        const HardenOptions& options = {}, const Control& control = {});

/// Throws InvalidInput unless `smoothness` is 0, or 1 for a tied tree with continuous outputs.
void check_smoothness(const HardenOptions& options, bool tied_splits);

/// `FitReport::hinge_form` as Python's `hinge_` shows it: in the user's units if the model was
/// fitted with `standardize` false, and otherwise unchanged.
std::optional<HingeForm> reported_hinge_form(const Model& model);

}  // namespace difftree

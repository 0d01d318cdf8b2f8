#pragma once

// Selects among candidate models by their errors on held-out rows.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "training/data/metrics.hpp"
#include "training/model_selection/model_candidate.hpp"
#include "training/model_selection/student.hpp"

namespace difftree::detail {

struct SelectionOptions {
  /// The slowest first. If the first is a network, a copy of it is also distilled from a Gaussian
  /// process and the other candidates.
  std::vector<CandidateSpec> candidates;
  double validation_fraction = 0.1;  ///< With 0, the first candidate is selected.
  double jacobian_weight = 1.0;
  std::uint64_t seed = 0;
  /// A further candidate, if the others show that few directions of the inputs matter.
  std::optional<NetFitOptions> projected_network;
  /// Ends the search with the best candidate so far. It requires an affine candidate.
  Deadline deadline{std::nullopt};

  /// Errors within this ratio of the least are tied, and the fewest binaries break the tie.
  double tie_ratio = 1.02;
  /// The same if the least is a student's.
  double student_tie_ratio = 1.005;
  /// A student's error counts as this many times smaller, but no smaller than its teacher's. The
  /// folds miss the gain from averaging their fits, which also leaves fewer spurious optima.
  double student_preference_ratio = 1.05;
  /// The first candidate is not fitted if a teacher or a projected network has an error this many
  /// times lower than the quick candidates.
  double dominance_ratio = 1.7;
  /// On a single split, a tree is first fitted with this many times fewer leaves. The full tree
  /// follows if the least error is no more than this many times lower.
  std::size_t pilot_leaf_ratio = 4;
  std::size_t min_pilot_leaf_count = 6;
  /// From this row count on, the teacher is not refitted to include the validation rows, and the
  /// first candidate has no quick fit.
  std::size_t large_row_count = 2'000;
  /// With fewer rows, the search for the selected network shrinks in proportion.
  double full_search_row_count = 1'000;
  /// An error, in standard deviations, below which single precision cannot rank candidates.
  double negligible_error = 1e-5;
  /// A candidate whose quick fit is within this ratio of the least error gets a thorough fit.
  double thorough_fit_ratio = 1.2;
  DistillationPolicy distillation;
};

struct SelectionResult {
  FittedFunction function;
  ValidationErrors validation;  ///< Of the selected candidate, in the user's units.
  /// The regressor from which `function` was distilled, or null.
  std::shared_ptr<const SmoothRegressor> teacher;
};

/// Also sets `candidates`, `candidate_failures` and `held_out` in the report of `model`, which
/// comes from create_model.
SelectionResult select_model(const Dataset& data, const SelectionOptions& options, Model& model,
                             Monitor& monitor);

}  // namespace difftree::detail

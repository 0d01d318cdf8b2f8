#pragma once

// Imports boosted trees and forests. A reader describes the source model as a ForeignEnsemble, and
// import_tree_ensemble converts that to a Model in which every row reaches the same leaves.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/affine_expression.hpp"
#include "difftree/foreign.hpp"
#include "difftree/model.hpp"

namespace difftree {

/// The leaves of all trees together. It keeps a model file within limits::kModelFileBytes.
inline constexpr std::size_t kMaxEnsembleLeafCount = 8'000'000;

/// A tree as arrays over its nodes, in any order with the root first. Its leaves keep their order.
struct ForeignTree {
  std::size_t first_output = 0;
  std::vector<std::int64_t> left;     ///< (nodes,): negative at a leaf.
  std::vector<std::int64_t> right;    ///< (nodes,)
  std::vector<std::int64_t> columns;  ///< (nodes,)
  Vector thresholds;                  ///< (nodes,): a row goes left iff its value is at most this.
  Matrix values;                      ///< (nodes, k): what a leaf adds to k consecutive outputs.
  /// (nodes,), or empty. Where it has a value, a row goes left iff its code is listed.
  std::vector<std::optional<std::vector<std::int64_t>>> left_codes;
  std::vector<LinearTerms> terms;  ///< (nodes,), or empty: linear leaves, in the columns.
};

/// A column that holds the code of a category.
struct CodedColumn {
  std::size_t index = 0;
  /// Entry c is the label of code c. If it is empty, the user passes the codes themselves.
  std::vector<Label> labels;
  std::vector<std::int64_t> known_codes;  ///< Without labels: the codes of the training rows.
};

/// Where the source library rounds a column to single precision before it compares it.
enum class Float32Rounding { never, after_last_step, after_every_step };

struct ForeignEnsemble {
  std::size_t column_count = 0;
  std::vector<std::string> column_names;   ///< Optional.
  std::vector<CodedColumn> coded_columns;  ///< Ascending by index.
  /// Lists of labels for which the source does not record the columns; see assign_labels.
  std::vector<std::vector<Label>> unassigned_labels;
  std::optional<Box> box;  ///< The range of each column in the training rows.
  Float32Rounding rounding = Float32Rounding::never;
  std::vector<ForeignTree> trees;
  /// Output k is link(base_scores[k] + tree_weight * the sum of its trees).
  Vector base_scores;
  double tree_weight = 1.0;
  OutputLink link = OutputLink::identity;
};

/// How one column of the source model is computed from the user's inputs.
struct SourceColumn {
  std::size_t input = 0;
  Vector level_values;            ///< For a categorical input: the value for each of its levels.
  std::vector<ColumnStep> steps;  ///< Applied next. Each has one constant and is increasing.
};

/// The steps of a pipeline around the source model.
struct Preprocessing {
  std::vector<std::string> input_names;        ///< Optional.
  std::vector<CategoricalInput> categoricals;  ///< Ascending by index.
  /// One for each column of the source model, or empty if the columns are the inputs.
  std::vector<SourceColumn> columns;
  std::vector<ColumnStep> output_steps;  ///< Affine; they require the identity link.
  /// Needed only without `input_names`, if `columns` does not use the last input.
  std::size_t input_count = 0;
};

/// The text that LightGBM's `save_model` or `model_to_string` gives.
ForeignEnsemble read_lightgbm(std::string_view text);

/// An XGBoost model in JSON or UBJSON. After early stopping, `stops_at_best_iteration` leaves out
/// the later trees. By default it does so if the scikit-learn interface saved the model, whose
/// `predict` does the same.
ForeignEnsemble read_xgboost(std::string_view bytes,
                             std::optional<bool> stops_at_best_iteration = std::nullopt);

/// A file of either library, which its content identifies.
ForeignEnsemble read_ensemble_file(const std::filesystem::path& path);

/// Moves `unassigned_labels` to the columns with these indices, in order.
void assign_labels(ForeignEnsemble& ensemble, const std::vector<std::size_t>& column_indices);

/// Adds the values of the training rows (n,) to the known codes of a column without labels.
void add_known_codes(ForeignEnsemble& ensemble, std::size_t column_index, VectorView values);

/// Each threshold becomes the largest double that still goes left. A coded column becomes a
/// categorical input.
Model import_tree_ensemble(const ForeignEnsemble& ensemble,
                           const Preprocessing& preprocessing = {});

/// The same for one tree, which keeps its node numbers as ids. `tree.input_count` is the number of
/// its columns.
Model import_float32_tree(const Float32Tree& tree, const Preprocessing& preprocessing);

}  // namespace difftree

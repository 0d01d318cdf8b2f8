#pragma once

// The numeric columns that the fitters see in place of a table's inputs.

#include <string>
#include <vector>

#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree::detail {

/// A numeric input keeps its column. A categorical input becomes indicators, or the coordinates of
/// its levels if it has any.
class InputEncoding {
 public:
  /// `coordinates` has one matrix for each of inputs.categoricals: (levels, columns), or empty for
  /// indicators. The object refers to `inputs`.
  InputEncoding(const InputSchema& inputs, MatrixView X, std::vector<Matrix> coordinates);

  /// `data` with the encoded inputs, which it views.
  Dataset apply(Dataset data) const;
  /// Whether `name` is that of an indicator or a coordinate.
  bool is_level_column(const std::string& name) const;

  /// Turns a model of the encoded columns into the same function of the inputs. Returns false if
  /// that discards its data domain, which cannot refer to coordinates.
  bool restore_inputs(Model& model) const;

 private:
  /// Weights on the encoded columns, followed by any others, as weights on the features.
  Matrix expand_weights(const Matrix& weights) const;
  /// Entries of the numeric inputs and indicators by feature, with `fill` for the other levels.
  Vector scatter_values(VectorView values, double fill) const;
  void expand_function(Model& model) const;
  void expand_error_scale(ErrorScale& error_scale) const;

  const InputSchema& inputs_;
  std::vector<Matrix> coordinates_;   // For each input.
  std::vector<std::size_t> offsets_;  // (p + 1,): each input's first encoded column.
  InputSchema columns_;               // Only names and types.
  Matrix X_;                          // Empty without categorical inputs.
};

}  // namespace difftree::detail

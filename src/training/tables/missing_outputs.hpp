#pragma once

// Outputs that are NaN. A row without any output is a failed run, and gets a weight of 0. Other
// missing values are predicted by a fit to the rows that have them, so that one model, with one
// budget and one set of constraints, is then fitted to all outputs.

#include <functional>
#include <vector>

#include "difftree/dataset.hpp"
#include "difftree/model.hpp"
#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// Some outputs of a Dataset, with a weight of 0 for the rows that lack them.
struct OutputGroup {
  Dataset source;
  Matrix y;
  Matrix dydx;
  Vector weights;  ///< Empty if the group has every output and every row of `source`.

  /// Views of this object and of the source's inputs.
  Dataset get_dataset() const;
};

class MissingOutputs {
 public:
  /// Throws InvalidInput unless `data` is valid and every output has a value in some row.
  explicit MissingOutputs(const Dataset& data);

  /// The data with finite outputs, which are 0 where they are missing until impute() is called.
  Dataset get_dataset() const;
  /// The rows of positive weight in which every output is missing.
  const RowIndices& failed_rows() const { return failed_rows_; }

  /// The outputs of a group are missing in the same rows.
  std::size_t group_count() const { return groups_.size(); }
  /// `rows` is get_dataset() with any encoding of the inputs, as in the methods below.
  OutputGroup select_group(std::size_t group, const Dataset& rows) const;

  void impute(const Dataset& rows, const std::function<Model(const Dataset&)>& fit);
  /// Imputed values have no noise, so the held-out errors of `model`, which was fitted to them, are
  /// too small. Replaces those by the errors of the fits that impute() made.
  void correct_held_out_errors(const Dataset& rows, Model& model) const;

 private:
  struct Group {
    std::vector<std::size_t> outputs;
    RowIndices missing_rows;  // Without the failed rows.
    std::optional<Model> model;
  };

  void replace_missing_values();
  void find_groups();

  Dataset data_;
  Matrix y_;  // Empty if no output is missing, like dydx_ and weights_.
  Matrix dydx_;
  Vector weights_;
  RowIndices failed_rows_;
  std::vector<Group> groups_;
};

}  // namespace difftree::detail

#pragma once

#include <optional>

#include "difftree/local_models.hpp"
#include "models/search_space.hpp"

namespace difftree {

struct LocalModelBuilder::State {
  /// The function that the formulation states: a ReluNetwork without bands, a CrispTree or a
  /// TreeEnsemble.
  ModelFunction function;
  std::optional<ReluNetwork> failure_log_odds;
  detail::SearchSpace space;  ///< Has at least one region, which may have no rows.
  std::vector<IndicatorGroup> indicator_groups;
  std::vector<bool> is_integer;  ///< One per feature.
  Box columns;
  double margin = 0.0;

  std::size_t feature_count() const { return is_integer.size(); }
  /// 1 for a constant column.
  double get_width(std::size_t column) const {
    return columns.hi[column] > columns.lo[column] ? columns.hi[column] - columns.lo[column] : 1.0;
  }
  /// Throws InvalidInput unless both have one finite entry per feature.
  void check_point(const Box& box, VectorView x) const;
};

}  // namespace difftree

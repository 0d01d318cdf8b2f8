#pragma once

#include <vector>

#include "difftree/model.hpp"

namespace difftree::detail {

/// Throws InvalidInput, naming the input, unless each range of `box` is finite and has lo <= hi.
void check_search_box(const Model& model, const Box& box);

/// The finite box that `bounds` describes for this model. Errors name the input.
Box resolve_box(const Model& model, const Bounds& bounds);
/// The same for a model that may have categorical inputs, whose sides are then level indices.
Box resolve_input_box(const Model& model, const Bounds& bounds);

/// The feasible inputs of a search or an export: the points of `box` that satisfy `cuts` and,
/// unless `regions` is empty, at least one region. A region may be empty within the box, may have
/// no interior, and may have no rows.
struct SearchSpace {
  Box box;
  HalfSpaces cuts;
  std::vector<HalfSpaces> regions;
};

/// With Domain::data the box is also clipped to the training box. Rows that hold throughout the
/// training box are omitted: they restate its sides, which `bounds` may replace.
SearchSpace resolve_space(const Model& model, const Bounds& bounds, Domain domain);

}  // namespace difftree::detail

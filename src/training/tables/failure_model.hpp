#pragma once

// Where runs fail. The log-odds of a failure is a minimum of maxima of affine functions of the
// features, so each of its sublevel sets is a union of polytopes.

#include <vector>

#include "base/monitor.hpp"
#include "difftree/model.hpp"
#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// The log-odds is the minimum over `regions` of the largest entry of G x - h. A constant one has
/// one row, whose G is 0.
struct FailureModel {
  std::vector<HalfSpaces> regions;
  /// For each face of each region, the log-odds by which the data domain stays inside it, since the
  /// failure region may extend beyond the face. 0 with a single region.
  std::vector<Vector> margins;
};

/// X (n, p) holds inputs, and both lists of rows are not empty. `inputs` has a box. Faces are added
/// while they explain more than chance would, so failures at random give a constant.
FailureModel fit_failure_model(const InputSchema& inputs, MatrixView X,
                               const RowIndices& successful_rows, const RowIndices& failed_rows,
                               Monitor& monitor);

/// The same function as a network with one output.
ReluNetwork convert_to_network(const FailureModel& model);

}  // namespace difftree::detail

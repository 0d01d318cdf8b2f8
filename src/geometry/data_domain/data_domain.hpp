#pragma once

// The data domain as the inputs alone determine it. training/uncertainty refines its regions with
// the outputs.

#include <vector>

#include "difftree/input_schema.hpp"
#include "geometry/data_domain/box_coordinates.hpp"

namespace difftree::detail {

/// With more varying inputs than this, a domain has cuts but no regions.
inline constexpr std::size_t kMaxInputsForRegions = 64;

/// A domain that contains every row of X with a positive weight. It is the whole box for a
/// space-filling design or a factorial grid.
DataDomain estimate_data_domain(MatrixView X, VectorView weights,
                                const BoxCoordinates& coordinates);

/// The union of `regions`, intersected with `cuts`, in the user's units; both arguments are in box
/// coordinates. Each of `rows` that is in no region moves the faces of the nearest region outwards.
/// A single region becomes a part of the cuts.
DataDomain assemble_data_domain(HalfSpaces cuts, std::vector<HalfSpaces> regions, MatrixView X,
                                const RowIndices& rows, const BoxCoordinates& coordinates);

}  // namespace difftree::detail

#pragma once

#include "base/monitor.hpp"
#include "difftree/model_parts.hpp"
#include "models/search_space.hpp"

namespace difftree::detail {

/// Ranges that hold at every point of a search space, rounded outwards.
struct NetworkBounds {
  Box preactivations;  ///< The input of each hidden unit, layer after layer.
  Box outputs;         ///< (m,)
  bool empty = false;  ///< No point satisfies the cuts. The ranges are then undefined.
};

/// Exact in the first hidden layer, up to round-off. Deeper ranges come from linear bound
/// propagation, tightened by LPs if few enough units are unstable. Units may have bands.
NetworkBounds compute_preactivation_bounds(const ReluNetwork& network, const SearchSpace& space,
                                           Monitor& monitor);

}  // namespace difftree::detail

#pragma once

// The search for trees whose levels each share one hyperplane.

#include "training/oblique_tree/tree_fit_context.hpp"

namespace difftree::detail::crisp {

/// The tree on the hyperplanes of `source`, with every split that the context's rows support.
Node build_tied_splits(const Node& source, const TreeFitContext& context);

/// The best of `start`, extended to the full depth, and of trees grown greedily.
Node search_tied_splits(const Node& start, const TreeFitContext& context, std::uint64_t seed);

}  // namespace difftree::detail::crisp

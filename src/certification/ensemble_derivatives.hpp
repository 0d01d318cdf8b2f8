#pragma once

// The slope of a tree ensemble, and its jump across one threshold, are tree ensembles too, so the
// global search of `optimize` bounds them.

#include <set>

#include "difftree/model.hpp"

namespace difftree::detail {

/// weights . outputs, as an ensemble with one output.
TreeEnsemble combine_ensemble_outputs(const TreeEnsemble& ensemble, VectorView weights);

/// The slope of an ensemble with one output along `direction`, within the leaves.
TreeEnsemble differentiate_ensemble(const TreeEnsemble& ensemble, VectorView direction);

/// The thresholds on a numeric feature that have points of `box` on both sides.
std::set<double> list_ensemble_thresholds(const TreeEnsemble& ensemble, std::size_t feature,
                                          const Box& box);

/// sign * (the value just above the threshold - the value at it), for an ensemble with one output.
/// `slice` fixes `feature` at the threshold, and the result holds within it.
TreeEnsemble make_jump_ensemble(const TreeEnsemble& ensemble, std::size_t feature, double sign,
                                Box slice);

}  // namespace difftree::detail

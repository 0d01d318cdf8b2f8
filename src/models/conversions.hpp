#pragma once

// Moving between standardised and user units, and from soft to crisp.

#include "difftree/model.hpp"

namespace difftree::detail {

/// Mean 0 and scale 1.
Scaling make_unit_scaling(std::size_t columns);

/// Rewrites w . z, for standardised z, as w' . x + offset in place, and returns the offset.
double unstandardize_form(VectorSpan w, const Scaling& inputs);

/// Take a function from standardised inputs to standardised outputs, and return it in user units.
AffineTree to_user_units(AffineTree tree, const Scaling& inputs, const Scaling& outputs);
ReluNetwork to_user_units(ReluNetwork network, const Scaling& inputs, const Scaling& outputs);

/// A soft tree under crisp routing, in user units, with breadth-first ids. Splits whose normal is
/// zero are left out, with the side that they never take. The leaves of a classifier are constant
/// and hold its logits.
AffineTree to_affine_tree(const SoftTree& tree, const Scaling& inputs, const Scaling& outputs);

/// The model of a crisp part that has no training data, with numbered columns and no box.
Model make_imported_model(AffineTree tree);
Model make_imported_model(ReluNetwork network);

}  // namespace difftree::detail

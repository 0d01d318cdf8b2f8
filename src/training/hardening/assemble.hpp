#pragma once

// Converting a CrispFunction to a model in the user's units.

#include "training/hardening/noise.hpp"

namespace difftree::detail::hardening {

/// Rescales each split to the spread of the rows that reach it, so that one steepness suits all
/// gates under soft routing. The crisp function does not change.
void normalize_splits(CrispFunction& function, const ScaledRows& rows);

/// `base` with its function replaced, and without the reports that described the old one.
Model assemble_model(const Model& base, const CrispFunction& function, const LeafNoise& noise,
                     double alpha, double gamma);

}  // namespace difftree::detail::hardening

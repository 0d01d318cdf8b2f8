#pragma once

// The violations of a ShapeConstraint by a tree ensemble.

#include "base/monitor.hpp"
#include "certification/constraints/shape_constraint.hpp"

namespace difftree::detail {

struct EnsembleViolation {
  ShapeViolation worst;  ///< Has no point unless it exceeds the tolerance.
  bool is_complete = true;
};

/// `inputs` has expanded categories.
EnsembleViolation search_ensemble_violation(const TreeEnsemble& ensemble, const InputSchema& inputs,
                                            const ShapeConstraint& constraint,
                                            ShapeTolerance tolerance, const Box& box,
                                            const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail

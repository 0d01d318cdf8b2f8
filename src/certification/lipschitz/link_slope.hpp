#pragma once

// The effect of a model's link on its slopes.

#include "certification/lipschitz/slope.hpp"
#include "difftree/optimize.hpp"

namespace difftree::detail {

/// An upper bound on the slope of the link at the scores that the features in `box` give. `model`
/// has no categorical inputs, or expanded ones.
double bound_link_slope(const Model& model, const Box& box, const Deadline& deadline,
                        Monitor& monitor);

/// The norm of the model's Jacobian at x, along the inputs that the box leaves free.
double compute_slope_at_point(const Model& model, VectorView x, const Box& box, Norm norm);

/// The maximum of sign * (an output's score) over `box`; `x` and `bound` are as in search_model.
/// Integer inputs count as continuous, and only scores of at least `min_value` as feasible.
Optimum maximize_signed_score(const Model& model, std::size_t output, double sign, const Box& box,
                              double min_value, const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail

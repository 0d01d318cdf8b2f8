#pragma once

// Imposes constraints on a fitted tree or network in the user's units.

#include <cstdint>
#include <vector>

#include "training/constrained/fit_constraints.hpp"
#include "training/constrained/network_projection.hpp"
#include "training/constrained/output_clamps.hpp"
#include "training/data/metrics.hpp"
#include "training/network/net.hpp"

namespace difftree::detail {

/// The same function with skip connections, on the listed inputs. No weight may read another.
Net convert_to_net(const ReluNetwork& network, std::span<const std::size_t> inputs);

/// `model` has a CrispTree, for which `plan` has no clamps, or a ReluNetwork. Sets the
/// `reference_error` of `options` from the model. Adds the change of the predictions to
/// `validation`, and updates the held-out report.
void project_model(Model& model, ValidationErrors& validation, const Dataset& data,
                   const FitConstraints& constraints, const ClampPlan& plan,
                   ProjectionOptions options, Monitor& monitor);

/// Imposes `constraints` on a network without adding layers, and certifies it.
void constrain_network(Model& model, ValidationErrors& validation, const Dataset& data,
                       const FitConstraints& constraints, const ProjectionOptions& options,
                       Monitor& monitor);

}  // namespace difftree::detail

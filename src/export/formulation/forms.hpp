#pragma once

// The rows of each Form; docs/formulations.md derives them. Each `space` is convex: it has no
// regions.

#include <optional>
#include <span>

#include "export/formulation/builder.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

/// Adds Form::tree or Form::disjunction over `cells`. Cells without a centre are never selected.
void add_tree(const Model& model, const AffineTree& tree, const SearchSpace& space,
              std::span<const LeafCell> cells, Form form, std::optional<double> margin,
              FormulationBuilder& builder, Monitor& monitor);

/// Adds Form::pwl for a network without bands, or Form::smooth for any network.
void add_network(const ReluNetwork& network, const SearchSpace& space, Form form,
                 FormulationBuilder& builder, Monitor& monitor);

/// Defines the failure log-odds, as expressions for Form::smooth and otherwise with binaries.
void add_failure_network(const ReluNetwork& network, const SearchSpace& space, Form form,
                         FormulationBuilder& builder, Monitor& monitor);

}  // namespace difftree::detail

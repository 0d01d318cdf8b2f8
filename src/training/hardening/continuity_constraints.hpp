#pragma once

// Continuity of an untied tree across the facets that its leaves share.

#include <optional>
#include <span>

#include "base/monitor.hpp"
#include "difftree/affine_expression.hpp"
#include "difftree/model.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail::hardening {

/// The limit on leaves * (1 + q), since the joint problem is dense.
inline constexpr std::size_t kMaxContinuityUnknownCount = 2'048;

struct ContinuityOptions {
  std::span<const std::int64_t> outputs;
  Box box;                       ///< In the units of the rows.
  std::optional<double> weight;  ///< Of the squared mismatches; if absent they must be zero.
  double ridge = 0.0;            ///< Towards the leaves' current models.
  double jacobian_weight = 0.0;
};

/// As in TreeStructure::continuity, for the facets within `box`.
std::vector<std::vector<AffineExpression>> list_continuity_equalities(const AffineTree& tree,
                                                                      const Box& box,
                                                                      Monitor& monitor);

/// Refits the listed outputs of all leaves jointly, by least squares on `rows`, and returns the
/// penalty. Two leaves agree on a facet iff their difference is a multiple of its split; the
/// mismatch is the component of the difference orthogonal to the split.
double enforce_continuity(AffineTree& tree, const ScaledRows& rows,
                          const ContinuityOptions& options, Monitor& monitor);

}  // namespace difftree::detail::hardening

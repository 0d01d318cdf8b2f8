#pragma once

// The discontinuities (jumps) of a crisp tree.

#include <optional>
#include <span>
#include <vector>

#include "geometry/facets.hpp"

namespace difftree::detail {

/// One output's largest absolute difference across a facet.
struct Jump {
  double size = 0.0;
  Vector point;  ///< On the facet.
  std::size_t split = 0;
  std::size_t left = 0;
  std::size_t right = 0;
};

/// The right leaf's output minus the left leaf's, valid on the facet's hyperplane.
AffineForm compute_jump_form(const AffineTree& tree, const FacetVisit& facet_visit,
                             std::size_t output);
/// The largest absolute value of such a form on the facet, round-off included.
Jump find_facet_jump(AffineForm form, const FacetVisit& facet_visit);

/// (m,) each, round-off included; zeros if there is no facet.
struct FacetMaxima {
  Vector value_jump;
  Vector gradient_jump;  ///< The 2-norm of the difference in slope, in the tree's units.
};
/// The maxima over the facets that find_facets returns.
FacetMaxima compute_facet_maxima(const AffineTree& tree, const Box& box, VectorView scale,
                                 double min_radius, Monitor& monitor);

/// Distinguishes jumps from round-off, for a model with a crisp tree. A difference is not a jump if
/// the network computes that output, if CrispTree::continuity covers the point, or if it is at most
/// kRelativeTolerance times the two leaves' output ranges plus their round-off.
class DiscontinuityDetector {
 public:
  static constexpr double kRelativeTolerance = 1e-9;

  DiscontinuityDetector(const Model& model, const Box& box, std::span<const LeafCell> cells,
                        Monitor& monitor);
  /// False if the output is continuous in the whole box by construction.
  bool may_jump(std::size_t output) const { return may_jump_[output]; }
  bool may_any_output_jump() const;
  bool is_jump(double size, std::size_t output, std::size_t left, std::size_t right,
               VectorView point) const;
  /// The largest difference between two leaves at a point that counts as round-off.
  double compute_tolerance(std::size_t output, std::size_t left, std::size_t right,
                           VectorView point) const;
  /// An output's largest jump on a facet, if it exceeds both the round-off tolerance and
  /// `min_size`.
  std::optional<Jump> find_jump(const FacetVisit& facet_visit, std::size_t output,
                                double min_size = 0.0) const;

 private:
  const Model& model_;
  std::vector<bool> may_jump_;
  Matrix variation_;  // (leaves, m)
};

/// (m,): each output's largest jump between `cells`, which must come from enumerate_leaf_cells for
/// the model's tree and this box. For a continuous output the size is 0 and the point is empty.
std::vector<Jump> find_largest_jumps(const Model& model, const Box& box,
                                     std::span<const LeafCell> cells, Monitor& monitor);

}  // namespace difftree::detail

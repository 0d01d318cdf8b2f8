#pragma once

// The convex-hull formulation of a union of polytopes, for the leaves of a tree and for the regions
// of a data domain.

#include <vector>

#include "export/formulation/builder.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

/// The roles and purposes of a union's variables and rows.
struct UnionNames {
  Formulation::Role bit;
  Formulation::Role coordinate;
  Formulation::Purpose selection_row;
  Formulation::Purpose bit_row;
  Formulation::Purpose input_row;
  Formulation::Purpose face_row;
};

/// Each polytope has an indicator z in [0, 1] and local coordinates. Its rows are homogenized by z,
/// so the coordinates of unselected polytopes are 0, and the inputs and outputs are sums. There is
/// no big-M constant for an integrality tolerance to multiply.
class PolytopeUnion {
 public:
  /// With an `output_count` of 0 the union only restricts the inputs.
  PolytopeUnion(const UnionNames& names, std::size_t output_count, FormulationBuilder& builder);

  /// `outputs` are normalized as in FormulationBuilder::output. No polytope's `code` may be a
  /// prefix of another's, so that integral bits force one indicator to 1.
  void add_polytope(std::size_t indicator, const CellShape& shape,
                    const std::vector<UnitForm>& outputs, const std::vector<bool>& code);
  void finish() &&;

 private:
  void add_selection_rows();
  std::size_t add_coordinate(double upper_bound);

  UnionNames names_;
  FormulationBuilder& builder_;
  std::vector<std::size_t> indicators_;
  std::vector<std::vector<bool>> codes_;  // One per indicator.
  std::vector<AffineExpression> inputs_;
  std::vector<AffineExpression> outputs_;
  std::vector<AffineExpression> free_widths_;
  std::int64_t coordinate_count_ = 0;
};

/// Whether the shape contains no point.
bool is_empty(const CellShape& shape);

}  // namespace difftree::detail

#pragma once

#include <span>
#include <vector>

#include "difftree/bounds.hpp"

namespace difftree::detail {

using RowIndices = std::vector<std::size_t>;

/// Maps the q varying inputs of a box to [-1/2, 1/2]^q. The data domain is estimated in these
/// coordinates; a "point" is in them, and a "row" is in the user's units.
class BoxCoordinates {
 public:
  BoxCoordinates(Box box, std::vector<std::size_t> varying_inputs);

  std::size_t dimension() const { return inputs_.size(); }
  /// The index among the p inputs of each coordinate.
  const std::vector<std::size_t>& inputs() const { return inputs_; }
  /// (q,), in the user's units.
  const Vector& widths() const { return widths_; }

  /// (rows, q)
  Matrix encode_rows(MatrixView X, std::span<const std::size_t> rows) const;
  /// (points, p)
  Matrix decode_points(const Matrix& points) const;
  HalfSpaces encode_half_spaces(const HalfSpaces& half_spaces) const;
  /// Relaxes each offset by the round-off of evaluating it in the user's units.
  HalfSpaces decode_half_spaces(const HalfSpaces& half_spaces) const;

 private:
  Box box_;
  std::vector<std::size_t> inputs_;
  Vector widths_;
};

/// The rows with a positive weight; all rows if `weights` is empty.
RowIndices list_weighted_rows(std::size_t row_count, VectorView weights);

/// A deterministic random sample of at most `max_count` of `rows`, in random order.
RowIndices sample_rows(RowIndices rows, std::size_t max_count);

/// For each point, the index of the first point that equals it to about three decimals.
RowIndices find_first_replicates(const Matrix& points);

/// One point of each set of replicates, in order.
Matrix remove_replicates(const Matrix& points);

/// projections[i] = normal . point i, for points stored as (q, n).
void project_columns(const Matrix& columns, VectorView normal, Vector& projections);

/// Scales `normal` to an L1 norm of 1, so that normal . x has a range of 1 over the box. Entries
/// that an LP solver would drop become 0.
void normalize_normal(VectorSpan normal);

void append_half_space(HalfSpaces& half_spaces, VectorView normal, double offset);
void append_half_spaces(HalfSpaces& half_spaces, const HalfSpaces& others);

}  // namespace difftree::detail

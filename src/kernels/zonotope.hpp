#pragma once

// A network over a box, reduced to its unstable units. Each variable lies in [-1, 1]: first the
// free inputs, then one relaxation error per unstable unit. A unit's scaled preactivation z is
// affine in the variables before its layer, and its own variable is
// -1 + max((1 - slope) * z, -slope * z).
//
// A vertex bound has one value at each vertex of the box, and holds at any point for the
// multilinear interpolation of those values. The maximum of two vertex bounds is again one, by
// convexity. A unit's variable therefore has a vertex bound, which is well below 1 at most
// vertices.

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

inline constexpr std::size_t kUnitBlockSize = 4;

/// Consecutive unstable units of one layer.
struct UnitBlock {
  std::size_t first = 0;         ///< The variable of the first unit.
  std::size_t count = 0;         ///< At most kUnitBlockSize.
  std::size_t source_count = 0;  ///< The preactivations depend on this many variables.
};

struct UnstableUnit {
  float centre = 0;  ///< The constant term of z.
  float slope = 0;   ///< Of the chord.
  float offset = 0;  ///< A typical value of z, which guides the choice of its multiplier.
  float radius = 0;  ///< The sum of the absolute coefficients of z.
  float round_off =
      0;  ///< A bound on the round-off that a multiple of z adds, per unit multiplier.
};

/// `units` and the rows of `coefficients` are indexed by variable. Rows are aligned, and padded
/// with zeros to a multiple of kMaxLanes.
struct ZonotopeView {
  const UnitBlock* blocks = nullptr;
  std::size_t block_count = 0;
  std::size_t input_count = 0;
  std::size_t variable_count = 0;
  const UnstableUnit* units = nullptr;
  const float* coefficients = nullptr;
  std::size_t stride = 0;
  /// Bit j of a vertex's index is set where variable j is 1, for this many of the first inputs.
  std::size_t vertex_input_count = 0;
  std::size_t vertex_count = 0;  ///< At least kMaxLanes, for which the vertices are repeated.
  /// (variables, vertex_count): the vertex bounds of the units, and the coordinates of the inputs.
  const float* vertex_values = nullptr;
  float* table = nullptr;  ///< Aligned workspace of 2 * kMaxLanes entries per variable.
};

/// factor * coefficients . variables
struct ScaledForm {
  const double* coefficients = nullptr;
  double factor = 0.0;
};

/// Upper bounds on a batch of forms. The row counts are rounded up to a multiple of kMaxLanes.
struct FormBounds {
  float* maxima = nullptr;
  float* vertex_bounds = nullptr;  ///< (forms, vertex_count), aligned.
  /// (forms, inputs), or null. An input that does not define the vertices adds the absolute value
  /// of its slope to the vertex bound, which remains valid if slope * variable replaces that term.
  float* slopes = nullptr;
};

struct ZonotopeKernels {
  /// results[r] = sum over s of weights(r, s) * sources[s], and radii[r] is its 1-norm. `length` is
  /// a multiple of kMaxLanes / 2, and the rows are aligned.
  void (*combine_rows)(const double* weights, const double* const* sources,
                       std::size_t source_count, double* const* results, std::size_t result_count,
                       std::size_t length, double* radii);
  /// row[i] = form's coefficient i, for i < length.
  void (*narrow_row)(ScaledForm form, std::size_t length, float* row);
  /// Upper bounds on forms of 1-norm at most 1. They include the units' round-off, but not that of
  /// the forms' own terms.
  void (*maximize_forms)(const ZonotopeView& zonotope, const ScaledForm* forms, std::size_t count,
                         const FormBounds& bounds);
  /// For each unit r of `block`: sums += factors[r] * |row r|. `sums` is aligned and padded like a
  /// row.
  void (*add_absolute_rows)(const ZonotopeView& zonotope, const UnitBlock& block,
                            const float* factors, float* sums);
  /// Replaces kMaxLanes points, stored as (inputs, kMaxLanes), by the gradients of
  /// seeds . variables at them.
  void (*compute_gradients)(const ZonotopeView& zonotope, const float* seeds, float* points);

  template <Target>
  static const ZonotopeKernels& on();
};

}  // namespace difftree::detail

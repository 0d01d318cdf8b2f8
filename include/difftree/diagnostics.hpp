#pragma once

// The data for the plots of `difftree report` and difftree.plot, in the user's units.
// A classifier's y holds class indices, and its "outputs" below are the class probabilities.

#include <string>
#include <vector>

#include "difftree/model.hpp"

namespace difftree {

/// A regressor's predictions and residuals on observed rows. Here and in `calibration`, a NaN in y
/// is a missing output, which no statistic counts.
struct Parity {
  Matrix predicted;  ///< (n, m)
  Matrix residuals;  ///< (n, m): observed minus predicted.
  Vector rmse;       ///< (m,), as are the rest.
  Vector r2;         ///< NaN where the observed values are constant.
  Vector max_error;
};
Parity parity(const Model& model, MatrixView X, MatrixView y, int threads = 0);

/// Nominal against empirical probability. For a regressor, the level of an interval
/// and the fraction of rows inside it; levels that a conformal model cannot reach are left out. For
/// a classifier, the probability of its chosen class, in bins, and the accuracy in each bin.
struct Calibration {
  Vector claimed;   ///< (k,), ascending.
  Matrix observed;  ///< (k, m)
};
/// Uses at most 10,000 evenly spaced rows.
Calibration calibration(const Model& model, MatrixView X, MatrixView y, int threads = 0);

/// The position of an axis-aligned cross-section of the input space.
struct CutOptions {
  /// The inputs that vary along it. If too few are given, the most influential inputs are added,
  /// continuous ones before integer ones. A categorical input cannot vary.
  std::vector<Column> inputs;
  /// The ranges of those inputs. Any other input is held at `point`, or at the middle of its
  /// bounds if they exclude that value, rounded to a whole number or a level if it is discrete.
  Bounds bounds;
  Vector point;  ///< (p,), or empty for the training means and the first levels.
};

/// The finite box that `bounds` describe, completed from the model's training box.
Box resolve_cut_box(const Model& model, const Bounds& bounds);

/// The number of inputs that can vary along a cut within `bounds`.
std::size_t count_cut_inputs(const Model& model, const Bounds& bounds);

/// The indices of the `count` rows of X (n, p) that are nearest to `x`, nearest first. Each numeric
/// input counts in units of its range in X, and another level as a distance of 1.
std::vector<std::size_t> find_nearest_rows(const Model& model, MatrixView X, VectorView x,
                                           std::size_t count);

/// A cut along two inputs.
struct Slice {
  std::vector<std::size_t> inputs;  ///< Horizontal, then vertical.
  Box box;                          ///< lo == hi on the others.
  /// The pieces that it passes through, as convex polygons of shape (corners, 2): a tree's leaves
  /// under crisp routing, or a network's linear regions. Empty for a forest, or above 20,000.
  std::vector<Matrix> cells;
  /// One (resolution, resolution) matrix per output: its values at the centres of a regular grid,
  /// with the lowest row first.
  std::vector<Matrix> fields;
};
Slice slice(const Model& model, const CutOptions& options = {}, int resolution = 150);

/// A regressor along one input, as lines to draw. A row of NaN separates two pieces, so that
/// neither a jump nor a change of slope is drawn as a ramp.
struct Profile {
  std::size_t input = 0;
  Box box;
  Vector x;           ///< (k,)
  Matrix values;      ///< (k, m)
  Matrix slopes;      ///< (k, m)
  Vector jumps_at;    ///< (j,): where some output jumps.
  Matrix jump_sizes;  ///< (j, m)
};
Profile profile(const Model& model, const CutOptions& options = {});

/// Formats the fixed inputs of a cut for a caption: "at feed = 1.75, T = 350". Empty if every input
/// varies.
std::string describe_held_inputs(const Model& model, const Box& box);

}  // namespace difftree

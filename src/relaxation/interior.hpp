#pragma once

// Decides whether a region has an interior, and finds a point in it. Fixed inputs are ignored.

#include "relaxation/relaxation.hpp"
#include "solvers/exact_lp.hpp"

namespace difftree::detail {

/// One thread's workspace.
class InteriorFinder {
 public:
  InteriorFinder(const FlatNetwork& network, const Deadline& deadline, Monitor& monitor)
      : network_(network), deadline_(deadline), monitor_(monitor) {}

  /// Finds a point far from the faces of `rows`, which come from Relaxation::rows for this region.
  void find_centre(const Region& region, const HalfSpaces& rows);
  /// Whether the radius from find_centre is well above the LP's tolerance.
  bool has_numerical_interior() const;
  VectorView point() const { return x_; }

  /// Decides in exact arithmetic, after find_centre, and moves point() into the interior if there
  /// is one. Each split's preactivation must be affine on the region, that is, depend on no
  /// unstable unit. A preactivation that is identically 0 counts as below its threshold.
  ExactInterior::Status verify_interior_exactly(const Region& region);

 private:
  std::vector<DyadicRow> compute_exact_preactivations(const Region& region,
                                                      std::span<const std::size_t> free,
                                                      std::span<const UnitSplit> splits) const;
  ExactInterior solve(const Region& region, std::span<const std::size_t> free,
                      std::span<const UnitSplit> splits) const;

  const FlatNetwork& network_;
  const Deadline& deadline_;
  Monitor& monitor_;
  LinearProgram ball_;
  Box box_;
  Vector row_;
  Vector x_;
  double radius_ = 0.0;
};

/// Whether a split holds strictly at a point that was evaluated with its errors.
bool satisfies_split_strictly(const FlatNetwork& network, const NetworkPoint& point,
                              const UnitSplit& split);

/// Whether each preactivation of a plain network has the same sign in exact arithmetic as in
/// `point`. False if the deadline is exceeded.
bool has_exact_signs(const FlatNetwork& network, const NetworkPoint& point,
                     const Deadline& deadline, Monitor& monitor);

}  // namespace difftree::detail

#pragma once

// Upper bounds on the norm of a plain network's Jacobian over a box, from its zonotope.

#include "difftree/certify.hpp"
#include "kernels/tangent_ellipsoid.hpp"
#include "relaxation/network_zonotope.hpp"

namespace difftree::detail {

/// One thread's workspace.
class BoxJacobianBounds {
 public:
  BoxJacobianBounds(const FlatNetwork& network, Norm norm) : network_(network), norm_(norm) {}

  /// Over the box that `zonotope` encloses. In the max-norm, it bounds only the gradient of
  /// `output`.
  BoxBound compute_bound(NetworkZonotope& zonotope, std::size_t output, double best_slope);
  /// After compute_bound: the steepest point of a random search in the box, if its slope may exceed
  /// `best_slope`, and otherwise an empty vector. `node_count` is the search's.
  Vector find_steep_point(const NetworkZonotope& zonotope, double best_slope,
                          std::size_t node_count);

 private:
  struct SteepPoint {
    double slope = 0.0;
    std::vector<float> variables;
  };

  void update_steepest_point(const NetworkZonotope& zonotope, double output_scale,
                             SteepPoint& steepest);
  void set_samples(const NetworkZonotope& zonotope);
  double set_output_rows(const ZonotopeView& view);
  double bound_form(const NetworkZonotope& zonotope, double margin);

  const FlatNetwork& network_;
  Norm norm_;
  const ZonotopeKernels& kernels_ = kernels<ZonotopeKernels>();
  std::span<const ZonotopeForm> outputs_;
  std::size_t dominant_output_ = 0;  // It has the largest radius.
  const TangentEllipsoidKernels& ellipsoid_kernels_ = kernels<TangentEllipsoidKernels>();
  AlignedFloats factors_;
  AlignedFloats form_;
  AlignedFloats samples_;
  AlignedFloats workspace_;
  std::vector<float> directions_;  // (inputs, kMaxLanes), with entries of 1 or -1.
  Matrix input_form_;
  AlignedFloats output_row_;  // The dominant output, scaled to radius 1.
  AlignedFloats weights_;
  std::vector<float> points_;
  std::vector<float> gradients_;
};

}  // namespace difftree::detail

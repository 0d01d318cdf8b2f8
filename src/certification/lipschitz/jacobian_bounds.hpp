#pragma once

// Upper bounds on the norm of a network's Jacobian over a region.

#include <array>

#include "difftree/certify.hpp"
#include "relaxation/relaxation.hpp"

namespace difftree::detail {

/// The range of each unit's slope.
struct SlopeRanges {
  Vector lo;
  Vector hi;
  Vector middle;

  void update_ranges(const FlatNetwork& network, const Region& region);
};

/// The Jacobian (m, free inputs) when the units have the given slopes. `adjoints` is workspace.
void compute_jacobian(const FlatNetwork& network, VectorView slopes,
                      std::span<const std::size_t> free, Vector& adjoints, Matrix& jacobian);

/// Bounds w . J v for one w and many v. It is linear bound propagation on the backward pass: each
/// unit multiplies its adjoint by an unknown slope, and chords enclose that product.
class DirectionalBounds {
 public:
  DirectionalBounds(const FlatNetwork& network, std::span<const std::size_t> free,
                    const Deadline& deadline, Monitor& monitor);

  /// `relaxation` has just tightened `region`. All three must stay unchanged while this is used.
  void set_region(const Region& region, const SlopeRanges& slopes, Relaxation& relaxation);
  /// w, (m,)
  void set_outputs(VectorView weights);
  /// For each row v of `directions`, (k, free inputs), the range of w . J v.
  void compute_ranges(const Matrix& directions, VectorSpan lo, VectorSpan hi);
  /// The same for the coordinate axis of each free input.
  void compute_axis_ranges(VectorSpan lo, VectorSpan hi);

  /// A bound on the absolute derivative of w . y with respect to a unit's output.
  double get_sensitivity(std::size_t unit) const { return sizes_[network_.inputs + unit]; }
  /// The LP maximiser of the largest bound since set_region. It may be empty.
  VectorView get_maximizer() const { return maximizer_; }
  /// After the deadline, ranges come from interval arithmetic only.
  bool is_deadline_exceeded();

 private:
  void clear_table();
  void run_forward_sweep(std::size_t first_unit);
  void tighten_adjoints(std::size_t begin, std::size_t end);
  void backpropagate_unit(std::size_t unit);
  void compute_ranges_along(const Matrix* directions, VectorSpan lo, VectorSpan hi);
  double maximize_within_bands(const Matrix* directions, std::size_t index, double sign);

  const FlatNetwork& network_;
  std::span<const std::size_t> free_;
  const Deadline& deadline_;
  Monitor& monitor_;
  const SweepKernels& sweeps_ = kernels<SweepKernels>();
  bool shallow_smooth_ = false;  // There are bands, and every unit depends only on the inputs.
  const Region* region_ = nullptr;
  const SlopeRanges* slopes_ = nullptr;
  Relaxation* relaxation_ = nullptr;

  // Per value: its coefficient in w . y; its adjoint's centre and radius; the sum of the adjoint's
  // absolute terms.
  Vector seed_;
  Vector centres_;
  Vector radii_;
  Vector sizes_;
  std::vector<SweepStep> steps_;  // The units, then w . y itself.
  Vector table_;
  std::array<double, kSweepWidth> results_{};
  std::vector<std::size_t> selected_values_;
  Vector direction_;
  Vector form_;
  Vector maximizer_;
  double max_value_ = 0.0;
};

/// One thread's workspace.
class JacobianBounds {
 public:
  JacobianBounds(const FlatNetwork& network, std::span<const std::size_t> free, Norm norm,
                 const Deadline& deadline, Monitor& monitor);

  /// In the max-norm, it bounds only the gradient of `output`. A bound below `pruning_threshold` is
  /// not tightened further.
  double compute_bound(const Region& region, std::size_t output, const SlopeRanges& slopes,
                       Relaxation& relaxation, double pruning_threshold);
  /// After compute_bound: the sensitivity to each unit's output, which is 0 only if there is no
  /// dependence.
  VectorView get_sensitivities() const { return sensitivities_; }
  VectorView get_maximizer() const { return directional_.get_maximizer(); }

 private:
  void select_output_direction(VectorView weights);
  double bound_max_norm(std::size_t output, double pruning_threshold);
  double bound_one_norm(double pruning_threshold);
  double bound_two_norm(const SlopeRanges& slopes);

  const FlatNetwork& network_;
  std::span<const std::size_t> free_;
  Norm norm_;
  DirectionalBounds directional_;
  Matrix lo_;  // (m, free inputs): the ranges of the Jacobian's entries.
  Matrix hi_;
  Matrix centre_;
  Matrix directions_;
  Vector weights_;
  Vector adjoints_;
  Vector sensitivities_;
};

}  // namespace difftree::detail

#pragma once

// Bounds on a plain network over a box, on the vector kernels. Stable units are eliminated, so the
// cost depends on the unstable ones only (see kernels/zonotope.hpp). Affine forms are propagated in
// double precision, and bounded in single precision relative to their radius. The round-off of both
// is part of every bound.

#include <cstdint>
#include <optional>
#include <span>

#include "base/aligned_vector.hpp"
#include "base/monitor.hpp"
#include "difftree/bounds.hpp"
#include "kernels/zonotope.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree::detail {

constexpr std::size_t round_up_to_lanes(std::size_t count, std::size_t lanes = kMaxLanes) {
  return (count + lanes - 1) / lanes * lanes;
}

/// A form with a smaller radius is scaled as if it had this one.
inline constexpr double kMinFormRadius = 1e-200;
/// The round-off allowances in a bound add up to about this many times that of one sum.
inline constexpr double kRoundOffMultiple = 16;

enum class UnitPhase : std::uint8_t { unstable, inactive, active };

/// centre + coefficients . variables
struct ZonotopeForm {
  double* coefficients = nullptr;  ///< Aligned, and padded with zeros to a multiple of kMaxLanes.
  double centre = 0.0;
  double radius = 0.0;      ///< The 1-norm of the coefficients.
  double value_size = 0.0;  ///< The sum of the absolute terms of the value, over all paths.
  double slope_size = 0.0;  ///< The same for the entries of the gradient.
};

struct BoxBound {
  double bound = kInfinity;  ///< -inf if the box has no feasible point, and +inf on overflow.
  std::optional<std::size_t> input;  ///< To bisect. Absent on overflow, and unused once pruned.
  /// The bound exceeds the incumbent by no more than its allowances for round-off.
  bool is_within_round_off = false;
};

/// One thread's workspace.
class NetworkZonotope {
 public:
  NetworkZonotope(const FlatNetwork& network, const Deadline& deadline, Monitor& monitor);

  /// Encloses the network over `box`. `phases`, one per unit, must hold throughout the box; those
  /// that become known are updated. False if the magnitudes are too extreme to be scaled.
  bool enclose_box(const Box& box, std::span<UnitPhase> phases);

  // The following methods refer to the box last enclosed.
  const ZonotopeView& get_view() const { return view_; }
  /// The box, after any clipping.
  const Box& get_box() const { return box_; }
  /// The input of each of the first variables, in any order. Fixed inputs have no variable.
  std::span<const std::size_t> get_free_inputs() const { return free_inputs_; }
  /// The form of an input: its centre and its radius define its variable.
  const ZonotopeForm& get_input_form(std::size_t variable) const {
    return values_[free_inputs_[variable]];
  }
  /// The point of the box at which the inputs' variables have these values.
  Vector compute_point(std::span<const float> variables) const;
  /// The relative round-off of the double-precision forms, for their sizes.
  double get_form_round_off() const { return form_round_off_; }
  /// The relative round-off of a single-precision sum over the variables.
  double get_kernel_round_off() const;

  /// An upper bound on a form of the network's values, from their ranges alone.
  double bound_by_intervals(const AffineFormView& form) const;
  /// Expresses forms of the network's values in the variables. The result lasts until the next
  /// call.
  std::span<const ZonotopeForm> express_forms(std::span<const AffineFormView> forms);
  /// Appends an upper bound on sign * form to the batch of queries.
  void add_query(const ZonotopeForm& form, double sign);
  /// The batch's bounds, which also clears it.
  VectorView solve_queries();
  /// A linear upper bound for one query of the last batch. Fills its slopes in the inputs'
  /// variables, and returns its maximum.
  double fit_linear_bound(std::size_t query, VectorSpan slopes);

  /// Removes from the box some of the points at which one query of the last batch is below `limit`.
  /// The query's bound must be at least `limit`.
  void clip_box(std::size_t query, double limit);

  /// The input to bisect. `weights`, one per variable, is the contribution of each unit's
  /// relaxation to the bound; it is overwritten.
  std::size_t select_input(AlignedFloats& weights) const;

 private:
  struct Source {
    std::size_t value;
    double factor;       // The value's coefficients are this multiple of its form's.
    std::size_t length;  // Of its form's initialised coefficients.
    ZonotopeForm form;
  };
  struct Query {
    double centre;  // Includes the round-off of the form.
    double radius;
  };

  double get_max_kernel_round_off() const;
  bool set_inputs(const Box& box);
  void set_vertices();
  void combine_sources(std::span<const AffineFormView* const> forms,
                       std::span<ZonotopeForm* const> results);
  bool enclose_layer(std::size_t layer, std::span<UnitPhase> phases);
  void tighten_ranges();
  void bound_unit_at_vertices(std::size_t query, double slope, double half_gap);
  void add_unstable_unit(std::size_t value, double lo, double hi, std::size_t source_count,
                         std::size_t query);

  const FlatNetwork& network_;
  const Deadline& deadline_;
  Monitor& monitor_;
  const ZonotopeKernels& kernels_ = kernels<ZonotopeKernels>();
  std::size_t stride_;
  std::size_t max_vertex_count_;
  double form_round_off_;

  Vector input_weight_norms_;  // The 1-norm of each input's weights.

  Box box_;
  Box value_ranges_;  // Of the sources.
  std::vector<std::size_t> free_inputs_;
  std::vector<ZonotopeForm> values_;
  AlignedDoubles value_coefficients_;
  std::vector<Source> sources_;  // The values that are not known to be 0, in order.
  std::vector<UnitBlock> blocks_;
  std::vector<UnstableUnit> units_;
  AlignedFloats unit_coefficients_;
  AlignedFloats vertex_values_;
  AlignedFloats table_;
  ZonotopeView view_;

  // The current layer's units that are not known to be inactive.
  std::vector<std::size_t> layer_units_;
  Box layer_ranges_;
  std::vector<std::size_t> layer_queries_;  // The index of each unit's first query.

  std::vector<const AffineFormView*> form_pointers_;
  std::vector<ZonotopeForm*> result_pointers_;
  std::vector<const double*> source_rows_;
  std::vector<double*> result_rows_;
  Vector weights_;
  Vector radii_;
  std::vector<ZonotopeForm> expressed_forms_;
  AlignedDoubles expressed_coefficients_;

  std::vector<Query> queries_;
  std::vector<ScaledForm> scaled_forms_;
  std::vector<Query> solved_queries_;
  std::vector<float> scaled_bounds_;
  AlignedFloats scaled_vertex_bounds_;
  std::vector<float> scaled_slopes_;
  Vector bounds_;
  Vector residuals_;
};

}  // namespace difftree::detail

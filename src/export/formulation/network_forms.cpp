#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "export/formulation/epigraph_form.hpp"
#include "export/formulation/forms.hpp"
#include "models/relu_network.hpp"
#include "relaxation/network_bounds.hpp"

namespace difftree::detail {
namespace {

using Purpose = Formulation::Purpose;
using Role = Formulation::Role;

// A range that crosses 0 by less than this fraction of its width does so by outward rounding.
constexpr double kRelativeRoundOff = 1e-11;
// The scale of a sum whose terms cancel is at minimum this fraction of its largest term.
constexpr double kMinRelativeScale = 1e-6;

// A hidden unit's value is base + span * normalized.
struct Unit {
  double base = 0.0;
  double span = 0.0;
  NormalizedVariable normalized;
  std::optional<std::size_t> on;  // The index of its binary, if the sign of its input varies.
};

class NetworkFormulator {
 public:
  NetworkFormulator(Role unit_role, Role binary_role, FormulationBuilder& builder)
      : unit_role_(unit_role), binary_role_(binary_role), builder_(builder) {}

  // Returns the ranges of the outputs.
  Box add_hidden_units(const ReluNetwork& network, SearchSpace space, Form form, Monitor& monitor) {
    for (const auto& [first, count] : builder_.get_indicator_groups()) {
      for (const double sign : {1.0, -1.0}) {
        Vector normal(space.box.lo.size());
        std::ranges::fill(VectorSpan(normal).subspan(first, count), sign);
        space.cuts.G.append_row(normal);
        space.cuts.h.push_back(sign);
      }
    }
    NetworkBounds bounds = compute_preactivation_bounds(network, space, monitor);
    require(!bounds.empty, "bounds contain no point of the data domain");
    const auto& [lo, hi] = bounds.preactivations;
    // The failure model has no curvature to rely on.
    const bool is_epigraph = form == Form::epigraph && unit_role_ == Role::unit;
    const std::vector<bool> is_relaxed =
        is_epigraph ? find_relaxable_units(network) : std::vector<bool>(lo.size());
    for (const ReluNetwork::Layer& layer : network.hidden) {
      for (std::size_t index = 0; index < layer.units(); ++index) {
        const std::size_t unit = units_.size();
        if (form == Form::smooth) {
          add_smooth_unit(layer, index, lo[unit], hi[unit]);
        } else if (is_relaxed[unit]) {
          add_relaxed_unit(layer, index, lo[unit], hi[unit]);
        } else {
          add_hinge(layer, index, lo[unit], hi[unit]);
        }
      }
      monitor.check_cancellation();
    }
    return std::move(bounds.outputs);
  }

  void add_hinge(const ReluNetwork::Layer& layer, std::size_t index, double lo, double hi) {
    const auto label = static_cast<std::int64_t>(units_.size());
    const double min_scale = kMinRelativeScale * clip_range(layer, index, lo, hi);
    const double round_off = kRelativeRoundOff * (hi - lo);
    if (hi <= round_off || lo >= -round_off) {
      const double on = hi <= round_off ? 0 : 1;
      const Unit unit = add_unit_variable(on * std::max(lo, 0.0), on * hi);
      builder_.add_variable(binary_role_, label, on, on, VariableType::binary);
      if (unit.span > 0) {
        builder_.add_row(Purpose::hinge,
                         make_residual(layer, index, unit, std::max(unit.span, min_scale)), 0, 0);
      }
      units_.push_back(unit);
      return;
    }
    Unit unit = add_unit_variable(0, hi);
    const std::size_t on = builder_.add_variable(binary_role_, label, 0, 1, VariableType::binary);
    unit.on = on;
    // Makes solver tolerances relative to the unit's range, unless that is far below -lo.
    const double row_scale = std::max({hi, -1e-4 * lo, min_scale});
    AffineExpression residual = make_residual(layer, index, unit, row_scale);
    builder_.add_row(Purpose::hinge, residual, 0, kInfinity);
    add_entry(residual, -lo / row_scale, on);
    builder_.add_row(Purpose::hinge, std::move(residual), -kInfinity, -lo / row_scale);
    AffineExpression upper_bound;
    add_entry(upper_bound, 1, unit.normalized);
    add_entry(upper_bound, -1, on);
    builder_.add_row(Purpose::hinge, std::move(upper_bound), -kInfinity, 0);
    if (index > 0) order_parallel_hinges(layer, index, unit);
    units_.push_back(unit);
  }

  void add_relaxed_unit(const ReluNetwork::Layer& layer, std::size_t index, double lo, double hi) {
    const double min_scale = kMinRelativeScale * clip_range(layer, index, lo, hi);
    const Unit unit =
        add_unit_variable(std::max(lo, 0.0), hi <= kRelativeRoundOff * (hi - lo) ? 0.0 : hi);
    if (unit.span > 0) {
      const double row_scale = std::max({unit.span, -1e-4 * lo, min_scale});
      builder_.add_row(Purpose::hinge, make_residual(layer, index, unit, row_scale), 0, kInfinity);
    }
    units_.push_back(unit);
  }

  void add_smooth_unit(const ReluNetwork::Layer& layer, std::size_t index, double lo, double hi) {
    const double band = get_band(layer, index);
    const Unit unit = add_unit_variable(0, evaluate_smooth_hinge(hi, band));
    if (unit.span > 0) {
      const double row_scale = unit.span / unit.normalized.unit;
      builder_.add_smooth_unit(unit.normalized.variable,
                               make_preactivation(layer, index, 0, row_scale), band / row_scale,
                               lo < 0 ? (hi - lo) / row_scale : 0.0);
    }
    units_.push_back(unit);
  }

  void add_output(const ReluNetwork::Layer& layer, std::size_t k, double lo, double hi) {
    const double min_width = kMinRelativeScale * clip_range(layer, k, lo, hi);
    builder_.add_output(lo, std::max(hi, lo + min_width), false);
    AffineExpression output = make_preactivation(layer, k, lo, -builder_.get_output_width(k));
    add_entry(output, 1, builder_.output(k));
    builder_.add_row(Purpose::output, std::move(output), 0, 0);
  }

  void add_failure_output(const ReluNetwork::Layer& layer, double lo, double hi) {
    hi = std::max(hi, lo + 1);
    AffineExpression output = make_preactivation(layer, 0, lo, lo - hi);
    add_entry(output, 1, builder_.add_failure_column(lo, hi));
    builder_.add_row(Purpose::domain, std::move(output), 0, 0);
  }

 private:
  Unit add_unit_variable(double lo, double hi) {
    const auto label = static_cast<std::int64_t>(units_.size());
    const double span = hi - lo;
    if (span <= 16 * kEpsilon * hi) {
      return {lo, 0.0, {builder_.add_variable(unit_role_, label, lo, lo)}, {}};
    }
    if (is_well_scaled(lo, hi)) {
      return {lo, span, {builder_.add_variable(unit_role_, label, lo, hi), lo, span}, {}};
    }
    return {lo, span, {builder_.add_variable(unit_role_, label, 0, 1)}, {}};
  }

  // A unit's pre-activation as a function of the normalized variables that its layer reads.
  UnitForm compute_preactivation_form(const ReluNetwork::Layer& layer, std::size_t index) const {
    const std::size_t p = builder_.box().lo.size();
    const VectorView weights = layer.weights.row(index);
    UnitForm form(weights.first(layer.first_source == 0 ? p : 0), layer.bias[index],
                  builder_.box());
    for (std::size_t j = form.slopes.size(); j < weights.size(); ++j) {
      const Unit& source = units_[layer.first_source + j - p];
      form.constant += static_cast<long double>(weights[j]) * source.base;
      form.slopes.push_back(weights[j] * source.span);
    }
    return form;
  }

  // Intersects [lo, hi], which was rounded outwards, with the interval sum of the terms, so that a
  // constant has lo == hi. Returns the magnitude of the largest term.
  double clip_range(const ReluNetwork::Layer& layer, std::size_t index, double& lo,
                    double& hi) const {
    const UnitForm form = compute_preactivation_form(layer, index);
    long double minimum = form.constant, maximum = form.constant;
    for (const double slope : form.slopes) (slope < 0 ? minimum : maximum) += slope;
    lo = std::clamp(lo, static_cast<double>(minimum), static_cast<double>(maximum));
    hi = std::clamp(hi, lo, static_cast<double>(maximum));
    return max_abs(form.slopes);
  }

  // (the unit's pre-activation - shift) / row_scale
  AffineExpression make_preactivation(const ReluNetwork::Layer& layer, std::size_t index,
                                      double shift, double row_scale) const {
    const std::size_t p = builder_.box().lo.size();
    const UnitForm form = compute_preactivation_form(layer, index);
    AffineExpression sum{{}, static_cast<double>((form.constant - shift) / row_scale)};
    for (std::size_t j = 0; j < form.slopes.size(); ++j) {
      const std::size_t value = layer.first_source + j;
      add_entry(sum, form.slopes[j] / row_scale,
                value < p ? builder_.input(value) : units_[value - p].normalized);
    }
    return sum;
  }

  // (the unit's value - its pre-activation) / row_scale
  AffineExpression make_residual(const ReluNetwork::Layer& layer, std::size_t index,
                                 const Unit& unit, double row_scale) const {
    AffineExpression sum = make_preactivation(layer, index, unit.base, -row_scale);
    add_entry(sum, unit.span / row_scale, unit.normalized);
    return sum;
  }

  // The segments of a band are parallel hinges. Linking each to its predecessor gives the
  // incremental formulation of their sum, which is much tighter than big-M rows alone.
  void order_parallel_hinges(const ReluNetwork::Layer& layer, std::size_t index, const Unit& unit) {
    const Unit& previous = units_.back();
    const double gap = layer.bias[index - 1] - layer.bias[index];
    if (!previous.on || !unit.on || gap <= 1e-6 * previous.span ||
        !std::ranges::equal(layer.weights.row(index - 1), layer.weights.row(index))) {
      return;
    }
    const auto make_segment_row = [&](std::size_t on) {
      AffineExpression sum;
      add_entry(sum, 1, previous.normalized);
      add_entry(sum, -unit.span / previous.span, unit.normalized);
      add_entry(sum, -gap / previous.span, on);
      return sum;
    };
    builder_.add_row(Purpose::hinge, make_segment_row(*previous.on), -kInfinity, 0);
    builder_.add_row(Purpose::hinge, make_segment_row(*unit.on), 0, kInfinity);
  }

  Role unit_role_;
  Role binary_role_;
  FormulationBuilder& builder_;
  std::vector<Unit> units_;
};

}  // namespace

void add_network(const ReluNetwork& network, const SearchSpace& space, Form form,
                 FormulationBuilder& builder, Monitor& monitor) {
  builder.add_input_rows(Purpose::domain, to_unit_coordinates(space.cuts, space.box));
  NetworkFormulator formulator(Role::unit, Role::on, builder);
  const Box ranges = formulator.add_hidden_units(network, space, form, monitor);
  for (std::size_t k = 0; k < network.output_count(); ++k) {
    formulator.add_output(network.output, k, ranges.lo[k], ranges.hi[k]);
  }
}

void add_failure_network(const ReluNetwork& network, const SearchSpace& space, Form form,
                         FormulationBuilder& builder, Monitor& monitor) {
  NetworkFormulator formulator(Role::failure_unit, Role::failure_on, builder);
  const Box range = formulator.add_hidden_units(network, space, form, monitor);
  formulator.add_failure_output(network.output, range.lo[0], range.hi[0]);
}

}  // namespace difftree::detail

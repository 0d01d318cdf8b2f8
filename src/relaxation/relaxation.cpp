#include "relaxation/relaxation.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

// An LP is skipped if a known vertex shows that it would tighten a bound by less than this
// fraction.
constexpr double kMinRelativeGain = 0.2;

}  // namespace

LinearBound compute_chord(double lo, double hi, double band) {
  if (hi <= -band) return {0.0, 0.0};
  if (lo >= band) return {1.0, 0.0};
  const double low = evaluate_smooth_hinge(lo, band), high = evaluate_smooth_hinge(hi, band);
  const double slope = hi > lo ? std::clamp((high - low) / (hi - lo), 0.0, 1.0) : 0.0;
  const double round_off = 4 * kEpsilon * (high + slope * std::max(-lo, hi));
  return {slope, std::max(low - slope * lo, high - slope * hi) + round_off};
}

LinearBound compute_tangent(double preactivation, double band) {
  const double slope = evaluate_smooth_hinge_slope(preactivation, band);
  return {slope, band * slope * (1 - slope) * (1 - 4 * kEpsilon)};
}

Relaxation::Relaxation(const FlatNetwork& network, const Deadline& deadline, Monitor& monitor)
    : network_(network),
      deadline_(deadline),
      monitor_(monitor),
      centres_(network.value_count()),
      radii_(network.value_count()),
      round_offs_(network.unit_count()),
      table_(network.value_count() * kSweepWidth),
      slope_(network.inputs) {
  for (const AffineFormView& preactivation : network.preactivations) {
    steps_.push_back(
        {preactivation.weights.data(), preactivation.first, preactivation.weights.size()});
  }
}

bool Relaxation::is_deadline_exceeded() {
  monitor_.check_cancellation();
  return deadline_.is_exceeded();
}

Relaxation::Interval Relaxation::compute_interval(const AffineFormView& form) const {
  double centre = form.bias, radius = 0.0, size = std::abs(form.bias);
  for (std::size_t i = 0; i < form.weights.size(); ++i) {
    const double term = form.weights[i] * centres_[form.first + i];
    centre += term;
    size += std::abs(term);
    radius += std::abs(form.weights[i]) * radii_[form.first + i];
  }
  const double round_off = network_.relative_round_off * (size + radius);
  return {centre - radius - round_off, centre + radius + round_off, round_off};
}

double Relaxation::bound_round_off(const AffineFormView& form) const {
  return compute_interval(form).round_off;
}

void Relaxation::set_inputs(const Box& box) {
  for (std::size_t j = 0; j < network_.inputs; ++j) {
    radii_[j] = (box.hi[j] - box.lo[j]) / 2;
    centres_[j] = box.lo[j] + radii_[j];
  }
}

void Relaxation::relax_unit(const Region& region, std::size_t unit) {
  const double lo = region.preactivations.lo[unit], hi = region.preactivations.hi[unit];
  const double band = network_.bands[unit], bias = network_.preactivations[unit].bias;
  const double minimum = evaluate_smooth_hinge(lo, band),
               radius = (evaluate_smooth_hinge(hi, band) - minimum) / 2;
  centres_[network_.inputs + unit] = minimum + radius;
  radii_[network_.inputs + unit] = radius;
  const LinearBound above = compute_chord(lo, hi, band);
  const LinearBound below =
      network_.is_unstable(unit, lo, hi) ? compute_tangent((lo + hi) / 2, band) : above;
  SweepStep& step = steps_[unit];
  step.up_slope = above.slope;
  step.up_offset =
      above.offset * (1 + network_.relative_round_off) + above.slope * (bias + round_offs_[unit]);
  step.down_slope = below.slope;
  step.down_offset =
      below.offset * (1 - network_.relative_round_off) + below.slope * (bias - round_offs_[unit]);
}

bool Relaxation::propagate_intervals(Region& region, std::size_t begin, std::size_t end) {
  for (std::size_t unit = begin; unit < end; ++unit) {
    double& lo = region.preactivations.lo[unit];
    double& hi = region.preactivations.hi[unit];
    if (hi > -network_.bands[unit]) {
      const Interval range = compute_interval(network_.preactivations[unit]);
      require(std::isfinite(range.hi - range.lo),
              "bounds: the network's values overflow in this box");
      lo = std::max(lo, range.lo);
      hi = std::min(hi, range.hi);
      round_offs_[unit] = range.round_off;
      if (lo > hi) return false;
    }
    relax_unit(region, unit);
  }
  return true;
}

void Relaxation::back_substitute(std::span<const Query> queries) {
  std::size_t end = network_.inputs;
  for (const Query& query : queries) end = std::max(end, query.form->end());
  std::fill_n(table_.begin(), end * kSweepWidth, 0.0);
  constants_.fill(0.0);
  for (std::size_t column = 0; column < queries.size(); ++column) {
    const auto& [form, sign] = queries[column];
    double* entry = table_.data() + form->first * kSweepWidth + column;
    for (std::size_t i = 0; i < form->weights.size(); ++i) {
      entry[i * kSweepWidth] = sign * form->weights[i];
    }
    constants_[column] = sign * form->bias;
  }
  sweeps_.backward(steps_.data(), end - network_.inputs, network_.inputs, table_.data(),
                   constants_.data());
}

void Relaxation::load_column(std::size_t column) {
  for (std::size_t j = 0; j < network_.inputs; ++j) slope_[j] = table_[j * kSweepWidth + column];
  offset_ = constants_[column];
}

void Relaxation::build_polytope(const Region& region,
                                std::span<const AffineConstraintView> constraints) {
  // Each row requires the linear upper bound of a query to be at least its limit.
  queries_.clear();
  limits_.clear();
  for (const UnitSplit& split : region.splits) {
    const double sign = split.above ? 1.0 : -1.0;
    queries_.push_back({&network_.preactivations[split.unit], sign});
    limits_.push_back(sign * split.threshold);
  }
  for (const AffineConstraintView& constraint : constraints) {
    for (const double sign : {1.0, -1.0}) {
      const double limit = sign > 0 ? constraint.lo : -constraint.hi;
      if (std::isinf(limit)) continue;
      queries_.push_back({&constraint.form, sign});
      limits_.push_back(limit);
    }
  }
  rows_.G = Matrix(queries_.size(), network_.inputs);
  rows_.h.clear();
  for (std::size_t i = 0; i < queries_.size(); ++i) {
    if (i % kSweepWidth == 0) {
      back_substitute(std::span(queries_).subspan(i, std::min(kSweepWidth, queries_.size() - i)));
    }
    load_column(i % kSweepWidth);
    add_scaled(rows_.G.row(i), -1.0, slope_);
    rows_.h.push_back(offset_ - limits_[i] + bound_round_off(*queries_[i].form) +
                      kEpsilon * std::abs(limits_[i]));
  }
  polytope_.reset(region.box.lo, region.box.hi);
  for (std::size_t i = 0; i < rows_.h.size(); ++i) {
    polytope_.add_at_most(rows_.G.row(i), rows_.h[i]);
  }
  vertices_.clear();
}

bool Relaxation::shrink_box(Region& region) {
  for (const double sign : {1.0, -1.0}) {
    for (std::size_t j = 0; j < network_.inputs && !is_deadline_exceeded(); ++j) {
      double& lo = region.box.lo[j];
      double& hi = region.box.hi[j];
      if (lo == hi) continue;
      std::ranges::fill(slope_, 0.0);
      slope_[j] = sign;
      if (polytope_.maximize(slope_) == LpStatus::infeasible) return false;
      vertices_.insert(vertices_.end(), polytope_.point().begin(), polytope_.point().end());
      (sign > 0 ? hi : lo) = std::clamp(sign * polytope_.bound(), lo, hi);
    }
  }
  set_inputs(region.box);
  return true;
}

double Relaxation::maximize_over_box() const {
  const Interval range = compute_interval({slope_, 0, offset_});
  return range.hi;
}

double Relaxation::maximize_over_polytope() {
  if (polytope_.maximize(slope_) == LpStatus::infeasible) return -kInfinity;
  vertices_.insert(vertices_.end(), polytope_.point().begin(), polytope_.point().end());
  const double total = polytope_.bound() + offset_;
  return total + kEpsilon * std::abs(total);
}

bool Relaxation::is_exceeded_at_known_vertex(double level) const {
  for (std::size_t i = vertices_.size(); i > 0; i -= network_.inputs) {
    if (dot(slope_, VectorView(vertices_).subspan(i - network_.inputs)) + offset_ > level)
      return true;
  }
  return false;
}

double Relaxation::bound_maximum(const AffineFormView& form, double sign) {
  const Interval range = compute_interval(form);
  const Query query{&form, sign};
  back_substitute({&query, 1});
  load_column(0);
  offset_ += range.round_off;
  const double linear = rows_.h.empty() ? maximize_over_box() : maximize_over_polytope();
  return std::min(linear, sign > 0 ? range.hi : -range.lo);
}

bool Relaxation::tighten_units(Region& region, std::span<const std::size_t> units,
                               TighteningMode mode) {
  queries_.clear();
  for (const std::size_t unit : units) {
    queries_.push_back({&network_.preactivations[unit], 1.0});
    queries_.push_back({&network_.preactivations[unit], -1.0});
  }
  back_substitute(queries_);
  for (std::size_t i = 0; i < units.size(); ++i) {
    const std::size_t unit = units[i];
    double& lo = region.preactivations.lo[unit];
    double& hi = region.preactivations.hi[unit];
    const bool was_unstable = network_.is_unstable(unit, lo, hi);
    for (const bool by_lp : {false, true}) {
      for (const std::size_t side : {0U, 1U}) {
        if (by_lp && (rows_.h.empty() || (was_unstable && !network_.is_unstable(unit, lo, hi))))
          continue;
        load_column(2 * i + side);
        offset_ += round_offs_[unit];
        const double current_limit = side == 0 ? hi : -lo;
        const double target_limit =
            mode == TighteningMode::signs ? 0.0 : (1 - kMinRelativeGain) * current_limit;
        if (by_lp && mode != TighteningMode::all && is_exceeded_at_known_vertex(target_limit))
          continue;
        const double limit = by_lp ? maximize_over_polytope() : maximize_over_box();
        if (side == 0) hi = std::min(hi, limit);
        if (side == 1) lo = std::max(lo, -limit);
        if (lo > hi) return false;
      }
    }
    relax_unit(region, unit);
  }
  return true;
}

bool Relaxation::tighten(Region& region, TighteningMode mode,
                         std::span<const AffineConstraintView> constraints) {
  set_inputs(region.box);
  std::size_t source_unit_count = 0;  // The polytope's rows depend on this many units.
  const auto include_sources = [&](const AffineFormView& form) {
    source_unit_count =
        std::max(source_unit_count, form.end() - std::min(form.end(), network_.inputs));
  };
  for (const UnitSplit& split : region.splits) include_sources(network_.preactivations[split.unit]);
  for (const AffineConstraintView& constraint : constraints) include_sources(constraint.form);
  if (!propagate_intervals(region, 0, source_unit_count)) return false;
  build_polytope(region, constraints);
  if (!rows_.h.empty()) {
    if (polytope_.maximize({}) == LpStatus::infeasible) return false;
    if (mode == TighteningMode::unstable_units_and_box && !shrink_box(region)) return false;
  }
  for (std::size_t layer = 0; layer < network_.layer_count(); ++layer) {
    const std::size_t begin = network_.layer_starts[layer], end = network_.layer_starts[layer + 1];
    if (!propagate_intervals(region, begin, end)) return false;
    selected_units_.clear();
    for (std::size_t unit = begin; unit < end; ++unit) {
      if (mode == TighteningMode::all || network_.is_unstable(unit, region.preactivations.lo[unit],
                                                              region.preactivations.hi[unit])) {
        selected_units_.push_back(unit);
      }
    }
    const TighteningMode layer_mode = mode == TighteningMode::signs && end < network_.unit_count()
                                          ? TighteningMode::unstable_units
                                          : mode;
    constexpr std::size_t kBatch = kSweepWidth / 2;
    for (std::size_t i = 0; i < selected_units_.size() && !is_deadline_exceeded(); i += kBatch) {
      const auto batch =
          std::span(selected_units_).subspan(i, std::min(kBatch, selected_units_.size() - i));
      if (!tighten_units(region, batch, layer_mode)) return false;
    }
  }
  return true;
}

}  // namespace difftree::detail

#include <algorithm>

#include "certification/lipschitz/jacobian_bounds.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kRangesPerSweep =
    kSweepWidth / 2;  // Each range takes two columns of a sweep.

bool is_shallow(const FlatNetwork& network) {
  return std::ranges::all_of(network.preactivations, [&](const AffineFormView& preactivation) {
    const std::size_t inputs_read = network.inputs - std::min(network.inputs, preactivation.first);
    return max_abs(preactivation.weights.subspan(inputs_read)) == 0;
  });
}

// A linear upper bound on sign * (the unit's slope), for preactivations in [lo, hi] and band > 0.
LinearBound bound_slope_linearly(double lo, double hi, double band, double sign) {
  const auto height = [&](double preactivation) {
    return sign * evaluate_smooth_hinge_slope(preactivation, band);
  };
  const double breakpoint = std::clamp(sign * band, lo, hi);  // The only concave breakpoint.
  const double far_end = sign > 0 ? lo : hi;
  // The concave envelope has a rising and a constant segment; the longer one is used.
  if (2 * std::abs(breakpoint - far_end) <= hi - lo) return {0.0, std::max(height(lo), height(hi))};
  const double slope = (height(breakpoint) - height(far_end)) / (breakpoint - far_end);
  return {slope, height(breakpoint) - slope * breakpoint};
}

}  // namespace

DirectionalBounds::DirectionalBounds(const FlatNetwork& network, std::span<const std::size_t> free,
                                     const Deadline& deadline, Monitor& monitor)
    : network_(network),
      free_(free),
      deadline_(deadline),
      monitor_(monitor),
      shallow_smooth_(network.smoothed && is_shallow(network)),
      seed_(network.value_count()),
      sizes_(network.value_count()),
      table_((network.value_count() + 1) * kSweepWidth),
      direction_(network.inputs),
      form_(network.inputs) {
  for (const AffineFormView& preactivation : network.preactivations) {
    steps_.push_back(
        {preactivation.weights.data(), preactivation.first, preactivation.weights.size()});
  }
  const std::size_t first = network.outputs.front().first;
  steps_.push_back(
      {seed_.data() + first, first, network.value_count() - first, 1.0, 0.0, 1.0, 0.0});
}

bool DirectionalBounds::is_deadline_exceeded() {
  monitor_.check_cancellation();
  return deadline_.is_exceeded();
}

void DirectionalBounds::set_region(const Region& region, const SlopeRanges& slopes,
                                   Relaxation& relaxation) {
  region_ = &region;
  slopes_ = &slopes;
  relaxation_ = &relaxation;
  maximizer_.clear();
  max_value_ = -kInfinity;
}

void DirectionalBounds::clear_table() {
  std::ranges::fill(table_, 0.0);
  results_.fill(0.0);
}

void DirectionalBounds::run_forward_sweep(std::size_t first_unit) {
  sweeps_.forward(&steps_[first_unit], steps_.size() - first_unit, network_.inputs + first_unit,
                  table_.data(), results_.data());
  for (std::size_t column = 0; column < kSweepWidth; ++column) {
    results_[column] += table_[network_.value_count() * kSweepWidth + column];
  }
}

void DirectionalBounds::tighten_adjoints(std::size_t begin, std::size_t end) {
  selected_values_.clear();
  for (std::size_t unit = begin; unit < end; ++unit) {
    const std::size_t value = network_.inputs + unit;
    if (slopes_->lo[unit] < slopes_->hi[unit] && radii_[value] > std::abs(centres_[value])) {
      selected_values_.push_back(value);
    }
  }
  for (std::size_t first_index = 0;
       first_index < selected_values_.size() && !is_deadline_exceeded();
       first_index += kRangesPerSweep) {
    const std::size_t count = std::min(kRangesPerSweep, selected_values_.size() - first_index);
    clear_table();
    for (std::size_t i = 0; i < count; ++i) {
      table_[selected_values_[first_index + i] * kSweepWidth + 2 * i] = 1.0;
      table_[selected_values_[first_index + i] * kSweepWidth + 2 * i + 1] = -1.0;
    }
    run_forward_sweep(end);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t value = selected_values_[first_index + i];
      const double round_off = network_.relative_round_off * sizes_[value];
      const double hi = std::min(centres_[value] + radii_[value], results_[2 * i]);
      const double lo = std::max(centres_[value] - radii_[value], -results_[2 * i + 1]);
      centres_[value] = (lo + hi) / 2;
      radii_[value] = std::abs(hi - lo) / 2 + round_off;
    }
  }
}

void DirectionalBounds::backpropagate_unit(std::size_t unit) {
  const std::size_t value = network_.inputs + unit;
  const double minimum = slopes_->lo[unit], maximum = slopes_->hi[unit];
  const double round_off = network_.relative_round_off * sizes_[value];
  const double lo = centres_[value] - radii_[value] - round_off;
  const double hi = centres_[value] + radii_[value] + round_off;
  const LinearBound top = minimum < maximum ? compute_chord(lo, hi, 0.0) : LinearBound{};
  SweepStep& step = steps_[unit];
  step.up_slope = minimum + (maximum - minimum) * top.slope;
  step.down_slope = maximum - (maximum - minimum) * top.slope;
  step.up_offset = (maximum - minimum) * top.offset + maximum * round_off;
  step.down_offset = -step.up_offset;
  if (maximum == 0) return;
  const double low = std::min(minimum * lo, maximum * lo),
               high = std::max(minimum * hi, maximum * hi);
  const double centre = (low + high) / 2, radius = (high - low) / 2, size = std::max(-low, high);
  const AffineFormView& preactivation = network_.preactivations[unit];
  for (std::size_t i = 0; i < preactivation.weights.size(); ++i) {
    const double weight = preactivation.weights[i];
    centres_[preactivation.first + i] += weight * centre;
    radii_[preactivation.first + i] += std::abs(weight) * radius;
    sizes_[preactivation.first + i] += std::abs(weight) * size;
  }
}

void DirectionalBounds::set_outputs(VectorView weights) {
  std::ranges::fill(seed_, 0.0);
  std::ranges::fill(sizes_, 0.0);
  for (std::size_t k = 0; k < weights.size(); ++k) {
    const AffineFormView& output = network_.outputs[k];
    for (std::size_t i = 0; weights[k] != 0 && i < output.weights.size(); ++i) {
      seed_[output.first + i] += weights[k] * output.weights[i];
      sizes_[output.first + i] += std::abs(weights[k] * output.weights[i]);
    }
  }
  centres_ = seed_;
  radii_.assign(seed_.size(), 0.0);
  for (std::size_t layer = network_.layer_count(); layer-- > 0;) {
    const std::size_t begin = network_.layer_starts[layer], end = network_.layer_starts[layer + 1];
    tighten_adjoints(begin, end);
    for (std::size_t unit = begin; unit < end; ++unit) backpropagate_unit(unit);
  }
}

// With bands and one layer, w . J v has linear bounds in the inputs, so an LP bounds it with an
// error that is quadratic in the region's size.
double DirectionalBounds::maximize_within_bands(const Matrix* directions, std::size_t index,
                                                double sign) {
  const std::size_t p = network_.inputs;
  for (std::size_t j = 0; j < free_.size(); ++j) {
    direction_[free_[j]] = sign * (directions != nullptr ? (*directions)(index, j) : j == index);
  }
  std::ranges::fill(form_, 0.0);
  double constant = dot(direction_, seed_), round_off = 0.0;
  for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
    const AffineFormView& preactivation = network_.preactivations[unit];
    if (slopes_->hi[unit] == 0 || preactivation.first >= p) continue;
    const VectorView normal = preactivation.weights.first(p - preactivation.first);
    const double gain =
        seed_[p + unit] * dot(normal, VectorView(direction_).subspan(preactivation.first));
    if (slopes_->lo[unit] == slopes_->hi[unit] || network_.bands[unit] == 0) {
      constant += gain * (gain > 0 ? slopes_->hi[unit] : slopes_->lo[unit]);
      continue;
    }
    const LinearBound line =
        bound_slope_linearly(region_->preactivations.lo[unit], region_->preactivations.hi[unit],
                             network_.bands[unit], gain > 0 ? 1.0 : -1.0);
    add_scaled(VectorSpan(form_).subspan(preactivation.first), std::abs(gain) * line.slope, normal);
    constant += std::abs(gain) * (line.slope * preactivation.bias + line.offset);
    round_off += std::abs(gain * line.slope) * 2 * relaxation_->bound_round_off(preactivation);
  }
  const double height = relaxation_->bound_maximum({form_, 0, constant}, 1.0) + round_off;
  if (height > max_value_) {
    max_value_ = height;
    if (region_->splits.empty()) relaxation_->polytope().maximize(form_);
    maximizer_ = to_vector(relaxation_->polytope().point());
  }
  return height;
}

// If `directions` is null, the coordinate axes are used.
void DirectionalBounds::compute_ranges_along(const Matrix* directions, VectorSpan lo,
                                             VectorSpan hi) {
  for (std::size_t first_index = 0; first_index < lo.size(); first_index += kRangesPerSweep) {
    const std::size_t count = std::min(kRangesPerSweep, lo.size() - first_index);
    const bool is_timed_out = is_deadline_exceeded();
    std::array<double, kRangesPerSweep> round_offs{};
    if (!is_timed_out) clear_table();
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t index = first_index + i;
      const std::size_t end = directions != nullptr ? free_.size() : index + 1;
      double centre = 0.0, radius = 0.0;
      for (std::size_t j = directions != nullptr ? 0 : index; j < end; ++j) {
        const double entry = directions != nullptr ? (*directions)(index, j) : 1.0;
        table_[free_[j] * kSweepWidth + 2 * i] = entry;
        table_[free_[j] * kSweepWidth + 2 * i + 1] = -entry;
        centre += entry * centres_[free_[j]];
        radius += std::abs(entry) * radii_[free_[j]];
        round_offs[i] += std::abs(entry) * sizes_[free_[j]] * network_.relative_round_off;
      }
      lo[index] = centre - radius;
      hi[index] = centre + radius;
    }
    if (!is_timed_out) run_forward_sweep(0);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t index = first_index + i;
      if (!is_timed_out) {
        hi[index] = std::min(hi[index], results_[2 * i]);
        lo[index] = std::max(lo[index], -results_[2 * i + 1]);
      }
      if (!is_timed_out && shallow_smooth_) {
        hi[index] = std::min(hi[index], maximize_within_bands(directions, index, 1.0));
        lo[index] = std::max(lo[index], -maximize_within_bands(directions, index, -1.0));
      }
      lo[index] -= round_offs[i];
      hi[index] += round_offs[i];
    }
  }
}

void DirectionalBounds::compute_ranges(const Matrix& directions, VectorSpan lo, VectorSpan hi) {
  compute_ranges_along(&directions, lo, hi);
}

void DirectionalBounds::compute_axis_ranges(VectorSpan lo, VectorSpan hi) {
  compute_ranges_along(nullptr, lo, hi);
}

}  // namespace difftree::detail

#include "relaxation/network_zonotope.hpp"

#include <algorithm>
#include <array>

namespace difftree::detail {
namespace {

// An unstable unit's range extends at least this fraction of its form's size to each side of 0,
// which keeps its scaled coefficients far from the limits of single precision.
constexpr double kMinRangeFraction = 1e-5;
// Forms outside these magnitudes cannot be scaled without overflow.
constexpr double kMinInputRadius = 1e-100;
constexpr double kMaxFormSize = 1e200;
// UnstableUnit::offset leans to the side of 0 that has more of the unit's range.
constexpr double kMidpointWeight = 0.5;
constexpr double kRadiusWeight = 0.05;
// The typical relative change in a unit's relaxation gap per relative change in its range.
constexpr float kGapElasticity = 1.5F;
// Each further input doubles the cost of a vertex bound.
constexpr std::size_t kMaxVertexInputs = 9;

constexpr std::size_t count_vertices(std::size_t input_count) {
  return std::max(std::size_t{1} << std::min(input_count, kMaxVertexInputs), kMaxLanes);
}

}  // namespace

NetworkZonotope::NetworkZonotope(const FlatNetwork& network, const Deadline& deadline,
                                 Monitor& monitor)
    : network_(network),
      deadline_(deadline),
      monitor_(monitor),
      // The kernels write past a row's end. An odd multiple maps the rows to different cache sets.
      stride_(round_up_to_lanes(network.value_count() + 2 * kMaxLanes + kUnitBlockSize) |
              kMaxLanes),
      max_vertex_count_(count_vertices(network.inputs)),
      form_round_off_(2 * static_cast<double>(network.layer_count() + 1) *
                      network.relative_round_off),
      input_weight_norms_(network.inputs),
      value_ranges_{Vector(network.value_count()), Vector(network.value_count())},
      values_(network.value_count()),
      value_coefficients_(network.value_count() * stride_),
      units_(network.value_count()),
      unit_coefficients_(network.value_count() * stride_),
      vertex_values_(network.value_count() * max_vertex_count_),
      table_(2 * kMaxLanes * stride_) {
  for (std::size_t value = 0; value < values_.size(); ++value) {
    values_[value].coefficients = value_coefficients_.data() + value * stride_;
  }
  for (const AffineFormView& form : network.preactivations) {
    for (std::size_t j = form.first; j < std::min(form.end(), network.inputs); ++j) {
      input_weight_norms_[j] += std::abs(form.weights[j - form.first]);
    }
  }
  blocks_.reserve(network.unit_count());
  view_ = {.blocks = blocks_.data(),
           .units = units_.data(),
           .coefficients = unit_coefficients_.data(),
           .stride = stride_,
           .vertex_values = vertex_values_.data(),
           .table = table_.data()};
}

double NetworkZonotope::get_kernel_round_off() const {
  return static_cast<double>(view_.variable_count + 8) * 2 * std::numeric_limits<float>::epsilon();
}

// For any count of variables, which is not known until the last layer is enclosed.
double NetworkZonotope::get_max_kernel_round_off() const {
  return static_cast<double>(network_.value_count() + 8) * 2 *
         std::numeric_limits<float>::epsilon();
}

bool NetworkZonotope::set_inputs(const Box& box) {
  box_ = box;
  std::ranges::copy(box.lo, value_ranges_.lo.begin());
  std::ranges::copy(box.hi, value_ranges_.hi.begin());
  free_inputs_.clear();
  sources_.clear();
  blocks_.clear();
  for (std::size_t j = 0; j < network_.inputs; ++j) {
    ZonotopeForm& form = values_[j];
    std::fill_n(form.coefficients, round_up_to_lanes(network_.inputs), 0.0);
    form.centre = box.lo[j] + (box.hi[j] - box.lo[j]) / 2;
    form.radius = std::max(box.hi[j] - form.centre, form.centre - box.lo[j]) * (1 + kEpsilon);
    form.value_size = std::abs(form.centre) + form.radius;
    form.slope_size = form.radius > 0 ? 1.0 : 0.0;
    sources_.push_back({j, 1.0, round_up_to_lanes(network_.inputs), form});
    if (form.radius == 0) continue;
    if (form.radius < kMinInputRadius) return false;
    free_inputs_.push_back(j);
  }
  view_.input_count = view_.variable_count = free_inputs_.size();
  view_.block_count = 0;
  set_vertices();
  for (std::size_t i = 0; i < free_inputs_.size(); ++i) {
    values_[free_inputs_[i]].coefficients[i] = values_[free_inputs_[i]].radius;
  }
  return !free_inputs_.empty();
}

// The inputs that contribute most to the units' ranges define the vertices.
void NetworkZonotope::set_vertices() {
  if (free_inputs_.size() > kMaxVertexInputs) {
    std::ranges::sort(free_inputs_, std::greater(), [&](std::size_t j) {
      return std::pair(input_weight_norms_[j] * values_[j].radius, j);
    });
  }
  view_.vertex_input_count = std::min(free_inputs_.size(), kMaxVertexInputs);
  view_.vertex_count = count_vertices(free_inputs_.size());
  for (std::size_t j = 0; j < free_inputs_.size(); ++j) {
    for (std::size_t vertex = 0; vertex < view_.vertex_count; ++vertex) {
      vertex_values_[j * view_.vertex_count + vertex] = (vertex >> j & 1) != 0 ? 1.0F : -1.0F;
    }
  }
}

void NetworkZonotope::combine_sources(std::span<const AffineFormView* const> forms,
                                      std::span<ZonotopeForm* const> results) {
  std::size_t first_value = network_.value_count();
  for (const AffineFormView* form : forms) first_value = std::min(first_value, form->first);
  const std::span<Source> sources(
      std::ranges::lower_bound(sources_, first_value, {}, &Source::value), sources_.end());
  source_rows_.clear();
  const std::size_t length = round_up_to_lanes(view_.variable_count, kMaxLanes / 2);
  for (Source& source : sources) {
    double* row = source.form.coefficients;
    source_rows_.push_back(row);
    if (source.length >= length) continue;
    std::fill(row + source.length, row + length, 0.0);
    source.length = length;
  }
  weights_.resize(forms.size() * sources.size());
  radii_.resize(forms.size());
  result_rows_.clear();
  double* packed_weight = weights_.data();
  for (std::size_t r = 0; r < forms.size(); ++r) {
    const AffineFormView form = *forms[r];
    double centre = form.bias, value_size = std::abs(form.bias), slope_size = 0.0;
    for (const Source& source : sources) {
      const std::size_t index = source.value - form.first;  // Wraps around below `first`.
      const double weight = index < form.weights.size() ? form.weights[index] : 0.0;
      centre += weight * source.form.centre;
      value_size += std::abs(weight) * source.form.value_size;
      slope_size += std::abs(weight) * source.form.slope_size;
      *packed_weight++ = weight * source.factor;
    }
    *results[r] = {results[r]->coefficients, centre, 0.0, value_size, slope_size};
    result_rows_.push_back(results[r]->coefficients);
  }
  kernels_.combine_rows(weights_.data(), source_rows_.data(), sources.size(), result_rows_.data(),
                        forms.size(), length, radii_.data());
  for (std::size_t r = 0; r < forms.size(); ++r) {
    results[r]->radius = radii_[r];
    if (length % kMaxLanes != 0) std::fill_n(result_rows_[r] + length, kMaxLanes / 2, 0.0);
  }
}

void NetworkZonotope::tighten_ranges() {
  Vector &lo = layer_ranges_.lo, &hi = layer_ranges_.hi;
  layer_queries_.resize(layer_units_.size());
  for (std::size_t r = 0; r < layer_units_.size(); ++r) {
    if (lo[r] >= 0 || hi[r] <= 0) continue;
    layer_queries_[r] = queries_.size();
    add_query(values_[network_.inputs + layer_units_[r]], 1.0);
    add_query(values_[network_.inputs + layer_units_[r]], -1.0);
  }
  const VectorView bounds = solve_queries();
  for (std::size_t r = 0; r < layer_units_.size(); ++r) {
    if (lo[r] >= 0 || hi[r] <= 0) continue;
    hi[r] = std::min(hi[r], bounds[layer_queries_[r]]);
    lo[r] = std::max(lo[r], -bounds[layer_queries_[r] + 1]);
  }
}

// For the newest variable, from the vertex bounds on its preactivation (`query`) and on the
// negative of that (the next query).
void NetworkZonotope::bound_unit_at_vertices(std::size_t query, double slope, double half_gap) {
  std::array<float, 2> factors{}, offsets{};
  for (std::size_t side = 0; side < 2; ++side) {
    const double weight = (side == 0 ? 1 - slope : slope) / half_gap;
    const double factor = weight * solved_queries_[query + side].radius;
    const double offset = weight * solved_queries_[query + side].centre - 1;
    // It covers the operations below, and sums in which a value above 1 is a factor.
    const double round_off =
        4 * std::numeric_limits<float>::epsilon() * (factor + std::abs(offset) + 1) +
        get_max_kernel_round_off() * std::abs(factor * scaled_bounds_[query + side] + offset);
    factors[side] = static_cast<float>(factor);
    offsets[side] = static_cast<float>(offset + round_off);
  }
  const std::size_t vertex_count = view_.vertex_count;
  const float* bounds = &scaled_vertex_bounds_[query * vertex_count];
  float* values = &vertex_values_[(view_.variable_count - 1) * vertex_count];
  for (std::size_t v = 0; v < vertex_count; ++v) {
    values[v] = std::max(factors[0] * bounds[v] + offsets[0],
                         factors[1] * bounds[vertex_count + v] + offsets[1]);
  }
}

// The unit's output is slope * preactivation + half_gap * (1 + its variable).
void NetworkZonotope::add_unstable_unit(std::size_t value, double lo, double hi,
                                        std::size_t source_count, std::size_t query) {
  ZonotopeForm& form = values_[value];
  const double error = form_round_off_ * form.value_size;
  const double size = std::abs(form.centre) + form.radius;
  const double min_extent = kMinRangeFraction * (size + error) + kMinFormRadius;
  lo = std::min(lo, -min_extent);
  hi = std::max(hi, min_extent);
  const auto slope = static_cast<float>(hi / (hi - lo));
  const double half_gap = std::max(-lo * slope, hi * (1.0 - slope)) * (0.5 + 2 * kEpsilon);
  const double factor = 1 / half_gap;
  const std::size_t variable = view_.variable_count++;
  kernels_.narrow_row({form.coefficients, factor}, round_up_to_lanes(source_count),
                      unit_coefficients_.data() + variable * stride_);
  bound_unit_at_vertices(query, slope, half_gap);
  const double offset = form.centre + kMidpointWeight * (lo + hi) / 2 - kRadiusWeight * form.radius;
  units_[variable] = {
      .centre = static_cast<float>(form.centre * factor),
      .slope = slope,
      .offset = static_cast<float>(offset * factor),
      .radius = static_cast<float>(std::max(form.radius * factor, 1e-6)),
      .round_off = static_cast<float>((get_max_kernel_round_off() * size + 2 * error) * factor)};
  if (blocks_.empty() || blocks_.back().source_count != source_count ||
      blocks_.back().count == kUnitBlockSize) {
    blocks_.push_back({variable, 0, source_count});
  }
  ++blocks_.back().count;
  std::fill(form.coefficients + round_up_to_lanes(source_count),
            form.coefficients + round_up_to_lanes(variable + 1), 0.0);
  form.coefficients[variable] = half_gap / slope;
  form.centre = slope * form.centre + half_gap;
  form.value_size = slope * form.value_size + 2 * half_gap;
  form.slope_size *= std::max(2.0 * slope, 1.0);
  sources_.push_back({value, slope, round_up_to_lanes(variable + 1), form});
}

bool NetworkZonotope::enclose_layer(std::size_t layer, std::span<UnitPhase> phases) {
  layer_units_.clear();
  form_pointers_.clear();
  result_pointers_.clear();
  for (std::size_t unit = network_.layer_starts[layer]; unit < network_.layer_starts[layer + 1];
       ++unit) {
    if (phases[unit] == UnitPhase::inactive) continue;
    layer_units_.push_back(unit);
    form_pointers_.push_back(&network_.preactivations[unit]);
    result_pointers_.push_back(&values_[network_.inputs + unit]);
  }
  combine_sources(form_pointers_, result_pointers_);
  layer_ranges_.lo.resize(layer_units_.size());
  layer_ranges_.hi.resize(layer_units_.size());
  for (std::size_t r = 0; r < layer_units_.size(); ++r) {
    const ZonotopeForm& form = *result_pointers_[r];
    if (!(form.value_size < kMaxFormSize && form.slope_size < kMaxFormSize)) return false;
    const double radius = form.radius + form_round_off_ * form.value_size;
    layer_ranges_.lo[r] = phases[layer_units_[r]] == UnitPhase::active ? 0.0 : form.centre - radius;
    layer_ranges_.hi[r] = form.centre + radius;
  }
  tighten_ranges();

  const std::size_t source_count = view_.variable_count;
  for (std::size_t r = 0; r < layer_units_.size(); ++r) {
    const std::size_t unit = layer_units_[r];
    value_ranges_.lo[network_.inputs + unit] = std::max(layer_ranges_.lo[r], 0.0);
    value_ranges_.hi[network_.inputs + unit] = layer_ranges_.hi[r];
    if (layer_ranges_.hi[r] <= 0) {
      phases[unit] = UnitPhase::inactive;
    } else if (layer_ranges_.lo[r] >= 0) {
      phases[unit] = UnitPhase::active;
      sources_.push_back(
          {network_.inputs + unit, 1.0, round_up_to_lanes(source_count), *result_pointers_[r]});
    } else {
      add_unstable_unit(network_.inputs + unit, layer_ranges_.lo[r], layer_ranges_.hi[r],
                        source_count, layer_queries_[r]);
    }
  }
  view_.block_count = blocks_.size();
  return true;
}

bool NetworkZonotope::enclose_box(const Box& box, std::span<UnitPhase> phases) {
  monitor_.check_cancellation();
  if (!set_inputs(box)) return false;
  for (std::size_t layer = 0; layer < network_.layer_count(); ++layer) {
    if (!enclose_layer(layer, phases)) return false;
  }
  return true;
}

double NetworkZonotope::bound_by_intervals(const AffineFormView& form) const {
  double bound = form.bias, size = std::abs(form.bias);
  for (const Source& source : sources_) {
    if (source.value < form.first || source.value >= form.end()) continue;
    const double weight = form.weights[source.value - form.first];
    const double term = weight * (weight > 0 ? value_ranges_.hi : value_ranges_.lo)[source.value];
    bound += term;
    size += std::abs(term);
  }
  return bound + network_.relative_round_off * size;
}

std::span<const ZonotopeForm> NetworkZonotope::express_forms(
    std::span<const AffineFormView> forms) {
  expressed_forms_.resize(forms.size());
  expressed_coefficients_.resize(std::max(expressed_coefficients_.size(), forms.size() * stride_));
  form_pointers_.clear();
  result_pointers_.clear();
  for (std::size_t r = 0; r < forms.size(); ++r) {
    expressed_forms_[r].coefficients = expressed_coefficients_.data() + r * stride_;
    form_pointers_.push_back(&forms[r]);
    result_pointers_.push_back(&expressed_forms_[r]);
  }
  combine_sources(form_pointers_, result_pointers_);
  return expressed_forms_;
}

Vector NetworkZonotope::compute_point(std::span<const float> variables) const {
  Vector x = box_.lo;
  for (std::size_t i = 0; i < free_inputs_.size(); ++i) {
    const std::size_t j = free_inputs_[i];
    x[j] = std::clamp(values_[j].centre + variables[i] * values_[j].radius, box_.lo[j], box_.hi[j]);
  }
  return x;
}

// A unit's relaxation gap grows with its range, so its weight passes to the variables of its
// preactivation in proportion to their coefficients.
std::size_t NetworkZonotope::select_input(AlignedFloats& weights) const {
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
    std::array<float, kUnitBlockSize> factors{};
    for (std::size_t r = 0; r < block->count; ++r) {
      factors[r] = kGapElasticity * weights[block->first + r] / units_[block->first + r].radius;
    }
    kernels_.add_absolute_rows(view_, *block, factors.data(), weights.data());
  }
  const auto scores = std::span(weights).first(free_inputs_.size());
  for (std::size_t i = 0; i < scores.size(); ++i) {
    const std::size_t j = free_inputs_[i];
    scores[i] *= static_cast<float>((box_.hi[j] - box_.lo[j]) / values_[j].radius);
  }
  return free_inputs_[static_cast<std::size_t>(std::ranges::max_element(scores) - scores.begin())];
}

}  // namespace difftree::detail

// The methods of NetworkZonotope that bound a batch of forms, and that use the resulting bounds.

#include <algorithm>
#include <array>

#include "relaxation/network_zonotope.hpp"

namespace difftree::detail {

void NetworkZonotope::add_query(const ZonotopeForm& form, double sign) {
  const double radius = std::max(form.radius, kMinFormRadius);
  queries_.push_back({sign * form.centre + form_round_off_ * form.value_size, radius});
  scaled_forms_.push_back({form.coefficients, sign / radius});
}

VectorView NetworkZonotope::solve_queries() {
  const std::size_t count = queries_.size(), vertex_count = view_.vertex_count;
  if (scaled_bounds_.size() < count) {
    scaled_bounds_.resize(round_up_to_lanes(count));
    scaled_vertex_bounds_.resize(scaled_bounds_.size() * max_vertex_count_);
    scaled_slopes_.resize(scaled_bounds_.size() * network_.inputs);
  }
  const std::size_t input_count = view_.input_count;
  const bool has_slopes = view_.vertex_input_count < input_count;
  const bool is_timed_out = count > kMaxLanes && deadline_.is_exceeded();
  if (!is_timed_out) {
    kernels_.maximize_forms(view_, scaled_forms_.data(), count,
                            {scaled_bounds_.data(), scaled_vertex_bounds_.data(),
                             has_slopes ? scaled_slopes_.data() : nullptr});
  }
  bounds_.resize(count);
  const double round_off = get_kernel_round_off();
  for (std::size_t i = 0; i < count; ++i) {
    // A scaled form is at most 1, which back-substitution can fail to improve.
    if (is_timed_out || !(scaled_bounds_[i] <= 1 + round_off)) {
      scaled_bounds_[i] = 1.0F;
      std::fill_n(&scaled_vertex_bounds_[i * vertex_count], vertex_count, 1.0F);
      std::fill_n(&scaled_slopes_[i * input_count], input_count, 0.0F);
    }
    queries_[i].centre += queries_[i].radius * round_off;
    bounds_[i] = queries_[i].centre + queries_[i].radius * scaled_bounds_[i];
  }
  solved_queries_.swap(queries_);
  queries_.clear();
  scaled_forms_.clear();
  return bounds_;
}

// The slopes are the least-squares fit to the vertex bound.
double NetworkZonotope::fit_linear_bound(std::size_t query, VectorSpan slopes) {
  const auto [centre, radius] = solved_queries_[query];
  const std::size_t vertex_count = view_.vertex_count;
  const float* bounds = &scaled_vertex_bounds_[query * vertex_count];
  residuals_.assign(bounds, bounds + vertex_count);
  double slope_sum = 0.0;
  for (std::size_t j = 0; j < view_.vertex_input_count; ++j) {
    const float* coordinates = &vertex_values_[j * vertex_count];
    double slope = 0.0;
    for (std::size_t v = 0; v < vertex_count; ++v) slope += coordinates[v] * residuals_[v];
    slope /= static_cast<double>(vertex_count);
    for (std::size_t v = 0; v < vertex_count; ++v) residuals_[v] -= slope * coordinates[v];
    slope_sum += std::abs(slope);
    slopes[j] = radius * slope;
  }
  for (std::size_t j = view_.vertex_input_count; j < view_.input_count; ++j) {
    slopes[j] = radius * scaled_slopes_[query * view_.input_count + j];
  }
  return centre + radius * (slope_sum + std::ranges::max(residuals_));
}

// Along each input, the vertex bound is below the chord between its maxima on the two faces.
void NetworkZonotope::clip_box(std::size_t query, double limit) {
  const auto [centre, radius] = solved_queries_[query];
  const double maximum = scaled_bounds_[query];
  // The added term covers the round-off in this function.
  const double slack = maximum - (limit - centre) / radius + get_kernel_round_off();
  const float* bounds = &scaled_vertex_bounds_[query * view_.vertex_count];
  for (std::size_t i = 0; i < view_.input_count; ++i) {
    double rise = 0.0;  // From the lower face to the upper face.
    if (i < view_.vertex_input_count) {
      std::array face_maxima{bounds[0], bounds[std::size_t{1} << i]};
      for (std::size_t v = 0; v < view_.vertex_count; ++v) {
        face_maxima[v >> i & 1] = std::max(face_maxima[v >> i & 1], bounds[v]);
      }
      rise = static_cast<double>(face_maxima[1]) - face_maxima[0];
    } else {
      rise = 2.0 * scaled_slopes_[query * view_.input_count + i];
    }
    if (!(slack < std::abs(rise))) continue;
    const std::size_t j = free_inputs_[i];
    const ZonotopeForm& input = values_[j];
    const double offset =
        input.radius * (1 - 2 * slack / std::abs(rise)) - 4 * kEpsilon * input.value_size;
    if (rise > 0) {
      box_.lo[j] = std::clamp(input.centre + offset, box_.lo[j], box_.hi[j]);
    } else {
      box_.hi[j] = std::clamp(input.centre - offset, box_.lo[j], box_.hi[j]);
    }
  }
}

}  // namespace difftree::detail

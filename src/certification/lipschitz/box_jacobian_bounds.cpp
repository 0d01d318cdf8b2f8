#include "certification/lipschitz/box_jacobian_bounds.hpp"

#include <algorithm>
#include <bit>

#include "base/random.hpp"
#include "certification/lipschitz/slope.hpp"
#include "linalg/eigendecomposition.hpp"

namespace difftree::detail {
namespace {

// A long search gains more from bounding boxes than from sampling all of them.
constexpr std::size_t kFullySampledNodeCount = 16'384;
constexpr double kSampledFraction = 0.25;
constexpr std::size_t kMaxSamplingRounds = 200;
// The search in a box ends after this many rounds without progress if it matches the incumbent's
// slope, and after fewer if its slope is lower. Most boxes therefore get a single round.
constexpr double kMaxStalledRounds = 20;
constexpr double kStalledRoundsExponent = 0.8;
// An estimate follows only one output, so one above this fraction of the incumbent is evaluated.
constexpr double kMinCandidateFraction = 0.6;

double get_min_input_radius(const NetworkZonotope& zonotope) {
  double radius = kInfinity;
  for (std::size_t j = 0; j < zonotope.get_view().input_count; ++j) {
    radius = std::min(radius, zonotope.get_input_form(j).radius);
  }
  return radius;
}

}  // namespace

// The directions are the same in every box: vertices of a cube in the user's units.
void BoxJacobianBounds::set_samples(const NetworkZonotope& zonotope) {
  const ZonotopeView& view = zonotope.get_view();
  if (directions_.size() != view.input_count * kMaxLanes) {
    Random random(0);
    samples_.resize(view.stride * kMaxLanes);
    for (float& phase : samples_) phase = static_cast<float>(random.draw_index(2));
    directions_.resize(view.input_count * kMaxLanes);
    for (std::size_t e = 0; e < directions_.size(); ++e) {
      // The rows of a Hadamard matrix are orthogonal.
      directions_[e] = std::popcount((e / kMaxLanes) & (e % kMaxLanes)) % 2 == 0 ? 1.0F : -1.0F;
    }
  }
  const double min_radius = get_min_input_radius(zonotope);
  for (std::size_t j = 0; j < view.input_count; ++j) {
    const auto scale = static_cast<float>(min_radius / zonotope.get_input_form(j).radius);
    for (std::size_t e = j * kMaxLanes; e < (j + 1) * kMaxLanes; ++e) {
      samples_[e] = directions_[e] * scale;
    }
  }
}

// The norm of the outputs' derivatives is at most the result times the 2-norm of those of the rows.
// In the 1-norm that is the Cauchy-Schwarz inequality, with the outputs' radii as weights.
double BoxJacobianBounds::set_output_rows(const ZonotopeView& view) {
  const double max_radius = std::max(outputs_[dominant_output_].radius, kMinFormRadius);
  double weight_sum = 0.0;
  for (std::size_t k = 0; k < outputs_.size(); ++k) {
    const double weight = norm_ == Norm::one ? outputs_[k].radius / max_radius + kEpsilon : 1.0;
    weight_sum += weight;
    kernels_.narrow_row({outputs_[k].coefficients, 1 / (max_radius * std::sqrt(weight))},
                        round_up_to_lanes(view.variable_count), &factors_[k * view.stride]);
  }
  return max_radius * (norm_ == Norm::one ? std::sqrt(weight_sum) : 1.0);
}

// The square root of a bound on the quadratic form, over the directions of norm 1.
double BoxJacobianBounds::bound_form(const NetworkZonotope& zonotope, double margin) {
  const ZonotopeView& view = zonotope.get_view();
  const std::size_t input_count = view.input_count;
  const double min_radius = get_min_input_radius(zonotope);
  if (input_form_.rows() != input_count) input_form_ = Matrix(input_count, input_count);
  double absolute_sum = 0.0, max_diagonal = 0.0;
  for (std::size_t i = 0; i < input_count; ++i) {
    for (std::size_t j = 0; j < input_count; ++j) {
      input_form_(i, j) = form_[i * view.stride + j] * (i == j ? 1 + margin : 1.0) *
                          (min_radius / zonotope.get_input_form(i).radius) *
                          (min_radius / zonotope.get_input_form(j).radius);
      absolute_sum += std::abs(input_form_(i, j));
    }
    max_diagonal = std::max(max_diagonal, input_form_(i, i));
  }
  if (!std::isfinite(absolute_sum)) return kInfinity;
  const double maximum = norm_ == Norm::max   ? absolute_sum
                         : norm_ == Norm::one ? max_diagonal
                                              : decompose_symmetric(input_form_).values.back();
  return std::sqrt(maximum) / min_radius;
}

BoxBound BoxJacobianBounds::compute_bound(NetworkZonotope& zonotope, std::size_t output,
                                          double best_slope) {
  const ZonotopeView& view = zonotope.get_view();
  const std::span<const AffineFormView> outputs = network_.outputs;
  outputs_ = zonotope.express_forms(norm_ == Norm::max ? outputs.subspan(output, 1) : outputs);
  dominant_output_ = static_cast<std::size_t>(
      std::ranges::max_element(outputs_, {}, &ZonotopeForm::radius) - outputs_.begin());
  factors_.resize((outputs_.size() + 2 * view.stride) * view.stride);
  form_.resize(view.stride * view.stride);
  workspace_.resize(3 * view.stride);
  weights_.assign(round_up_to_lanes(view.variable_count), 0.0F);
  set_samples(zonotope);
  const double output_scale = set_output_rows(view);

  // An entry of the form is a sum of term_count products. Its round-off is relative to the
  // geometric mean of two diagonal entries, so all errors together are below this multiple of the
  // diagonal.
  const std::size_t term_count = outputs_.size() + 2 * view.variable_count + 16;
  const double margin =
      static_cast<double>(view.variable_count * term_count) * std::numeric_limits<float>::epsilon();
  ellipsoid_kernels_.eliminate_units(view, {.factors = factors_.data(),
                                            .output_count = outputs_.size(),
                                            .form = form_.data(),
                                            .samples = samples_.data(),
                                            .margin = static_cast<float>(margin),
                                            .sensitivities = weights_.data(),
                                            .workspace = workspace_.data()});
  double bound = output_scale * bound_form(zonotope, margin);
  for (const ZonotopeForm& form : outputs_) {
    bound +=
        zonotope.get_form_round_off() * form.slope_size * static_cast<double>(view.input_count);
  }
  if (!std::isfinite(bound)) return {};
  const double round_off = margin + kRoundOffMultiple * zonotope.get_kernel_round_off();
  return {bound, zonotope.select_input(weights_), bound <= best_slope * (1 + round_off)};
}

// Moves `steepest` to the steepest of points_, if that is steeper.
void BoxJacobianBounds::update_steepest_point(const NetworkZonotope& zonotope, double output_scale,
                                              SteepPoint& steepest) {
  const ZonotopeView& view = zonotope.get_view();
  gradients_ = points_;
  kernels_.compute_gradients(view, output_row_.data(), gradients_.data());
  Matrix gradient(1, view.input_count);
  for (std::size_t sample = 0; sample < kMaxLanes; ++sample) {
    for (std::size_t j = 0; j < view.input_count; ++j) {
      gradient(0, j) = gradients_[j * kMaxLanes + sample] / zonotope.get_input_form(j).radius;
    }
    const double slope = output_scale * compute_operator_norm(gradient, norm_);
    if (!(slope >= steepest.slope)) continue;
    steepest.slope = slope;
    for (std::size_t j = 0; j < view.input_count; ++j) {
      steepest.variables[j] = points_[j * kMaxLanes + sample];
    }
  }
}

Vector BoxJacobianBounds::find_steep_point(const NetworkZonotope& zonotope, double best_slope,
                                           std::size_t node_count) {
  Random random(node_count);
  if (node_count > kFullySampledNodeCount && random.draw_uniform() > kSampledFraction) return {};
  const ZonotopeView& view = zonotope.get_view();
  const ZonotopeForm& output = outputs_[dominant_output_];
  output_row_.resize(view.stride);
  kernels_.narrow_row({output.coefficients, 1 / std::max(output.radius, kMinFormRadius)},
                      round_up_to_lanes(view.variable_count), output_row_.data());
  // The other outputs are assumed to have the same gradient, in proportion to their radii.
  Matrix radii(outputs_.size(), 1);
  for (std::size_t k = 0; k < outputs_.size(); ++k) radii(k, 0) = outputs_[k].radius;
  const double output_scale = compute_operator_norm(radii, norm_);

  SteepPoint steepest{.variables = std::vector<float>(view.input_count)};
  points_.resize(view.input_count * kMaxLanes);
  // The first round is uniform in the box, and later ones are around the steepest point.
  double stall_count = 0;
  for (std::size_t round = 0; round < kMaxSamplingRounds; ++round) {
    for (std::size_t sample = 0; sample < kMaxLanes; ++sample) {
      const double radius = round == 0 ? 1.0 : std::exp2(-8 * random.draw_uniform());
      for (std::size_t j = 0; j < view.input_count; ++j) {
        points_[j * kMaxLanes + sample] = static_cast<float>(
            std::clamp(steepest.variables[j] + random.draw_uniform(-radius, radius), -1.0, 1.0));
      }
    }
    const double previous_slope = steepest.slope;
    update_steepest_point(zonotope, output_scale, steepest);
    stall_count = steepest.slope > 1.001 * previous_slope ? 0 : stall_count + 1;
    const double fraction = steepest.slope / std::max(best_slope, steepest.slope);
    if (!(stall_count + 1 <= kMaxStalledRounds * std::pow(fraction, kStalledRoundsExponent))) break;
  }
  return steepest.slope > kMinCandidateFraction * best_slope
             ? zonotope.compute_point(steepest.variables)
             : Vector();
}

}  // namespace difftree::detail

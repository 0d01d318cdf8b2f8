// The claims about jumps, and about the penalties that are finite or infinite for them.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "analysis/sobolev_study/blocks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/fit_cart.hpp"
#include "difftree/fit_smoother.hpp"
#include "difftree/graph.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kKnotCount = 200;

std::string format_values(const Vector& values) {
  std::string text;
  for (const double value : values)
    text += format_string("{}{:.6g}", text.empty() ? "" : ", ", value);
  return text;
}

// The leaves of a tree on one input are its steps, from left to right.
Matrix make_step_curve(const AffineTree& tree, const Vector& thresholds, const StudyRange& range) {
  Matrix rows;
  for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
    rows.append_row(
        std::array{leaf == 0 ? range.lo : thresholds[leaf - 1], tree.intercepts(leaf, 0)});
    rows.append_row(std::array{leaf == thresholds.size() ? range.hi : thresholds[leaf],
                               tree.intercepts(leaf, 0)});
  }
  return rows;
}

Matrix make_knot_curve(const Model& smoother, const StudyRange& range) {
  Vector x(kKnotCount, range.hi);
  const double spacing = (range.hi - range.lo) / (kKnotCount - 1);
  for (std::size_t k = 0; k + 1 < kKnotCount; ++k) x[k] = range.lo + k * spacing;
  const Vector values = predict_points(smoother, x);
  Matrix rows;
  for (std::size_t k = 0; k < kKnotCount; ++k) rows.append_row(std::array{x[k], values[k]});
  return rows;
}

}  // namespace

StudyBlock run_jump_block(Study& study, const StudyRange& range, const Control& control) {
  StudyBlock block{"jump", "a tree of depth 2 jumps"};
  study.tree = fit_cart(make_dataset(study.data), {.depth = 2, .min_samples_leaf = 5}, control);
  const AffineTree& tree = *study.tree.get_tree();
  Vector thresholds = tree.thresholds;
  std::ranges::sort(thresholds);
  study.tree_curve = make_step_curve(tree, thresholds, range);
  const Vector means = to_vector(tree.intercepts.values());
  block.figures = {{"cuts", thresholds}, {"means", means}};

  double largest = 0.0, root_jump = 0.0;
  for (std::size_t i = 0; i < thresholds.size(); ++i) {
    const double jump = std::abs(means[i + 1] - means[i]);
    largest = std::max(largest, jump);
    if (thresholds[i] == tree.thresholds[0]) root_jump = jump;
  }
  const double roundoff = estimate_prediction_roundoff(study.tree, range, 0.0);
  if (largest <= roundoff + kRelativeTolerance * max_abs(means)) {
    add_observation(block, "on these rows the tree is constant, so it has no jump to study");
    return block;
  }
  const double root = tree.thresholds[0], above_root = std::nextafter(root, kInfinity);
  const Vector sides = predict_points(study.tree, std::array{root, above_root});
  add_check(block, std::abs(std::abs(sides[1] - sides[0]) - root_jump) <= roundoff,
            format_string(
                "the smallest step ({:.1e}) across the root threshold {:.6g} moves it by the whole "
                "jump ({:.6g})",
                above_root - root, root, root_jump));
  const Certificate result = certify(study.tree, {.bounds = range.to_bounds(), .control = control});
  add_check(
      block,
      std::isinf(result.lipschitz_lower) && std::abs(result.max_jump[0] - largest) <= roundoff,
      format_string(
          "no constant L exists: the certified one is {:g}, with a largest jump of {:.6g}",
          result.lipschitz_lower, result.max_jump[0]));
  add_observation(
      block, format_string("the jump at the root is {} 1 in the units of {}",
                           root_jump > 1 ? "above" : "not above", quote_string(study.data.y_name)));
  block.figures.insert({{"root", root}, {"root_jump", root_jump}, {"largest_jump", largest}});
  return block;
}

StudyBlock run_smoother_block(Study& study, const StudyRange& range, const Control& control) {
  StudyBlock block{"nonparam", "least squares on 200 knots with an H1 penalty"};
  const Vector weights{range.unit, 10 * range.unit, 100 * range.unit};
  Vector energies, errors, slopes;
  double roundoff = 0.0;
  for (const double weight : weights) {
    const SmootherOptions options{Penalty::h1, weight, kKnotCount, range.to_bounds()};
    Model smoother = fit_smoother(make_dataset(study.data), options, control);
    const Seminorms result = seminorms(smoother, {.bounds = range.to_bounds()}, control);
    energies.push_back(square(result.h1[0]));
    slopes.push_back(result.max_slope[0]);
    errors.push_back(compute_mean_squared_error(smoother, study.data));
    roundoff = std::max(roundoff, estimate_prediction_roundoff(smoother, range, slopes.back()));
    if (weight == weights[1]) study.smoother = std::move(smoother);
  }
  study.smoother_curve = make_knot_curve(study.smoother, range);

  // Round-off in the knot values changes the RMSE by at most `roundoff`, and the H1 seminorm by
  // this.
  const double energy_roundoff = roundoff * kKnotCount / std::sqrt(range.hi - range.lo);
  const auto is_root_at_most = [](double a, double b, double slack) {
    return std::sqrt(a) <= std::sqrt(b) * (1 + kRelativeTolerance) + slack;
  };
  add_check(block,
            is_root_at_most(energies[1], energies[0], energy_roundoff) &&
                is_root_at_most(energies[2], energies[1], energy_roundoff),
            format_string("larger weights ({}) lower the H1 energy ({})", format_values(weights),
                          format_values(energies)));
  add_check(block,
            is_root_at_most(errors[0], errors[1], roundoff) &&
                is_root_at_most(errors[1], errors[2], roundoff),
            format_string("and raise the mean squared error ({})", format_values(errors)));
  add_observation(
      block, format_string("at weight {:g} the largest slope is {:.6g}", weights[1], slopes[1]));
  block.figures = {
      {"weights", weights}, {"h1_energy", energies}, {"mse", errors}, {"largest_slope", slopes}};
  return block;
}

StudyBlock run_transition_block() {
  StudyBlock block{"tvh1", "tanh(x / w) on [-3, 3] sharpens into a jump"};
  // The trapezoid rule converges exponentially here; this spacing reaches round-off.
  constexpr int kSteps = 3'000;
  constexpr double kSpacing = 6.0 / kSteps;
  const Vector widths{0.2, 0.05, 0.0125};
  Vector energies, variations;
  bool energy_matches = true, variation_matches = true;
  for (const double width : widths) {
    double energy = 0.0, variation = 0.0;
    for (int i = 0; i <= kSteps; ++i) {
      const double slope = 1 / (width * square(std::cosh((i * kSpacing - 3) / width)));
      const double fraction = i == 0 || i == kSteps ? kSpacing / 2 : kSpacing;
      energy += fraction * slope * slope;
      variation += fraction * slope;
    }
    energy_matches = energy_matches && std::abs(energy * 3 * width / 4 - 1) <= kRelativeTolerance;
    variation_matches = variation_matches && std::abs(variation / 2 - 1) <= kRelativeTolerance;
    energies.push_back(energy);
    variations.push_back(variation);
  }
  add_check(block, energy_matches,
            format_string("as w falls ({}) the H1 energy grows like 4 / (3 w) ({})",
                          format_values(widths), format_values(energies)));
  add_check(block, variation_matches,
            format_string("the total variation stays at the height of the jump ({})",
                          format_values(variations)));
  block.figures = {{"widths", widths}, {"h1_energy", energies}, {"total_variation", variations}};
  return block;
}

StudyBlock run_graph_block() {
  StudyBlock block{"graph", "the energy of differences along a chain of 60 nodes"};
  constexpr std::int64_t kNodes = 60;
  std::vector<std::int64_t> ends;
  Vector sine, step;
  for (std::int64_t node = 0; node < kNodes; ++node) {
    const double position = static_cast<double>(node) / (kNodes - 1);
    if (node > 0) ends.insert(ends.end(), {node - 1, node});
    sine.push_back(std::sin(2 * std::numbers::pi * position));
    step.push_back(position < 0.5 ? -1.0 : 1.0);
  }
  const double sine_energy = graph_energy({ends}, MatrixView::one_column(sine));
  const double step_energy = graph_energy({ends}, MatrixView::one_column(step));
  add_check(block, sine_energy < step_energy / 10,
            format_string("a sine ({:.6g}) has under a tenth of the energy of one jump ({:.6g})",
                          sine_energy, step_energy));
  block.figures = {{"sine", sine_energy}, {"jump", step_energy}};
  return block;
}

}  // namespace difftree::detail

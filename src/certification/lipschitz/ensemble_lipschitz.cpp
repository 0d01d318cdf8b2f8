// The largest jumps of a tree ensemble, and a bound on the slope of its linear leaves.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "certification/ensemble_derivatives.hpp"
#include "certification/lipschitz/link_slope.hpp"
#include "difftree/features.hpp"
#include "models/conversions.hpp"
#include "models/output_link.hpp"
#include "models/tree_ensemble.hpp"
#include "optimization/problem_solver.hpp"

namespace difftree::detail {
namespace {

// A change of the score below this fraction of the trees' magnitude is round-off, not a jump.
constexpr double kEnsembleJumpTolerance = 1e-12;

// The box of the features. `box` holds a range of level indices for each categorical input.
Box encode_level_ranges(const InputSchema& inputs, const Box& box) {
  Box features;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    const CategoricalInput* input = find_categorical(inputs, j);
    for (std::size_t level = 0; level < (input != nullptr ? input->levels.size() : 1); ++level) {
      const bool is_allowed = box.lo[j] <= level && level <= box.hi[j];
      features.lo.push_back(input != nullptr ? 0.0 : box.lo[j]);
      features.hi.push_back(input != nullptr ? static_cast<double>(is_allowed) : box.hi[j]);
    }
  }
  return features;
}

class EnsembleCertifier {
 public:
  EnsembleCertifier(const Model& model, const Box& box, const Deadline& deadline, Monitor& monitor)
      : model_(expand_categories(model)),
        box_(encode_level_ranges(model.inputs, box)),
        deadline_(deadline),
        monitor_(monitor),
        max_link_slope_(bound_link_slope(model_, box_, deadline, monitor)),
        derived_{.kind = ModelKind::tree_ensemble, .inputs = model_.inputs} {
    derived_.inputs.names = make_numbered_names("x", box_.lo.size());
    derived_.inputs.integers.clear();
    for (const auto [first, count] : derived_.inputs.indicator_groups) {
      for (std::size_t j = first; j < first + count; ++j) derived_.inputs.integers.push_back(j);
    }
  }

  bool is_complete() const { return is_complete_; }

  // The largest jump of an output, and its features.
  std::pair<double, Vector> find_largest_jump(std::size_t output) {
    const TreeEnsemble scores = select_output(output);
    double magnitude = 0.0;
    for (const AxisAlignedTree& tree : scores.trees) magnitude += max_abs(tree.leaf_values);
    std::pair<double, Vector> largest;
    const auto get_min_step = [&] {
      return std::max(kEnsembleJumpTolerance * magnitude + 1e-300, largest.first / max_link_slope_);
    };
    std::vector<Step> steps;
    for (std::size_t feature = 0; feature < box_.lo.size(); ++feature) {
      for (const double threshold : list_ensemble_thresholds(scores, feature, box_)) {
        for (const double sign : {1.0, -1.0}) {
          if (is_stopped()) return largest;
          Step step{feature, threshold, sign};
          const TreeEnsemble jump = make_jump_ensemble(scores, feature, sign, make_slice(step));
          Optimum best = maximize_derived(jump, make_slice(step), get_min_step());
          if (best.x.empty()) continue;
          step.max_size = best.bound;
          steps.push_back(step);
          record_jump(scores, jump, sign, std::move(best.x), largest);
        }
      }
    }
    if (model_.outputs.link == OutputLink::identity) return largest;
    // With a link, a smaller step of the score can be the larger jump.
    std::ranges::sort(steps, std::greater(), &Step::max_size);
    for (const Step& step : steps) {
      if (step.max_size <= get_min_step() || is_stopped()) break;
      maximize_linked_jump(scores, step, largest);
    }
    return largest;
  }

  // An upper bound on the magnitude of each entry of the Jacobian, (m, features).
  Matrix bound_jacobian() {
    Matrix bounds(model_.output_count(), box_.lo.size());
    if (!has_linear_leaves(std::get<TreeEnsemble>(model_.function))) return bounds;
    for (std::size_t k = 0; k < bounds.rows(); ++k) {
      const TreeEnsemble scores = select_output(k);
      for (const std::size_t j : list_free_inputs(box_)) {
        for (const double sign : {1.0, -1.0}) {
          Vector direction(bounds.cols());
          direction[j] = sign;
          const double slope =
              maximize_derived(differentiate_ensemble(scores, direction), box_, -kInfinity).bound;
          bounds(k, j) = std::max(bounds(k, j), slope * max_link_slope_);
        }
      }
    }
    return bounds;
  }

 private:
  // The rise (sign 1) or fall (sign -1) of a score across one threshold.
  struct Step {
    std::size_t feature;
    double threshold;
    double sign;
    double max_size = 0.0;
  };

  bool is_stopped() {
    monitor_.check_cancellation();
    is_complete_ = is_complete_ && !deadline_.is_exceeded();
    return !is_complete_;
  }

  TreeEnsemble select_output(std::size_t output) const {
    Vector weights(model_.output_count());
    weights[output] = 1.0;
    return combine_ensemble_outputs(std::get<TreeEnsemble>(model_.function), weights);
  }

  Box make_slice(const Step& step) const {
    Box slice = box_;
    slice.lo[step.feature] = slice.hi[step.feature] = step.threshold;
    return slice;
  }

  Optimum maximize_derived(TreeEnsemble ensemble, const Box& box, double min_value) {
    derived_.outputs = {.names = {"score"}, .scaling = make_unit_scaling(1)};
    derived_.function = std::move(ensemble);
    Optimum optimum = maximize_signed_score(derived_, 0, 1, box, min_value, deadline_, monitor_);
    is_complete_ = is_complete_ && optimum.status != OptimizeStatus::time_limit;
    return optimum;
  }

  void record_jump(const TreeEnsemble& scores, const TreeEnsemble& jump, double sign, Vector x,
                   std::pair<double, Vector>& largest) const {
    const OutputLink link = model_.outputs.link;
    double size = evaluate_ensemble(jump, x).front();
    if (link != OutputLink::identity) {
      const double score = evaluate_ensemble(scores, x).front();
      size = std::abs(apply_link(link, score + sign * size) - apply_link(link, score));
    }
    if (size > largest.first) largest = {size, std::move(x)};
  }

  void maximize_linked_jump(const TreeEnsemble& scores, const Step& step,
                            std::pair<double, Vector>& largest) {
    // By link: the jump from the score s to s + d, where d is the step times its sign.
    constexpr std::array<std::string_view, 4> kJumpExpressions{
        "d", "exp(s) * (exp(d) - 1)", "1 / (1 + exp(-s - d)) - 1 / (1 + exp(-s))",
        "(s + d) * abs(s + d) - s * abs(s)"};
    const Box slice = make_slice(step);
    const TreeEnsemble jump = make_jump_ensemble(scores, step.feature, 1.0, slice);
    TreeEnsemble both = scores;
    both.base_scores.push_back(0.0);
    for (const AxisAlignedTree& tree : jump.trees) both.trees.emplace_back(tree).output = 1;
    derived_.outputs = {
        .names = {"s", "d"}, .vector_target = false, .scaling = make_unit_scaling(2)};
    derived_.function = std::move(both);
    const std::string objective = format_string(
        "{} * ({})", step.sign, kJumpExpressions[static_cast<std::size_t>(model_.outputs.link)]);
    const OptimizeOptions options{
        .maximize = objective,
        .constraints = {format_string("{} >= {}", objective, largest.first),
                        format_string("{} * d >= {}", step.sign, largest.first / max_link_slope_)},
        .bounds = {slice.lo, slice.hi},
        .domain = Domain::box};
    Optimum best = solve_deterministic_problem(derived_, parse_problem(derived_, options),
                                               {deadline_, monitor_});
    is_complete_ = is_complete_ && best.status != OptimizeStatus::time_limit;
    if (!best.x.empty()) record_jump(scores, jump, 1.0, std::move(best.x), largest);
  }

  Model model_;
  Box box_;
  const Deadline& deadline_;
  Monitor& monitor_;
  double max_link_slope_;
  Model derived_;  // The model of each search.
  bool is_complete_ = true;
};

}  // namespace

LipschitzBounds certify_ensemble(const Model& model, const Deadline& deadline, Monitor& monitor,
                                 Certificate& certificate) {
  EnsembleCertifier certifier(model, certificate.box, deadline, monitor);
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    const auto [size, features] = certifier.find_largest_jump(k);
    certificate.max_jump[k] = size;
    if (size > 0) {
      std::ranges::copy(decode_features(model.inputs, features),
                        certificate.jump_at.row(k).begin());
    }
  }
  if (!certifier.is_complete() && max_abs(certificate.max_jump) == 0) {
    std::ranges::fill(certificate.max_jump, std::nan(""));
  }
  LipschitzBounds slope{
      .upper = compute_operator_norm(certifier.bound_jacobian(), certificate.norm),
      .witness = compute_midpoint(certificate.box),
      .timed_out = !certifier.is_complete()};
  for (const CategoricalInput& input : model.inputs.categoricals) {
    slope.witness[input.index] = certificate.box.lo[input.index];
  }
  slope.lower = compute_slope_at_point(model, slope.witness, certificate.box, certificate.norm);
  slope.is_converged = !slope.timed_out && slope.upper <= slope.lower * (1 + 1e-8);
  return slope;
}

}  // namespace difftree::detail

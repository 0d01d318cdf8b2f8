#include "certification/constraints/verifier.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "certification/constraints/counterexample.hpp"
#include "certification/constraints/ensemble_violations.hpp"
#include "certification/constraints/network_violations.hpp"
#include "certification/constraints/tree_violations.hpp"
#include "difftree/predict.hpp"

namespace difftree::detail {
namespace {

// An excess counts if it exceeds this fraction of the spread of the constraint's outputs, plus the
// second fraction of the magnitude of its terms.
constexpr double kSpreadTolerance = 1e-10;
constexpr double kMagnitudeTolerance = 1e-13;
constexpr std::size_t kSpreadSampleCount = 64;
// Every constraint gets a search this short first, so that a hard proof cannot hide a violation.
constexpr std::size_t kFirstPassNodeCount = 32;

// The value of the model's function at which the link reaches `y`; infinite if it never does.
double invert_output_link(OutputLink link, double y) {
  if (link == OutputLink::signed_square) return std::copysign(std::sqrt(std::abs(y)), y);
  if (y <= 0) return -kInfinity;
  if (link == OutputLink::exponential) return std::log(y);
  return y >= 1 ? kInfinity : std::log(y / (1 - y));
}

class ShapeVerifier {
 public:
  ShapeVerifier(const Model& model, std::span<const std::string> texts,
                const ConstraintSpace& space, const Deadline& deadline, Monitor& monitor)
      : model_(model), texts_(texts), space_(space), deadline_(deadline), monitor_(monitor) {
    Random random(0);
    Matrix points;
    while (points.rows() < kSpreadSampleCount) points.append_row(space.draw_point(random, 0.5));
    Model unlinked = model;
    unlinked.outputs.link = OutputLink::identity;
    const Matrix outputs = MatrixView(predict(unlinked, points)).transposed().copy();
    for (std::size_t k = 0; k < outputs.rows(); ++k) {
      const auto [lo, hi] = std::ranges::minmax(outputs.row(k));
      // An imported model has a scale of 1, whatever its units.
      const double deviation = model.outputs.scaling.scale[k];
      spreads_.push_back(
          std::max(hi - lo, deviation == 1 && !model.report.constraints ? 0.0 : deviation));
      magnitudes_.push_back(std::max(-lo, hi));
    }
  }

  // The violation, with no point if the constraint holds. Nothing if it is undecided.
  std::optional<ShapeViolation> check_constraint(ShapeConstraint constraint,
                                                 std::size_t max_node_count) const {
    if (constraint.kind == ShapeKind::slope &&
        compute_chord_length(space_.box, constraint.inputs) == 0) {
      return ShapeViolation{};
    }
    remove_link(constraint);
    if (constraint.limit == kInfinity) return ShapeViolation{};
    if (constraint.limit == -kInfinity) {
      return ShapeViolation{kInfinity, space_.find_maximizer(constraint.inputs), {}};
    }
    const ShapeTolerance tolerance = compute_tolerance(constraint);
    using Result = std::optional<ShapeViolation>;
    return std::visit(
        Overloaded{
            [](const SoftEnsemble&) -> Result { throw WrongModelKind("the model is not crisp"); },
            [&](const CrispTree& crisp) { return check_tree(crisp.tree, constraint, tolerance); },
            [&](const ReluNetwork& network) {
              return check_network(network, constraint, tolerance, max_node_count);
            },
            [&](const HardenedTree& tree) {
              return check_hardened_tree(tree, constraint, tolerance, max_node_count);
            },
            [&](const TreeEnsemble& ensemble) -> Result {
              const auto [worst, is_complete] = search_ensemble_violation(
                  ensemble, model_.inputs, constraint, tolerance, space_.box, deadline_, monitor_);
              return is_complete ? Result(worst) : std::nullopt;
            }},
        model_.function);
  }

 private:
  // A link is increasing, so it preserves the bounds and the monotonicity of a single output.
  void remove_link(ShapeConstraint& constraint) const {
    const OutputLink link = model_.outputs.link;
    if (link == OutputLink::identity) return;
    const std::vector<std::size_t> outputs = list_nonzero_indices(constraint.outputs);
    const bool is_bound = constraint.kind == ShapeKind::value && max_abs(constraint.inputs) == 0;
    const bool is_monotone = constraint.kind == ShapeKind::slope && constraint.limit == 0;
    if (outputs.size() > 1 || !(is_bound || is_monotone)) {
      throw WrongModelKind(format_string(
          "constraint {}: with the {} link, only bounds and monotonicity of one output can be "
          "verified",
          quote_string(texts_[constraint.source]), get_link_name(link)));
    }
    const double weight = constraint.outputs[outputs[0]];
    if (is_bound) constraint.limit = weight * invert_output_link(link, constraint.limit / weight);
  }

  ShapeTolerance compute_tolerance(const ShapeConstraint& constraint) const {
    const Box& box = space_.box;
    const double spread = compute_term_magnitude(constraint.outputs, spreads_);
    double magnitude = compute_term_magnitude(constraint.outputs, magnitudes_);
    if (constraint.kind == ShapeKind::value) {
      magnitude += compute_term_magnitude(constraint.inputs, box) + std::abs(constraint.limit);
    }
    // Inputs far from 0 lose digits in every affine form.
    double offset = 0.0;
    for (std::size_t j = 0; j < box.lo.size(); ++j) {
      if (box.lo[j] < box.hi[j]) offset += std::abs(box.hi[j]) / (box.hi[j] - box.lo[j]);
    }
    return {kSpreadTolerance * spread + kMagnitudeTolerance * (magnitude + offset * spread),
            kSpreadTolerance * spread + 10 * kMagnitudeTolerance * magnitude};
  }

  std::optional<ShapeViolation> check_network(const ReluNetwork& network,
                                              const ShapeConstraint& constraint,
                                              ShapeTolerance tolerances,
                                              std::size_t max_node_count) const {
    double tolerance = tolerances.value;
    if (constraint.kind == ShapeKind::slope) {
      tolerance = tolerances.change / compute_chord_length(space_.box, constraint.inputs);
    }
    const auto search = [&](std::size_t node_count) {
      return search_network_violations(network, constraint, space_, {tolerance, node_count},
                                       deadline_, monitor_);
    };
    const NetworkViolations result = search(max_node_count);
    if (result.worst.excess > tolerance) {
      return result.is_complete ? result.worst : search(SIZE_MAX).worst;
    }
    return result.is_complete ? std::optional(ShapeViolation{}) : std::nullopt;
  }

  std::optional<ShapeViolation> check_tree(const AffineTree& tree,
                                           const ShapeConstraint& constraint,
                                           ShapeTolerance tolerance) const {
    ShapeViolation worst;
    double unchecked_count = space_.count_combinations();
    space_.for_each_combination([&](const Box& box) {
      for (TreeViolation& found :
           find_tree_violations(tree, {&constraint, 1}, {&tolerance, 1}, box, monitor_)) {
        if (std::pair(found.violation.is_jump, found.violation.excess) >
            std::pair(worst.is_jump, worst.excess)) {
          worst = std::move(found.violation);
        }
      }
      --unchecked_count;
      return worst.point.empty() && !deadline_.is_exceeded();
    });
    return worst.point.empty() && unchecked_count > 0 ? std::nullopt : std::optional(worst);
  }

  std::optional<ShapeViolation> check_hardened_tree(const HardenedTree& tree,
                                                    const ShapeConstraint& constraint,
                                                    ShapeTolerance tolerance,
                                                    std::size_t max_node_count) const {
    if (!tree.hinges) return check_tree(tree.crisp.tree, constraint, tolerance);
    ShapeConstraint on_hinges = constraint;
    on_hinges.outputs.clear();
    for (const std::int64_t k : tree.hinges->outputs) {
      on_hinges.outputs.push_back(constraint.outputs[k]);
    }
    const std::size_t hinge_count = list_nonzero_indices(on_hinges.outputs).size();
    if (hinge_count == list_nonzero_indices(constraint.outputs).size()) {
      return check_network(tree.hinges->network, on_hinges, tolerance, max_node_count);
    }
    // The leaves hold the hinge outputs too, but without their bands.
    if (hinge_count > 0 && tree.hinges->network.is_smoothed()) {
      throw WrongModelKind(
          format_string("constraint {} cannot combine smoothed outputs with discontinuous ones",
                        quote_string(texts_[constraint.source])));
    }
    return check_tree(tree.crisp.tree, constraint, tolerance);
  }

  const Model& model_;
  std::span<const std::string> texts_;
  const ConstraintSpace& space_;
  const Deadline& deadline_;
  Monitor& monitor_;
  Vector spreads_;  // Of each output, like magnitudes_.
  Vector magnitudes_;
};

}  // namespace

Verification verify_shape_constraints(const Model& model,
                                      std::span<const ShapeConstraint> constraints,
                                      std::span<const std::string> texts,
                                      const ConstraintSpace& space, const Deadline& deadline,
                                      Monitor& monitor) {
  const ShapeVerifier verifier(model, texts, space, deadline, monitor);
  std::vector<ShapeConstraint> undecided(constraints.begin(), constraints.end());
  for (const std::size_t max_node_count : {kFirstPassNodeCount, std::size_t{SIZE_MAX}}) {
    for (const ShapeConstraint& constraint : std::exchange(undecided, {})) {
      const std::optional<ShapeViolation> violation =
          verifier.check_constraint(constraint, max_node_count);
      if (!violation) {
        undecided.push_back(constraint);
      } else if (!violation->point.empty()) {
        Verification result = make_counterexample(model, constraint, *violation, space.box);
        result.constraint = texts[constraint.source];
        return result;
      }
    }
  }
  if (undecided.empty()) return {};
  return {.status = VerifyStatus::time_limit, .constraint = texts[undecided.front().source]};
}

}  // namespace difftree::detail

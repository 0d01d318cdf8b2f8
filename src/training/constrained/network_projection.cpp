#include "training/constrained/network_projection.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/parallel.hpp"
#include "base/text.hpp"
#include "certification/constraints/network_violations.hpp"
#include "training/constrained/structured_growth.hpp"
#include "training/constrained/target_samples.hpp"
#include "training/constrained/tree_projection.hpp"
#include "training/network/net_fitter.hpp"

namespace difftree::detail {
namespace {

// Above the solver's tolerance, and below the verifier's.
constexpr double kNetworkCutTolerance = 1e-11;
// The correction exceeds the proven excess by this fraction, so that a later search needs no more
// nodes, although it works in other units.
constexpr double kCorrectionMargin = 1e-3;
constexpr int kMaxProjectionRoundCount = 30;
constexpr int kMaxFailedRoundCount = 2;
constexpr int kMaxTrainingStepCount = 20;
constexpr int kMaxLaterStepCount = 10;
constexpr int kMaxOutputLayerFitCount = 3;
// In negligible changes of the loss.
constexpr double kMaxUntrainedCost = 0.1;
constexpr double kMaxOutputLayerCost = 10;
constexpr double kMaxProofGap = 8;
// A round's search may process this many nodes times weights.
constexpr double kRoundSearchWork = 2e7;
constexpr std::size_t kMinHalvedUnitCount = 12;
// Further constraints each get fewer nodes, since they come with many inputs and costly nodes.
constexpr double kMaxFullSearchCount = 8;
// Each round that exhausts its work gets less, which bounds the total.
constexpr double kSearchWorkDecay = 0.7;
constexpr std::size_t kMinSearchNodeCount = 64;
// Under a deadline, a search still gets this time.
constexpr double kMinSearchSeconds = 0.01;
constexpr std::size_t kRoundWitnessCount = 48;
// Shifting an output by a cut's excess costs about that excess squared, hence the final weight.
constexpr double kInitialPenalty = 1e-5;
constexpr double kLaterPenalty = 1e-3;
constexpr double kFinalPenalty = 1.0;
// Limits on the penalty term at the start of a step.
constexpr double kMaxPenaltyPerReferenceError = 0.02;
constexpr double kMaxPenaltyPerLoss = 2;

class NetworkProjector {
 public:
  NetworkProjector(Net net, const ScaledRows& rows, const ScaledConstraints& constraints,
                   const ProjectionOptions& options, Monitor& monitor)
      : net_(std::move(net)),
        constraints_(constraints),
        options_(options),
        monitor_(monitor),
        random_(options.seed, 0xc075),
        equalities_(orthonormalize_equalities(constraints.list)),
        samples_(draw_target_samples(net_, rows, constraints, options, random_, monitor)),
        trainer_(samples_, options.reference_error, constraints, monitor),
        structure_(net_, constraints.list) {
    for (std::size_t index = 0; index < constraints.list.size(); ++index) {
      const ShapeConstraint& original = constraints.list[index];
      if (original.kind == ShapeKind::curvature || is_value_equality(original)) continue;
      // The penalty then pulls only within the null space of the equalities.
      ShapeConstraint reduced = remove_equality_components(original, equalities_);
      if (max_abs(reduced.outputs) == 0) continue;
      inequalities_.push_back(std::move(reduced));
      indices_.push_back(index);
    }
  }

  Net run() && {
    impose_structure();
    CutPool pool(inequalities_, constraints_.space);
    std::optional<Net> best;
    double best_loss = kInfinity, previous_loss = kInfinity;
    bool is_new_network = true;
    for (int round = 0, failure_count = 0; round < kMaxProjectionRoundCount; ++round) {
      if (!std::exchange(is_new_network, false) && best && options_.deadline.is_exceeded()) break;
      monitor_.report_progress("imposing constraints", 1.0 * round / kMaxProjectionRoundCount);
      Net feasible = net_;
      double loss = fit_output_layer(feasible, pool);
      const auto is_within = [&](double multiple) {
        const double trained_loss = trainer_.compute_loss(net_);
        return !options_.trains_hidden_layers ||
               loss <= trained_loss + multiple * trainer_.compute_negligible_change(trained_loss);
      };
      if (!is_within(kMaxUntrainedCost)) {
        train_weights(pool, round == 0 ? kInitialPenalty : kLaterPenalty,
                      round == 0 ? kMaxTrainingStepCount : kMaxLaterStepCount);
        feasible = net_;
        loss = fit_output_layer(feasible, pool);
      }
      const bool is_last = round + 1 == kMaxProjectionRoundCount || options_.deadline.is_exceeded();
      // While the output layer alone meets the cuts only at a large cost, training is unfinished.
      const bool is_stalled = std::abs(loss - std::exchange(previous_loss, loss)) <
                              kMaxUntrainedCost * trainer_.compute_negligible_change(loss);
      const bool is_trained = is_last || is_stalled || is_within(kMaxOutputLayerCost);
      if (is_trained && loss == kInfinity) break;
      if (is_trained) net_ = std::move(feasible);
      const SearchOutcome outcome = search_violations(pool, is_last);
      const std::optional<Net> corrected =
          is_trained ? trainer_.correct_outputs(net_, outcome.excesses) : std::nullopt;
      const double corrected_loss = corrected ? trainer_.compute_loss(*corrected) : kInfinity;
      const double negligible = trainer_.compute_negligible_change(std::min(loss, best_loss));
      const bool is_improved = corrected_loss < best_loss - negligible;
      if (corrected_loss < best_loss) {
        best = corrected;
        best_loss = corrected_loss;
      }
      // Further rounds would only add cuts, which raise the loss.
      if (is_trained && best && best_loss <= loss + 2 * negligible) break;
      const bool has_large_gap = best_loss > loss + kMaxProofGap * negligible;
      if (outcome.reached_node_limit && has_large_gap &&
          halve_network(best ? best_loss / 2 : 2 * loss + options_.reference_error)) {
        pool.clear();
        is_new_network = true;
        continue;
      }
      if (outcome.reached_node_limit) search_work_ *= kSearchWorkDecay;
      if (outcome.is_refuted || !is_trained) continue;
      if (!outcome.reached_node_limit) pruning_fraction_ /= 10;
      if (best && !is_improved && ++failure_count > kMaxFailedRoundCount) break;
    }
    if (!best) {
      throw_invalid_input("no network of this size was found that meets the constraints {}",
                          quote_constraints(constraints_.list, constraints_.texts));
    }
    if (!options_.widths.empty()) UnitStructure(*best, {}).remove_unused_units(*best);
    return std::move(*best);
  }

 private:
  struct SearchOutcome {
    Vector excesses;          // A proven bound for each constraint, or 0 if it holds.
    bool is_refuted = false;  // Some point has a significant excess.
    bool reached_node_limit = false;
  };

  void impose_structure() {
    structure_.clip_weights(net_);
    trainer_.fit_output_layer(net_, structure_, {});
    const double loss = trainer_.compute_loss(net_);
    if (structure_.empty() || !options_.trains_hidden_layers ||
        loss <= trainer_.compute_negligible_change(loss)) {
      return;
    }
    if (options_.widths.empty()) {
      CutPool no_cuts({}, constraints_.space);
      return train_weights(no_cuts, kFinalPenalty, kMaxTrainingStepCount);
    }
    // Clipping their weights destroys deep units, so several layers are regrown.
    const std::vector<std::size_t>& widths = options_.widths;
    StructuredNet grown{net_, structure_};
    if (net_.depth() > 1 || widths.size() > 1) {
      grown.net = Net(net_.inputs(), std::vector<std::size_t>(widths.size()), net_.outputs(), true);
      grown.structure = UnitStructure(grown.net, constraints_.list);
    }
    grown = grow_structured_network(std::move(grown), widths, trainer_, options_.deadline, random_);
    if (trainer_.compute_loss(grown.net) >= loss) return;
    net_ = std::move(grown.net);
    structure_ = std::move(grown.structure);
  }

  // A proof is exponential in the units at worst. Copies the samples with half as many, and keeps
  // the copy if its loss is at most `max_loss`. It ignores the deadline, since the correction for
  // an unfinished proof would cost far more accuracy.
  bool halve_network(double max_loss) {
    if (net_.hidden_unit_count() < kMinHalvedUnitCount || options_.widths.empty() ||
        !structure_.empty() || max_loss <= halved_loss_) {
      return false;
    }
    NetFitOptions fit{.seed = options_.seed};
    fit.growth.widths = net_.widths();
    for (std::size_t& width : fit.growth.widths) width = (width + 1) / 2;
    fit.growth.max_unit_count = net_.hidden_unit_count() / 2;
    fit.trainer.target_error = options_.reference_error / net_.outputs();
    Net copy = fit_net(samples_, fit, monitor_);
    halved_loss_ = trainer_.compute_loss(copy);
    if (halved_loss_ > max_loss) return false;
    net_ = std::move(copy);
    structure_ = UnitStructure(net_, constraints_.list);
    return true;
  }

  // Returns the loss, which is infinite if no output layer satisfies the cuts.
  double fit_output_layer(Net& net, CutPool& pool) {
    pool.resample(net, random_);
    for (int count = 1;; ++count) {
      if (!trainer_.fit_output_layer(net, structure_, pool.list_cuts())) return kInfinity;
      if (count == kMaxOutputLayerFitCount) break;
      const double excess = pool.resample(net, random_);
      if (square(excess) < 0.1 * trainer_.compute_negligible_change(0.0)) break;
    }
    return trainer_.compute_loss(net);
  }

  // A step can trade the whole penalty for loss, so a large violation in a thin region would
  // otherwise ruin the fit.
  double compute_max_penalty(std::span<const NetworkCut> cuts) const {
    CutEvaluator evaluator(net_);
    double sum = kEpsilon;
    for (const NetworkCut& cut : cuts) sum += square(std::max(evaluator.evaluate_cut(cut), 0.0));
    return (kMaxPenaltyPerReferenceError * options_.reference_error +
            kMaxPenaltyPerLoss * trainer_.compute_loss(net_)) /
           sum;
  }

  void train_weights(CutPool& pool, double penalty, int max_step_count) {
    const Net initial = net_;
    double previous_cost = kInfinity;
    for (int step = 0; step < max_step_count && !options_.deadline.is_exceeded(); ++step) {
      const double excess = pool.resample(net_, random_);
      const std::vector<NetworkCut> cuts = pool.list_cuts();
      const double cost = trainer_.train_weights(net_, structure_, cuts,
                                                 std::min(penalty, compute_max_penalty(cuts)), 1);
      const double negligible = trainer_.compute_negligible_change(cost);
      if (penalty >= kFinalPenalty && std::abs(cost - previous_cost) < negligible &&
          square(excess) < 25 * negligible) {
        break;
      }
      previous_cost = cost;
      penalty = std::min(3 * penalty, kFinalPenalty);
    }
    restore_band_widths(initial);
  }

  // Training changes the length of a hinge's normal, and with it the width of its band.
  void restore_band_widths(const Net& initial) {
    for (std::size_t unit = 0; net_.depth() == 1 && unit < net_.hidden_unit_count(); ++unit) {
      const std::size_t value = 1 + net_.inputs() + unit;
      const double length = norm(net_.get_incoming_weights(0, unit).subspan(1));
      const double initial_length = norm(initial.get_incoming_weights(0, unit).subspan(1));
      if (net_.bands[value] == 0 || length * initial_length == 0) continue;
      net_.rescale_unit(0, unit, initial_length / length);
      net_.bands[value] = initial.bands[value];
    }
  }

  // Adds the witnesses to `pool`. Unless `needs_proof`, a search ends at a significant violation.
  SearchOutcome search_violations(CutPool& pool, bool needs_proof) {
    const ReluNetwork network = net_.to_network();
    // Shifting an output by this excess changes the loss negligibly.
    const double excess =
        std::sqrt(trainer_.compute_negligible_change(trainer_.compute_loss(net_)));
    const double search_count = inequalities_.size() + 1.0;
    const double node_count = search_work_ / (net_.weights.size() + 200.0) /
                              std::sqrt(search_count) /
                              std::max(1.0, search_count / kMaxFullSearchCount);
    // The final proof takes as long as the searches, and training needs time too.
    const double seconds =
        std::max(options_.deadline.remaining_seconds() / (3 * inequalities_.size() + 1.0),
                 kMinSearchSeconds);
    std::vector<NetworkViolations> results(inequalities_.size());
    parallel_for(results.size(), monitor_, [&](std::size_t c, std::size_t) {
      const bool is_slope =
          inequalities_[c].kind == ShapeKind::slope && !inequalities_[c].is_equality;
      const NetworkSearchLimits search_limits{
          kNetworkCutTolerance + (is_slope ? pruning_fraction_ * excess : 0.0),
          std::max(kMinSearchNodeCount, static_cast<std::size_t>(node_count)), kRoundWitnessCount,
          needs_proof ? kInfinity : 2 * excess};
      results[c] = search_network_violations(network, inequalities_[c], constraints_.space,
                                             search_limits, Deadline(seconds), monitor_);
    });
    SearchOutcome outcome{Vector(constraints_.list.size())};
    for (std::size_t c = 0; c < results.size(); ++c) {
      const NetworkViolations& result = results[c];
      if (result.bound > 2 * kNetworkCutTolerance) {
        outcome.excesses[indices_[c]] = (1 + kCorrectionMargin) * result.bound;
      }
      const bool is_refuted = result.worst.excess > 2 * excess;
      outcome.is_refuted |= is_refuted;
      outcome.reached_node_limit |= !result.is_complete && !is_refuted;
      for (const NetworkWitness& witness : result.witnesses) {
        pool.add_cut(net_, c, witness.point, witness.slopes);
      }
    }
    return outcome;
  }

  Net net_;
  const ScaledConstraints& constraints_;
  const ProjectionOptions& options_;
  Monitor& monitor_;
  Random random_;
  std::vector<ShapeConstraint> equalities_;
  ScaledRows samples_;
  ConstrainedTrainer trainer_;
  UnitStructure structure_;
  std::vector<ShapeConstraint> inequalities_;  // On values and slopes.
  std::vector<std::size_t> indices_;           // Of each in constraints_.list.
  double search_work_ = kRoundSearchWork;
  double halved_loss_ = 0.0;  // Of the last copy; a smaller one cannot have less.
  // Slopes are bounded to within this fraction of a negligible excess.
  double pruning_fraction_ = 0.2;
};

// An affine function is a tree with one leaf.
Net project_affine_network(Net net, const ScaledRows& rows, const ScaledConstraints& constraints,
                           Monitor& monitor) {
  const std::size_t q = net.inputs(), m = net.outputs();
  const MatrixView weights(net.weights.data(), m, 1 + q);
  AffineTree leaf{.slopes = weights.slice_cols(1, q).copy(),
                  .intercepts = weights.slice_cols(0, 1).transposed().copy()};
  project_tree(leaf, rows, constraints, {}, monitor);
  for (std::size_t k = 0; k < m; ++k) {
    net.weights[k * (1 + q)] = leaf.intercepts(0, k);
    std::ranges::copy(leaf.slopes.row(k), net.get_incoming_weights(net.depth(), k).begin() + 1);
  }
  return net;
}

}  // namespace

Net project_network(Net net, const ScaledRows& rows, const ScaledConstraints& constraints,
                    const ProjectionOptions& options, Monitor& monitor) {
  if (constraints.list.empty()) return net;
  if (net.hidden_unit_count() == 0) {
    return project_affine_network(std::move(net), rows, constraints, monitor);
  }
  return NetworkProjector(std::move(net), rows, constraints, options, monitor).run();
}

}  // namespace difftree::detail

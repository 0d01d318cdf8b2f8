#include "training/constrained/network_cuts.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "linalg/products.hpp"
#include "models/relu_network.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kCutSampleCount = 1'024;
constexpr std::size_t kMaxPoolCutCount = 1'200;
constexpr std::size_t kMinCutsPerConstraint = 64;
constexpr std::size_t kMaxCutsPerConstraint = 256;
// A thin region moves away from its point easily, so its pattern is kept for this many updates.
constexpr int kMaxStaleCount = 6;
// The probabilities, used in turn, that an input of a sample lies on a side of the box.
constexpr std::array kSideProbabilities{0.1, 0.5, 0.9};

// A point near `x` in the box, with the same levels.
Vector perturb_point(Vector x, const ConstraintSpace& space, Random& random) {
  const Vector original = x;
  const double radius = 0.5 * std::exp(random.draw_uniform(-4.0, 0.0));
  for (std::size_t j = 0; j < x.size(); ++j) {
    const double lo = space.box.lo[j], hi = space.box.hi[j];
    x[j] = std::clamp(x[j] + radius * (hi - lo) * random.draw_uniform(-1.0, 1.0), lo, hi);
  }
  for (const LevelGroup& group : space.groups) {
    for (const std::size_t j : group.features) x[j] = original[j];
  }
  return x;
}

}  // namespace

CutEvaluator::CutEvaluator(const Net& net)
    : net_(net),
      features_(net.output_layer().sources),
      slopes_(features_.size()),
      adjoints_(features_.size()) {}

void CutEvaluator::evaluate_point(VectorView x) {
  features_[0] = 1.0;
  std::ranges::copy(x, features_.begin() + 1);
  for (std::size_t l = 0, value = 1 + x.size(); l < net_.depth(); ++l) {
    for (std::size_t unit = 0; unit < net_.layers()[l].units; ++unit, ++value) {
      const double z = dot_simd(net_.get_incoming_weights(l, unit), features_);
      features_[value] = evaluate_smooth_hinge(z, net_.bands[value]);
      slopes_[value] = evaluate_smooth_hinge_slope(z, net_.bands[value]);
    }
  }
}

double CutEvaluator::evaluate_cut(const NetworkCut& cut) {
  const ShapeConstraint& constraint = *cut.constraint;
  if (constraint.kind == ShapeKind::value) {
    evaluate_point(cut.point);
    return combine_outputs(constraint.outputs) + dot(constraint.inputs, cut.point) -
           constraint.limit;
  }
  if (constraint.kind == ShapeKind::curvature) {
    features_ = cut.point;
    std::ranges::fill(slopes_, 0.0);
    return combine_outputs(constraint.outputs);
  }
  slopes_ = cut.slopes;
  features_[0] = 0.0;
  std::ranges::copy(constraint.inputs, features_.begin() + 1);
  for (std::size_t l = 0, value = 1 + net_.inputs(); l < net_.depth(); ++l) {
    for (std::size_t unit = 0; unit < net_.layers()[l].units; ++unit, ++value) {
      features_[value] =
          slopes_[value] == 0
              ? 0.0
              : slopes_[value] * dot_simd(net_.get_incoming_weights(l, unit), features_);
    }
  }
  return combine_outputs(constraint.outputs) - constraint.limit;
}

double CutEvaluator::combine_outputs(VectorView weights) const {
  double sum = 0.0;
  for (std::size_t k = 0; k < weights.size(); ++k) {
    if (weights[k] == 0) continue;
    sum += weights[k] * dot_simd(net_.get_incoming_weights(net_.depth(), k), features_);
  }
  return sum;
}

VectorView CutEvaluator::backpropagate(VectorView weights) {
  std::ranges::fill(adjoints_, 0.0);
  for (std::size_t k = 0; k < weights.size(); ++k) {
    if (weights[k] != 0)
      add_scaled(adjoints_, weights[k], net_.get_incoming_weights(net_.depth(), k));
  }
  for (std::size_t l = net_.depth(); l-- > 0;) {
    const Net::Layer& layer = net_.layers()[l];
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      const double factor = slopes_[layer.first_unit + unit] * adjoints_[layer.first_unit + unit];
      if (factor == 0) continue;
      add_scaled(VectorSpan(adjoints_).first(layer.sources), factor,
                 net_.get_incoming_weights(l, unit));
    }
  }
  return adjoints_;
}

void CutEvaluator::add_gradient(const NetworkCut& cut, double factor, VectorSpan gradient) {
  backpropagate(cut.constraint->outputs);
  for (const Net::Layer& layer : net_.layers()) {
    for (std::size_t unit = 0; unit < layer.units; ++unit) {
      const std::size_t value = layer.first_unit + unit;
      const double adjoint = &layer == &net_.output_layer() ? cut.constraint->outputs[unit]
                                                            : slopes_[value] * adjoints_[value];
      if (adjoint == 0) continue;
      add_scaled(gradient.subspan(layer.first_weight + unit * layer.sources, layer.sources),
                 factor * adjoint, features_);
    }
  }
}

CutPool::CutPool(std::span<const ShapeConstraint> constraints, const ConstraintSpace& space)
    : constraints_(constraints), space_(space), cuts_(constraints.size()) {}

void CutPool::add_cut(const Net& net, std::size_t constraint, const Vector& point,
                      VectorView unit_slopes) {
  Vector slopes(1 + net.inputs());
  slopes.insert(slopes.end(), unit_slopes.begin(), unit_slopes.end());
  CutEvaluator evaluator(net);
  if (!point.empty()) {
    evaluator.evaluate_point(point);
    slopes = evaluator.slopes();
  }
  // A region in which one slope is wrong often has other wrong slopes.
  for (std::size_t c = 0; c < constraints_.size(); ++c) {
    const bool is_related = !point.empty() && constraints_[c].kind == constraints_[constraint].kind;
    NetworkCut cut{&constraints_[c], point, slopes};
    if (c == constraint || (is_related && evaluator.evaluate_cut(cut) > 0))
      cuts_[c].push_back(std::move(cut));
  }
}

double CutPool::resample(const Net& net, Random& random) {
  if (constraints_.empty()) return 0.0;
  CutEvaluator evaluator(net);
  std::vector<std::vector<std::pair<double, NetworkCut>>> candidates(constraints_.size());
  std::vector<Vector> seeds;
  const bool is_smoothed = max_abs(net.bands) > 0;
  for (std::size_t c = 0; c < constraints_.size(); ++c) {
    for (NetworkCut& cut : std::exchange(cuts_[c], {})) {
      if (!cut.point.empty() && constraints_[c].kind == ShapeKind::slope) {
        evaluator.evaluate_point(cut.point);
        if (is_smoothed || ++cut.stale_count > kMaxStaleCount) cut.slopes = evaluator.slopes();
        if (cut.slopes == evaluator.slopes()) cut.stale_count = 0;
      }
      const double excess = evaluator.evaluate_cut(cut);
      if (!cut.point.empty() && excess > -1e-6) seeds.push_back(cut.point);
      candidates[c].emplace_back(excess, std::move(cut));
    }
  }
  for (std::size_t sample = 0; sample < kCutSampleCount; ++sample) {
    const Vector x = !seeds.empty() && sample % 2 == 0
                         ? perturb_point(seeds[random.draw_index(seeds.size())], space_, random)
                         : space_.draw_point(random, kSideProbabilities[sample % 3]);
    evaluator.evaluate_point(x);
    const Vector* differentiated = nullptr;
    VectorView gradient;
    for (std::size_t c = 0; c < constraints_.size(); ++c) {
      const ShapeConstraint& constraint = constraints_[c];
      const bool is_slope = constraint.kind == ShapeKind::slope;
      if (is_slope && (differentiated == nullptr || *differentiated != constraint.outputs)) {
        differentiated = &constraint.outputs;
        gradient = evaluator.backpropagate(constraint.outputs).subspan(1);
      }
      const double excess =
          (is_slope ? dot(constraint.inputs, gradient)
                    : evaluator.combine_outputs(constraint.outputs) + dot(constraint.inputs, x)) -
          constraint.limit;
      if (excess > 0) candidates[c].push_back({excess, {&constraint, x, evaluator.slopes()}});
    }
  }
  const std::size_t max_count = std::clamp(kMaxPoolCutCount / constraints_.size(),
                                           kMinCutsPerConstraint, kMaxCutsPerConstraint);
  double max_excess = 0.0;
  for (std::size_t c = 0; c < constraints_.size(); ++c) {
    std::ranges::stable_sort(candidates[c], std::greater(), &std::pair<double, NetworkCut>::first);
    std::set<Vector> keys;
    for (auto& [excess, cut] : candidates[c]) {
      max_excess = std::max(max_excess, excess);
      if (cuts_[c].size() == max_count) break;
      const bool is_slope = constraints_[c].kind == ShapeKind::slope;
      if (keys.insert(is_slope ? cut.slopes : cut.point).second) cuts_[c].push_back(std::move(cut));
    }
  }
  return max_excess;
}

std::vector<NetworkCut> CutPool::list_cuts() const {
  std::vector<NetworkCut> cuts;
  for (const std::vector<NetworkCut>& part : cuts_)
    cuts.insert(cuts.end(), part.begin(), part.end());
  return cuts;
}

}  // namespace difftree::detail

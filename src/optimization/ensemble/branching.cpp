#include "optimization/ensemble/branching.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace difftree::detail {
namespace {

// The scale of the potentials that count as near the best, as a fraction of the node's gap.
constexpr double kRelativeTemperature = 0.03;
// A side without weight still has to be decided, and so have the values that are summed exactly.
constexpr double kMinRelativeSideWeight = 1e-3;
constexpr double kUnaryStepWeight = 1e-2;

// How much the trees change between each bin and the one before it.
Vector compute_boundary_weights(const FactorGraph& graph, const Lagrangian& lagrangian) {
  const double max_weight = max_abs(lagrangian.weights);
  const double min_weight = max_weight > 0 ? kMinRelativeSideWeight * max_weight : 1.0;
  Vector weights(graph.bins.size() + 1);
  for (const FactorGraph::Factor& factor : graph.factors) {
    const double side_weight = lagrangian.weights[factor.side] + min_weight;
    for (std::size_t index = factor.scopes.first; index < factor.scopes.last; ++index) {
      const IndexRange segments = graph.scopes[index].segments;
      for (std::size_t segment = segments.first; segment + 1 < segments.last; ++segment) {
        weights[graph.segment_ends[segment]] +=
            side_weight * std::abs(graph.messages[segment + 1] - graph.messages[segment]);
      }
    }
  }
  for (std::size_t side = 0; side < lagrangian.weights.size(); ++side) {
    const VectorView values = graph.unary_values.row(side);
    for (std::size_t bin = 1; bin < values.size(); ++bin) {
      weights[bin] += kUnaryStepWeight * (lagrangian.weights[side] + min_weight) *
                      std::abs(values[bin] - values[bin - 1]);
    }
  }
  return weights;
}

// The first `left_count` of `bins` against the rest.
struct AxisSplitCandidate {
  double score = -1.0;
  std::size_t axis = 0;
  std::vector<std::size_t> bins;
  std::size_t left_count = 0;
};

// Treats the potentials as log-probabilities. A boundary scores its weight times the variance of
// the side that a bin falls on, and the axis is split at the median score.
void score_axis_split(const FactorGraph& graph, bool is_categorical, VectorView potentials,
                      VectorView weights, double temperature, AxisSplitCandidate& candidate) {
  std::vector<std::size_t>& bins = candidate.bins;
  const auto [first, last] = graph.axis_bins[candidate.axis];
  bins.clear();
  for (std::size_t bin = first; bin < last; ++bin) {
    if (graph.is_bin_eliminated[bin] == 0) bins.push_back(bin);
  }
  candidate.score = -1.0;
  if (bins.size() < 2) return;
  if (is_categorical) {
    std::ranges::stable_sort(bins, {}, [&](std::size_t bin) { return potentials[bin]; });
  }
  Vector sums(bins.size());
  double total = 0.0;
  for (std::size_t i = 0; i < bins.size(); ++i) {
    sums[i] = total += std::exp(std::max(potentials[bins[i]] / temperature, -20.0));
  }
  candidate.score = 0.0;
  // The levels have no order, so each of their boundaries gets the mean weight.
  const double mean_weight = std::reduce(&weights[first + 1], &weights[last]) / (last - first - 1);
  for (std::size_t i = 0; i + 1 < bins.size(); ++i) {
    const double probability = sums[i] / total;
    const double weight = (is_categorical ? mean_weight : weights[bins[i + 1]]) + 1e-200;
    sums[i] = candidate.score += weight * probability * (1 - probability);
  }
  candidate.left_count =
      1 + (std::lower_bound(sums.begin(), sums.end() - 2, candidate.score / 2) - sums.begin());
}

}  // namespace

std::vector<std::size_t> find_best_bins(const FactorGraph& graph, VectorView potentials) {
  std::vector<std::size_t> bins;
  for (const auto [first, last] : graph.axis_bins) {
    bins.push_back(std::max_element(potentials.begin() + first, potentials.begin() + last) -
                   potentials.begin());
  }
  return bins;
}

std::optional<BoxPair> split_bins(const EnsembleStructure& structure, const FactorGraph& graph,
                                  const Lagrangian& lagrangian, VectorView potentials, double gap,
                                  const Box& box) {
  const Vector weights = compute_boundary_weights(graph, lagrangian);
  AxisSplitCandidate best, candidate;
  for (std::size_t a = 0; a < graph.axis_bins.size(); ++a) {
    candidate.axis = a;
    score_axis_split(graph, structure.grid.axes[a].is_categorical(), potentials, weights,
                     kRelativeTemperature * gap, candidate);
    if (candidate.score > best.score) std::swap(best, candidate);
  }
  if (best.score < 0) return std::nullopt;

  const GridAxis& axis = structure.grid.axes[best.axis];
  Box left = box, right = box;
  if (axis.is_categorical()) {
    for (std::size_t i = 0; i < best.bins.size(); ++i) {
      const std::size_t level = axis.get_level(graph.bins[best.bins[i]].first);
      (i < best.left_count ? right : left).hi[axis.feature + level] = 0;
    }
  } else {
    left.hi[axis.feature] = axis.hi[graph.bins[best.bins[best.left_count - 1]].last - 1];
    right.lo[axis.feature] = axis.lo[graph.bins[best.bins[best.left_count]].first];
  }
  const auto best_bin =
      std::ranges::max_element(best.bins, {}, [&](std::size_t bin) { return potentials[bin]; });
  if (static_cast<std::size_t>(best_bin - best.bins.begin()) >= best.left_count) {
    std::swap(left, right);
  }
  return BoxPair{std::move(left), std::move(right)};
}

}  // namespace difftree::detail

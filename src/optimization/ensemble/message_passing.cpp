#include "optimization/ensemble/message_passing.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace difftree::detail {
namespace {

constexpr std::size_t kNoSide = std::numeric_limits<std::size_t>::max();

// The two entries of a sparse table whose runs together cover an extent.
std::pair<std::size_t, std::size_t> locate_extent(IndexRange extent, std::size_t segment_count) {
  const std::size_t row = std::bit_width(extent.size() | 1) - 1;
  return {row * segment_count + extent.first,
          row * segment_count + extent.last - (std::size_t{1} << row)};
}

// Four running maxima hide the latency of each comparison. `count` is at least 1.
double find_range_maximum(const double* values, std::size_t count) {
  double a = values[0], b = values[count - 1], c = values[count / 2], d = values[(count - 1) / 2];
  for (std::size_t i = 1; i + 4 <= count; i += 4) {
    a = std::max(a, values[i]);
    b = std::max(b, values[i + 1]);
    c = std::max(c, values[i + 2]);
    d = std::max(d, values[i + 3]);
  }
  if (count > 4) {
    a = std::max(a, values[count - 2]);
    b = std::max(b, values[count - 3]);
  }
  return std::max(std::max(a, b), std::max(c, d));
}

}  // namespace

void initialize_messages(FactorGraph& graph) {
  for (const FactorGraph::Factor& factor : graph.factors) {
    const IndexRange segments = graph.scopes[factor.scopes.first].segments;
    std::fill_n(&graph.messages[segments.first], segments.size(),
                *std::max_element(graph.leaf_values.begin() + factor.leaves.first,
                                  graph.leaf_values.begin() + factor.leaves.last));
  }
}

void MessagePasser::load_graph(FactorGraph& graph, const Box& box) {
  graph_ = &graph;
  box_ = &box;
  const std::size_t side_count = graph.constants.size();
  beliefs_ = Matrix(side_count, graph.bins.size());
  potentials_.resize(graph.bins.size());
  side_ranges_.assign(side_count, 0.0);
  max_leaf_sums_.assign(side_count, 0.0);
  std::size_t max_leaf_count = 0, max_extent_count = 0;
  for (const FactorGraph::Factor& factor : graph.factors) {
    double lo = kInfinity, hi = -kInfinity;
    for (std::size_t leaf = factor.leaves.first; leaf < factor.leaves.last; ++leaf) {
      lo = std::min(lo, graph.leaf_values[leaf]);
      hi = std::max(hi, graph.leaf_values[leaf]);
    }
    side_ranges_[factor.side] += hi - lo;
    max_leaf_sums_[factor.side] += hi;
    max_leaf_count = std::max<std::size_t>(max_leaf_count, factor.leaves.size());
    max_extent_count =
        std::max(max_extent_count, std::size_t{factor.leaves.size()} * factor.scopes.size());
  }
  const auto reserve = [](Vector& values, std::size_t size) {
    if (values.size() < size) values.resize(size);
  };
  reserve(leaf_scores_, max_leaf_count);
  reserve(shares_, max_extent_count);
  reserve(incoming_, graph.bins.size());
  reserve(table_, graph.bins.size() * std::bit_width(graph.bins.size()));
  for (std::size_t side = 0; side < side_count; ++side) compute_beliefs(side);
}

// Sums the messages as differences between adjacent bins, which takes one step for each segment.
void MessagePasser::compute_beliefs(std::size_t side) {
  const FactorGraph& graph = *graph_;
  const VectorSpan beliefs = beliefs_.row(side);
  std::ranges::fill(beliefs, 0.0);
  for (const FactorGraph::Factor& factor : graph.factors) {
    if (factor.side != side) continue;
    for (std::size_t index = factor.scopes.first; index < factor.scopes.last; ++index) {
      const auto [axis, segments] = graph.scopes[index];
      std::size_t start = graph.axis_bins[axis].first;
      double previous = 0.0;
      for (std::size_t segment = segments.first; segment < segments.last; ++segment) {
        beliefs[start] += graph.messages[segment] - previous;
        previous = graph.messages[segment];
        start = graph.segment_ends[segment];
      }
    }
  }
  for (const auto [first, last] : graph.axis_bins) {
    double sum = 0.0;
    for (std::size_t bin = first; bin < last; ++bin) {
      sum += beliefs[bin];
      beliefs[bin] = sum + graph.unary_values(side, bin);
    }
  }
}

// Sets each bin's share of the Lagrangian without the `side_values` of `skipped_side`, and returns
// the terms that depend on no axis.
double MessagePasser::fill_potentials(const Lagrangian& lagrangian, const Matrix& side_values,
                                      std::size_t skipped_side) {
  const FactorGraph& graph = *graph_;
  const auto& [constant, prices, weights] = lagrangian;
  for (std::size_t a = 0; a < graph.axis_bins.size(); ++a) {
    const GridAxis& axis = structure_.grid.axes[a];
    double price = prices[axis.feature];
    for (std::size_t side = 0; side < weights.size(); ++side) {
      price += weights[side] * graph.slopes(side, a);
    }
    for (std::size_t bin = graph.axis_bins[a].first; bin < graph.axis_bins[a].last; ++bin) {
      if (graph.is_bin_eliminated[bin] != 0) {
        potentials_[bin] = kEliminated;
      } else if (axis.is_categorical()) {
        potentials_[bin] = prices[axis.feature + axis.get_level(graph.bins[bin].first)];
      } else {
        const auto [lo, hi] = get_bin_interval(axis, graph.bins[bin], *box_);
        potentials_[bin] = price * (price > 0 ? hi : lo);
      }
    }
  }
  for (std::size_t side = 0; side < weights.size(); ++side) {
    if (side != skipped_side) add_scaled(potentials_, weights[side], side_values.row(side));
  }
  double total = constant + dot(weights, graph.constants);
  for (std::size_t j = structure_.grid.axis_indices.size(); j < prices.size(); ++j) {
    total += prices[j] * (prices[j] > 0 ? box_->hi[j] : box_->lo[j]);
  }
  return total;
}

// Subtracts each axis's maximum, and returns the sum of the maxima.
double MessagePasser::normalize_potentials() {
  double total = 0.0;
  for (const auto [first, last] : graph_->axis_bins) {
    const double maximum =
        *std::max_element(potentials_.begin() + first, potentials_.begin() + last);
    if (maximum == kEliminated) return kEliminated;
    for (std::size_t bin = first; bin < last; ++bin) potentials_[bin] -= maximum;
    total += maximum;
  }
  return total;
}

double MessagePasser::compute_bound(const Lagrangian& lagrangian) {
  const double constant = fill_potentials(lagrangian, beliefs_, kNoSide);
  return constant + normalize_potentials();
}

double MessagePasser::compute_bin_values(const Lagrangian& lagrangian, Vector& bin_values) {
  const double constant = fill_potentials(lagrangian, graph_->unary_values, kNoSide);
  bin_values = potentials_;
  return constant;
}

Lagrangian MessagePasser::make_side_lagrangian(std::size_t side) const {
  Lagrangian lagrangian{0.0, Vector(structure_.grid.axis_indices.size()),
                        Vector(structure_.sides.size())};
  lagrangian.weights[side] = 1.0;
  return lagrangian;
}

// Messages that were tightened for other prices can be looser than the sum of the best leaves.
double MessagePasser::bound_side(std::size_t side) {
  const Lagrangian lagrangian = make_side_lagrangian(side);
  const double constant = fill_potentials(lagrangian, graph_->unary_values, kNoSide);
  const double leaf_bound = constant + max_leaf_sums_[side] + normalize_potentials();
  return std::min(leaf_bound, compute_bound(lagrangian));
}

// Sets `incoming` for each segment and `shares` for each leaf. Returns the axis's best potential.
double MessagePasser::gather_scope(const FactorGraph::Factor& factor, std::size_t scope_index,
                                   double* incoming, double* shares) {
  const FactorGraph& graph = *graph_;
  const auto [axis_index, segments] = graph.scopes[scope_index];
  const std::size_t count = segments.size(), first_bin = graph.axis_bins[axis_index].first;
  double* const table = table_.data();
  double best_potential = kEliminated;
  for (std::size_t segment = 0, bin = first_bin; segment < count; ++segment) {
    const std::size_t end = graph.segment_ends[segments.first + segment];
    const double maximum = find_range_maximum(&potentials_[bin], end - bin);
    bin = end;
    best_potential = std::max(best_potential, maximum);
    table[segment] = incoming[segment] = maximum - graph.messages[segments.first + segment];
  }
  const IndexRange* extents = graph.get_extents(factor, scope_index);
  const GridAxis& axis = structure_.grid.axes[axis_index];
  if (axis.is_categorical()) {
    std::fill_n(shares, factor.leaves.size(), kEliminated);
    for (std::size_t segment = 0; segment < count; ++segment) {
      const std::uint8_t* masks =
          &structure_.level_masks[axis.get_level(graph.bins[first_bin + segment].first)];
      for (std::size_t leaf = 0; leaf < factor.leaves.size(); ++leaf) {
        if (masks[extents[leaf].first] != 0) shares[leaf] = std::max(shares[leaf], table[segment]);
      }
    }
    return best_potential;
  }
  double* row = table;
  for (std::size_t half = 1; 2 * half <= count; half *= 2, row += count) {
    for (std::size_t i = 0; i + 2 * half <= count; ++i) {
      row[count + i] = std::max(row[i], row[i + half]);
    }
  }
  for (std::size_t leaf = 0; leaf < factor.leaves.size(); ++leaf) {
    const auto [left, right] = locate_extent(extents[leaf], count);
    shares[leaf] = std::max(table[left], table[right]);
  }
  return best_potential;
}

// Sets the table's first row: for each segment, the best score of a leaf that covers it, without
// this scope's share.
void MessagePasser::compute_max_marginals(const FactorGraph::Factor& factor,
                                          std::size_t scope_index, const double* shares) {
  const FactorGraph& graph = *graph_;
  const auto [axis_index, segments] = graph.scopes[scope_index];
  const std::size_t count = segments.size(), row_count = std::bit_width(count);
  const IndexRange* extents = graph.get_extents(factor, scope_index);
  const GridAxis& axis = structure_.grid.axes[axis_index];
  double* const table = table_.data();
  std::fill_n(table, row_count * count, kEliminated);
  // The difference is NaN for some eliminated leaves, and std::max then keeps its first argument.
  const auto raise_entry = [&](std::size_t entry, std::size_t leaf) {
    table[entry] = std::max(table[entry], leaf_scores_[leaf] - shares[leaf]);
  };
  if (axis.is_categorical()) {
    for (std::size_t segment = 0; segment < count; ++segment) {
      const IndexRange bin = graph.bins[graph.axis_bins[axis_index].first + segment];
      const std::uint8_t* masks = &structure_.level_masks[axis.get_level(bin.first)];
      for (std::size_t leaf = 0; leaf < factor.leaves.size(); ++leaf) {
        if (masks[extents[leaf].first] != 0) raise_entry(segment, leaf);
      }
    }
    return;
  }
  for (std::size_t leaf = 0; leaf < factor.leaves.size(); ++leaf) {
    const auto [left, right] = locate_extent(extents[leaf], count);
    const double right_value = std::max(table[right], leaf_scores_[leaf] - shares[leaf]);
    raise_entry(left, leaf);
    table[right] = right_value;
  }
  for (std::size_t r = row_count - 1; r > 0; --r) {
    double* row = table + (r - 1) * count;
    const std::size_t half = std::size_t{1} << (r - 1);
    for (std::size_t i = 0; i + 2 * half <= count; ++i) {
      row[i] = std::max(row[i], row[count + i]);
      row[i + half] = std::max(row[i + half], row[count + i]);
    }
  }
}

// The optimal update of one factor's messages: each axis gets an equal part of the max-marginals.
// `slack` is the amount by which the bound exceeds the threshold. False if no leaf remains.
bool MessagePasser::update_factor(const FactorGraph::Factor& factor, double& slack) {
  FactorGraph& graph = *graph_;
  const std::size_t leaf_count = factor.leaves.size();
  const std::size_t first_segment = graph.scopes[factor.scopes.first].segments.first;
  double* const leaf_values = &graph.leaf_values[factor.leaves.first];
  double* const scores = leaf_scores_.data();
  const auto get_shares = [&](std::size_t scope_index) {
    return &shares_[(scope_index - factor.scopes.first) * leaf_count];
  };
  std::copy_n(leaf_values, leaf_count, scores);
  double old_bound = 0.0;
  for (std::size_t index = factor.scopes.first; index < factor.scopes.last; ++index) {
    double* const shares = get_shares(index);
    old_bound += gather_scope(
        factor, index, &incoming_[graph.scopes[index].segments.first - first_segment], shares);
    for (std::size_t leaf = 0; leaf < leaf_count; ++leaf) scores[leaf] += shares[leaf];
  }
  const double cutoff = old_bound - slack;
  double new_bound = kEliminated;
  for (std::size_t leaf = 0; leaf < leaf_count; ++leaf) {
    const bool is_kept = scores[leaf] > cutoff;
    scores[leaf] = is_kept ? scores[leaf] : kEliminated;
    leaf_values[leaf] = is_kept ? leaf_values[leaf] : kEliminated;
    new_bound = std::max(new_bound, scores[leaf]);
  }
  if (new_bound == kEliminated) return false;
  slack = new_bound - cutoff;

  const double fraction = 1.0 / factor.scopes.size();
  for (std::size_t index = factor.scopes.first; index < factor.scopes.last; ++index) {
    compute_max_marginals(factor, index, get_shares(index));
    const auto [axis, segments] = graph.scopes[index];
    std::size_t bin = graph.axis_bins[axis].first;
    for (std::size_t segment = segments.first; segment < segments.last; ++segment) {
      const double incoming = incoming_[segment - first_segment];
      const double marginal = table_[segment - segments.first] + incoming;
      double change = kEliminated;
      if (marginal > cutoff) {
        const double message = fraction * marginal - incoming;
        change = message - graph.messages[segment];
        graph.messages[segment] = message;
      }
      double* const potentials = potentials_.data();
      for (const std::size_t end = graph.segment_ends[segment]; bin < end; ++bin)
        potentials[bin] += change;
    }
  }
  return true;
}

void MessagePasser::update_messages(const Lagrangian& lagrangian, double threshold,
                                    VectorView min_side_values) {
  FactorGraph& graph = *graph_;
  for (std::size_t side = 0; side < lagrangian.weights.size(); ++side) {
    const double weight = lagrangian.weights[side];
    double slack = weight > 0 ? fill_potentials(lagrangian, beliefs_, side) - threshold
                              : fill_potentials(make_side_lagrangian(side), beliefs_, side) -
                                    min_side_values[side];
    slack += normalize_potentials();
    if (slack == kEliminated) return;
    if (weight > 0) {
      // The limit keeps the messages on the scale of the leaves when the weight is tiny.
      const double limit = -2 * (side_ranges_[side] + max_abs(graph.unary_values.row(side)));
      for (double& value : potentials_) {
        if (value != kEliminated) value = std::max(value / weight, limit);
      }
      slack /= weight;
    }
    add_scaled(potentials_, 1.0, beliefs_.row(side));
    slack += normalize_potentials();
    for (const FactorGraph::Factor& factor : graph.factors) {
      if (factor.side != side || update_factor(factor, slack)) continue;
      std::ranges::fill(graph.is_bin_eliminated, 1);
      return;
    }
    normalize_potentials();
    for (std::size_t bin = 0; bin < potentials_.size(); ++bin) {
      if (!(potentials_[bin] > -slack)) graph.is_bin_eliminated[bin] = 1;
    }
    compute_beliefs(side);
  }
}

}  // namespace difftree::detail

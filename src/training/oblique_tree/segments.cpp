#include "training/oblique_tree/segments.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail::crisp {
namespace {

constexpr std::size_t kMinGridSize = 400;
constexpr std::size_t kGridSizePerLeaf = 4;

// Prefix sums over the sorted rows, stored at each grid point.
class IntervalSums {
 public:
  IntervalSums(const ColumnMajorDataset& dataset, std::size_t grid) : problem_(dataset.problem()) {
    const float* x = dataset.input(0);
    RowList order(dataset.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::uint32_t i) { return std::pair(x[i], i); });
    Vector running(4 + 3 * problem_.outputs);
    sums_.append_row(running);
    breakpoints_.push_back(-kInfinity);
    for (std::size_t rank = 0; rank < order.size(); ++rank) {
      add_row(dataset, order[rank], running);
      const bool last = rank + 1 == order.size();
      const bool is_grid_point = (rank + 1) * grid >= breakpoints_.size() * order.size();
      if (!last && !(is_grid_point && x[order[rank]] < x[order[rank + 1]])) continue;
      sums_.append_row(running);
      breakpoints_.push_back(last ? kInfinity : 0.5 * x[order[rank]] + 0.5 * x[order[rank + 1]]);
    }
  }

  std::size_t point_count() const { return breakpoints_.size(); }
  double get_breakpoint(std::size_t point) const { return breakpoints_[point]; }

  // The risk of one leaf between two grid points, including the optimism of one split.
  double compute_risk(std::size_t from, std::size_t to) const {
    const auto sum = [&](std::size_t c) { return sums_(to, c) - sums_(from, c); };
    const double weight = sum(0), rows = square(weight) / sum(1);
    if (!problem_.can_support_leaf(rows)) return kInfinity;
    const double mean = sum(2) / weight;
    const double scatter = sum(3) - mean * sum(2) + problem_.jacobian_weight * weight + 1e-9;
    double error = 0.0;
    for (std::size_t k = 0, c = 4; k < problem_.outputs; ++k, c += 3) {
      error += sum(c + 2) - square(sum(c)) / weight;
      if (problem_.affine[k] != 0) error -= square(sum(c + 1) - mean * sum(c)) / scatter;
    }
    return (std::max(error, 0.0) + kErrorFloor * weight) * compute_leaf_optimism(problem_, rows) *
           compute_split_optimism(problem_, 2 * rows);
  }

 private:
  // w, w^2, w x, w x^2; then for each output w y, w x y, w y^2, with the derivatives' terms.
  void add_row(const ColumnMajorDataset& dataset, std::size_t i, VectorSpan sums) const {
    const double w = dataset.weights()[i], x = dataset.input(0)[i];
    add_scaled(sums.first(4), w, std::array{1.0, w, x, x * x});
    for (std::size_t k = 0; k < problem_.outputs; ++k) {
      const double y = dataset.output(k)[i];
      const double slope_weight = problem_.affine[k] != 0 ? problem_.jacobian_weight : 0.0;
      const double slope = slope_weight > 0 ? dataset.output(problem_.outputs + k)[i] : 0.0;
      add_scaled(sums.subspan(4 + 3 * k, 3), w,
                 std::array{y, x * y + slope_weight * slope, y * y + slope_weight * slope * slope});
    }
  }

  const TreeProblem& problem_;
  Matrix sums_;
  Vector breakpoints_;
};

void build_balanced_tree(Node& node, VectorView breakpoints) {
  if (breakpoints.empty()) return;
  const std::size_t middle = breakpoints.size() / 2;
  node.split({-breakpoints[middle], 1.0});
  build_balanced_tree(node.children[0], breakpoints.first(middle));
  build_balanced_tree(node.children[1], breakpoints.subspan(middle + 1));
}

}  // namespace

Node find_optimal_segments(const ColumnMajorDataset& dataset, std::size_t max_leaves,
                           Monitor& monitor) {
  const IntervalSums intervals(dataset, std::max(kMinGridSize, kGridSizePerLeaf * max_leaves));
  const std::size_t point_count = intervals.point_count();
  Matrix risks(point_count, point_count);  // (to, from)
  for (std::size_t to = 1; to < point_count; ++to) {
    for (std::size_t from = 0; from < to; ++from)
      risks(to, from) = intervals.compute_risk(from, to);
    monitor.check_cancellation();
  }
  // After r iterations, best[to] is the minimum risk of r intervals that end at grid point `to`.
  Vector best(point_count, kInfinity);
  best[0] = 0.0;
  std::vector<RowList> starts;
  std::size_t segment_count = 0;
  double best_risk = kInfinity;
  while (starts.size() < std::min(max_leaves, point_count - 1)) {
    RowList& start = starts.emplace_back(point_count);
    for (std::size_t to = point_count; to-- > 0;) {
      double min_risk = kInfinity;
      for (std::size_t from = starts.size() - 1; from < to; ++from) {
        if (best[from] + risks(to, from) >= min_risk) continue;
        min_risk = best[from] + risks(to, from);
        start[to] = static_cast<std::uint32_t>(from);
      }
      best[to] = min_risk;
    }
    if (best.back() < best_risk) {
      best_risk = best.back();
      segment_count = starts.size();
    }
    monitor.check_cancellation();
  }
  Vector breakpoints;
  for (std::size_t point = point_count - 1; segment_count > 1; --segment_count) {
    point = starts[segment_count - 1][point];
    breakpoints.push_back(intervals.get_breakpoint(point));
  }
  std::ranges::reverse(breakpoints);
  Node root;
  build_balanced_tree(root, breakpoints);
  return root;
}

}  // namespace difftree::detail::crisp

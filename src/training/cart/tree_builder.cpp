// A node owns the same index range of every sorted column. A split partitions each range stably, so
// the columns stay sorted.

#include "training/cart/tree_builder.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/parallel.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/limits.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

// Gains that differ by less than this fraction of a node's squared error are tied.
constexpr double kTieTolerance = 1e-13;
// Larger nodes are parallelised over columns; each smaller subtree is one task.
constexpr std::size_t kMaxSerialRowCount = 32'768;
// Rows times columns below which a cancellation check would dominate the work.
constexpr std::size_t kMinCancellationWork = 16'384;

struct Node {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::size_t depth = 0;
  // A column whose range lists this node's rows; for a leaf, other columns may be unpartitioned.
  std::size_t column = 0;
  std::size_t input = 0;
  double threshold = 0.0;
  Vector mean;
  std::vector<Node> children;  // None or two.

  std::size_t size() const { return end - begin; }
};

struct Totals {
  double weight = 0.0;
  double squared_error = 0.0;

  double compute_tie_tolerance() const { return kTieTolerance * squared_error / weight; }
};

struct Split {
  double score = -kInfinity;  // The decrease in squared error, divided by the node's weight.
  std::size_t column = 0;
  std::size_t left_rows = 0;
};

class CartBuilder {
 public:
  CartBuilder(const CartProblem& problem, std::vector<SortedColumn> columns, Monitor& monitor,
              std::string_view stage)
      : problem_(problem),
        columns_(std::move(columns)),
        monitor_(monitor),
        stage_(stage),
        centred_(problem.y.rows(), problem.y.cols()),
        goes_left_(problem.y.rows()),
        workspaces_(static_cast<std::size_t>(monitor.threads())) {}

  AffineTree run() {
    Node root{0, columns_[0].size()};
    std::vector<Node*> subtrees;
    grow_upper_levels(root, subtrees);
    parallel_for(subtrees.size(), monitor_,
                 [&](std::size_t i, std::size_t worker) { grow_subtree(*subtrees[i], worker); });
    AffineTreeBuilder builder(problem_.X.cols(), problem_.y.cols());
    Vector normal(problem_.X.cols());
    std::vector<std::int64_t> leaf_rows;
    append_subtree(root, builder, normal, leaf_rows);
    AffineTree tree = std::move(builder).finish();
    tree.leaf_rows = std::move(leaf_rows);
    return tree;
  }

 private:
  struct Workspace {
    SortedColumn right;
    Vector sums;
  };

  std::span<RankedRow> get_node_rows(const Node& node, std::size_t column) {
    return std::span(columns_[column]).subspan(node.begin, node.size());
  }
  double get_weight(std::size_t row) const {
    return problem_.weights.empty() ? 1.0 : problem_.weights[row];
  }
  bool is_splittable(const Node& node) const {
    return node.depth < problem_.depth && node.size() >= 2 * problem_.min_leaf_rows;
  }

  // Sets the node's mean, and centred_ for its rows.
  Totals centre_targets(Node& node) {
    const std::span<RankedRow> rows = get_node_rows(node, node.column);
    const Matrix& y = problem_.y;
    Totals totals;
    for (const RankedRow entry : rows) totals.weight += get_weight(entry.row);
    node.mean.resize(y.cols());
    for (std::size_t k = 0; k < y.cols(); ++k) {
      // Measuring from one of the values keeps a constant output exact.
      const double origin = y(rows[0].row, k);
      double sum = 0.0;
      for (const RankedRow entry : rows) sum += get_weight(entry.row) * (y(entry.row, k) - origin);
      const double offset = sum / totals.weight;
      node.mean[k] = origin + offset;
      if (!is_splittable(node)) continue;
      for (const RankedRow entry : rows) {
        const double deviation = (y(entry.row, k) - origin) - offset;
        centred_(entry.row, k) = get_weight(entry.row) * deviation;
        totals.squared_error += get_weight(entry.row) * deviation * deviation;
      }
    }
    return totals;
  }

  // With S the sum of the centred rows on the left, the squared error falls by
  // |S|^2 W / (W_left W_right). `add_row` extends S by a row and returns |S|^2.
  template <class AddRow>
  void scan_thresholds(const Node& node, std::size_t column, const Totals& totals, AddRow add_row,
                       Split& best) {
    const std::span<const RankedRow> rows = get_node_rows(node, column);
    if (rows.front().rank == rows.back().rank) return;
    const std::size_t min_rows = problem_.min_leaf_rows;
    const double total = totals.weight, max_left_weight = total * (1 - kTieTolerance),
                 tie_tolerance = totals.compute_tie_tolerance();
    double left = 0.0, score_threshold = best.score + tie_tolerance;
    for (std::size_t i = 0; i + 1 < min_rows; ++i) {
      add_row(rows[i].row);
      left += get_weight(rows[i].row);
    }
    for (std::size_t i = min_rows - 1; i + min_rows < rows.size(); ++i) {
      const double squared_sum = add_row(rows[i].row);
      left += get_weight(rows[i].row);
      const double product = left * (total - left);
      if (squared_sum > score_threshold * product && rows[i].rank != rows[i + 1].rank &&
          left < max_left_weight) {
        best = {squared_sum / product, column, i + 1};
        score_threshold = best.score + tie_tolerance;
      }
    }
  }

  // Replaces `best` if this column has a better split.
  void update_best_split(const Node& node, std::size_t column, const Totals& totals,
                         std::size_t worker, Split& best) {
    if (centred_.cols() == 1) {
      const auto add_row = [sum = 0.0, values = centred_.data()](std::size_t row) mutable {
        return square(sum += values[row]);
      };
      scan_thresholds(node, column, totals, add_row, best);
      return;
    }
    Vector& sums = workspaces_[worker].sums;
    sums.assign(centred_.cols(), 0.0);
    const auto add_row = [&](std::size_t row) {
      double total = 0.0;
      for (std::size_t k = 0; k < sums.size(); ++k) total += square(sums[k] += centred_(row, k));
      return total;
    };
    scan_thresholds(node, column, totals, add_row, best);
  }

  void partition(std::span<RankedRow> rows, SortedColumn& right) const {
    if (right.size() < rows.size()) right.resize(rows.size());
    RankedRow* next_left = rows.data();
    RankedRow* next_right = right.data();
    const std::uint8_t* const goes_left = goes_left_.data();
    for (const RankedRow entry : rows) {
      const std::size_t is_left = goes_left[entry.row];
      *next_left = *next_right = entry;
      next_left += is_left;
      next_right += 1 - is_left;
    }
    std::copy(right.data(), next_right, next_left);
  }

  template <class Task>
  void for_each_column(const Node& node, std::size_t worker, const Task& task) {
    if (node.size() > kMaxSerialRowCount) {
      parallel_for(columns_.size(), monitor_, task);
      return;
    }
    if (node.size() * columns_.size() * centred_.cols() > kMinCancellationWork)
      monitor_.check_cancellation();
    for (std::size_t column = 0; column < columns_.size(); ++column) task(column, worker);
  }

  void apply_split(Node& node, std::size_t column, std::size_t left_rows, std::size_t worker) {
    const std::size_t p = problem_.X.cols(), leaves = ++leaf_count_;
    require(leaves * (problem_.y.cols() + 1) * (p + 1) <= limits::kParameters,
            "the tree exceeds the limit of {} parameters; lower depth or raise min_samples_leaf",
            limits::kParameters);
    const std::span<RankedRow> rows = get_node_rows(node, column);
    node.input = problem_.inputs[column];
    const double below = problem_.X(rows[left_rows - 1].row, node.input);
    const double above = problem_.X(rows[left_rows].row, node.input);
    node.threshold = (below + above) / 2 < above ? (below + above) / 2 : below;
    const std::size_t middle = node.begin + left_rows;
    node.children.resize(2);
    node.children[0] = {node.begin, middle, node.depth + 1, column};
    node.children[1] = {middle, node.end, node.depth + 1, column};
    if (!is_splittable(node.children[0]) && !is_splittable(node.children[1])) return;
    for (std::size_t i = 0; i < rows.size(); ++i) goes_left_[rows[i].row] = i < left_rows ? 1 : 0;
    for_each_column(node, worker, [&](std::size_t other, std::size_t thread) {
      if (other != column) partition(get_node_rows(node, other), workspaces_[thread].right);
    });
  }

  // Sets the node's mean, and creates two children unless it is a leaf.
  void split_node(Node& node, std::size_t worker) {
    const Totals totals = centre_targets(node);
    if (totals.squared_error == 0) return;
    Split best;
    // Serial scans share the best split so far, which makes updates rare and scans fast.
    std::vector<Split> column_splits(node.size() > kMaxSerialRowCount ? columns_.size() : 0);
    for_each_column(node, worker, [&](std::size_t column, std::size_t thread) {
      update_best_split(node, column, totals, thread,
                        column_splits.empty() ? best : column_splits[column]);
    });
    for (const Split& other : column_splits) {
      if (other.score > best.score + totals.compute_tie_tolerance()) best = other;
    }
    if (best.left_rows > 0) apply_split(node, best.column, best.left_rows, worker);
  }

  void grow_subtree(Node& node, std::size_t worker) {
    split_node(node, worker);
    for (Node& child : node.children) grow_subtree(child, worker);
  }

  void grow_upper_levels(Node& node, std::vector<Node*>& subtrees) {
    if (node.size() <= kMaxSerialRowCount) {
      subtrees.push_back(&node);
      return;
    }
    monitor_.report_progress(stage_, static_cast<double>(node.begin) / columns_[0].size());
    split_node(node, 0);
    for (Node& child : node.children) grow_upper_levels(child, subtrees);
  }

  static void append_subtree(const Node& node, AffineTreeBuilder& builder, Vector& normal,
                             std::vector<std::int64_t>& leaf_rows) {
    if (node.children.empty()) {
      builder.add_leaf({}, node.mean);
      leaf_rows.push_back(static_cast<std::int64_t>(node.size()));
      return;
    }
    normal[node.input] = 1.0;
    builder.add_split(normal, node.threshold);
    normal[node.input] = 0.0;
    for (const Node& child : node.children) append_subtree(child, builder, normal, leaf_rows);
  }

  const CartProblem& problem_;
  std::vector<SortedColumn> columns_;
  Monitor& monitor_;
  std::string_view stage_;
  Matrix centred_;  // (n, m): weight * (y - the mean of the row's current node).
  std::vector<std::uint8_t> goes_left_;
  std::vector<Workspace> workspaces_;
  std::atomic<std::size_t> leaf_count_ = 1;
};

}  // namespace

AffineTree grow_cart(const CartProblem& problem, std::vector<SortedColumn> columns,
                     Monitor& monitor, std::string_view stage) {
  return CartBuilder(problem, std::move(columns), monitor, stage).run();
}

}  // namespace difftree::detail

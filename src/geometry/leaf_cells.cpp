#include "geometry/leaf_cells.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/parallel.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

using Link = AffineTree::Link;

constexpr double kMaxScaleToWidthRatio = 1e3;
// Warm starts are shared only within a batch, so that results are independent of the thread count.
constexpr std::size_t kCellsPerBatch = 128;

class CellFinder {
 public:
  CellFinder(const AffineTree& tree, const SearchSpace& space, VectorView scale, Monitor& monitor)
      : tree_(tree), polytope_(space.box, scale), monitor_(monitor) {
    polytope_.push_all(space.cuts);
    for (std::size_t j = 0; j < scale.size(); ++j) {
      const double lo = space.box.lo[j], hi = space.box.hi[j];
      if (lo < hi) round_off_ = std::max(round_off_, 4 * kEpsilon * std::max(-lo, hi) / scale[j]);
    }
  }

  std::vector<LeafCell> run() && {
    visit_subtree(tree_.root());
    return std::move(cells_);
  }

 private:
  void visit_subtree(Link link) {
    if (polytope_.is_trivially_empty()) return;
    if (!polytope_.is_box() || ++visit_count_ % 256 == 0) monitor_.check_cancellation();
    if (AffineTree::is_leaf(link)) {
      add_cell(AffineTree::leaf_of(link));
      return;
    }
    if (!polytope_.is_box() && !polytope_.find_largest_ball()) return;
    const auto split = static_cast<std::size_t>(link);
    const std::size_t depth = polytope_.depth();
    for (const bool left : {true, false}) {
      polytope_.push(tree_.normals.row(split), tree_.thresholds[split], left);
      visit_subtree(left ? tree_.left[split] : tree_.right[split]);
      polytope_.truncate(depth);
    }
  }

  void add_cell(std::size_t leaf) {
    std::optional<Ball> ball = polytope_.find_largest_ball();
    if (!ball || !polytope_.correct_rounding_violation(ball->centre)) return;
    const bool flat =
        polytope_.is_trivially_flat() || (!polytope_.is_box() && ball->radius <= round_off_);
    cells_.push_back({leaf, std::move(ball->centre), ball->radius, flat});
  }

  const AffineTree& tree_;
  Polytope polytope_;
  Monitor& monitor_;
  double round_off_ = 0.0;  // The largest radius that round-off can give a flat cell.
  std::size_t visit_count_ = 0;
  std::vector<LeafCell> cells_;
};

void for_each_cell(const AffineTree& tree, const SearchSpace& space,
                   std::span<const LeafCell> cells, Monitor& monitor,
                   const std::function<void(std::size_t, Polytope&)>& visit) {
  const TreePaths paths(tree);
  const Vector scale = compute_half_widths(space.box);
  const std::size_t batches = (cells.size() + kCellsPerBatch - 1) / kCellsPerBatch;
  parallel_for(batches, monitor, [&](std::size_t batch, std::size_t) {
    Polytope polytope(space.box, scale);
    polytope.push_all(space.cuts);
    const std::size_t depth = polytope.depth();
    const std::size_t end = std::min(cells.size(), (batch + 1) * kCellsPerBatch);
    for (std::size_t i = batch * kCellsPerBatch; i < end; ++i) {
      polytope.truncate(depth);
      paths.push_leaf(cells[i].leaf, polytope);
      if (!polytope.is_box()) monitor.check_cancellation();
      visit(i, polytope);
    }
  });
}

// Appends the minimum and maximum of slope . x + offset; +inf and -inf for an empty set.
void append_range(Polytope& polytope, Vector slope, double offset, Box& range) {
  range.hi.push_back(polytope.maximize(slope) ? dot(slope, polytope.point()) + offset : -kInfinity);
  scale(slope, -1.0);
  range.lo.push_back(polytope.maximize(slope) ? offset - dot(slope, polytope.point()) : kInfinity);
  if (range.lo.back() > range.hi.back() && std::isfinite(range.lo.back() - range.hi.back())) {
    std::swap(range.lo.back(), range.hi.back());  // Reversed by round-off: the set is a point.
  }
}

Box compute_output_range(const AffineTree& tree, std::size_t leaf, Polytope& polytope) {
  Box range;
  for (std::size_t k = 0; k < tree.output_count(); ++k) {
    append_range(polytope, to_vector(get_leaf_slope(tree, leaf, k)), tree.intercepts(leaf, k),
                 range);
  }
  return range;
}

Box compute_extent(Polytope& polytope) {
  if (polytope.is_box()) return polytope.box();
  Box range;
  Vector direction(polytope.box().lo.size());
  for (double& entry : direction) {
    entry = 1.0;
    append_range(polytope, direction, 0.0, range);
    entry = 0.0;
  }
  return range;
}

void add_reachable_subtree(const AffineTree& tree, const ReachableBranches& reachable, Link link,
                           AffineTreeBuilder& builder) {
  link = reachable.skip_one_sided_splits(link);
  if (AffineTree::is_leaf(link)) {
    const std::size_t leaf = AffineTree::leaf_of(link), m = tree.output_count();
    const auto block = [&](const Matrix& matrix) {
      const std::size_t size = m * matrix.cols();
      return matrix.empty() ? VectorView() : matrix.values().subspan(leaf * size, size);
    };
    builder.add_leaf(block(tree.slopes), tree.intercepts.row(leaf), block(tree.covariances),
                     tree.leaf_ids[leaf]);
    return;
  }
  const auto split = static_cast<std::size_t>(link);
  builder.add_split(tree.normals.row(split), tree.thresholds[split], tree.split_ids[split]);
  add_reachable_subtree(tree, reachable, tree.left[split], builder);
  add_reachable_subtree(tree, reachable, tree.right[split], builder);
}

}  // namespace

Vector compute_length_scales(const Scaling& inputs, const Box& box) {
  Vector scales = inputs.scale;
  for (std::size_t j = 0; j < scales.size(); ++j) {
    const double width = box.hi[j] - box.lo[j];
    if (width > 0) scales[j] = std::min(scales[j], kMaxScaleToWidthRatio * width);
  }
  return scales;
}

Vector compute_half_widths(const Box& box) {
  Vector scales(box.lo.size());
  for (std::size_t j = 0; j < scales.size(); ++j) scales[j] = (box.hi[j] - box.lo[j]) / 2;
  return scales;
}

TreePaths::TreePaths(const AffineTree& tree)
    : tree_(tree), split_parents_(tree.split_count()), leaf_parents_(tree.leaf_count()) {
  for (std::size_t split = 0; split < tree.split_count(); ++split) {
    for (const bool left : {true, false}) {
      const Link child = left ? tree.left[split] : tree.right[split];
      (AffineTree::is_leaf(child) ? leaf_parents_[AffineTree::leaf_of(child)]
                                  : split_parents_[child]) = {split, left};
    }
  }
}

std::vector<PathStep> TreePaths::get_path(Link link) const {
  std::vector<PathStep> path;
  while (link != tree_.root()) {
    path.push_back(AffineTree::is_leaf(link) ? leaf_parents_[AffineTree::leaf_of(link)]
                                             : split_parents_[link]);
    link = static_cast<Link>(path.back().split);
  }
  std::reverse(path.begin(), path.end());
  return path;
}

void TreePaths::push_leaf(std::size_t leaf, Polytope& polytope) const {
  for (const auto& [split, left] : get_leaf_path(leaf)) {
    polytope.push(tree_.normals.row(split), tree_.thresholds[split], left);
  }
}

std::vector<LeafCell> enumerate_leaf_cells(const AffineTree& tree, const SearchSpace& space,
                                           VectorView scale, Monitor& monitor) {
  return CellFinder(tree, space, scale, monitor).run();
}

std::vector<CellShape> compute_cell_shapes(const AffineTree& tree, const SearchSpace& space,
                                           std::span<const LeafCell> cells, Monitor& monitor) {
  std::vector<CellShape> shapes(cells.size());
  for_each_cell(tree, space, cells, monitor, [&](std::size_t i, Polytope& polytope) {
    shapes[i].box = polytope.box();
    shapes[i].extent = compute_extent(polytope);
    shapes[i].output_range = compute_output_range(tree, cells[i].leaf, polytope);
    shapes[i].rows = polytope.find_irredundant_rows();
  });
  return shapes;
}

std::vector<Box> compute_output_ranges(const AffineTree& tree, const SearchSpace& space,
                                       std::span<const LeafCell> cells, Monitor& monitor) {
  std::vector<Box> ranges(cells.size());
  for_each_cell(tree, space, cells, monitor, [&](std::size_t i, Polytope& polytope) {
    ranges[i] = compute_output_range(tree, cells[i].leaf, polytope);
  });
  return ranges;
}

ReachableBranches::ReachableBranches(const AffineTree& tree, std::span<const LeafCell> kept)
    : tree_(tree), reachable_splits_(tree.split_count()), reachable_leaves_(tree.leaf_count()) {
  for (const LeafCell& cell : kept) reachable_leaves_[cell.leaf] = true;
  for (std::size_t split = tree.split_count(); split-- > 0;) {
    reachable_splits_[split] = contains_leaf(tree.left[split]) || contains_leaf(tree.right[split]);
  }
}

bool ReachableBranches::contains_leaf(Link link) const {
  return AffineTree::is_leaf(link) ? reachable_leaves_[AffineTree::leaf_of(link)]
                                   : reachable_splits_[link];
}

bool ReachableBranches::is_two_sided(std::size_t split) const {
  return contains_leaf(tree_.left[split]) && contains_leaf(tree_.right[split]);
}

Link ReachableBranches::skip_one_sided_splits(Link link) const {
  while (!AffineTree::is_leaf(link) && !is_two_sided(link)) {
    link = contains_leaf(tree_.left[link]) ? tree_.left[link] : tree_.right[link];
  }
  return link;
}

AffineTree collapse_tree(const AffineTree& tree, std::span<const LeafCell> kept) {
  AffineTreeBuilder builder(tree.input_count(), tree.output_count());
  add_reachable_subtree(tree, ReachableBranches(tree, kept), tree.root(), builder);
  AffineTree collapsed = std::move(builder).finish();
  if (!tree.leaf_rows.empty()) {
    for (const LeafCell& cell : kept) collapsed.leaf_rows.push_back(tree.leaf_rows[cell.leaf]);
  }
  return collapsed;
}

}  // namespace difftree::detail

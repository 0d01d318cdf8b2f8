#include "geometry/facets.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/parallel.hpp"

namespace difftree::detail {
namespace {

using Link = AffineTree::Link;
using Kind = Hyperplane::Crossing::Kind;
using Visitor = std::function<void(const FacetVisit&)>;

// For fewer cells, starting the threads takes longer than the search.
constexpr std::size_t kMinParallelCellCount = 32;

struct FacetTask {
  const AffineTree& tree;
  const Box& box;
  VectorView scale;
  double min_radius;
  Monitor& monitor;
  const Visitor& visit;
  TreePaths paths;
  ReachableBranches reachable;
};

// Intersects a split's hyperplane with the split's cell, partitions the result by the left subtree,
// and partitions each piece by the right subtree. Pieces without an interior are pruned, so the
// cost is proportional to the number of facets, not of leaf pairs.
class FacetFinder {
 public:
  FacetFinder(const FacetTask& task, std::size_t worker)
      : task_(task), tree_(task.tree), worker_(worker), shape_(task.box, task.scale) {}

  void search_split(std::size_t split) {
    const Hyperplane plane(tree_.normals.row(split), tree_.thresholds[split], task_.box);
    plane_ = &plane;
    facet_.split = split;
    start_on_plane();
    // Both sides of the split contain a leaf, so no parallel ancestor split excludes the
    // hyperplane.
    for (const auto& [ancestor, left] : task_.paths.get_path(static_cast<Link>(split))) {
      if (task_.reachable.is_two_sided(ancestor) && classify_split(ancestor) == Kind::crosses)
        push_crossing(left);
    }
    visit_subtree(tree_.left[split], true);
    plane_ = nullptr;
  }

 private:
  void start_on_plane() {
    if (const std::optional<std::size_t> axis = plane_->axis()) {
      slice_ = task_.box;
      const double knot =
          find_last_left_value(plane_->normal(), plane_->threshold(), *axis, slice_);
      slice_.lo[*axis] = slice_.hi[*axis] = knot;
      shape_.reset(slice_);
    } else {
      shape_.reset(task_.box);
      shape_.restrict_to_hyperplane(plane_->normal(), plane_->threshold());
    }
  }

  Kind classify_split(std::size_t split) {
    plane_->classify_split(tree_.normals.row(split), tree_.thresholds[split], crossing_);
    return crossing_.kind;
  }

  void push_crossing(bool left) { shape_.push(crossing_.form.slope, -crossing_.form.offset, left); }

  // Skips the splits that do not divide the piece: one-sided ones and those parallel to the
  // hyperplane.
  Link skip_parallel_splits(Link link, bool on_left) {
    for (link = task_.reachable.skip_one_sided_splits(link); !AffineTree::is_leaf(link);) {
      const Kind kind = classify_split(link);
      if (kind == Kind::crosses) break;
      const bool left =
          kind == Kind::all_left || kind == (on_left ? Kind::same_way : Kind::opposite_way);
      link = task_.reachable.skip_one_sided_splits(left ? tree_.left[link] : tree_.right[link]);
    }
    return link;
  }

  bool find_facet_ball() {
    if (++ball_count_ % 64 == 0) task_.monitor.check_cancellation();
    std::optional<Ball> ball = shape_.find_largest_ball();
    if (!ball || ball->radius <= std::max(task_.min_radius, shape_.get_radius_resolution())) {
      return false;
    }
    facet_.centre = std::move(ball->centre);
    facet_.radius = ball->radius;
    return true;
  }

  void visit_subtree(Link link, bool on_left) {
    if (shape_.is_trivially_empty() || shape_.is_trivially_flat()) return;
    link = skip_parallel_splits(link, on_left);
    if (AffineTree::is_leaf(link)) {
      (on_left ? facet_.left : facet_.right) = AffineTree::leaf_of(link);
      if (on_left) {
        visit_subtree(tree_.right[facet_.split], false);
      } else if (find_facet_ball()) {
        task_.visit({facet_, *plane_, shape_, worker_});
      }
      return;
    }
    if (!shape_.is_box() && !find_facet_ball()) return;
    const std::size_t depth = shape_.depth();
    push_crossing(true);
    visit_subtree(tree_.left[link], on_left);
    shape_.truncate(depth);
    classify_split(link);
    push_crossing(false);
    visit_subtree(tree_.right[link], on_left);
    shape_.truncate(depth);
  }

  const FacetTask& task_;
  const AffineTree& tree_;
  std::size_t worker_;
  Polytope shape_;
  Box slice_;
  const Hyperplane* plane_ = nullptr;
  Hyperplane::Crossing crossing_;
  Facet facet_;
  std::size_t ball_count_ = 0;
};

}  // namespace

void for_each_facet(const AffineTree& tree, std::span<const LeafCell> cells, const Box& box,
                    VectorView scale, double min_radius, Monitor& monitor, const Visitor& visit) {
  const FacetTask task{tree,    box,   scale,           min_radius,
                       monitor, visit, TreePaths(tree), ReachableBranches(tree, cells)};
  std::vector<std::optional<FacetFinder>> finders(monitor.threads());
  const auto search = [&](std::size_t split, std::size_t worker) {
    if (!task.reachable.is_two_sided(split)) return;
    if (!finders[worker]) finders[worker].emplace(task, worker);
    finders[worker]->search_split(split);
  };
  if (cells.size() < kMinParallelCellCount) {
    for (std::size_t split = 0; split < tree.split_count(); ++split) search(split, 0);
  } else {
    parallel_for(tree.split_count(), monitor, search);
  }
}

std::vector<Facet> find_facets(const AffineTree& tree, const Box& box, VectorView scale,
                               double min_radius, Monitor& monitor) {
  std::vector<std::vector<Facet>> by_split(tree.split_count());
  for_each_facet(tree, enumerate_leaf_cells(tree, {box, {}}, scale, monitor), box, scale,
                 min_radius, monitor,
                 [&](const FacetVisit& at) { by_split[at.facet.split].push_back(at.facet); });
  std::vector<Facet> facets;
  for (std::vector<Facet>& split_facets : by_split) {
    std::move(split_facets.begin(), split_facets.end(), std::back_inserter(facets));
  }
  return facets;
}

}  // namespace difftree::detail

#include "geometry/leaf_selection.hpp"

#include <algorithm>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "models/affine_tree.hpp"
#include "models/conversions.hpp"

namespace difftree::detail {
namespace {

// A thin leaf contains an extreme value if it exceeds the other leaves' range by this fraction.
constexpr double kMinRelativeExcess = 1e-6;

std::vector<std::int64_t> count_rows(const Model& model, const AffineTree& tree, MatrixView X,
                                     Monitor& monitor) {
  require(X.cols() == model.input_count(), "X has {} columns, but the model has {} inputs",
          X.cols(), model.input_count());
  require_finite("X", X, model.inputs.names);
  std::vector<std::int64_t> counts(tree.leaf_count());
  Vector x(X.cols());
  for (std::size_t i = 0; i < X.rows(); ++i) {
    if (i % 4096 == 0) monitor.check_cancellation();
    X.copy_row(i, x);
    ++counts[route(tree, x)];
  }
  return counts;
}

std::vector<LeafCell> add_empty_leaves(std::vector<LeafCell> cells, std::size_t leaves) {
  std::vector<LeafCell> all(leaves);
  for (std::size_t leaf = 0; leaf < leaves; ++leaf) all[leaf] = {leaf, {}, 0.0, true};
  for (LeafCell& cell : cells) all[cell.leaf] = std::move(cell);
  return all;
}

Box compute_range_union(const std::vector<Box>& ranges) {
  Box all = ranges.front();
  for (const Box& range : ranges) {
    for (std::size_t k = 0; k < all.lo.size(); ++k) {
      all.lo[k] = std::min(all.lo[k], range.lo[k]);
      all.hi[k] = std::max(all.hi[k], range.hi[k]);
    }
  }
  return all;
}

// Describes the extreme value or the rows that pruning a leaf removes; empty if there are none.
std::string describe_pruned_content(const Model& model, std::int64_t rows, const Box& range,
                                    const Box& kept_range) {
  for (std::size_t k = 0; k < range.lo.size(); ++k) {
    const double lo = kept_range.lo[k], hi = kept_range.hi[k];
    const double slack = kMinRelativeExcess * (hi - lo) + 8 * kEpsilon * std::max(-lo, hi);
    if (range.hi[k] > hi + slack || range.lo[k] < lo - slack) {
      const bool high = range.hi[k] > hi + slack;
      return format_string("a value of {} ({:g}) {} that of every kept leaf",
                           quote_string(model.outputs.names[k]), high ? range.hi[k] : range.lo[k],
                           high ? "above" : "below");
    }
  }
  return rows > 0 ? format_string("{} of the data's rows", rows) : "";
}

void add_thin_leaf_warning(const Model& model, const AffineTree& tree, const SearchSpace& space,
                           const std::vector<LeafCell>& thin, Monitor& monitor,
                           LeafSelection& selection) {
  const Box kept_range =
      compute_range_union(compute_output_ranges(tree, space, selection.kept, monitor));
  const std::vector<Box> ranges = compute_output_ranges(tree, space, thin, monitor);
  // Training rows count only if the box is the training box, because narrower bounds can make a
  // leaf thin.
  const bool is_training_box = !tree.leaf_rows.empty() && model.inputs.box == space.box;
  std::string first;
  std::size_t count = 0;
  for (std::size_t i = 0; i < thin.size(); ++i) {
    const std::size_t leaf = thin[i].leaf;
    const std::int64_t rows = std::max(selection.samples.empty() ? 0 : selection.samples[leaf],
                                       is_training_box ? tree.leaf_rows[leaf] : 0);
    const std::string pruned_content = describe_pruned_content(model, rows, ranges[i], kept_range);
    if (pruned_content.empty() || count++ > 0) continue;
    first =
        format_string("leaf {} was pruned as thinner than tol (radius {:.3g}), but it contains {}",
                      tree.leaf_ids[leaf], thin[i].radius, pruned_content);
  }
  if (count == 0) return;
  if (count > 1) first += format_string(", and the same applies to {} more leaves", count - 1);
  selection.warnings.push_back(first + "; optimize and certify still include it");
}

}  // namespace

AffineTree get_crisp_tree(const Model& model, std::string_view operation) {
  if (model.get_tree()) return *model.get_tree();
  if (model.kind != ModelKind::soft_tree) {
    throw WrongModelKind(format_string("{} needs a single regression tree, and this model is a {}",
                                       operation, kind_name(model.kind)));
  }
  return to_affine_tree(model.get_soft_trees().front(), model.inputs.scaling,
                        model.outputs.scaling);
}

LeafSelection select_leaves(const Model& model, const AffineTree& tree, const SearchSpace& space,
                            const LeafOptions& options, Monitor& monitor) {
  require_non_negative("tol", options.tol);
  require(!options.prune_unreached || !options.X.empty(), "prune_unreached=True requires X");
  LeafSelection selection;
  if (!model.is_crisp()) {
    selection.warnings.emplace_back(
        "the model is not hardened, so its leaves can differ widely from its soft predictions; "
        "call harden first");
  }
  if (!options.X.empty()) selection.samples = count_rows(model, tree, options.X, monitor);
  std::vector<LeafCell> cells = enumerate_leaf_cells(
      tree, space, compute_length_scales(model.inputs.scaling, space.box), monitor);
  if (!options.prune_empty) cells = add_empty_leaves(std::move(cells), tree.leaf_count());

  std::vector<LeafCell> thin;
  for (LeafCell& cell : cells) {
    if (options.prune_unreached && selection.samples[cell.leaf] == 0) continue;
    const bool too_thin = options.prune_empty && cell.radius <= options.tol;
    (too_thin ? thin : selection.kept).push_back(std::move(cell));
  }
  require(!selection.kept.empty(), "every leaf was pruned; check bounds, X and tol={}",
          options.tol);
  if (!thin.empty()) add_thin_leaf_warning(model, tree, space, thin, monitor, selection);
  return selection;
}

}  // namespace difftree::detail

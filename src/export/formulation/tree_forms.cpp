#include <algorithm>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "export/formulation/forms.hpp"
#include "export/formulation/polytope_union.hpp"
#include "export/formulation/split_gaps.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

using Purpose = Formulation::Purpose;
using Role = Formulation::Role;

// An excluded leaf is reported if it extends an output's range by more than this fraction.
constexpr double kMinReportedRangeLoss = 1e-3;

// A leaf that has a point outside the gaps.
struct SelectableLeaf {
  std::size_t index = 0;
  CellShape shape;
  std::size_t indicator = 0;  // The index of its variable.
};

class TreeFormulator {
 public:
  TreeFormulator(const AffineTree& tree, std::vector<SplitGap> gaps, FormulationBuilder& builder)
      : tree_(tree), paths_(tree), gaps_(std::move(gaps)), builder_(builder) {}

  // Adds the indicator of each cell. Returns the cells that have no point in `space` outside the
  // gaps.
  std::vector<LeafCell> add_indicators(const SearchSpace& space, std::span<const LeafCell> cells,
                                       VariableType type, Monitor& monitor) {
    const GappedTree gapped = insert_gap_leaves(tree_, gaps_);
    std::vector<LeafCell> gapped_cells, excluded;
    for (const LeafCell& cell : cells) {
      gapped_cells.emplace_back().leaf = gapped.leaf_indices[cell.leaf];
    }
    std::vector<CellShape> shapes = compute_cell_shapes(gapped.tree, space, gapped_cells, monitor);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const bool is_selectable = !cells[i].centre.empty() && !is_empty(shapes[i]);
      const std::size_t indicator = builder_.add_variable(Role::leaf, tree_.leaf_ids[cells[i].leaf],
                                                          0, is_selectable ? 1 : 0, type);
      if (is_selectable) {
        leaves_.push_back({cells[i].leaf, std::move(shapes[i]), indicator});
      } else if (!cells[i].centre.empty()) {
        excluded.push_back(cells[i]);
      }
    }
    return excluded;
  }

  bool has_selectable_leaf() const { return !leaves_.empty(); }

  Box compute_output_range() const {
    Box range = leaves_.front().shape.output_range;
    for (const SelectableLeaf& leaf : leaves_) {
      for (std::size_t k = 0; k < range.lo.size(); ++k) {
        range.lo[k] = std::min(range.lo[k], leaf.shape.output_range.lo[k]);
        range.hi[k] = std::max(range.hi[k], leaf.shape.output_range.hi[k]);
      }
    }
    return range;
  }

  // Form::tree. A leaf's code is its path, without the splits that have one selectable side.
  void add_convex_hull() {
    std::vector<LeafCell> cells;
    for (const SelectableLeaf& leaf : leaves_) cells.emplace_back().leaf = leaf.index;
    const ReachableBranches branches(tree_, cells);
    PolytopeUnion hull({Role::right, Role::share, Purpose::choose, Purpose::route, Purpose::gather,
                        Purpose::region},
                       tree_.output_count(), builder_);
    for (const SelectableLeaf& leaf : leaves_) {
      std::vector<bool> code;
      for (const auto& [split, is_left] : paths_.get_leaf_path(leaf.index)) {
        if (branches.is_two_sided(split)) code.push_back(!is_left);
      }
      hull.add_polytope(leaf.indicator, leaf.shape, normalize_outputs(leaf.index), code);
    }
    std::move(hull).finish();
  }

  // Form::disjunction. `cuts` are in unit coordinates.
  void add_disjuncts(const HalfSpaces& cuts) {
    for (const SelectableLeaf& leaf : leaves_) {
      const std::int64_t id = tree_.leaf_ids[leaf.index];
      HalfSpaces faces;
      for (const auto& [split, is_left] : paths_.get_leaf_path(leaf.index)) {
        const double sign = is_left ? 1.0 : -1.0;
        const double gap = is_left ? gaps_[split].left : gaps_[split].right;
        Vector normal = to_vector(tree_.normals.row(split));
        scale(normal, sign);
        append_unit_row(normal, sign * tree_.thresholds[split] - gap, builder_.box(), faces);
      }
      builder_.add_input_rows(Purpose::region, faces, id);
      builder_.add_input_rows(Purpose::domain, cuts, id);
      const std::vector<UnitForm> outputs = normalize_outputs(leaf.index);
      for (std::size_t k = 0; k < outputs.size(); ++k) {
        AffineExpression residual = builder_.make_input_expression(outputs[k].slopes);
        residual.constant += static_cast<double>(outputs[k].constant);
        add_entry(residual, -1, builder_.output(k));
        builder_.add_row(Purpose::output, std::move(residual), 0, 0, id);
      }
    }
  }

  // For each input and direction v = u or v = 1 - u, adds v + sum_l (1 - limit_l) z_l <= 1 over
  // the leaves l that must satisfy v <= limit_l to be clear of the closed side of a jump.
  void add_clearance_rows() {
    using InputDirection = std::pair<std::size_t, bool>;  // The second is true for v = u.
    std::map<InputDirection, AffineExpression> rows;
    for (const SelectableLeaf& leaf : leaves_) {
      std::map<InputDirection, double> limits;
      for (const auto& [split, is_left] : paths_.get_leaf_path(leaf.index)) {
        if (!is_left || gaps_[split].clearance == 0) continue;
        HalfSpaces face;
        append_unit_row(tree_.normals.row(split), tree_.thresholds[split] - gaps_[split].clearance,
                        builder_.box(), face);
        const std::size_t j =
            find_single_free_input(tree_.normals.row(split), builder_.box()).value_or(0);
        const bool is_upper = face.G(0, j) > 0;
        double& limit = limits.try_emplace({j, is_upper}, 1.0).first->second;
        limit = std::min(limit, is_upper ? face.h[0] : 1 + face.h[0]);
      }
      for (const auto& [direction, limit] : limits)
        add_entry(rows[direction], 1 - limit, leaf.indicator);
    }
    for (auto& [direction, row] : rows) {
      const auto [j, is_upper] = direction;
      add_entry(row, is_upper ? 1 : -1, builder_.input(j));
      builder_.add_row(Purpose::clearance, std::move(row), -kInfinity, is_upper ? 1 : 0).input =
          static_cast<std::int64_t>(j);
    }
  }

 private:
  // A leaf's outputs as fractions of their ranges, in unit coordinates.
  std::vector<UnitForm> normalize_outputs(std::size_t leaf) const {
    std::vector<UnitForm> outputs;
    outputs.reserve(tree_.output_count());
    for (std::size_t k = 0; k < tree_.output_count(); ++k) {
      UnitForm& form = outputs.emplace_back(get_leaf_slope(tree_, leaf, k),
                                            tree_.intercepts(leaf, k), builder_.box());
      const double width = builder_.get_output_width(k);
      scale(form.slopes, 1 / width);
      form.constant = (form.constant - builder_.get_output_origin(k)) / width;
    }
    return outputs;
  }

  const AffineTree& tree_;
  TreePaths paths_;
  std::vector<SplitGap> gaps_;
  FormulationBuilder& builder_;
  std::vector<SelectableLeaf> leaves_;
};

// Warns about the first excluded leaf whose outputs exceed `range`.
void warn_of_excluded_extreme(const Model& model, const AffineTree& tree, const SearchSpace& space,
                              std::span<const LeafCell> excluded, const Box& range,
                              FormulationBuilder& builder, Monitor& monitor) {
  const std::vector<Box> ranges = compute_output_ranges(tree, space, excluded, monitor);
  for (std::size_t i = 0; i < excluded.size(); ++i) {
    for (std::size_t k = 0; k < tree.output_count(); ++k) {
      const double loss = std::max(ranges[i].hi[k] - range.hi[k], range.lo[k] - ranges[i].lo[k]);
      if (loss <= kMinReportedRangeLoss * (range.hi[k] - range.lo[k])) continue;
      builder.add_warning(format_string(
          "leaf {} is excluded because it is narrower than the gap at its splits, but it contains "
          "an extreme value of {}; optimize includes it",
          tree.leaf_ids[excluded[i].leaf], quote_string(model.outputs.names[k])));
      return;
    }
  }
}

}  // namespace

void add_tree(const Model& model, const AffineTree& tree, const SearchSpace& space,
              std::span<const LeafCell> cells, Form form, std::optional<double> margin,
              FormulationBuilder& builder, Monitor& monitor) {
  TreeFormulator formulator(tree, compute_split_gaps(model, tree, margin, builder, monitor),
                            builder);
  const std::vector<LeafCell> excluded = formulator.add_indicators(
      space, cells, form == Form::tree ? VariableType::continuous : VariableType::binary, monitor);
  require(formulator.has_selectable_leaf(),
          "no leaf has a point outside the gaps at the splits; pass a smaller margin, such as 0");
  const Box range = formulator.compute_output_range();
  warn_of_excluded_extreme(model, tree, space, excluded, range, builder, monitor);
  for (std::size_t k = 0; k < tree.output_count(); ++k) {
    builder.add_output(range.lo[k], range.hi[k], true);
  }
  if (form == Form::tree) {
    formulator.add_convex_hull();
  } else {
    formulator.add_disjuncts(to_unit_coordinates(space.cuts, space.box));
  }
  formulator.add_clearance_rows();
}

}  // namespace difftree::detail

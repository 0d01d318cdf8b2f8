#include "export/formulation/ensemble_form.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "export/formulation/split_gaps.hpp"
#include "geometry/ensemble_grid.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree::detail {
namespace {

// In a tree with at most this many leaves, a split's rows also hold the leaves outside its subtree
// that lie on one side of it. They are tighter, but their size is quadratic.
constexpr std::size_t kMaxLeavesForTightRows = 128;

// Solvers cannot tell on which side a fixed input lies if it is within their tolerance of a
// threshold, so only one side can take such inputs. It is the side of the value that users are
// likely to fix: a short decimal, or else a training value, just below which XGBoost splits.
bool is_left_side_closed(double threshold) {
  if (std::abs(threshold) < 1e-30) return threshold >= 0;
  const std::string text = format_string("{:.4e}", threshold);
  double decimal = 0.0;
  std::from_chars(text.data(), text.data() + text.size(), decimal);
  if (std::abs(decimal - threshold) <= 2e-7 * std::abs(threshold)) return decimal <= threshold;
  return static_cast<float>(threshold) == static_cast<float>(std::nextafter(threshold, kInfinity));
}

class EnsembleFormulator {
 public:
  using Purpose = Formulation::Purpose;
  using Role = Formulation::Role;

  EnsembleFormulator(const Model& model, FormulationBuilder& builder)
      : model_(model),
        ensemble_(std::get<TreeEnsemble>(model.function)),
        builder_(builder),
        grid_(make_ensemble_grid(ensemble_, std::vector(model.output_count(), true), builder.box(),
                                 model.inputs.integers, model.inputs.indicator_groups)),
        output_range_{ensemble_.base_scores, ensemble_.base_scores},
        excesses_(model.output_count()) {}

  void add_axes(std::optional<double> margin) {
    for (GridAxis& axis : grid_.axes) {
      std::vector<std::size_t>& binaries = binaries_.emplace_back();
      if (axis.is_categorical() || axis.bin_count() < 2) continue;
      Vector normal(builder_.box().lo.size());
      normal[axis.feature] = 1.0;
      const double gap = axis.is_integer ? 0.0
                         : margin        ? *margin * get_width(axis)
                                         : compute_default_gap(normal, builder_);
      const auto [inner, outer] = remove_narrow_bins(gap, axis);
      for (std::size_t bin = 1; bin < axis.bin_count(); ++bin) {
        binaries.push_back(
            builder_.add_variable(Role::right, binary_count_++, 0, 1, VariableType::binary));
        if (bin == 1) continue;
        builder_.add_row(Purpose::route, {{{binaries[bin - 1], binaries[bin - 2]}, {1.0, -1.0}}},
                         -kInfinity, 0);
      }
      const Box& ends = margin ? inner : outer;
      add_bin_end_row(Purpose::gather, axis, ends.lo, -1);
      add_bin_end_row(Purpose::gather, axis, ends.hi, 1);
      if (ends.lo != inner.lo) add_bin_end_row(Purpose::clearance, axis, inner.lo, -1);
      if (ends.hi != inner.hi) add_bin_end_row(Purpose::clearance, axis, inner.hi, 1);
    }
  }

  void add_tree_rows(const AxisAlignedTree& tree) {
    leaves_.clear();
    splits_.clear();
    Cell cell;
    append_reachable_leaves(tree, get_root(tree), cell);
    AffineExpression sum;
    for (Leaf& leaf : leaves_) {
      leaf.variable = builder_.add_variable(Role::tree_leaf, leaf_count_++, 0, 1);
      sum.add_term(leaf.variable, 1.0);
    }
    builder_.add_row(Purpose::route, std::move(sum), 1, 1);
    std::set<std::pair<std::size_t, std::size_t>> boundaries;
    for (const Split& split : splits_) {
      const std::size_t a = grid_.axis_indices[tree.features[split.index]];
      if (grid_.axes[a].is_categorical()) {
        add_level_rows(tree, split, grid_.axes[a]);
        continue;
      }
      const std::size_t boundary = grid_.axes[a].count_left_bins(tree.thresholds[split.index]);
      if (leaves_.size() > kMaxLeavesForTightRows) {
        add_threshold_rows(a, boundary, split.first_leaf, split.last_leaf);
      } else if (boundaries.emplace(a, boundary).second) {
        add_threshold_rows(a, boundary, 0, leaves_.size());
      }
    }
    add_leaf_values(tree);
  }

  void add_outputs() {
    for (std::size_t k = 0; k < excesses_.size(); ++k) {
      builder_.add_output(output_range_.lo[k], output_range_.hi[k], true);
      AffineExpression row;
      const auto& [variables, coefficients] = excesses_[k].terms;
      for (std::size_t i = 0; i < variables.size(); ++i) {
        add_entry(row, coefficients[i] / builder_.get_output_width(k), variables[i]);
      }
      add_entry(row, -1, builder_.output(k));
      builder_.add_row(Purpose::output, std::move(row), 0, 0);
    }
  }

 private:
  // The bins [first, second) of each numeric axis that a path restricts, and the remaining levels
  // of each categorical one.
  using BinRanges = std::map<std::size_t, std::pair<std::size_t, std::size_t>>;
  struct Cell {
    BinRanges bins;
    std::map<std::size_t, Vector> levels;
  };
  struct Leaf {
    std::size_t index;
    BinRanges bins;
    std::size_t variable = 0;
  };
  // A split with reachable leaves on both sides; the indices are into `leaves_`.
  struct Split {
    std::size_t index, first_leaf, first_right_leaf, last_leaf;
  };

  double get_width(const GridAxis& axis) const {
    return builder_.box().hi[axis.feature] - builder_.box().lo[axis.feature];
  }
  double to_unit(const GridAxis& axis, double value) const {
    return (value - builder_.box().lo[axis.feature]) / get_width(axis);
  }
  std::pair<std::size_t, std::size_t> get_bins(const BinRanges& bins, std::size_t a) const {
    const auto found = bins.find(a);
    return found != bins.end() ? found->second
                               : std::pair(std::size_t{0}, grid_.axes[a].bin_count());
  }

  // Returns the ends of the remaining bins with a gap on both sides of each threshold, and with one
  // on its open side only. A side of the box is a variable's bound, which solvers meet exactly, so
  // the bin that holds it always remains.
  std::pair<Box, Box> remove_narrow_bins(double gap, GridAxis& axis) {
    const GridAxis all = axis;
    const auto is_closed_above = [&](std::size_t bin) {
      const double threshold = all.hi[bin];
      if (threshold - gap < all.lo.front()) return true;
      return threshold + gap <= all.hi.back() && is_left_side_closed(threshold);
    };
    Box inner, outer;
    axis.lo.clear();
    axis.hi.clear();
    for (std::size_t bin = 0, last = all.bin_count() - 1; bin <= last; ++bin) {
      const double lo = bin == 0 ? all.lo[0] : std::min(all.lo[bin] + gap, all.hi[last]);
      const double hi = bin == last ? all.hi[last] : std::max(all.hi[bin] - gap, all.lo[0]);
      const bool touches_side = (bin > 0 && hi <= all.lo[0]) || (bin < last && lo >= all.hi[last]);
      if (lo <= hi && !touches_side) {
        axis.lo.push_back(all.lo[bin]);
        axis.hi.push_back(all.hi[bin]);
        inner.lo.push_back(lo);
        inner.hi.push_back(hi);
        outer.lo.push_back(bin > 0 && is_closed_above(bin - 1) ? lo : all.lo[bin]);
        outer.hi.push_back(is_closed_above(bin) ? all.hi[bin] : hi);
      } else if (all.lo[bin] <= 0 && all.hi[bin] >= 0) {
        builder_.add_warning(format_string(
            "{} = 0 is excluded, because the splits around it are closer than solvers can resolve; "
            "optimize includes it",
            quote_string(model_.inputs.names[axis.feature])));
      }
    }
    return {std::move(inner), std::move(outer)};
  }

  // Adds sign * (the input - the selected bin's entry of `ends`) <= 0, in unit coordinates.
  void add_bin_end_row(Purpose purpose, const GridAxis& axis, VectorView ends, double sign) {
    AffineExpression excess{{}, -to_unit(axis, ends.front())};
    add_entry(excess, 1, builder_.input(axis.feature));
    for (std::size_t bin = 1; bin < ends.size(); ++bin) {
      add_entry(excess, (ends[bin - 1] - ends[bin]) / get_width(axis), binaries_.back()[bin - 1]);
    }
    excess.scale(sign);
    Formulation::Row& row = builder_.add_row(purpose, std::move(excess), -kInfinity, 0);
    if (purpose == Purpose::clearance) row.input = static_cast<std::int64_t>(axis.feature);
  }

  void append_reachable_leaves(const AxisAlignedTree& tree, AffineTree::Link link,
                               const Cell& cell) {
    if (AffineTree::is_leaf(link)) {
      leaves_.push_back({AffineTree::leaf_of(link), cell.bins});
      return;
    }
    const std::size_t a = grid_.axis_indices[tree.features[link]];
    const GridAxis& axis = grid_.axes[a];
    Split split{static_cast<std::size_t>(link), leaves_.size(), 0, 0};
    for (const bool is_left : {true, false}) {
      Cell child = cell;
      bool is_reachable = false;
      if (axis.is_categorical()) {
        Vector& levels = child.levels.try_emplace(a, axis.lo).first->second;
        std::erase_if(levels, [&](double level) {
          return is_left_level(tree, split.index, static_cast<std::size_t>(level)) != is_left;
        });
        is_reachable = !levels.empty();
      } else {
        auto& [first, last] = child.bins[a] = get_bins(cell.bins, a);
        const std::size_t middle =
            std::clamp(axis.count_left_bins(tree.thresholds[link]), first, last);
        (is_left ? last : first) = middle;
        is_reachable = first < last;
      }
      if (is_reachable)
        append_reachable_leaves(tree, (is_left ? tree.left : tree.right)[link], child);
      (is_left ? split.first_right_leaf : split.last_leaf) = leaves_.size();
    }
    if (split.first_leaf < split.first_right_leaf && split.first_right_leaf < split.last_leaf) {
      splits_.push_back(split);
    }
  }

  void add_threshold_rows(std::size_t a, std::size_t boundary, std::size_t first_leaf,
                          std::size_t last_leaf) {
    AffineExpression left, right;
    for (std::size_t i = first_leaf; i < last_leaf; ++i) {
      const auto [first, last] = get_bins(leaves_[i].bins, a);
      if (last <= boundary) left.add_term(leaves_[i].variable, 1.0);
      if (first >= boundary) right.add_term(leaves_[i].variable, 1.0);
    }
    left.add_term(binaries_[a][boundary - 1], 1.0);
    right.add_term(binaries_[a][boundary - 1], -1.0);
    builder_.add_row(Purpose::route, std::move(left), -kInfinity, 1);
    builder_.add_row(Purpose::route, std::move(right), -kInfinity, 0);
  }

  void add_level_rows(const AxisAlignedTree& tree, const Split& split, const GridAxis& axis) {
    AffineExpression left, right;
    for (std::size_t i = split.first_leaf; i < split.last_leaf; ++i) {
      (i < split.first_right_leaf ? left : right).add_term(leaves_[i].variable, 1.0);
    }
    for (std::size_t bin = 0; bin < axis.bin_count(); ++bin) {
      const std::size_t level = axis.get_level(bin);
      (is_left_level(tree, split.index, level) ? left : right).add_term(axis.feature + level, -1.0);
    }
    builder_.add_row(Purpose::route, std::move(left), -kInfinity, 0);
    builder_.add_row(Purpose::route, std::move(right), -kInfinity, 0);
  }

  // A linear term is its value at the end of its leaf where it is least, plus a multiple of a local
  // coordinate. That is the input's distance from this end, and 0 unless the leaf is selected.
  void add_leaf_values(const AxisAlignedTree& tree) {
    AffineExpression& excess = excesses_[tree.output];
    std::map<std::size_t, AffineExpression> input_sums;  // Of the leaves with a term on each axis.
    std::map<std::size_t, AffineExpression> leaf_sums;
    Vector min_values;
    double max_value = -kInfinity;
    for (const Leaf& leaf : leaves_) {
      AffineExpression value{{}, tree.leaf_values[leaf.index]};
      const TermRange terms = get_term_range(tree, leaf.index);
      for (std::size_t term = terms.first; term < terms.last; ++term) {
        value.add_term(grid_.axis_indices[tree.term_features[term]], tree.term_coefficients[term]);
      }
      value.combine_terms();
      double range = 0.0;
      for (std::size_t i = 0; i < value.term_count(); ++i) {
        const std::size_t a = value.terms.variables[i];
        const GridAxis& axis = grid_.axes[a];
        const double coefficient = value.terms.coefficients[i];
        const auto [first, last] = get_bins(leaf.bins, a);
        double start = axis.lo[first], end = axis.hi[last - 1];
        if (coefficient < 0) std::swap(start, end);
        value.constant += coefficient * start;
        if (start == end) continue;
        range += coefficient * (end - start);
        const std::size_t share = builder_.add_variable(Role::share, share_count_++, 0, 1);
        builder_.add_row(Purpose::region, {{{share, leaf.variable}, {1.0, -1.0}}}, -kInfinity, 0);
        excess.add_term(share, coefficient * (end - start));
        add_entry(input_sums[a], (end - start) / get_width(axis), share);
        input_sums[a].add_term(leaf.variable, to_unit(axis, start));
        leaf_sums[a].add_term(leaf.variable, 1.0);
      }
      min_values.push_back(value.constant);
      max_value = std::max(max_value, value.constant + range);
    }
    const double min_value = std::ranges::min(min_values);
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      excess.add_term(leaves_[i].variable, min_values[i] - min_value);
    }
    output_range_.lo[tree.output] += min_value;
    output_range_.hi[tree.output] += max_value;
    // The input equals its sum if one of those leaves is selected, and is in [0, 1] otherwise.
    for (auto& [a, difference] : input_sums) {
      difference.scale(-1.0);
      add_entry(difference, 1, builder_.input(grid_.axes[a].feature));
      leaf_sums[a].add_scaled(1.0, difference);
      add_combined_row(std::move(difference), 0, kInfinity);
      add_combined_row(std::move(leaf_sums[a]), -kInfinity, 1);
    }
  }

  void add_combined_row(AffineExpression expression, double lo, double hi) {
    expression.combine_terms();
    AffineExpression row{{}, expression.constant};
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      add_entry(row, expression.terms.coefficients[i], expression.terms.variables[i]);
    }
    builder_.add_row(Purpose::gather, std::move(row), lo, hi);
  }

  const Model& model_;
  const TreeEnsemble& ensemble_;
  FormulationBuilder& builder_;
  EnsembleGrid grid_;
  std::vector<std::vector<std::size_t>> binaries_;  // Entry i of an axis is 1 beyond its bin i.
  Box output_range_;
  std::vector<AffineExpression> excesses_;  // Each output minus the lower end of its range.
  std::vector<Leaf> leaves_;                // Of the current tree, from left to right.
  std::vector<Split> splits_;
  std::int64_t binary_count_ = 0;
  std::int64_t leaf_count_ = 0;
  std::int64_t share_count_ = 0;
};

}  // namespace

void add_tree_ensemble(const Model& model, const SearchSpace& space, std::optional<double> margin,
                       FormulationBuilder& builder, Monitor& monitor) {
  EnsembleFormulator formulator(model, builder);
  formulator.add_axes(margin);
  for (const AxisAlignedTree& tree : std::get<TreeEnsemble>(model.function).trees) {
    monitor.check_cancellation();
    formulator.add_tree_rows(tree);
  }
  formulator.add_outputs();
  builder.add_input_rows(Formulation::Purpose::domain, to_unit_coordinates(space.cuts, space.box));
}

}  // namespace difftree::detail

#pragma once

#include <utility>
#include <vector>

#include "training/screening/column_view.hpp"

namespace difftree::detail {

/// A shallow k-d tree over the rows of X, in standardised distance. Its leaves are called cells.
class NeighborIndex {
 public:
  /// Keeps a view of X. Each cell gets at least `min_rows_per_input` * (dimension() + 1) rows,
  /// unless there is only one.
  NeighborIndex(MatrixView X, RowSpan rows, std::size_t min_rows_per_input);

  /// The number of inputs that vary.
  std::size_t dimension() const { return inputs_.size(); }
  std::size_t cell_count() const { return cell_boxes_.size(); }
  /// All rows, cell after cell.
  RowSpan rows() const { return rows_; }
  RowSpan get_cell_rows(std::size_t cell_index) const;

  double get_coordinate(std::size_t row, std::size_t axis) const {
    return X_(row, inputs_[axis]) * inverse_scales_[axis];
  }

  /// The `count` rows nearest to `row`, nearest first, without `row` itself. On a large table only
  /// the nearest cells are searched, so the result is approximate.
  std::vector<std::size_t> find_neighbors(std::size_t row, std::size_t count) const;

 private:
  // A coordinate and its row. The row breaks ties, which keeps the cells balanced.
  using SplitKey = std::pair<double, std::size_t>;
  struct Split {
    std::size_t axis = 0;
    SplitKey threshold;
  };

  void select_inputs(RowSpan rows);
  std::size_t find_widest_axis(RowSpan rows) const;
  // Fills the subtree of `splits` (a complete binary tree in breadth-first order) at `node`.
  void choose_splits(std::span<std::size_t> rows, std::size_t node, const Box& box,
                     std::vector<Split>& splits);
  void assign_cells(RowSpan rows, const std::vector<Split>& splits);

  MatrixView X_;
  std::vector<std::size_t> inputs_;
  Vector inverse_scales_;
  std::vector<std::size_t> rows_;
  std::vector<std::size_t> cell_ends_;  // Offsets into rows_.
  std::vector<Box> cell_boxes_;
};

}  // namespace difftree::detail

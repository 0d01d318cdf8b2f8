#include "training/screening/neighbor_index.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

// These bound the cost per row of building the index, and the cost of one search.
constexpr std::size_t kMaxSplitSampleSize = 8'192;
constexpr std::size_t kMaxSearchedRowCount = 16'384;
constexpr std::size_t kMinCellSize = 16;

using KeyedIndex = std::pair<double, std::size_t>;

}  // namespace

NeighborIndex::NeighborIndex(MatrixView X, RowSpan rows, std::size_t min_rows_per_input) : X_(X) {
  select_inputs(rows);
  std::vector<std::size_t> sample = sample_rows(rows, kMaxSplitSampleSize);
  const std::size_t min_cell_size = std::max(kMinCellSize, min_rows_per_input * (dimension() + 1));
  const std::size_t max_cell_count = dimension() > 0 ? sample.size() / min_cell_size : 1;
  std::vector<Split> splits(std::bit_floor(std::max<std::size_t>(max_cell_count, 1)) - 1);
  choose_splits(sample, 0, {Vector(dimension(), -kInfinity), Vector(dimension(), kInfinity)},
                splits);
  assign_cells(rows, splits);
}

void NeighborIndex::select_inputs(RowSpan rows) {
  const MatrixView X = X_;
  const std::size_t p = X.cols();
  Vector sums(p), square_sums(p);
  for (const std::size_t row : rows) {
    for (std::size_t j = 0; j < p; ++j) {
      const double offset = X(row, j) - X(rows[0], j);
      sums[j] += offset;
      square_sums[j] += square(offset);
    }
  }
  for (std::size_t j = 0; j < p; ++j) {
    const double scale = std::sqrt(square_sums[j] / rows.size() - square(sums[j] / rows.size()));
    if (std::isfinite(scale) && scale > 8 * kEpsilon * std::abs(X(rows[0], j))) {
      inputs_.push_back(j);
      inverse_scales_.push_back(1 / scale);
    }
  }
}

RowSpan NeighborIndex::get_cell_rows(std::size_t cell_index) const {
  const std::size_t first = cell_index == 0 ? 0 : cell_ends_[cell_index - 1];
  return rows().subspan(first, cell_ends_[cell_index] - first);
}

std::size_t NeighborIndex::find_widest_axis(RowSpan rows) const {
  const std::size_t stride = (rows.size() / 32) | 1;
  KeyedIndex widest{-1.0, 0};
  for (std::size_t axis = 0; axis < dimension(); ++axis) {
    double sum = 0.0, square_sum = 0.0, count = 0.0;
    for (std::size_t i = 0; i < rows.size(); i += stride, ++count) {
      const double offset = get_coordinate(rows[i], axis) - get_coordinate(rows[0], axis);
      sum += offset;
      square_sum += square(offset);
    }
    widest = std::max(widest, {square_sum - square(sum) / count, axis});
  }
  return widest.second;
}

void NeighborIndex::choose_splits(std::span<std::size_t> rows, std::size_t node, const Box& box,
                                  std::vector<Split>& splits) {
  if (node >= splits.size()) {
    cell_boxes_.push_back(box);
    return;
  }
  const std::size_t axis = find_widest_axis(rows), middle = rows.size() / 2;
  std::vector<SplitKey> keys(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) keys[i] = {get_coordinate(rows[i], axis), rows[i]};
  std::ranges::nth_element(keys, keys.begin() + static_cast<std::ptrdiff_t>(middle));
  std::ranges::transform(keys, rows.begin(), &SplitKey::second);
  splits[node] = {axis, keys[middle]};
  Box lower_box = box, upper_box = box;
  lower_box.hi[axis] = upper_box.lo[axis] = keys[middle].first;
  choose_splits(rows.first(middle), 2 * node + 1, lower_box, splits);
  choose_splits(rows.subspan(middle), 2 * node + 2, upper_box, splits);
}

void NeighborIndex::assign_cells(RowSpan rows, const std::vector<Split>& splits) {
  // The rows of a block descend the tree together, so that their comparisons overlap.
  constexpr std::size_t kBlockSize = 64;
  std::vector<std::uint16_t> nodes(rows.size());
  for (std::size_t first = 0; first < rows.size(); first += kBlockSize) {
    while (nodes[first] < splits.size()) {
      for (std::size_t i = first; i < std::min(first + kBlockSize, rows.size()); ++i) {
        const auto& [axis, threshold] = splits[nodes[i]];
        const double coordinate = get_coordinate(rows[i], axis);
        int is_upper = coordinate > threshold.first ? 1 : 0;
        if (coordinate == threshold.first) is_upper = rows[i] >= threshold.second ? 1 : 0;
        nodes[i] = static_cast<std::uint16_t>(2 * nodes[i] + 1 + is_upper);
      }
    }
  }
  // A counting sort, in which cell_ends_ advances from the start of each cell to its end.
  cell_ends_.assign(cell_count(), 0);
  for (const std::size_t node : nodes) ++cell_ends_[node - splits.size()];
  std::exclusive_scan(cell_ends_.begin(), cell_ends_.end(), cell_ends_.begin(), std::size_t{0});
  rows_.resize(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows_[cell_ends_[nodes[i] - splits.size()]++] = rows[i];
}

std::vector<std::size_t> NeighborIndex::find_neighbors(std::size_t row, std::size_t count) const {
  Vector point(dimension());
  for (std::size_t axis = 0; axis < dimension(); ++axis) point[axis] = get_coordinate(row, axis);
  std::vector<KeyedIndex> cells(cell_count()), nearest;
  for (std::size_t cell = 0; cell < cell_count(); ++cell) {
    const Box& box = cell_boxes_[cell];
    cells[cell].second = cell;
    for (std::size_t axis = 0; axis < dimension(); ++axis) {
      cells[cell].first +=
          square(point[axis] - std::clamp(point[axis], box.lo[axis], box.hi[axis]));
    }
  }
  std::ranges::sort(cells);

  double max_distance = kInfinity;  // Squared, like the others.
  std::size_t searched_count = 0;
  for (const auto& [cell_distance, cell] : cells) {
    if (cell_distance > max_distance || searched_count > kMaxSearchedRowCount) break;
    for (const std::size_t other_row : get_cell_rows(cell)) {
      double distance = 0.0;
      for (std::size_t axis = 0; axis < dimension(); ++axis) {
        distance += square(get_coordinate(other_row, axis) - point[axis]);
      }
      if (distance <= max_distance && other_row != row) nearest.emplace_back(distance, other_row);
    }
    searched_count += get_cell_rows(cell).size();
    if (nearest.size() < count) continue;
    std::ranges::nth_element(nearest, nearest.begin() + static_cast<std::ptrdiff_t>(count - 1));
    nearest.resize(count);
    max_distance = nearest.back().first;
  }
  std::ranges::sort(nearest);
  std::vector<std::size_t> neighbors(nearest.size());
  std::ranges::transform(nearest, neighbors.begin(), &KeyedIndex::second);
  return neighbors;
}

}  // namespace difftree::detail

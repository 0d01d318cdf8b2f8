#include "training/network/gauss_newton.hpp"

#include <algorithm>
#include <functional>

namespace difftree::detail {
namespace {

// Lanes formed at a time. The value panel stays in the first-level cache.
constexpr std::size_t kUnitPanel = 128;
constexpr std::size_t kValuePanel = 24;
// Small enough that one hidden layer gives a tile to each of several threads.
constexpr std::size_t kMaxTileValueCount = 10 * kValuePanel;
constexpr std::size_t kDifferenceColumnCount = 4 * kValuePanel;
// The adjoints that are stored at a time, in lanes.
constexpr std::size_t kMaxGroupLaneCount = 4'096;

LanePair make_lane_pair(std::size_t first, std::size_t second) {
  return {static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(second)};
}

bool reads_value(const Net::Layer& layer, std::size_t value) {
  return value >= layer.first_source && value < layer.first_source + layer.sources;
}

std::size_t get_weight_index(const Net::Layer& layer, std::size_t unit, std::size_t source) {
  return layer.first_weight + (unit - layer.first_unit) * layer.sources + source -
         layer.first_source;
}

// Splits `pairs` into nearly equal parts of at most `max_count`, in whole tiles of the kernel.
std::vector<std::vector<LanePair>> split_pairs(std::span<const LanePair> pairs,
                                               std::size_t max_count) {
  const std::size_t part_count = (pairs.size() + max_count - 1) / max_count;
  const std::size_t step = (pairs.size() + 4 * part_count - 1) / (4 * part_count) * 4;
  std::vector<std::vector<LanePair>> parts;
  for (std::size_t first = 0; first < pairs.size(); first += step) {
    const auto part = pairs.subspan(first, std::min(step, pairs.size() - first));
    parts.emplace_back(part.begin(), part.end());
  }
  return parts;
}

}  // namespace

GaussNewtonSum::GaussNewtonSum(const Net& net, Monitor& monitor)
    : net_(net), monitor_(monitor), workspaces_(monitor.threads()) {
  for (const Net::Layer& later : net.layers()) {
    for (std::size_t w = 0; w < later.units * later.sources; ++w) {
      weights_.push_back(make_lane_pair(later.first_unit + w / later.sources,
                                        later.first_source + w % later.sources));
    }
    for (const Net::Layer* earlier = net.layers().data(); earlier <= &later; ++earlier) {
      if (later.units > 0 && earlier->units > 0) add_tiles(later, *earlier);
    }
  }
  std::ranges::stable_sort(tiles_, std::greater(),
                           [](const Tile& tile) { return tile.units.size() * tile.values.size(); });
}

void GaussNewtonSum::add_tiles(const Net::Layer& later, const Net::Layer& earlier) {
  std::vector<LanePair> units, values;
  for (std::size_t u = later.first_unit; u < later.first_unit + later.units; ++u) {
    // Two outputs share no weights of the last layer.
    const std::size_t first = &earlier == &net_.output_layer() ? u : earlier.first_unit;
    for (std::size_t v = first; v <= u && v < earlier.first_unit + earlier.units; ++v)
      units.push_back(make_lane_pair(u, v));
  }
  for (std::size_t i = later.first_source; reads_value(later, i); ++i) {
    for (std::size_t j = earlier.first_source; j <= i && reads_value(earlier, j); ++j)
      values.push_back(make_lane_pair(i, j));
  }
  for (const auto& unit_part : split_pairs(units, kUnitPanel)) {
    for (const auto& value_part : split_pairs(values, kMaxTileValueCount))
      tiles_.push_back({&later, &earlier, unit_part, value_part});
  }
}

void GaussNewtonSum::add_to(Matrix& matrix, double factor, VectorView weights,
                            std::span<const Batch* const> batches) {
  if (batches.empty()) return;
  const std::size_t sides = batches[0]->sides, set_count = sides * net_.outputs();
  const std::size_t max_group_size =
      std::max<std::size_t>(kMaxGroupLaneCount / (set_count * net_.value_count()), 2);
  while (!batches.empty()) {
    const auto group = batches.first(std::min(batches.size(), max_group_size));
    batches = batches.subspan(group.size());
    while (passes_.size() < group.size()) passes_.emplace_back(net_);
    const double lane_work = static_cast<double>(group.size() * group[0]->length);
    const auto differentiate_batch = [&](std::size_t b, std::size_t) {
      passes_[b].set_weights(weights);
      passes_[b].propagate(*group[b]);
      for (std::size_t set = 0; set < set_count; ++set)
        passes_[b].differentiate(*group[b], set / sides, set % sides, set);
    };
    run_batch_tasks(group.size(), lane_work * (set_count + sides) * weights.size(), monitor_,
                    differentiate_batch);
    const auto add_entries = [&](std::size_t task, std::size_t worker) {
      if (sides == 1) {
        add_tile_entries(tiles_[task], group, factor, workspaces_[worker], matrix);
      } else {
        add_difference_columns(task * kDifferenceColumnCount, group, factor, workspaces_[worker],
                               matrix);
      }
    };
    const std::size_t panel_count =
        (weights.size() + kDifferenceColumnCount - 1) / kDifferenceColumnCount;
    run_batch_tasks(sides == 1 ? tiles_.size() : panel_count, lane_work * matrix.size() / 2,
                    monitor_, add_entries);
  }
}

void GaussNewtonSum::add_tile_entries(const Tile& tile, std::span<const Batch* const> batches,
                                      double factor, Workspace& workspace, Matrix& matrix) {
  auto& [unit_panel, value_panel, sums] = workspace;
  const std::size_t unit_count = tile.units.size(), stride = tile.values.size();
  unit_panel.resize(std::max(unit_panel.size(), unit_count));
  value_panel.resize(kValuePanel);
  sums.assign(unit_count * stride, 0.0F);
  for (std::size_t b = 0; b < batches.size(); ++b) {
    Pass& pass = passes_[b];
    const std::size_t length = batches[b]->length;
    kernels_.multiply_pairs(pass.adjoints(), pass.adjoints(), net_.outputs(), net_.value_count(),
                            tile.units.data(), unit_panel.data(), unit_count, length);
    for (std::size_t v = 0; v < stride; v += kValuePanel) {
      const std::size_t value_count = std::min(kValuePanel, stride - v);
      kernels_.multiply_pairs(pass.values(), pass.values(), 1, 0, &tile.values[v],
                              value_panel.data(), value_count, length);
      kernels_.add_products(unit_panel.data(), unit_count, value_panel.data(), value_count, length,
                            &sums[v], stride);
    }
  }
  const Net::Layer later = *tile.later, earlier = *tile.earlier;
  const float* sum = sums.data();
  for (const auto [u, v] : tile.units) {
    for (const auto [i, j] : tile.values) {
      const double entry = factor * *sum++;
      matrix(get_weight_index(later, u, i), get_weight_index(earlier, v, j)) += entry;
      if (u != v && i != j && reads_value(earlier, i))
        matrix(get_weight_index(later, u, j), get_weight_index(earlier, v, i)) += entry;
    }
  }
}

// A row of J is here the sum of two products, so it has to be formed.
void GaussNewtonSum::add_difference_columns(std::size_t first,
                                            std::span<const Batch* const> batches, double factor,
                                            Workspace& workspace, Matrix& matrix) {
  const std::size_t row_count = weights_.size() - first;
  const std::size_t column_count = std::min(kDifferenceColumnCount, row_count);
  std::vector<Lane>& jacobian = workspace.unit_panel;
  jacobian.resize(std::max(jacobian.size(), row_count));
  workspace.sums.assign(row_count * column_count, 0.0F);
  for (std::size_t b = 0; b < batches.size(); ++b) {
    for (std::size_t k = 0; k < net_.outputs(); ++k) {
      kernels_.multiply_pairs(passes_[b].adjoints(2 * k), passes_[b].values(), 2,
                              net_.value_count(), &weights_[first], jacobian.data(), row_count,
                              batches[b]->length);
      for (std::size_t c = 0; c < column_count; c += kValuePanel) {
        kernels_.add_products(&jacobian[c], row_count - c, &jacobian[c],
                              std::min(kValuePanel, column_count - c), batches[b]->length,
                              &workspace.sums[c * column_count + c], column_count);
      }
    }
  }
  for (std::size_t i = 0; i < row_count; ++i) {
    for (std::size_t j = 0; j < std::min(i + 1, column_count); ++j)
      matrix(first + i, first + j) += factor * workspace.sums[i * column_count + j];
  }
}

}  // namespace difftree::detail

#pragma once

#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "training/network/pass.hpp"

namespace difftree::detail {

/// Sums J^T J over batches, for networks of one shape, without forming J. The entry for weights
/// (u, i) and (v, j), from values i and j into units u and v, is the sum over rows of
/// (sum_k d_ku d_kv) (a_i a_j), with adjoints d of output k and values a. Each factor is symmetric,
/// which halves the work again, and the cost is almost independent of the output count.
class GaussNewtonSum {
 public:
  /// Keeps references to both.
  GaussNewtonSum(const Net& net, Monitor& monitor);

  /// Adds `factor` times the sum over `batches`, which have the same number of sides, to the lower
  /// triangle of `matrix`. The threads share out its entries, so their count has no effect.
  void add_to(Matrix& matrix, double factor, VectorView weights,
              std::span<const Batch* const> batches);

 private:
  /// Some of the entries between the weights of two layers.
  struct Tile {
    const Net::Layer* later;
    const Net::Layer* earlier;
    std::vector<LanePair> units;
    std::vector<LanePair> values;
  };
  struct Workspace {
    std::vector<Lane> unit_panel;
    std::vector<Lane> value_panel;
    std::vector<float> sums;
  };

  void add_tiles(const Net::Layer& later, const Net::Layer& earlier);
  void add_tile_entries(const Tile& tile, std::span<const Batch* const> batches, double factor,
                        Workspace& workspace, Matrix& matrix);
  void add_difference_columns(std::size_t first, std::span<const Batch* const> batches,
                              double factor, Workspace& workspace, Matrix& matrix);

  const LaneKernels& kernels_ = kernels<LaneKernels>();
  const Net& net_;
  Monitor& monitor_;
  std::vector<Tile> tiles_;        ///< The largest first.
  std::vector<LanePair> weights_;  ///< The unit and the source of each weight.
  std::vector<Pass> passes_;       ///< One for each batch of a group.
  std::vector<Workspace> workspaces_;
};

}  // namespace difftree::detail

#pragma once

// What the stages of a soft tree's forward and backward passes share. They work on one pack of
// rows at a time, which keeps a tree's intermediate values in the first-level cache.
//
// The stages are not inlined: in one large function the compiler spills their accumulators.

#include "kernels/soft_training.hpp"
#include "kernels/targets/float_math.hpp"
#include "kernels/targets/float_pack.hpp"

namespace difftree::detail {
namespace {

// The slopes' gradients are summed over a tile of packs before their lanes are added up. A row
// of a tile has one spare pack, so that rows fall into different cache sets.
constexpr std::size_t kTilePacks = 16;
constexpr std::size_t kTileStride = kTilePacks + 1;

constexpr float kMinPathProbability = 1e-25F;

inline std::size_t pad_to_lanes(std::size_t count) { return (count / kMaxLanes + 1) * kMaxLanes; }

inline FloatPack load_column(const float* rows, std::size_t index) {
  return FloatPack::load(rows + index * kRowsInBlock);
}

/// The workspace, for L leaves, q inputs and m outputs. A FloatPack holds one value for each row.
struct Workspace {
  FloatPack* forms;               ///< (spread_row): the splits' W x + b, then the leaves' means.
  FloatPack* path_probabilities;  ///< (2 L): node i's probability at i + 1; then the loss's slope
                                  ///< in its log.
  FloatPack* likelihood;          ///< (1): the sum of `terms`.
  FloatPack* terms;               ///< (L): the leaves' terms of the likelihood.
  FloatPack* whitened_residuals;  ///< (m, L): whitened residuals.
  FloatPack* errors;              ///< (m): the mixture's mean less the target.
  Floats* sums;                   ///< (offsets): the offsets' gradients so far.
  Floats* error_sums;             ///< (2, m): as in SoftTrainingKernels::gradient.
  FloatPack* form_tile;           ///< (sloped_rows, kTileStride): the loss's slope in each form.
  float* leaf_values;             ///< (m, L): scaled 1 / s, or class probabilities.
  float* log_peaks;               ///< (L): beta log2(a leaf's peak density), without the 2 pi.
  // Only with derivatives; see soft_slopes.hpp.
  FloatPack* leaf_probability_tile;  ///< (L, kTileStride)
  /// (m, padded(splits), kTileStride): the mean's slope in each split's form.
  FloatPack* split_tile;
  FloatPack* subtree_errors;  ///< (2 L): what the leaves below each node add to one output's error.
  FloatPack* log_rates;       ///< (2 L)
  FloatPack* curvature_adjoints;  ///< (splits): the term's slope in each split's form, at a
                                  ///< constant `path_probabilities`.
  float* mismatch;                ///< (kTilePacks, m q, kRowsInBlock)
  std::size_t size = 0;

  /// With a null `memory`, it only finds the size.
  Workspace(const SoftLayout& layout, bool with_slopes, float* memory) {
    const auto allocate_floats = [&](std::size_t count) {
      float* start = memory == nullptr ? nullptr : memory + size;
      size += pad_to_lanes(count);
      return start;
    };
    const auto allocate_packs = [&](std::size_t count) {
      return reinterpret_cast<FloatPack*>(allocate_floats(count * kPackLanes));
    };
    const auto allocate_vectors = [&](std::size_t count) {
      return reinterpret_cast<Floats*>(allocate_floats(count * kFloatLanes));
    };
    const std::size_t leaves = layout.leaves, m = layout.outputs;
    forms = allocate_packs(layout.spread_row);
    path_probabilities = allocate_packs(2 * leaves);
    likelihood = allocate_packs(1);
    terms = allocate_packs(leaves);
    whitened_residuals = allocate_packs(layout.categorical ? 0 : m * leaves);
    errors = allocate_packs(m);
    sums = allocate_vectors(layout.offsets);
    error_sums = allocate_vectors(2 * m);
    form_tile = allocate_packs(layout.sloped_rows * kTileStride);
    leaf_probability_tile = allocate_packs(with_slopes ? pad_to_lanes(leaves) * kTileStride : 0);
    split_tile = allocate_packs(with_slopes ? m * pad_to_lanes(layout.splits) * kTileStride : 0);
    subtree_errors = allocate_packs(with_slopes ? 2 * leaves : 0);
    log_rates = allocate_packs(with_slopes ? 2 * leaves : 0);
    curvature_adjoints = allocate_packs(with_slopes ? layout.splits : 0);
    mismatch = allocate_floats(with_slopes ? kTilePacks * m * layout.inputs * kRowsInBlock : 0);
    leaf_values = allocate_floats(m * leaves);
    log_peaks = allocate_floats(leaves);
  }
};

struct Pass {
  SoftLayout layout;
  SoftBatch batch;
  Workspace work;
  const float* offsets;
  const float* slopes;

  Pass(const SoftLayout& shape, const float* parameters, const SoftBatch& rows, float* memory)
      : layout(shape),
        batch(rows),
        work(shape, rows.slope_weights != nullptr, memory),
        offsets(parameters),
        slopes(parameters + shape.offsets) {}

  std::size_t pack_count() const { return batch.block_count * (kRowsInBlock / kPackLanes); }
  /// Where the columns of one pack of rows start.
  const float* get_rows(std::size_t pack) const {
    const std::size_t first = pack * kPackLanes, block = batch.block_indices[first / kRowsInBlock];
    return batch.blocks + block * batch.columns * kRowsInBlock + first % kRowsInBlock;
  }
  const float* get_targets(const float* rows) const {
    return rows + (layout.inputs + 1) * kRowsInBlock;
  }
};

}  // namespace
}  // namespace difftree::detail

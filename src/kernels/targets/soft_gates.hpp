#pragma once

// The linear forms of a soft tree, and the probabilities of reaching its leaves.

#include "kernels/targets/soft_pass.hpp"

namespace difftree::detail {
namespace {

// Enough independent sums to hide the latency of a multiply-add.
constexpr std::size_t kFormsPerTile = kPackVectors == 1 ? 16 : 4;
constexpr float kMaxGateExponent = 60.0F;

[[gnu::noinline]] inline void forward_forms(const Pass& pass, const float* rows) {
  const std::size_t count = pass.layout.sloped_rows, q = pass.layout.inputs;
  const float *offsets = pass.offsets, *all_slopes = pass.slopes;
  FloatPack* forms = pass.work.forms;
  for (std::size_t first = 0; first < count; first += kFormsPerTile) {
    FloatPack sums[kFormsPerTile];
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kFormsPerTile; ++i) sums[i] = FloatPack(offsets[first + i]);
    for (std::size_t j = 0; j < q; ++j) {
      const float* slopes = all_slopes + j * count + first;
      const FloatPack x = load_column(rows, j);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kFormsPerTile; ++i) {
        sums[i] = fma(FloatPack(slopes[i]), x, sums[i]);
      }
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kFormsPerTile; ++i) forms[first + i] = sums[i];
  }
}

// The forms whose products with up to kTileColumns columns are summed in registers.
constexpr std::size_t kFormsPerProduct = 4;

/// Adds to out[j * out_stride + i], for i < kFloatLanes and j < kColumns, the sum over a tile's
/// rows of tile row i times column first_column + j of `rows`.
template <std::size_t kColumns>
[[gnu::noinline]] void add_column_products(const FloatPack* tile, const float* const* rows,
                                           std::size_t pack_count, std::size_t first_column,
                                           float* out, std::size_t out_stride) {
  Floats totals[kColumns][kFloatLanes];
  for (std::size_t first = 0; first < kFloatLanes; first += kFormsPerProduct) {
    Floats sums[kColumns * kFormsPerProduct];
#pragma GCC unroll 16
    for (Floats& sum : sums) sum = Floats(0.0F);
    for (std::size_t p = 0; p < pack_count; ++p) {
      const float* columns = rows[p] + first_column * kRowsInBlock;
#pragma GCC unroll 1
      for (std::size_t v = 0; v < kPackVectors; ++v) {
        Floats x[kColumns];
#pragma GCC unroll 4
        for (std::size_t j = 0; j < kColumns; ++j) {
          x[j] = in_register(Floats::load_unaligned(columns + j * kRowsInBlock + v * kFloatLanes));
        }
#pragma GCC unroll 4
        for (std::size_t i = 0; i < kFormsPerProduct; ++i) {
          const Floats value = in_register(tile[(first + i) * kTileStride + p].vectors[v]);
#pragma GCC unroll 4
          for (std::size_t j = 0; j < kColumns; ++j) {
            sums[i * kColumns + j] = xsimd::fma(value, x[j], sums[i * kColumns + j]);
          }
        }
      }
    }
#pragma GCC unroll 16
    for (std::size_t s = 0; s < kColumns * kFormsPerProduct; ++s) {
      totals[s % kColumns][first + s / kColumns] = sums[s];
    }
  }
  for (std::size_t j = 0; j < kColumns; ++j, out += out_stride) {
    (Floats::load_unaligned(out) + sum_lanes(totals[j])).store_unaligned(out);
  }
}

/// The same for i < count rounded up, and j < column_count.
inline void add_tile_products(const FloatPack* tile, std::size_t count, const float* const* rows,
                              std::size_t pack_count, std::size_t first_column,
                              std::size_t column_count, float* out, std::size_t out_stride) {
  constexpr decltype(&add_column_products<1>) kByWidth[] = {
      add_column_products<1>, add_column_products<2>, add_column_products<3>,
      add_column_products<kTileColumns>};
  for (std::size_t first = 0; first < count; first += kFloatLanes) {
    for (std::size_t j = 0, width = 0; j < column_count; j += width) {
      // A single column has too few sums to hide the latency, so the last two groups are balanced.
      const std::size_t remaining = column_count - j;
      width =
          remaining <= kTileColumns ? remaining : kTileColumns - (remaining == kTileColumns + 1);
      kByWidth[width - 1](tile + first * kTileStride, rows, pack_count, first_column + j,
                          out + j * out_stride + first, out_stride);
    }
  }
}

/// Fills `path_probabilities`, and leaves each split's left gate in place of its form.
template <bool kTied>
[[gnu::noinline]] void forward_gates(const Pass& pass) {
  FloatPack *left = pass.work.forms, *path_probabilities = pass.work.path_probabilities;
  const std::size_t depth = pass.layout.depth;
  path_probabilities[1] = 1.0F;
  for (std::size_t level = 0, node = 1; level < depth; ++level) {
    const float gamma = pass.batch.gammas[level] * kLog2E;
    FloatPack odds, gate;
    const auto compute_gate = [&](std::size_t s) {
      odds = compute_exp2(min(max(left[s] * gamma, -kMaxGateExponent), kMaxGateExponent));
      left[s] = gate = 1.0F / (odds + 1.0F);
    };
    if constexpr (kTied) compute_gate(level);
    for (const std::size_t end = 2 * node; node < end; ++node) {
      if constexpr (!kTied) compute_gate(node - 1);
      const FloatPack to_left = path_probabilities[node] * gate;
      path_probabilities[2 * node] = to_left;
      path_probabilities[2 * node + 1] = to_left * odds;
    }
  }
}

/// Backpropagates the derivatives with respect to the leaves' log-probabilities to the splits, for
/// pack v of the tile.
template <bool kTied>
[[gnu::noinline]] void backward_gates(const Pass& pass, std::size_t v) {
  const FloatPack* left = pass.work.forms;
  FloatPack *adjoint = pass.work.path_probabilities, *tile = pass.work.form_tile + v;
  Floats* sums = pass.work.sums;
  for (std::size_t level = pass.layout.depth; level-- > 0;) {
    const FloatPack gamma(pass.batch.gammas[level]);
    const auto record = [&](std::size_t s, const FloatPack& on_left, const FloatPack& on_both) {
      const FloatPack slope = gamma * fms(on_both, left[s], on_left);
      tile[s * kTileStride] = slope;
      sums[s] += slope.sum_vectors();
    };
    FloatPack all_left(0.0F), all_both(0.0F);
    for (std::size_t node = std::size_t{1} << level, end = 2 * node; node < end; ++node) {
      const FloatPack on_left = adjoint[2 * node], on_both = on_left + adjoint[2 * node + 1];
      adjoint[node] = on_both;
      if constexpr (kTied) {
        all_left += on_left;
        all_both += on_both;
      } else {
        record(node - 1, on_left, on_both);
      }
    }
    if constexpr (kTied) record(level, all_left, all_both);
  }
}

}  // namespace
}  // namespace difftree::detail

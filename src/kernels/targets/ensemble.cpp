#include "kernels/ensemble.hpp"

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

using Bins = xsimd::batch<std::int16_t>;
constexpr std::size_t kBinVectorCount = 4;
static_assert(kBinnedRowMultiple % (kBinVectorCount * Bins::size) == 0);

// Each lane holds the first leaf that its row can still reach. In preorder, a row is at a split
// exactly if that leaf is the first of the split's subtree.
void route_binned_rows(const BinnedSplit* splits, std::size_t split_count, const std::int16_t* bins,
                       std::size_t row_count, std::int16_t* leaves) {
  for (std::size_t row = 0; row < row_count; row += kBinVectorCount * Bins::size) {
    Bins current[kBinVectorCount] = {Bins(0), Bins(0), Bins(0), Bins(0)};
    for (const BinnedSplit* split = splits; split != splits + split_count; ++split) {
      const std::int16_t* column = bins + split->column * row_count + row;
      const Bins max_left_bin(split->max_left_bin), first_leaf(split->first_leaf);
      const Bins first_right_leaf(split->first_right_leaf);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kBinVectorCount; ++v) {
        const auto is_right = Bins::load_unaligned(column + v * Bins::size) > max_left_bin;
        current[v] =
            xsimd::select(is_right & (current[v] == first_leaf), first_right_leaf, current[v]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kBinVectorCount; ++v) {
      current[v].store_unaligned(leaves + row + v * Bins::size);
    }
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(EnsembleKernels, route_binned_rows, 16 * Bins::size)

}  // namespace difftree::detail

#pragma once

// The recursive factorisation and inversion behind the Cholesky factors of both precisions.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <type_traits>

#include "base/parallel.hpp"
#include "kernels/products.hpp"

namespace difftree::detail {

/// A square row-major matrix.
template <class Real>
struct SquareView {
  Real* data;
  std::size_t size;

  Real& operator()(std::size_t row, std::size_t column) const { return data[row * size + column]; }
};

/// With a monitor, large products run on its threads; the results are the same.
template <class Real>
class TriangularBlocks {
 public:
  /// A multiple of the vector width of every instruction set.
  static constexpr std::size_t kColumnMultiple = 64 / sizeof(Real);

  static std::size_t round_up_columns(std::size_t count) {
    return (count + kColumnMultiple - 1) / kColumnMultiple * kColumnMultiple;
  }

  explicit TriangularBlocks(Monitor* monitor) : monitor_(monitor) {}

  /// Overwrites rows [from, to) of an upper triangle with those of L^T, given that the earlier rows
  /// have been eliminated from them. Entries below the diagonal become unspecified.
  bool factorize_rows(SquareView<Real> A, std::size_t from, std::size_t to) const {
    const std::size_t n = A.size;
    if (to == from + 1) {
      if (!(A(from, from) > 0) || !std::isfinite(A(from, from))) return false;
      A(from, from) = std::sqrt(A(from, from));
      scale_entries(&A(from, from) + 1, n - to, 1 / A(from, from));
      return true;
    }
    const std::size_t middle = from + std::bit_floor(to - from - 1);
    if (!factorize_rows(A, from, middle)) return false;
    for (std::size_t first = from; first < middle; first += kChunkLength) {
      const std::size_t length = std::min(kChunkLength, middle - first);
      const auto update_panel = [&](std::size_t panel, std::size_t) {
        const std::size_t top = middle + panel * kPanelRowCount;
        const std::size_t left = n - std::min(n, round_up_columns(n - top));
        products_.subtract_product(&A(first, top), 1, n, &A(first, left), &A(top, left), n,
                                   std::min(kPanelRowCount, to - top), n - left, length);
      };
      run_tasks((to - middle + kPanelRowCount - 1) / kPanelRowCount,
                (to - middle) * (n - middle) * length, update_panel);
    }
    return factorize_rows(A, middle, to);
  }

  /// Overwrites a zero matrix with L^-1. `factor` holds L, or L^T if `is_transposed`.
  void invert(SquareView<const Real> factor, bool is_transposed, SquareView<Real> inverse) const {
    const std::size_t n = factor.size;
    const auto invert_block = [&](std::size_t block, std::size_t) {
      const std::size_t left = block * kChunkLength;
      invert_rows({factor.data, is_transposed ? 1 : n, is_transposed ? n : 1, inverse, left,
                   std::min(left + kChunkLength, n)},
                  left, n);
    };
    run_tasks((n + kChunkLength - 1) / kChunkLength, n * n * n / 6, invert_block);
  }

 private:
  // The block of a product whose operands stay in the first-level cache.
  static constexpr std::size_t kPanelRowCount = 32;
  static constexpr std::size_t kChunkLength = 128;
  static constexpr std::size_t kMinParallelWork = 400'000;

  // Columns [left, right) of the inverse, which are independent of the others.
  struct InverseColumns {
    const Real* factor;
    std::size_t row_stride;  // Of L.
    std::size_t column_stride;
    SquareView<Real> inverse;
    std::size_t left;
    std::size_t right;
  };

  static void scale_entries(Real* entries, std::size_t count, Real factor) {
    for (std::size_t j = 0; j < count; ++j) entries[j] *= factor;
  }

  template <class Task>
  void run_tasks(std::size_t count, std::size_t work, const Task& task) const {
    if (monitor_ != nullptr && work >= kMinParallelWork) {
      parallel_for(count, *monitor_, task);
      return;
    }
    for (std::size_t index = 0; index < count; ++index) task(index, 0);
  }

  // Completes rows [from, to) by forward substitution on the identity, given that the earlier rows
  // have been eliminated from them.
  void invert_rows(const InverseColumns& columns, std::size_t from, std::size_t to) const {
    const auto& [L, row_stride, column_stride, inverse, left, right] = columns;
    if (to == from + 1) {
      if (from < right) inverse(from, from) = 1;
      scale_entries(&inverse(from, left), std::min(to, right) - left,
                    1 / L[from * (row_stride + column_stride)]);
      return;
    }
    const std::size_t middle = from + std::bit_floor(to - from - 1);
    invert_rows(columns, from, middle);
    for (std::size_t first = from; first < middle; first += kPanelRowCount) {
      const std::size_t end = std::min(first + kPanelRowCount, middle);
      for (std::size_t top = middle; top < to; top += kChunkLength) {
        products_.subtract_product(L + top * row_stride + first * column_stride, row_stride,
                                   column_stride, &inverse(first, left), &inverse(top, left),
                                   inverse.size, std::min(kChunkLength, to - top),
                                   std::min(right, round_up_columns(end)) - left, end - first);
      }
    }
    invert_rows(columns, middle, to);
  }

  const ProductFunctions<Real>& products_ = kernels<
      std::conditional_t<std::is_same_v<Real, float>, SingleProductKernels, ProductKernels>>();
  Monitor* monitor_;
};

}  // namespace difftree::detail

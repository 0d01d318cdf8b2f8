#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace difftree::detail {

/// Dense products. Matrices are row-major, `stride` elements from one row to the next, with no need
/// for alignment or padding.
template <class Real>
struct ProductFunctions {
  Real (*dot)(const Real* a, const Real* b, std::size_t count);
  /// C (rows_a, rows_b) += A (rows_a, length) B^T (rows_b, length). With the samples along
  /// `length` and B = A, this accumulates a Gram matrix; `lower_only` then skips the blocks above
  /// the diagonal, leaving the strict upper triangle of C unspecified.
  void (*add_row_products)(const Real* A, std::size_t stride_a, std::size_t rows_a, const Real* B,
                           std::size_t stride_b, std::size_t rows_b, std::size_t length,
                           bool lower_only, Real* C, std::size_t stride_c);
  /// C (rows, cols) -= A (rows, length) B (length, cols), where entry (i, t) of A is at
  /// i * row_stride_a + t * column_stride_a. B and C have the same `stride`. It needs no sums
  /// across a vector, so it is the faster product when `length` is short.
  void (*subtract_product)(const Real* A, std::size_t row_stride_a, std::size_t column_stride_a,
                           const Real* B, Real* C, std::size_t stride, std::size_t rows,
                           std::size_t cols, std::size_t length);
};

struct ProductKernels : ProductFunctions<double> {
  template <Target>
  static const ProductKernels& on();
};

struct SingleProductKernels : ProductFunctions<float> {
  template <Target>
  static const SingleProductKernels& on();
};

}  // namespace difftree::detail

#include "kernels/products.hpp"

#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

template <class Real>
constexpr std::size_t kLanes = xsimd::batch<Real>::size;

// C (kRows, kCols) += A B^T, with one vector accumulator per entry.
template <std::size_t kRows, std::size_t kCols, class Real>
void add_block(const Real* A, std::size_t stride_a, const Real* B, std::size_t stride_b,
               std::size_t length, Real* C, std::size_t stride_c) {
  xsimd::batch<Real> sums[kRows * kCols];
#pragma GCC unroll 16
  for (xsimd::batch<Real>& sum : sums) sum = xsimd::batch<Real>(Real{0});
  std::size_t t = 0;
  for (; t + kLanes<Real> <= length; t += kLanes<Real>) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kRows; ++i) {
      const xsimd::batch<Real> a =
          in_register(xsimd::batch<Real>::load_unaligned(A + i * stride_a + t));
#pragma GCC unroll 4
      for (std::size_t j = 0; j < kCols; ++j) {
        xsimd::batch<Real>& sum = sums[i * kCols + j];
        sum = xsimd::fma(a, xsimd::batch<Real>::load_unaligned(B + j * stride_b + t), sum);
      }
    }
  }
#pragma GCC unroll 16
  for (std::size_t e = 0; e < kRows * kCols; ++e) {
    C[e / kCols * stride_c + e % kCols] += xsimd::reduce_add(sums[e]);
  }
  for (; t < length; ++t) {
    for (std::size_t e = 0; e < kRows * kCols; ++e) {
      const std::size_t i = e / kCols, j = e % kCols;
      C[i * stride_c + j] += A[i * stride_a + t] * B[j * stride_b + t];
    }
  }
}

template <class Real>
Real dot(const Real* a, const Real* b, std::size_t count) {
  // One running sum would wait for each multiply-add in turn.
  constexpr std::size_t kSums = 4, kStep = kSums * kLanes<Real>;
  xsimd::batch<Real> sums[kSums];
#pragma GCC unroll 4
  for (xsimd::batch<Real>& sum : sums) sum = xsimd::batch<Real>(Real{0});
  std::size_t t = 0;
  for (; t + kStep <= count; t += kStep) {
#pragma GCC unroll 4
    for (std::size_t s = 0; s < kSums; ++s) {
      const std::size_t at = t + s * kLanes<Real>;
      sums[s] = xsimd::fma(xsimd::batch<Real>::load_unaligned(a + at),
                           xsimd::batch<Real>::load_unaligned(b + at), sums[s]);
    }
  }
  Real total = xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
  add_block<1, 1>(a + t, 0, b + t, 0, count - t, &total, 0);
  return total;
}

template <std::size_t kRows, class Real>
void add_strip(const Real* A, std::size_t stride_a, const Real* B, std::size_t stride_b,
               std::size_t rows_b, std::size_t length, Real* C, std::size_t stride_c) {
  constexpr std::size_t kCols = kRows == 1 ? 4 : kTileColumns;
  std::size_t j = 0;
  for (; j + kCols <= rows_b; j += kCols) {
    add_block<kRows, kCols>(A, stride_a, B + j * stride_b, stride_b, length, C + j, stride_c);
  }
  for (; j + 2 <= rows_b; j += 2) {
    add_block<kRows, 2>(A, stride_a, B + j * stride_b, stride_b, length, C + j, stride_c);
  }
  for (; j < rows_b; ++j) {
    if constexpr (kRows == 1) {
      C[j] += dot(A, B + j * stride_b, length);
    } else {
      add_block<kRows, 1>(A, stride_a, B + j * stride_b, stride_b, length, C + j, stride_c);
    }
  }
}

template <class Real>
void add_row_products(const Real* A, std::size_t stride_a, std::size_t rows_a, const Real* B,
                      std::size_t stride_b, std::size_t rows_b, std::size_t length, bool lower_only,
                      Real* C, std::size_t stride_c) {
  std::size_t i = 0;
  for (; i + 4 <= rows_a; i += 4) {
    add_strip<4>(A + i * stride_a, stride_a, B, stride_b, lower_only ? i + 4 : rows_b, length,
                 C + i * stride_c, stride_c);
  }
  for (; i < rows_a; ++i) {
    add_strip<1>(A + i * stride_a, stride_a, B, stride_b, lower_only ? i + 1 : rows_b, length,
                 C + i * stride_c, stride_c);
  }
}

// subtract_product on kRows rows and kCols vectors of C, which stay in registers.
template <std::size_t kRows, std::size_t kCols, class Real>
void subtract_tile(const Real* A, std::size_t row_stride_a, std::size_t column_stride_a,
                   const Real* B, Real* C, std::size_t stride, std::size_t length) {
  xsimd::batch<Real> sums[kRows * kCols];
#pragma GCC unroll 16
  for (xsimd::batch<Real>& sum : sums) sum = xsimd::batch<Real>(Real{0});
  for (std::size_t t = 0; t < length; ++t) {
    xsimd::batch<Real> b[kCols];
#pragma GCC unroll 4
    for (std::size_t j = 0; j < kCols; ++j) {
      b[j] = in_register(xsimd::batch<Real>::load_unaligned(B + t * stride + j * kLanes<Real>));
    }
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kRows; ++i) {
      const xsimd::batch<Real> a(A[i * row_stride_a + t * column_stride_a]);
#pragma GCC unroll 4
      for (std::size_t j = 0; j < kCols; ++j) {
        sums[i * kCols + j] = xsimd::fma(a, b[j], sums[i * kCols + j]);
      }
    }
  }
#pragma GCC unroll 16
  for (std::size_t e = 0; e < kRows * kCols; ++e) {
    Real* target = C + e / kCols * stride + e % kCols * kLanes<Real>;
    (xsimd::batch<Real>::load_unaligned(target) - sums[e]).store_unaligned(target);
  }
}

template <std::size_t kCols, class Real>
void subtract_strip(const Real* A, std::size_t row_stride_a, std::size_t column_stride_a,
                    const Real* B, Real* C, std::size_t stride, std::size_t rows,
                    std::size_t length) {
  std::size_t i = 0;
  for (; i + 4 <= rows; i += 4) {
    subtract_tile<4, kCols>(A + i * row_stride_a, row_stride_a, column_stride_a, B, C + i * stride,
                            stride, length);
  }
  for (; i < rows; ++i) {
    subtract_tile<1, kCols>(A + i * row_stride_a, row_stride_a, column_stride_a, B, C + i * stride,
                            stride, length);
  }
}

template <class Real>
void subtract_product(const Real* A, std::size_t row_stride_a, std::size_t column_stride_a,
                      const Real* B, Real* C, std::size_t stride, std::size_t rows,
                      std::size_t cols, std::size_t length) {
  std::size_t j = 0;
  for (; j + kTileColumns * kLanes<Real> <= cols; j += kTileColumns * kLanes<Real>) {
    subtract_strip<kTileColumns>(A, row_stride_a, column_stride_a, B + j, C + j, stride, rows,
                                 length);
  }
  for (; j + kLanes<Real> <= cols; j += kLanes<Real>) {
    subtract_strip<1>(A, row_stride_a, column_stride_a, B + j, C + j, stride, rows, length);
  }
  for (; j < cols; ++j) {
    for (std::size_t t = 0; t < length; ++t) {
      for (std::size_t i = 0; i < rows; ++i) {
        C[i * stride + j] -= A[i * row_stride_a + t * column_stride_a] * B[t * stride + j];
      }
    }
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(ProductKernels, {dot, add_row_products, subtract_product})
DIFFTREE_EXPORT_KERNELS(SingleProductKernels, {dot, add_row_products, subtract_product})

}  // namespace difftree::detail

#include "linalg/products.hpp"

#include "kernels/products.hpp"

namespace difftree::detail {

double dot_simd(VectorView a, VectorView b) {
  return kernels<ProductKernels>().dot(a.data(), b.data(), a.size());
}

Matrix identity(std::size_t size) {
  Matrix result(size, size);
  for (std::size_t i = 0; i < size; ++i) result(i, i) = 1.0;
  return result;
}

Matrix multiply(MatrixView A, MatrixView B) {
  const Matrix rows = A.copy();
  const Matrix columns = B.transposed().copy();
  Matrix product(A.rows(), B.cols());
  kernels<ProductKernels>().add_row_products(rows.data(), rows.cols(), rows.rows(), columns.data(),
                                             columns.cols(), columns.rows(), rows.cols(), false,
                                             product.data(), product.cols());
  return product;
}

}  // namespace difftree::detail

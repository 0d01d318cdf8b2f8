#include "linalg/products.hpp"

#include "base/vectors.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

TEST(Products, MultiplyMatchesDotProductsAtOddSizes) {
  for_each_target([] {
    detail::Random random(2);
    for (const std::size_t length : {1, 7, 37}) {
      const Matrix A = make_uniform_matrix(11, length, random),
                   B = make_uniform_matrix(7, length, random);
      const Matrix C = detail::multiply(A, MatrixView(B).transposed());
      for (std::size_t e = 0; e < C.size(); ++e) {
        EXPECT_NEAR(C.data()[e], detail::dot(A.row(e / 7), B.row(e % 7)), 1e-13);
      }
    }
  });
}

}  // namespace
}  // namespace difftree::testing

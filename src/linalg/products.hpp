#pragma once

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// The dot product over the length of `a`. Its round-off depends on the instruction set.
double dot_simd(VectorView a, VectorView b);

Matrix identity(std::size_t size);
/// A B
Matrix multiply(MatrixView A, MatrixView B);

}  // namespace difftree::detail

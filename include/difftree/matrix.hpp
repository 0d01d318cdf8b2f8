#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <vector>

namespace difftree {

using Vector = std::vector<double>;
using VectorView = std::span<const double>;
using VectorSpan = std::span<double>;

/// An owning, row-major matrix.
class Matrix {
 public:
  Matrix() = default;
  Matrix(std::size_t rows, std::size_t cols, double value = 0.0)
      : rows_(rows), cols_(cols), values_(rows * cols, value) {}
  /// Takes ownership of `values`, which holds rows * cols numbers in row-major order.
  Matrix(std::size_t rows, std::size_t cols, Vector values);
  Matrix(std::initializer_list<std::initializer_list<double>> rows);

  std::size_t rows() const { return rows_; }
  std::size_t cols() const { return cols_; }
  std::size_t size() const { return values_.size(); }
  bool empty() const { return values_.empty(); }

  double* data() { return values_.data(); }
  const double* data() const { return values_.data(); }
  VectorSpan values() { return values_; }
  VectorView values() const { return values_; }
  double& operator()(std::size_t i, std::size_t j) { return values_[i * cols_ + j]; }
  double operator()(std::size_t i, std::size_t j) const { return values_[i * cols_ + j]; }
  VectorSpan row(std::size_t i) { return {data() + i * cols_, cols_}; }
  VectorView row(std::size_t i) const { return {data() + i * cols_, cols_}; }

  /// A matrix without rows takes its width from the first one. `row` must not alias this matrix.
  void append_row(VectorView row);

  bool operator==(const Matrix&) const = default;

 private:
  std::size_t rows_ = 0;
  std::size_t cols_ = 0;
  Vector values_;
};

/// A read-only view of externally owned values, in any layout. Strides count elements.
class MatrixView {
 public:
  MatrixView() = default;
  MatrixView(const double* data, std::size_t rows, std::size_t cols, std::ptrdiff_t row_stride,
             std::ptrdiff_t col_stride)
      : data_(data), rows_(rows), cols_(cols), row_stride_(row_stride), col_stride_(col_stride) {}
  /// Row-major and contiguous.
  MatrixView(const double* data, std::size_t rows, std::size_t cols)
      : MatrixView(data, rows, cols, static_cast<std::ptrdiff_t>(cols), 1) {}
  MatrixView(const Matrix& matrix) : MatrixView(matrix.data(), matrix.rows(), matrix.cols()) {}

  static MatrixView one_row(VectorView values) { return {values.data(), 1, values.size()}; }
  static MatrixView one_column(VectorView values) { return {values.data(), values.size(), 1}; }

  std::size_t rows() const { return rows_; }
  std::size_t cols() const { return cols_; }
  bool empty() const { return rows_ == 0 || cols_ == 0; }
  const double* data() const { return data_; }
  std::ptrdiff_t row_stride() const { return row_stride_; }
  std::ptrdiff_t col_stride() const { return col_stride_; }

  double operator()(std::size_t i, std::size_t j) const {
    return data_[static_cast<std::ptrdiff_t>(i) * row_stride_ +
                 static_cast<std::ptrdiff_t>(j) * col_stride_];
  }
  /// Rows [first, first + count).
  MatrixView slice_rows(std::size_t first, std::size_t count) const {
    return {data_ + static_cast<std::ptrdiff_t>(first) * row_stride_, count, cols_, row_stride_,
            col_stride_};
  }
  /// Columns [first, first + count).
  MatrixView slice_cols(std::size_t first, std::size_t count) const {
    return {data_ + static_cast<std::ptrdiff_t>(first) * col_stride_, rows_, count, row_stride_,
            col_stride_};
  }
  MatrixView transposed() const { return {data_, cols_, rows_, col_stride_, row_stride_}; }

  void copy_row(std::size_t i, VectorSpan out) const {
    for (std::size_t j = 0; j < cols_; ++j) out[j] = (*this)(i, j);
  }
  Matrix copy() const;
  /// A copy of the listed rows, in that order.
  Matrix copy_rows(std::span<const std::size_t> rows) const;

 private:
  const double* data_ = nullptr;
  std::size_t rows_ = 0;
  std::size_t cols_ = 0;
  std::ptrdiff_t row_stride_ = 0;
  std::ptrdiff_t col_stride_ = 1;
};

}  // namespace difftree

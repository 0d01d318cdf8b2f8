#include "difftree/matrix.hpp"

#include <utility>

#include "base/text.hpp"

namespace difftree {

Matrix::Matrix(std::size_t rows, std::size_t cols, Vector values)
    : rows_(rows), cols_(cols), values_(std::move(values)) {
  detail::require(cols == 0 ? values_.empty() : size() % cols == 0 && size() / cols == rows,
                  "{} values do not fill a matrix of {} by {}", size(), rows, cols);
}

Matrix::Matrix(std::initializer_list<std::initializer_list<double>> rows) {
  for (const auto& row : rows) append_row({row.begin(), row.size()});
}

void Matrix::append_row(VectorView row) {
  if (rows_ == 0) cols_ = row.size();
  detail::require(row.size() == cols_, "matrix row {} has {} values, not {}", rows_, row.size(),
                  cols_);
  values_.insert(values_.end(), row.begin(), row.end());
  ++rows_;
}

Matrix MatrixView::copy() const {
  Matrix result(rows_, cols_);
  for (std::size_t i = 0; i < rows_; ++i) copy_row(i, result.row(i));
  return result;
}

Matrix MatrixView::copy_rows(std::span<const std::size_t> rows) const {
  Matrix result(rows.size(), cols_);
  for (std::size_t i = 0; i < rows.size(); ++i) copy_row(rows[i], result.row(i));
  return result;
}

}  // namespace difftree

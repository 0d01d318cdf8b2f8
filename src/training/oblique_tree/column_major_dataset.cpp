#include "training/oblique_tree/column_major_dataset.hpp"

#include <algorithm>
#include <new>
#include <numeric>

namespace difftree::detail::crisp {
namespace {

constexpr std::align_val_t kCacheLine{64};

}  // namespace

TreeProblem::TreeProblem(const ScaledRows& rows, const CrispTreeOptions& options)
    : inputs(rows.X.cols()),
      outputs(rows.y.cols()),
      affine(outputs, 1),
      tied(options.tied),
      search(options.search) {
  std::ranges::copy(options.affine_outputs, affine.begin());
  if (std::ranges::count(affine, 1) > 0) slopes = inputs;
  if (slopes > 0 && !rows.dydx.empty()) jacobian_weight = options.jacobian_weight;
  // A leaf needs 1.5 observations per term, and one more to estimate its error. Where that would
  // forbid most splits of the root, one per term suffices.
  const auto terms = static_cast<double>(term_count());
  min_leaf_row_count =
      (std::clamp(rows.size() * observations_per_row() / 4, terms, 1.5 * terms) + 0.99) /
      observations_per_row();
}

// The errors of one row's derivatives are correlated, so each counts for half.
double TreeProblem::observations_per_row() const {
  return 1 + 0.5 * slopes * std::min(1.0, 100 * jacobian_weight);
}

bool FloatBuffer::reserve(std::size_t size) {
  if (size <= size_) return false;
  values_.reset(static_cast<float*>(::operator new(size * sizeof(float), kCacheLine)));
  size_ = size;
  return true;
}

void FloatBuffer::Release::operator()(float* values) const {
  ::operator delete(values, kCacheLine);
}

std::size_t ColumnMajorDataset::column_count() const {
  const std::size_t q = problem_->inputs, m = problem_->outputs;
  return 1 + q + m + (problem_->jacobian_weight > 0 ? m * q : 0);
}

ColumnMajorDataset::ColumnMajorDataset(const TreeProblem& problem, std::size_t size)
    : problem_(&problem), size_(size) {
  // An odd number of cache lines keeps the columns from competing for the same cache sets.
  const std::size_t padded = (((size + kMaxLanes - 1) / kMaxLanes) | 1) * kMaxLanes;
  values_.reserve(padded * column_count());
  columns_ = {values_.data(),
              padded,
              problem.inputs,
              problem.outputs,
              problem.slopes,
              problem.affine.data(),
              static_cast<float>(problem.jacobian_weight)};
  for (std::size_t c = 0; c < column_count(); ++c) {
    std::fill_n(values_.data() + c * padded + size, padded - size, 0.0F);
  }
}

ColumnMajorDataset::ColumnMajorDataset(const TreeProblem& problem, const ScaledRows& rows,
                                       std::size_t count)
    : ColumnMajorDataset(problem, count) {
  for (std::size_t i = 0; i < count; ++i) {
    std::size_t offset = i;
    const auto write_value = [&](double value) {
      values_.data()[offset] = static_cast<float>(value);
      offset += stride();
    };
    write_value(rows.get_weight(i));
    std::ranges::for_each(rows.X.row(i), write_value);
    std::ranges::for_each(rows.y.row(i), write_value);
    if (problem.jacobian_weight > 0) std::ranges::for_each(rows.dydx.row(i), write_value);
  }
}

ColumnMajorDataset::ColumnMajorDataset(const ColumnMajorDataset& source,
                                       std::span<const std::uint32_t> rows)
    : ColumnMajorDataset(source.problem(), rows.size()) {
  for (std::size_t c = 0; c < column_count(); ++c) {
    const float* source_column = source.values_.data() + c * source.stride();
    float* column = values_.data() + c * stride();
    for (std::size_t i = 0; i < rows.size(); ++i) column[i] = source_column[rows[i]];
  }
}

void ColumnMajorDataset::copy_point(std::size_t row, Vector& point) const {
  point.assign(1 + problem_->inputs, 1.0);
  for (std::size_t j = 0; j < problem_->inputs; ++j) point[1 + j] = input(j)[row];
}

std::vector<float> ColumnMajorDataset::project(VectorView plane) const {
  const std::vector<float> float_plane(plane.begin(), plane.end());
  std::vector<float> values(stride());
  kernels<CrispKernels>().project(columns_, float_plane.data(), size_, values.data());
  values.resize(size_);
  return values;
}

ColumnMajorDataset ColumnMajorDataset::select_side(VectorView plane, std::size_t side) const {
  const std::vector<float> values = project(plane);
  RowList rows(size_);
  std::size_t count = 0;
  for (std::uint32_t i = 0; i < size_; ++i) {
    rows[count] = i;
    count += (values[i] > 0) == (side == 1) ? 1 : 0;
  }
  return {*this, std::span(rows).first(count)};
}

ColumnMajorDataset ColumnMajorDataset::select_first(std::size_t count) const {
  RowList rows(std::min(count, size_));
  std::iota(rows.begin(), rows.end(), 0);
  return {*this, rows};
}

}  // namespace difftree::detail::crisp

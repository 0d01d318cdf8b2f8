#pragma once

// The rows of the search in single precision, in the layout of CrispColumns.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/crisp.hpp"
#include "training/data/standardization.hpp"
#include "training/oblique_tree/options.hpp"

namespace difftree::detail::crisp {

/// Added to each row's squared error, so that no split fits the round-off of single precision.
inline constexpr double kErrorFloor = 1e-12;

/// The dimensions and options of one fit, with q inputs and m outputs.
struct TreeProblem {
  TreeProblem(const ScaledRows& rows, const CrispTreeOptions& options);

  std::size_t inputs;
  std::size_t outputs;
  std::size_t slopes = 0;            ///< f: q, or 0 if no output is affine.
  std::vector<std::uint8_t> affine;  ///< (m,)
  double jacobian_weight = 0.0;      ///< 0 without derivatives.
  bool tied;
  TreeSearchOptions search;
  double min_leaf_row_count = 0.0;
  double slope_ridge = 0.0;  ///< See TreeSearchOptions::slope_prior_weight.

  std::size_t term_count() const { return 1 + slopes; }
  /// The independent observations of one output that a row counts as.
  double observations_per_row() const;
  bool can_support_leaf(double row_count) const { return row_count > min_leaf_row_count; }
};

/// Uninitialised floats, aligned to a cache line.
class FloatBuffer {
 public:
  /// Reallocates, discarding the contents, if `size` exceeds the capacity. Returns whether it did.
  bool reserve(std::size_t size);
  float* data() const { return values_.get(); }

 private:
  struct Release {
    void operator()(float* values) const;
  };
  std::unique_ptr<float, Release> values_;
  std::size_t size_ = 0;
};

using RowList = std::vector<std::uint32_t>;

/// Keeps a reference to its TreeProblem.
class ColumnMajorDataset {
 public:
  /// The first `count` of `rows`.
  ColumnMajorDataset(const TreeProblem& problem, const ScaledRows& rows, std::size_t count);
  /// The listed rows of `source`, in that order.
  ColumnMajorDataset(const ColumnMajorDataset& source, std::span<const std::uint32_t> rows);

  const TreeProblem& problem() const { return *problem_; }
  std::size_t size() const { return size_; }
  std::size_t stride() const { return columns_.stride; }
  const CrispColumns& columns() const { return columns_; }
  float* weights() const { return values_.data(); }
  const float* input(std::size_t j) const { return values_.data() + (1 + j) * stride(); }
  const float* output(std::size_t k) const { return input(problem_->inputs + k); }

  /// Overwrites `point` with [1, x] of one row.
  void copy_point(std::size_t row, Vector& point) const;
  /// The value of a plane (1 + q,) at each row.
  std::vector<float> project(VectorView plane) const;
  /// The rows that go to the left (side 0) or right (side 1) of a plane, in their order.
  ColumnMajorDataset select_side(VectorView plane, std::size_t side) const;
  /// The first `count` rows, or all if there are fewer.
  ColumnMajorDataset select_first(std::size_t count) const;
  ColumnMajorDataset copy() const { return select_first(size_); }

 private:
  ColumnMajorDataset(const TreeProblem& problem, std::size_t size);
  std::size_t column_count() const;

  const TreeProblem* problem_;
  std::size_t size_;
  FloatBuffer values_;
  CrispColumns columns_;
};

}  // namespace difftree::detail::crisp

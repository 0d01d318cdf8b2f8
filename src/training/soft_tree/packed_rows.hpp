#pragma once

#include <span>

#include "base/aligned_vector.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"
#include "kernels/soft_training.hpp"

namespace difftree::detail {

/// Rows in standardised units and single precision, in the blocks that SoftBatch describes, with
/// the varying inputs only. Weights have mean 1; the lanes that hold no row have weight 0.
class PackedRows {
 public:
  /// Blocks are partly filled, so that a whole number of them holds about `batch_size` rows.
  PackedRows(const Dataset& data, const Model& model, std::span<const std::size_t> rows,
             bool with_slopes, std::size_t batch_size = kRowsInBlock);

  std::size_t size() const { return size_; }
  std::size_t block_count() const { return (size_ + block_rows_ - 1) / block_rows_; }
  std::size_t blocks_per_batch() const { return blocks_per_batch_; }
  std::size_t columns() const { return columns_; }
  bool has_slopes() const { return with_slopes_; }
  const float* blocks() const { return values_.data(); }

  float input(std::size_t row, std::size_t j) const { return values_[get_index(row, j)]; }
  float weight(std::size_t row) const { return values_[get_index(row, inputs_)]; }
  float target(std::size_t row, std::size_t k) const {
    return values_[get_index(row, inputs_ + 1 + k)];
  }
  /// Kish's effective sample size of the weights.
  double effective_size() const { return effective_size_; }

 private:
  std::size_t get_index(std::size_t row, std::size_t column) const {
    return (row / block_rows_ * columns_ + column) * kRowsInBlock + row % block_rows_;
  }

  std::size_t size_;
  std::size_t blocks_per_batch_;
  std::size_t block_rows_;
  bool with_slopes_;
  std::size_t inputs_ = 0;
  std::size_t columns_ = 0;
  double effective_size_ = 0;
  AlignedFloats values_;
};

}  // namespace difftree::detail

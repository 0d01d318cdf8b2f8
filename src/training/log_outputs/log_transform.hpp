#pragma once

// Detection of outputs that span decades.

#include <cmath>
#include <vector>

#include "difftree/dataset.hpp"

namespace difftree::detail {

/// z = log(sign * y + shift), for one output.
struct LogTransform {
  std::size_t output_index = 0;
  double sign = 1.0;
  /// Not negative. Errors are relative where |y| is above it, and absolute below.
  double shift = 0.0;
  double min_z = 0.0;  ///< Over the training rows, like max_z.
  double max_z = 0.0;
  double mean = 0.0;  ///< Of y over the training rows, like stddev.
  double stddev = 1.0;

  double apply(double y) const { return std::log(sign * y + shift); }
  double span() const { return max_z - min_z; }
};

/// The transforms of the outputs whose typical values are so far below their standard deviation
/// that a least-squares fit cannot resolve them, by descending span.
std::vector<LogTransform> choose_log_transforms(const Dataset& data);

/// A Dataset whose outputs and gradients are transformed copies.
class TransformedDataset {
 public:
  TransformedDataset(const Dataset& data, const std::vector<LogTransform>& transforms);

  /// Views of this object and of the original's inputs and weights.
  Dataset get_dataset() const;

 private:
  Dataset original_;
  Matrix y_;
  Matrix dydx_;
};

}  // namespace difftree::detail

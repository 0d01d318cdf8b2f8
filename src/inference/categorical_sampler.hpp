#pragma once

#include <algorithm>

#include "base/random.hpp"
#include "inference/blocks.hpp"

namespace difftree::detail {

/// Draws indices in proportion to one row's weights.
class CategoricalSampler {
 public:
  void assign(const RowBlockVectors& weights, std::size_t row) {
    cumulative_.resize(weights.size());
    double sum = 0.0;
    for (std::size_t i = 0; i < weights.size(); ++i) cumulative_[i] = sum += weights[i].at[row];
  }

  std::size_t draw(Random& random) const {
    const double position = random.draw_uniform() * cumulative_.back();
    const auto chosen = std::upper_bound(cumulative_.begin(), cumulative_.end() - 1, position);
    return static_cast<std::size_t>(chosen - cumulative_.begin());
  }

 private:
  Vector cumulative_;
};

}  // namespace difftree::detail

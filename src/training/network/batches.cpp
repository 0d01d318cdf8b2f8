#include "training/network/batches.hpp"

#include <algorithm>
#include <cmath>

namespace difftree::detail {
namespace {

// Above this number of differences, each row contributes a rotating subset of its slopes.
constexpr std::size_t kMaxDifferences = 4'096;

// Appends an equation, and returns the batch whose last row it is.
Batch& append_row(Batches& batches, std::size_t sides) {
  std::vector<Batch>& list = batches.list;
  if (list.empty() || list.back().rows == Lane::kCapacity || list.back().sides != sides) {
    list.push_back({0, 0, sides, std::vector<Lane>(sides * batches.inputs),
                    std::vector<Lane>(batches.outputs)});
  }
  Batch& batch = list.back();
  if (++batch.rows > batch.length) batch.length += Lane::kStep;
  return batch;
}

void append_differences(Batches& batches, const ScaledRows& rows, double jacobian_weight,
                        std::size_t first, std::size_t end) {
  const std::size_t q = batches.inputs, n = end - first;
  // A quarter of the spacing of n uniform rows, so that differences of adjacent rows do not
  // overlap.
  const double half_step = std::min(0.3, 0.25 * std::sqrt(12.0) * std::pow(n, -1.0 / q));
  const std::size_t slopes = std::clamp<std::size_t>(kMaxDifferences / n, 1, q);
  for (std::size_t i = first; i < end; ++i) {
    for (std::size_t s = 0; s < slopes; ++s) {
      const std::size_t input = (i * slopes + s) % q;
      Batch& batch = append_row(batches, 2);
      const std::size_t t = batch.rows - 1;
      for (std::size_t j = 0; j < q; ++j) {
        const double shift = j == input ? half_step : 0.0;
        batch.inputs[j].at[t] = static_cast<float>(rows.X(i, j) + shift);
        batch.inputs[q + j].at[t] = static_cast<float>(rows.X(i, j) - shift);
      }
      for (std::size_t k = 0; k < batches.outputs; ++k) {
        batch.targets[k].at[t] = static_cast<float>(2 * half_step * rows.dydx(i, k * q + input));
      }
      batch.root_weights.at[t] =
          static_cast<float>(std::sqrt(jacobian_weight * rows.get_weight(i)));
    }
  }
}

}  // namespace

std::size_t Batches::count_equations() const {
  std::size_t count = 0;
  for (const Batch& batch : list) count += batch.rows;
  return count;
}

std::size_t Batches::count_points() const {
  std::size_t count = 0;
  for (const Batch& batch : list) count += batch.sides * batch.length;
  return count;
}

Batches make_batches(const ScaledRows& rows, double jacobian_weight, std::size_t first,
                     std::size_t end) {
  end = std::min(end, rows.size());
  Batches batches{rows.X.cols(), rows.y.cols()};
  for (std::size_t i = first; i < end; ++i) {
    Batch& batch = append_row(batches, 1);
    const std::size_t t = batch.rows - 1;
    for (std::size_t j = 0; j < batches.inputs; ++j) {
      batch.inputs[j].at[t] = static_cast<float>(rows.X(i, j));
    }
    for (std::size_t k = 0; k < batches.outputs; ++k) {
      batch.targets[k].at[t] = static_cast<float>(rows.y(i, k));
    }
    batch.root_weights.at[t] = static_cast<float>(std::sqrt(rows.get_weight(i)));
  }
  if (!rows.dydx.empty() && jacobian_weight > 0) {
    append_differences(batches, rows, jacobian_weight, first, end);
  }
  return batches;
}

}  // namespace difftree::detail

#include "certification/lipschitz/slope.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "linalg/eigendecomposition.hpp"

namespace difftree::detail {
namespace {

// The singular values of a larger matrix take seconds, and cannot be interrupted by the time limit.
constexpr std::size_t kMaxSpectralSide = 1'024;

double compute_frobenius_norm(const Matrix& A) {
  const double largest = max_abs(A.values());
  if (largest > 1e-140 && largest < 1e140) return norm(A.values());
  double sum = 0.0;
  for (const double entry : A.values()) sum += largest > 0 ? square(entry / largest) : 0.0;
  return largest * std::sqrt(sum);
}

double compute_max_row_sum(MatrixView A) {
  double largest = 0.0;
  for (std::size_t i = 0; i < A.rows(); ++i) {
    double sum = 0.0;
    for (std::size_t j = 0; j < A.cols(); ++j) sum += std::abs(A(i, j));
    largest = std::max(largest, sum);
  }
  return largest;
}

}  // namespace

double compute_operator_norm(const Matrix& A, Norm norm) {
  if (norm == Norm::max) return compute_max_row_sum(A);
  if (norm == Norm::one) return compute_max_row_sum(MatrixView(A).transposed());
  const std::size_t side = std::min(A.rows(), A.cols());
  if (side <= 1) return compute_frobenius_norm(A);
  if (side <= kMaxSpectralSide) return compute_spectral_norm(A);
  return std::min(compute_frobenius_norm(A), std::sqrt(compute_operator_norm(A, Norm::max)) *
                                                 std::sqrt(compute_operator_norm(A, Norm::one)));
}

std::vector<std::size_t> list_free_inputs(const Box& box) {
  std::vector<std::size_t> free;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    if (box.lo[j] < box.hi[j]) free.push_back(j);
  }
  return free;
}

Vector compute_midpoint(const Box& box) {
  Vector middle = box.lo;
  for (std::size_t j = 0; j < middle.size(); ++j) middle[j] += (box.hi[j] - box.lo[j]) / 2;
  return middle;
}

void sample_slopes(const std::function<double(VectorView)>& compute_slope, const Box& box,
                   int sample_count, const Deadline& deadline, LipschitzSearchState& state) {
  Random random(state.node_count);
  Vector x(box.lo.size());
  for (int attempt = 0; attempt < sample_count && (attempt == 0 || !deadline.is_exceeded());
       ++attempt) {
    const bool is_global_sample = state.incumbent.empty() || 4 * attempt < sample_count;
    const double radius = std::exp2(-1 - 12 * square(random.draw_uniform()));
    for (std::size_t j = 0; j < x.size(); ++j) {
      const double width = box.hi[j] - box.lo[j];
      const double centre = is_global_sample ? 0.0 : state.incumbent[j];
      const double lo = is_global_sample ? box.lo[j] : std::max(box.lo[j], centre - radius * width);
      const double hi = is_global_sample ? box.hi[j] : std::min(box.hi[j], centre + radius * width);
      x[j] = std::min(random.draw_uniform(lo, hi), hi);
    }
    state.update_incumbent(compute_slope(x), x);
  }
}

double compute_layer_norm_bound(const ReluNetwork& network, Norm norm, Monitor& monitor) {
  // Block 0 is the inputs, and block l + 1 the units of hidden layer l.
  std::vector<std::size_t> ends{network.input_count};
  Vector bounds{1.0};
  const auto bound_layer = [&](const ReluNetwork::Layer& layer) {
    double sum = 0.0;
    for (std::size_t block = ends.size(); block-- > 0;) {
      if (ends[block] <= layer.first_source) break;
      monitor.check_cancellation();
      const std::size_t begin = std::max(block > 0 ? ends[block - 1] : 0, layer.first_source);
      const MatrixView columns =
          MatrixView(layer.weights).slice_cols(begin - layer.first_source, ends[block] - begin);
      const double factor = compute_operator_norm(columns.copy(), norm);
      if (factor > 0) sum += factor * bounds[block];
    }
    return sum;
  };
  for (const ReluNetwork::Layer& layer : network.hidden) {
    bounds.push_back(bound_layer(layer));
    ends.push_back(ends.back() + layer.units());
  }
  return bound_layer(network.output);
}

}  // namespace difftree::detail

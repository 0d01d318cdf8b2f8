#include "training/soft_tree/split_scores.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "kernels/products.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMinRowCount = 6;
constexpr std::size_t kMaxTargetCount = 4;
constexpr int kLinearSweeps = 3;
// Added to a feature's sum of squares, so that a nearly constant feature has no gain.
constexpr double kRidge = 1e-3;

double compute_dot(VectorView a, VectorView b) {
  return kernels<ProductKernels>().dot(a.data(), b.data(), a.size());
}

void subtract_mean(VectorSpan values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  for (double& value : values) value -= mean;
}

// The inputs of some rows, centred, with one input in each row of the matrix.
class NodeSample {
 public:
  NodeSample(const PackedRows& rows, std::span<const std::size_t> node_rows, std::size_t inputs)
      : x_(inputs, node_rows.size()), squares_(inputs), feature_(node_rows.size()) {
    for (std::size_t i = 0; i < node_rows.size(); ++i) {
      for (std::size_t j = 0; j < inputs; ++j) x_(j, i) = rows.input(node_rows[i], j);
    }
    for (std::size_t j = 0; j < inputs; ++j) {
      subtract_mean(x_.row(j));
      squares_[j] = compute_dot(x_.row(j), x_.row(j));
    }
  }

  void add_gains(Vector target, bool affine, Vector& gains) {
    subtract_mean(target);
    if (affine) remove_linear_part(target);
    for (std::size_t j = 0; j < x_.rows(); ++j) {
      if (squares_[j] < 1e-6 * x_.cols()) continue;
      const VectorView x = x_.row(j);
      std::transform(x.begin(), x.end(), feature_.begin(), [](double v) { return std::abs(v); });
      gains[j] += compute_feature_gain(j, affine, target);
      std::transform(x.begin(), x.end(), feature_.begin(), [](double v) { return v > 0 ? 1 : 0; });
      gains[j] += compute_feature_gain(j, affine, target);
    }
  }

 private:
  // Ridge regression by coordinate descent.
  void remove_linear_part(Vector& target) const {
    for (int sweep = 0; sweep < kLinearSweeps; ++sweep) {
      for (std::size_t j = 0; j < x_.rows(); ++j) {
        add_scaled(target, -compute_dot(target, x_.row(j)) / (squares_[j] + 1), x_.row(j));
      }
    }
  }

  // The decrease in squared error from adding `feature_`, a function of input j, to one leaf's
  // model.
  double compute_feature_gain(std::size_t j, bool affine, const Vector& residuals) {
    subtract_mean(feature_);
    if (affine) add_scaled(feature_, -compute_dot(feature_, x_.row(j)) / squares_[j], x_.row(j));
    return square(compute_dot(feature_, residuals)) / (compute_dot(feature_, feature_) + kRidge);
  }

  Matrix x_;
  Vector squares_;
  Vector feature_;
};

}  // namespace

Vector score_inputs(const SoftLayout& layout, const PackedRows& rows,
                    std::span<const std::size_t> node_rows, Random& random) {
  Vector scores(layout.inputs);
  if (node_rows.size() < kMinRowCount) return scores;
  NodeSample sample(rows, node_rows, layout.inputs);
  for (std::size_t t = 0; t < std::min(layout.outputs, kMaxTargetCount); ++t) {
    const std::size_t output =
        layout.outputs <= kMaxTargetCount ? t : random.draw_index(layout.outputs);
    // The class of a random row, because most classes are absent from a deep node.
    const float label = rows.target(node_rows[random.draw_index(node_rows.size())], 0);
    Vector target;
    for (const std::size_t row : node_rows) {
      target.push_back(layout.categorical ? static_cast<double>(rows.target(row, 0) == label)
                                          : rows.target(row, output));
    }
    sample.add_gains(std::move(target), layout.affine, scores);
  }
  return scores;
}

}  // namespace difftree::detail

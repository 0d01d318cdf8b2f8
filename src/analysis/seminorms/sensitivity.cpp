// The total Sobol index is the estimator of Jansen (1999): half the mean squared change of the
// output when one input is drawn again, divided by the output's variance.

#include "difftree/sensitivity.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/seminorms/integrals.hpp"
#include "base/checks.hpp"
#include "base/parallel.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "difftree/predict.hpp"
#include "inference/blocks.hpp"
#include "models/search_space.hpp"

namespace difftree {
namespace detail {
namespace {

constexpr std::size_t kSensitivityBatchCount = 16;
constexpr std::size_t kSensitivityBlockRowCount = 256;

// The uniform distribution of one input.
struct InputDistribution {
  enum class Type { real, integer, categorical };
  Type type = Type::real;
  double lo = 0.0;
  double hi = 0.0;

  double count_values() const { return hi - lo + 1; }
  /// The quantile at `level` in [0, 1].
  double get_value(double level) const {
    const double offset =
        type == Type::real ? level * (hi - lo) : std::floor(level * count_values());
    return std::min(lo + offset, hi);
  }
  /// Uniform over the values other than `value`.
  double get_other_value(double value, double level) const {
    const double other = std::min(lo + std::floor(level * (hi - lo)), hi - 1);
    return other >= value ? other + 1 : other;
  }
};

std::vector<InputDistribution> list_input_distributions(const Model& model, const Bounds& bounds) {
  using enum InputDistribution::Type;
  const Box box = resolve_input_box(model, bounds);
  std::vector<InputDistribution> distributions;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    const double lo = box.lo[j], hi = box.hi[j];
    if (find_categorical(model.inputs, j) != nullptr) {
      distributions.push_back({categorical, lo, hi});
    } else if (std::ranges::binary_search(model.inputs.integers, j)) {
      require(std::ceil(lo) <= hi, "bounds for the integer input {}, ({}, {}), contain no integer",
              quote_string(model.inputs.names[j]), lo, hi);
      distributions.push_back({integer, std::ceil(lo), std::floor(hi)});
    } else {
      distributions.push_back({real, lo, hi});
    }
  }
  return distributions;
}

// Sums over a randomly shifted Kronecker sequence, from point `first_index` on. Outputs are
// measured from those at `origin`, which keeps the digits of an output with a large offset.
class SensitivityBatch {
 public:
  SensitivityBatch(const Model& model, std::span<const InputDistribution> inputs, VectorView steps,
                   VectorView origin, std::uint64_t seed, std::size_t first_index)
      : sums{Matrix(model.output_count(), inputs.size()),
             Matrix(model.output_count(), inputs.size()),
             Matrix(model.output_count(), inputs.size())},
        output_sums(model.output_count()),
        output_square_sums(model.output_count()),
        model_(model),
        inputs_(inputs),
        steps_(steps),
        origin_(origin),
        position_(steps.size()) {
    Random random(seed);
    for (std::size_t c = 0; c < steps.size(); ++c) {
      position_[c] = std::fmod(random.draw_uniform() + steps[c] * first_index, 1.0);
    }
  }

  void add_points(std::size_t count, Monitor& monitor) {
    const std::size_t p = inputs_.size();
    Matrix levels(count, 2 * p), X(count, p), boundary_points(count, p);
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t c = 0; c < 2 * p; ++c) {
        levels(i, c) = position_[c] = std::fmod(position_[c] + steps_[c], 1.0);
      }
      for (std::size_t j = 0; j < p; ++j) {
        X(i, j) = inputs_[j].get_value(levels(i, j));
        boundary_points(i, j) =
            inputs_[j].get_value(std::clamp(1.5 * levels(i, p + j) - 0.25, 1e-9, 1 - 1e-9));
      }
    }
    const Matrix y = predict(model_, X, {.threads = 1});
    for (std::size_t e = 0; e < y.size(); ++e) {
      const std::size_t k = e % y.cols();
      output_sums[k] += y.data()[e] - origin_[k];
      output_square_sums[k] += square(y.data()[e] - origin_[k]);
    }
    add_derivatives(X, 1.0);
    // The steepest piece is often a small one at a face or a corner of the box.
    add_derivatives(boundary_points, 0.0);
    for (std::size_t j = 0; j < p; ++j) {
      monitor.check_cancellation();
      if (inputs_[j].lo < inputs_[j].hi) {
        add_differences(X, y, j, MatrixView(levels).slice_cols(p + j, 1));
      }
    }
  }

  Sensitivity sums;  // `max_slope` is the maximum itself.
  Vector output_sums;
  Vector output_square_sums;

 private:
  void add_slope(std::size_t output, std::size_t input, double slope, double weight) {
    sums.max_slope(output, input) = std::max(sums.max_slope(output, input), std::abs(slope));
    sums.mean_squared_slope(output, input) += weight * square(slope);
  }

  void add_derivatives(const Matrix& X, double weight) {
    const Matrix jacobian = predict_jacobian(model_, X, {.threads = 1});
    for (std::size_t j = 0; j < X.cols(); ++j) {
      const InputDistribution& input = inputs_[j];
      if (input.type != InputDistribution::Type::real || input.lo == input.hi) continue;
      for (std::size_t i = 0; i < X.rows(); ++i) {
        for (std::size_t k = 0; k < model_.output_count(); ++k) {
          add_slope(k, j, jacobian(i, k * X.cols() + j), weight);
        }
      }
    }
  }

  // The outputs at X with input j replaced by get_value(row). X is restored.
  Matrix predict_with_input(Matrix& X, std::size_t j, const auto& get_value) const {
    const Matrix original = MatrixView(X).slice_cols(j, 1).copy();
    for (std::size_t i = 0; i < X.rows(); ++i) X(i, j) = get_value(i);
    Matrix y = predict(model_, X, {.threads = 1});
    for (std::size_t i = 0; i < X.rows(); ++i) X(i, j) = original(i, 0);
    return y;
  }

  void add_differences(Matrix& X, const Matrix& y, std::size_t j, MatrixView levels) {
    using enum InputDistribution::Type;
    const InputDistribution& input = inputs_[j];
    const Matrix redrawn = predict_with_input(X, j, [&](std::size_t i) {
      return input.type == real ? input.get_value(levels(i, 0))
                                : input.get_other_value(X(i, j), levels(i, 0));
    });
    const double change_probability = input.type == real ? 1 : 1 - 1 / input.count_values();
    for (std::size_t e = 0; e < y.size(); ++e) {
      const double difference = redrawn.data()[e] - y.data()[e];
      sums.total_sobol_index(e % y.cols(), j) += change_probability * square(difference) / 2;
      if (input.type == categorical) add_slope(e % y.cols(), j, difference, 1.0);
    }
    if (input.type != integer) return;
    const auto predict_step = [&](double offset) {
      return predict_with_input(X, j, [&](std::size_t i) {
        return input.get_other_value(input.hi, levels(i, 0)) + offset;
      });
    };
    const Matrix lower = predict_step(0), upper = predict_step(1);
    for (std::size_t e = 0; e < y.size(); ++e) {
      add_slope(e % y.cols(), j, upper.data()[e] - lower.data()[e], 1.0);
    }
  }

  const Model& model_;
  std::span<const InputDistribution> inputs_;
  VectorView steps_;
  VectorView origin_;
  Vector position_;
};

Sensitivity merge_batches(std::span<const SensitivityBatch> batches, double point_count) {
  const std::size_t m = batches.front().sums.max_slope.rows();
  const std::size_t p = batches.front().sums.max_slope.cols();
  Sensitivity result{Matrix(m, p), Matrix(m, p), Matrix(m, p)};
  Vector means(m), mean_squares(m);
  for (const SensitivityBatch& batch : batches) {
    std::ranges::transform(result.max_slope.values(), batch.sums.max_slope.values(),
                           result.max_slope.data(), std::ranges::max);
    add_scaled(result.mean_squared_slope.values(), 1 / point_count,
               batch.sums.mean_squared_slope.values());
    add_scaled(result.total_sobol_index.values(), 1 / point_count,
               batch.sums.total_sobol_index.values());
    add_scaled(means, 1 / point_count, batch.output_sums);
    add_scaled(mean_squares, 1 / point_count, batch.output_square_sums);
  }
  for (std::size_t k = 0; k < m; ++k) {
    const double variance = mean_squares[k] - square(means[k]);
    for (double& index : result.total_sobol_index.row(k)) {
      index = variance > 0 ? std::min(index / variance, 1.0) : 0.0;
    }
  }
  return result;
}

}  // namespace
}  // namespace detail

Sensitivity compute_sensitivity(const Model& model, const SensitivityOptions& options,
                                const Control& control) {
  using namespace detail;
  require_regressor(model, "sensitivity");
  require_between("samples", options.samples, kSensitivityBatchCount, 1'000'000'000);
  const std::vector<InputDistribution> inputs = list_input_distributions(model, options.bounds);
  const Vector steps = compute_kronecker_steps(2 * inputs.size());
  Vector center;
  for (const InputDistribution& input : inputs) center.push_back(input.get_value(0.5));
  const Matrix origin = predict(model, MatrixView::one_row(center));

  const std::uint64_t seed = resolve_seed(options.seed);
  const std::size_t batch_size = static_cast<std::size_t>(options.samples) / kSensitivityBatchCount;
  std::vector<SensitivityBatch> batches;
  for (std::size_t index = 0; index < kSensitivityBatchCount; ++index) {
    batches.emplace_back(model, inputs, steps, origin.values(), seed, index * batch_size);
  }
  Monitor monitor(control);
  parallel_for(batches.size(), monitor, [&](std::size_t index, std::size_t) {
    monitor.report_progress("sampling", static_cast<double>(index) / batches.size());
    for (std::size_t done = 0; done < batch_size; done += kSensitivityBlockRowCount) {
      monitor.check_cancellation();
      batches[index].add_points(std::min(kSensitivityBlockRowCount, batch_size - done), monitor);
    }
  });
  return merge_batches(batches, static_cast<double>(batch_size * batches.size()));
}

std::string describe(const Model& model, const Sensitivity& sensitivity) {
  using detail::format_string;
  const Matrix& indices = sensitivity.total_sobol_index;
  detail::require(indices.rows() == model.output_count() && indices.cols() == model.input_count(),
                  "sensitivity does not match the model: total_sobol_index has another shape");
  std::size_t width = std::string_view("input").size();
  for (const std::string& name : model.inputs.names) width = std::max(width, name.size());
  std::string text;
  for (std::size_t k = 0; k < indices.rows(); ++k) {
    text += format_string("Sensitivity of {}:\n  {:<{}}  {:>17}  {:>13}  {:>18}\n",
                          quote_string(model.outputs.names[k]), "input", width, "total Sobol index",
                          "largest slope", "mean squared slope");
    std::vector<std::size_t> order(indices.cols());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t j) { return indices(k, j); });
    for (const std::size_t j : order) {
      text += format_string("  {:<{}}  {:>17.3f}  {:>13.3g}  {:>18.3g}\n", model.inputs.names[j],
                            width, indices(k, j), sensitivity.max_slope(k, j),
                            sensitivity.mean_squared_slope(k, j));
    }
  }
  return text;
}

}  // namespace difftree

// The coordinates are the first layer of a small smooth network, fitted by L-BFGS under Gaussian
// priors. The priors act like a penalty on the rank, and pull a level with few rows to the centre.

#include "training/tables/level_embedding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "linalg/eigendecomposition.hpp"
#include "linalg/products.hpp"
#include "solvers/lbfgs.hpp"
#include "training/tables/input_encoding.hpp"

namespace difftree::detail {
namespace {

// Inputs with up to this many levels keep their indicators, as long as those stay within the total.
constexpr std::size_t kMaxIndicatorLevelCount = 16;
constexpr std::size_t kMaxIndicatorTotal = 48;
constexpr std::size_t kEmbeddingWidth = 6;
constexpr std::size_t kEmbeddingUnitCount = 12;
constexpr std::size_t kMaxEmbeddingRowCount = 16'384;
constexpr int kEmbeddingStageCount = 5;
constexpr int kEvaluationsPerStage = 80;

// For each categorical input, whether it gets coordinates.
std::vector<bool> select_embedded_inputs(const InputSchema& inputs) {
  std::vector<std::size_t> order(inputs.categoricals.size());
  std::iota(order.begin(), order.end(), 0);
  const auto count_levels = [&](std::size_t c) { return inputs.categoricals[c].levels.size(); };
  std::ranges::stable_sort(order, {}, count_levels);
  std::vector<bool> is_embedded(order.size());
  std::size_t total = 0;
  for (const std::size_t c : order) {
    total += count_levels(c);
    is_embedded[c] = count_levels(c) > kMaxIndicatorLevelCount ||
                     (total > kMaxIndicatorTotal && count_levels(c) > kEmbeddingWidth);
  }
  return is_embedded;
}

// Ignores NaN, and takes the logarithm of a positive column that spans decades.
void standardize_embedding_columns(Matrix& values, bool allows_logarithm) {
  for (std::size_t j = 0; j < values.cols(); ++j) {
    std::vector<double*> cells;
    for (std::size_t i = 0; i < values.rows(); ++i) {
      if (!std::isnan(values(i, j))) cells.push_back(&values(i, j));
    }
    if (cells.empty()) continue;
    const auto [lo, hi] = std::ranges::minmax(cells, {}, [](const double* cell) { return *cell; });
    const bool is_logarithmic = allows_logarithm && *lo > 0 && *hi > 100 * *lo;
    const bool is_constant = *lo == *hi;
    double mean = 0.0, variance = 0.0;
    for (double* cell : cells) {
      if (is_logarithmic) *cell = std::log(*cell);
      mean += *cell / cells.size();
    }
    for (const double* cell : cells) variance += square(*cell - mean) / cells.size();
    for (double* cell : cells) {
      *cell = is_constant || !std::isnormal(variance) ? 0.0 : (*cell - mean) / std::sqrt(variance);
    }
  }
}

// y = V (z, s(W z)), where z is a 1, the other inputs and the coordinates. The parameters are W, V
// and then the coordinates of all levels.
class EmbeddingNetwork {
 public:
  // `levels` (n, embedded inputs) numbers the levels of all those inputs consecutively.
  EmbeddingNetwork(Matrix X, Matrix levels, Matrix y, std::size_t level_count)
      : X_(std::move(X)),
        levels_(std::move(levels)),
        y_(std::move(y)),
        first_coordinate_(1 + X_.cols()),
        width_(first_coordinate_ + levels_.cols() * kEmbeddingWidth),
        first_readout_(kEmbeddingUnitCount * width_),
        first_level_(first_readout_ + y_.cols() * (width_ + kEmbeddingUnitCount)),
        parameters_(first_level_ + level_count * kEmbeddingWidth),
        precisions_(parameters_.size(), 1.0),
        values_(width_ + kEmbeddingUnitCount, 1.0),
        slopes_(kEmbeddingUnitCount),
        adjoints_(values_.size()) {
    Random random(0xe3bed);
    for (double& parameter : parameters_) parameter = 0.2 * random.draw_normal();
    // With this precision on the weights of the coordinates, their own prior shrinks a level's
    // effect about as a random-effects model would.
    const double precision = static_cast<double>(level_count) / levels_.cols();
    for (std::size_t row = 0; row < kEmbeddingUnitCount + y_.cols(); ++row) {
      const std::size_t first =
          row < kEmbeddingUnitCount ? row * width_ : get_readout(row - kEmbeddingUnitCount);
      std::fill_n(&precisions_[first + first_coordinate_], width_ - first_coordinate_, precision);
    }
  }

  // Fits the first `row_count` rows, given each output's noise variance.
  void train(std::size_t row_count, VectorView variances, Monitor& monitor) {
    // The shared weights have far more curvature than one level's coordinates.
    const double level_scale = std::sqrt(static_cast<double>(parameters_.size() - first_level_) /
                                         (kEmbeddingWidth * levels_.cols()));
    const auto get_scale = [&](std::size_t i) { return i < first_level_ ? 1.0 : level_scale; };
    const auto load_parameters = [&](VectorView x) {
      for (std::size_t i = 0; i < x.size(); ++i) parameters_[i] = x[i] * get_scale(i);
    };
    const auto objective = [&](VectorView x, VectorSpan gradient) {
      monitor.check_cancellation();
      load_parameters(x);
      double cost = 0.0;
      for (std::size_t i = 0; i < x.size(); ++i) {
        gradient[i] = precisions_[i] * parameters_[i];
        cost += gradient[i] * parameters_[i] / 2;
      }
      for (std::size_t row = 0; row < row_count; ++row)
        cost += add_gradient(row, variances, gradient);
      for (std::size_t i = 0; i < x.size(); ++i) gradient[i] *= get_scale(i);
      return cost;
    };
    Vector x = parameters_;
    for (std::size_t i = 0; i < x.size(); ++i) x[i] /= get_scale(i);
    minimize_lbfgs(
        objective, x,
        {.max_evaluations = kEvaluationsPerStage, .first_step = 0.05, .tolerance = 1e-5});
    load_parameters(x);
  }

  // (m,): the mean squared errors from row `first` on; 1 for an output that those rows lack.
  Vector measure_errors(std::size_t first) {
    Vector sums(y_.cols()), counts(y_.cols());
    for (std::size_t row = first; row < y_.rows(); ++row) {
      evaluate_units(row);
      for (std::size_t k = 0; k < y_.cols(); ++k) {
        if (std::isnan(y_(row, k))) continue;
        sums[k] += square(compute_error(row, k));
        ++counts[k];
      }
    }
    for (std::size_t k = 0; k < sums.size(); ++k) {
      sums[k] = counts[k] > 0 ? std::max(sums[k] / counts[k], 1e-6) : 1.0;
    }
    return sums;
  }

  Matrix copy_coordinates(std::size_t first_level, std::size_t level_count) const {
    return MatrixView(&parameters_[first_level_ + first_level * kEmbeddingWidth], level_count,
                      kEmbeddingWidth)
        .copy();
  }

 private:
  std::size_t get_readout(std::size_t output) const {
    return first_readout_ + output * values_.size();
  }
  std::size_t get_coordinates(std::size_t row, std::size_t input) const {
    return first_level_ + static_cast<std::size_t>(levels_(row, input)) * kEmbeddingWidth;
  }
  VectorView get_parameters(std::size_t first, std::size_t count) const {
    return VectorView(parameters_).subspan(first, count);
  }
  double compute_error(std::size_t row, std::size_t output) const {
    return dot(values_, get_parameters(get_readout(output), values_.size())) - y_(row, output);
  }

  void evaluate_units(std::size_t row) {
    std::ranges::copy(X_.row(row), &values_[1]);
    for (std::size_t c = 0; c < levels_.cols(); ++c) {
      std::ranges::copy(get_parameters(get_coordinates(row, c), kEmbeddingWidth),
                        &values_[first_coordinate_ + c * kEmbeddingWidth]);
    }
    for (std::size_t u = 0; u < kEmbeddingUnitCount; ++u) {
      const double sum = dot(get_parameters(u * width_, width_), values_);
      const double factor = 1 / std::sqrt(1 + sum * sum);
      values_[width_ + u] = sum * factor;
      slopes_[u] = factor * factor * factor;
    }
  }

  // Returns the row's cost.
  double add_gradient(std::size_t row, VectorView variances, VectorSpan gradient) {
    evaluate_units(row);
    std::ranges::fill(adjoints_, 0.0);
    double cost = 0.0;
    for (std::size_t k = 0; k < y_.cols(); ++k) {
      if (std::isnan(y_(row, k))) continue;
      const double error = compute_error(row, k), adjoint = error / variances[k];
      cost += adjoint * error / 2;
      add_scaled(gradient.subspan(get_readout(k), values_.size()), adjoint, values_);
      add_scaled(adjoints_, adjoint, get_parameters(get_readout(k), values_.size()));
    }
    for (std::size_t u = 0; u < kEmbeddingUnitCount; ++u) {
      const double adjoint = adjoints_[width_ + u] * slopes_[u];
      add_scaled(gradient.subspan(u * width_, width_), adjoint, values_);
      add_scaled(VectorSpan(adjoints_).first(width_), adjoint, get_parameters(u * width_, width_));
    }
    for (std::size_t c = 0; c < levels_.cols(); ++c) {
      add_scaled(gradient.subspan(get_coordinates(row, c), kEmbeddingWidth), 1.0,
                 VectorView(adjoints_).subspan(first_coordinate_ + c * kEmbeddingWidth));
    }
    return cost;
  }

  Matrix X_;
  Matrix levels_;
  Matrix y_;
  std::size_t first_coordinate_;  // In z, which has width_ entries.
  std::size_t width_;
  std::size_t first_readout_;  // In parameters_, like first_level_.
  std::size_t first_level_;
  Vector parameters_;
  Vector precisions_;
  Vector values_;  // z, then the units.
  Vector slopes_;
  Vector adjoints_;
};

// In random order, except that up to kMaxEmbeddingRowCount rows are divided evenly among the levels
// of the first embedded input.
RowIndices sample_embedding_rows(const Dataset& data, const CategoricalInput& input) {
  RowIndices rows = list_weighted_rows(data.X.rows(), data.weights);
  Random(0xe3bed, 1).shuffle(rows);
  const std::size_t max_count = rows.size() > kMaxEmbeddingRowCount
                                    ? kMaxEmbeddingRowCount / input.levels.size()
                                    : rows.size();
  std::vector<std::size_t> counts(input.levels.size());
  std::erase_if(rows, [&](std::size_t row) {
    return ++counts[static_cast<std::size_t>(data.X(row, input.index))] > max_count;
  });
  Random(0xe3bed, 2).shuffle(rows);
  return rows;
}

// The principal components that are not negligible; at least one.
Matrix reduce_coordinates(Matrix coordinates) {
  constexpr double kMinRelativeVariance = 0.01;
  Vector mean(coordinates.cols());
  for (std::size_t level = 0; level < coordinates.rows(); ++level) {
    add_scaled(mean, 1.0 / coordinates.rows(), coordinates.row(level));
  }
  for (std::size_t level = 0; level < coordinates.rows(); ++level) {
    add_scaled(coordinates.row(level), -1.0, mean);
  }
  const SymmetricEigen eigen =
      decompose_symmetric(multiply(MatrixView(coordinates).transposed(), coordinates));
  Matrix axes;
  for (std::size_t d = eigen.values.size(); d-- > 0;) {
    if (axes.empty() || eigen.values[d] > kMinRelativeVariance * eigen.values.back()) {
      axes.append_row(eigen.vectors.row(d));
    }
  }
  return multiply(coordinates, MatrixView(axes).transposed());
}

}  // namespace

LevelEmbeddings fit_level_embeddings(const InputSchema& inputs, const Dataset& data,
                                     Monitor& monitor) {
  const std::vector<bool> is_embedded = select_embedded_inputs(inputs);
  LevelEmbeddings result{std::vector<Matrix>(is_embedded.size())};
  std::vector<std::size_t> embedded;
  for (std::size_t c = 0; c < is_embedded.size(); ++c) {
    if (!is_embedded[c]) continue;
    embedded.push_back(c);
    // A constant, which leaves the input out of the network's other columns.
    result.coordinates[c] = Matrix(inputs.categoricals[c].levels.size(), 1);
  }
  if (embedded.empty()) return result;

  const RowIndices rows = sample_embedding_rows(data, inputs.categoricals[embedded.front()]);
  const Matrix sample = data.X.copy_rows(rows);
  Matrix X = InputEncoding(inputs, sample, result.coordinates).apply({}).X.copy();
  Matrix y = data.y.copy_rows(rows), levels(rows.size(), embedded.size());
  standardize_embedding_columns(X, false);
  standardize_embedding_columns(y, true);
  std::vector<std::size_t> first_levels{0};
  for (std::size_t e = 0; e < embedded.size(); ++e) {
    const CategoricalInput& input = inputs.categoricals[embedded[e]];
    for (std::size_t i = 0; i < rows.size(); ++i) {
      levels(i, e) = static_cast<double>(first_levels[e]) + sample(i, input.index);
    }
    first_levels.push_back(first_levels[e] + input.levels.size());
  }
  EmbeddingNetwork network(std::move(X), std::move(levels), std::move(y), first_levels.back());

  // Each stage takes the errors on the last rows, which it does not fit, as the next one's noise.
  const std::size_t training_count = rows.size() - rows.size() / 6;
  Vector variances(data.y.cols(), 0.1);
  for (int stage = 0; stage < kEmbeddingStageCount; ++stage) {
    monitor.report_progress("embedding levels", stage / (kEmbeddingStageCount + 1.0));
    network.train(training_count, variances, monitor);
    variances = network.measure_errors(training_count);
  }
  network.train(rows.size(), variances, monitor);
  result.error_factors = network.measure_errors(training_count);
  for (std::size_t k = 0; k < variances.size(); ++k) {
    result.error_factors[k] = std::sqrt(std::max(variances[k] / result.error_factors[k], 1.0));
  }
  for (std::size_t e = 0; e < embedded.size(); ++e) {
    result.coordinates[embedded[e]] = reduce_coordinates(
        network.copy_coordinates(first_levels[e], first_levels[e + 1] - first_levels[e]));
  }
  return result;
}

std::vector<Matrix> compute_level_medians(const InputSchema& inputs, const Dataset& data) {
  const std::vector<bool> is_embedded = select_embedded_inputs(inputs);
  std::vector<Matrix> medians(is_embedded.size());
  for (std::size_t c = 0; c < medians.size(); ++c) {
    if (!is_embedded[c]) continue;
    const CategoricalInput& input = inputs.categoricals[c];
    medians[c] = Matrix(input.levels.size(), std::min(data.y.cols(), kEmbeddingWidth));
    for (std::size_t k = 0; k < medians[c].cols(); ++k) {
      std::vector<Vector> values(input.levels.size());
      for (const std::size_t i : list_weighted_rows(data.X.rows(), data.weights)) {
        if (std::isnan(data.y(i, k))) continue;
        values[static_cast<std::size_t>(data.X(i, input.index))].push_back(data.y(i, k));
      }
      for (std::size_t level = 0; level < values.size(); ++level) {
        std::ranges::sort(values[level]);
        if (!values[level].empty()) medians[c](level, k) = values[level][values[level].size() / 2];
      }
    }
  }
  return medians;
}

}  // namespace difftree::detail

#include "training/distillation/gaussian_process.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"
#include "kernels/products.hpp"
#include "linalg/cholesky.hpp"
#include "solvers/lbfgs.hpp"
#include "training/data/indicator_columns.hpp"

namespace difftree::detail {
namespace {

// Each evaluation of the likelihood costs the cube of this.
constexpr std::size_t kMaxLikelihoodObservations = 400;
// Bounds the condition number of the covariance matrix for double precision.
constexpr double kMinNoiseVariance = 1e-11;
// The normal prior on the logarithm of each inverse length scale, in standardised units.
constexpr double kLogScalePriorMean = -2.0;
constexpr double kLogScalePriorStddev = 1.5;
// About their mean, for the indicators of one categorical input.
constexpr double kLevelLogScaleStddev = 0.3;

KernelParameters decode_parameters(CovarianceFunction function, VectorView log_parameters,
                                   std::size_t q) {
  Vector values = to_vector(log_parameters);
  for (double& value : values) value = std::exp(value);
  return {function, to_vector(VectorView(values).first(q)), values[q], values[q + 1],
          to_vector(VectorView(values).subspan(q + 2))};
}

// The trend's covariance between two points whose dot product is `product`.
double evaluate_trend_covariance(VectorView variances, double product) {
  return variances.empty() ? 0.0 : variances[0] + (variances[1] + variances[2] * product) * product;
}

// (q, count): the first rows of X, or nothing if `parameters` has no trend.
Matrix copy_trend_columns(const Matrix& X, std::size_t count, const KernelParameters& parameters) {
  if (parameters.trend_variances.empty()) return {};
  return MatrixView(X).slice_rows(0, count).transposed().copy();
}

// products[i] = x . (column i of `columns`)
void compute_column_products(const Matrix& columns, VectorView x, VectorSpan products) {
  std::ranges::fill(products, 0.0);
  for (std::size_t j = 0; j < columns.rows(); ++j) add_scaled(products, x[j], columns.row(j));
}

// Adds the trend's covariances between x and the first columns. `products` is workspace.
void add_trend_covariances(const Matrix& columns, const KernelParameters& parameters, VectorView x,
                           VectorSpan products, VectorSpan covariances) {
  if (parameters.trend_variances.empty()) return;
  compute_column_products(columns, x, products.first(covariances.size()));
  for (std::size_t i = 0; i < covariances.size(); ++i) {
    covariances[i] += evaluate_trend_covariance(parameters.trend_variances, products[i]);
  }
}

// (q, rows with an observed value): the inputs divided by their length scales.
Matrix scale_input_columns(const ScaledRows& rows, const std::vector<Observation>& observations,
                           const KernelParameters& parameters) {
  const auto count =
      observations.size() - std::ranges::count_if(observations, &Observation::is_slope);
  Matrix columns = MatrixView(rows.X).slice_rows(0, count).transposed().copy();
  for (std::size_t j = 0; j < columns.rows(); ++j) {
    scale(columns.row(j), parameters.inverse_length_scales[j]);
  }
  return columns;
}

// (m, observations)
Matrix gather_observed_values(const ScaledRows& rows,
                              const std::vector<Observation>& observations) {
  Matrix values(rows.y.cols(), observations.size());
  for (std::size_t k = 0; k < values.rows(); ++k) {
    for (std::size_t a = 0; a < observations.size(); ++a) {
      const auto [row, input] = observations[a];
      values(k, a) = input < 0 ? rows.y(row, k) : rows.dydx(row, k * rows.X.cols() + input);
    }
  }
  return values;
}

double compute_noise_variance(const ScaledRows& rows, const KernelParameters& parameters,
                              Observation observation) {
  const double weight = rows.weights.empty() ? 1.0 : rows.weights[observation.row];
  return (observation.is_slope() ? parameters.slope_noise : parameters.value_noise) /
         std::max(weight, 1e-12);
}

// The covariances of one observation, the source, with the first few of a list: the covariance
// function, differentiated along the input of each of the two that is a slope.
class CovarianceRow {
 public:
  CovarianceRow(const Matrix& columns, const std::vector<Observation>& observations,
                const KernelParameters& parameters)
      : columns_(columns),
        observations_(observations),
        parameters_(parameters),
        center_(columns.rows()),
        derivatives_(4, columns.cols()),
        row_weights_(columns.cols()) {}

  // The source is the value at x, in standardised units.
  void set_source(MatrixView X, std::size_t row) {
    for (std::size_t j = 0; j < center_.size(); ++j) {
      center_[j] = X(row, j) * parameters_.inverse_length_scales[j];
    }
    source_input_ = Observation::kValue;
  }
  void set_source(Observation source) {
    MatrixView(columns_).transposed().copy_row(source.row, center_);
    source_input_ = source.input;
  }

  void compute(VectorSpan covariances) {
    const std::size_t first_slope = evaluate_derivatives(covariances.size(), 0);
    std::copy_n(derivatives_.data(), first_slope, covariances.begin());
    for (std::size_t b = first_slope; b < covariances.size(); ++b) {
      const auto [order, first_factor, second_factor] = apply_chain_rule(observations_[b]);
      const std::size_t row = observations_[b].row;
      covariances[b] =
          derivatives_(order, row) * first_factor + derivatives_(1, row) * second_factor;
    }
  }

  // Adds the gradient of dot(weights, covariances) in the log inverse length scales.
  void add_gradient(VectorView weights, VectorSpan gradient) {
    const std::size_t first_slope = evaluate_derivatives(weights.size(), 1);
    std::ranges::fill(row_weights_, 0.0);
    for (std::size_t b = 0; b < first_slope; ++b) {
      row_weights_[b] = 2 * weights[b] * derivatives_(1, b);
    }
    for (std::size_t b = first_slope; b < weights.size(); ++b) {
      const auto [row, input] = observations_[b];
      const auto [order, first_factor, second_factor] = apply_chain_rule(observations_[b]);
      const double weight = 2 * weights[b];
      row_weights_[row] += weight * (derivatives_(order + 1, row) * first_factor +
                                     derivatives_(2, row) * second_factor);
      const double first_term = weight * derivatives_(order, row) * first_factor;
      if (source_input_ >= 0) {
        gradient[source_input_] += first_term + weight * derivatives_(1, row) * second_factor;
      }
      if (input >= 0) gradient[input] += first_term;
    }
    kernels<CovarianceKernels>().add_squared_differences(get_points(weights.size()), center_.data(),
                                                         row_weights_.data(), gradient.data());
  }

 private:
  // covariance = k^(order)(s) * first_factor + k'(s) * second_factor
  struct ChainRuleTerms {
    std::size_t order = 0;
    double first_factor = 1.0;
    double second_factor = 0.0;
  };

  ChainRuleTerms apply_chain_rule(Observation other) const {
    const Vector& scales = parameters_.inverse_length_scales;
    ChainRuleTerms terms;
    for (const auto& [input, sign] : {std::pair(source_input_, 2), std::pair(other.input, -2)}) {
      if (input < 0) continue;
      ++terms.order;
      terms.first_factor *= sign * scales[input] * (center_[input] - columns_(input, other.row));
    }
    if (other.is_slope() && other.input == source_input_) {
      terms.second_factor = -2 * square(scales[other.input]);
    }
    return terms;
  }

  PointColumns get_points(std::size_t observation_count) const {
    return {columns_.data(), columns_.rows(), std::min(observation_count, columns_.cols()),
            columns_.cols()};
  }

  // Fills the rows of derivatives_ from `min_order` to the highest that the chain rule reads.
  // Returns the number of leading observations for which neither side is a slope.
  std::size_t evaluate_derivatives(std::size_t observation_count, int min_order) {
    const CovarianceKernels& covariance = kernels<CovarianceKernels>();
    const PointColumns points = get_points(observation_count);
    const int max_order = min_order + (source_input_ >= 0) + (observation_count > points.count);
    double* distances = derivatives_.row(max_order).data();
    covariance.compute_squared_distances(points, center_.data(), distances);
    for (int order = min_order; order <= max_order; ++order) {
      covariance.evaluate_covariance(parameters_.function, order, distances, points.count,
                                     derivatives_.row(order).data());
    }
    return source_input_ >= 0 ? 0 : points.count;
  }

  const Matrix& columns_;
  const std::vector<Observation>& observations_;
  const KernelParameters& parameters_;
  Vector center_;  // The source's inputs divided by their length scales.
  std::int32_t source_input_ = Observation::kValue;
  Matrix derivatives_;  // (4, rows): k and its derivatives between the source and each row.
  Vector row_weights_;
};

// The lower triangle, with the noise on the diagonal.
Matrix build_covariance_matrix(const ScaledRows& rows, const Matrix& columns,
                               const std::vector<Observation>& observations,
                               const KernelParameters& parameters) {
  CovarianceRow covariances(columns, observations, parameters);
  Matrix matrix(observations.size(), observations.size());
  const Matrix trend_columns = copy_trend_columns(rows.X, columns.cols(), parameters);
  Vector products(trend_columns.cols());
  for (std::size_t a = 0; a < observations.size(); ++a) {
    covariances.set_source(observations[a]);
    covariances.compute(matrix.row(a).first(a + 1));
    add_trend_covariances(trend_columns, parameters, rows.X.row(observations[a].row), products,
                          matrix.row(a).first(a + 1));
    matrix(a, a) += compute_noise_variance(rows, parameters, observations[a]) + kMinNoiseVariance;
  }
  return matrix;
}

// The lower triangle of (L L^T)^-1.
Matrix invert_from_factor(const Matrix& factor) {
  constexpr std::size_t kPanelRows = 8;
  const std::size_t n = factor.rows();
  const Matrix root = invert_transposed(factor);
  Matrix inverse(n, n);
  for (std::size_t a = 0; a < n; a += kPanelRows) {
    const std::size_t end = std::min(a + kPanelRows, n);
    kernels<ProductKernels>().add_row_products(root.data() + a * n + a, n, end - a, root.data() + a,
                                               n, end, n - a, false, &inverse(a, 0), n);
  }
  return inverse;
}

// Overwrites `values` with (L L^T)^-1 values. Returns the maximum likelihood signal variance.
double solve_for_coefficients(const Matrix& factor, VectorSpan values) {
  solve_lower(factor, values);
  const double signal_variance = dot(values, values) / values.size();
  solve_lower_transposed(factor, values);
  return signal_variance;
}

// Adds the gradient of the sum of `adjoint` * covariance, over the lower triangle, in the
// logarithms of the trend's variances.
void add_trend_gradient(const Matrix& X, const Matrix& adjoint, const KernelParameters& parameters,
                        VectorSpan gradient) {
  if (parameters.trend_variances.empty()) return;
  const Matrix columns = copy_trend_columns(X, adjoint.rows(), parameters);
  Vector products(adjoint.rows());
  double constant = 0.0, linear = 0.0, quadratic = 0.0;
  for (std::size_t a = 0; a < adjoint.rows(); ++a) {
    compute_column_products(columns, X.row(a), VectorSpan(products).first(a + 1));
    for (std::size_t b = 0; b <= a; ++b) {
      constant += adjoint(a, b);
      linear += adjoint(a, b) * products[b];
      quadratic += adjoint(a, b) * products[b] * products[b];
    }
  }
  gradient[0] += constant * parameters.trend_variances[0];
  gradient[1] += linear * parameters.trend_variances[1];
  gradient[2] += quadratic * parameters.trend_variances[2];
}

}  // namespace

Matrix compute_prior_covariance(const Matrix& X, const KernelParameters& parameters) {
  const ScaledRows rows{.X = X, .y = Matrix(X.rows(), 0)};
  const std::vector<Observation> observations = list_observations(rows, X.rows());
  KernelParameters noise_free = parameters;
  noise_free.value_noise = 0.0;
  Matrix covariance = build_covariance_matrix(
      rows, scale_input_columns(rows, observations, parameters), observations, noise_free);
  for (std::size_t a = 0; a < X.rows(); ++a) {
    for (std::size_t b = 0; b < a; ++b) covariance(b, a) = covariance(a, b);
  }
  return covariance;
}

std::vector<Observation> list_observations(const ScaledRows& rows, std::size_t max_count) {
  const std::size_t q = rows.X.cols(), n = std::min(rows.size(), max_count);
  std::vector<Observation> observations;
  observations.reserve(n);
  for (std::uint32_t i = 0; i < n; ++i) observations.push_back({i});
  for (std::size_t shift = 0; shift < q && !rows.dydx.empty(); ++shift) {
    for (std::uint32_t i = 0; i < n && observations.size() < max_count; ++i) {
      observations.push_back({i, static_cast<std::int32_t>((i + shift) % q)});
    }
  }
  return observations;
}

double compute_negative_log_likelihood(const ScaledRows& rows,
                                       const std::vector<Observation>& observations,
                                       CovarianceFunction function, VectorView log_parameters,
                                       VectorSpan gradient) {
  const std::size_t n = observations.size(), q = rows.X.cols();
  const KernelParameters parameters = decode_parameters(function, log_parameters, q);
  const Matrix columns = scale_input_columns(rows, observations, parameters);
  Matrix factor = build_covariance_matrix(rows, columns, observations, parameters);
  std::ranges::fill(gradient, 0.0);
  if (!cholesky(factor)) return kInfinity;

  Matrix values = gather_observed_values(rows, observations);
  std::vector<VectorSpan> nonzero_outputs;
  for (std::size_t k = 0; k < values.rows(); ++k) {
    if (max_abs(values.row(k)) > 0) nonzero_outputs.push_back(values.row(k));
  }
  if (nonzero_outputs.empty()) return 0.0;
  // 2 n times the derivative of the cost in each entry of the covariance matrix.
  Matrix adjoint = invert_from_factor(factor);
  double cost = 0.0;
  for (const VectorSpan output : nonzero_outputs) {
    const double variance = solve_for_coefficients(factor, output);
    cost += std::log(variance) / (2.0 * nonzero_outputs.size());
    for (std::size_t a = 0; a < n; ++a) {
      add_scaled(adjoint.row(a).first(a + 1), -output[a] / (variance * nonzero_outputs.size()),
                 output);
    }
  }
  CovarianceRow covariances(columns, observations, parameters);
  for (std::size_t a = 0; a < n; ++a) {
    cost += std::log(factor(a, a)) / n;
    adjoint(a, a) /= 2;  // Each entry below the diagonal occurs twice in the matrix.
    gradient[q + observations[a].is_slope()] +=
        adjoint(a, a) * compute_noise_variance(rows, parameters, observations[a]);
    covariances.set_source(observations[a]);
    covariances.add_gradient(adjoint.row(a).first(a + 1), gradient);
  }
  add_trend_gradient(rows.X, adjoint, parameters, gradient.subspan(q + 2));
  scale(gradient, 1.0 / n);
  return cost;
}

KernelParameters fit_kernel(const ScaledRows& rows, Monitor& monitor, CovarianceFunction function) {
  const std::size_t q = rows.X.cols();
  std::vector<Observation> observations = list_observations(rows, kMaxLikelihoodObservations);
  if (!rows.dydx.empty() && rows.size() > kMaxLikelihoodObservations / 2) {
    // Reserve a quarter of the observations for slopes, to estimate slope_noise.
    const std::size_t value_count = std::min(rows.size(), observations.size() * 3 / 4);
    for (std::uint32_t row = 0; value_count + row < observations.size(); ++row) {
      observations[value_count + row] = {row, static_cast<std::int32_t>(row % q)};
    }
  }
  const std::vector<IndicatorGroup> indicator_groups = find_indicator_groups(rows.X);
  const auto objective = [&](VectorView x, VectorSpan gradient) {
    monitor.check_cancellation();
    double cost = compute_negative_log_likelihood(rows, observations, function, x, gradient);
    const double precision = 1 / (square(kLogScalePriorStddev) * observations.size());
    for (std::size_t j = 0; j < q; ++j) {
      cost += precision * square(x[j] - kLogScalePriorMean) / 2;
      gradient[j] += precision * (x[j] - kLogScalePriorMean);
    }
    // The levels of one categorical input have similar length scales.
    const double level_precision = 1 / (square(kLevelLogScaleStddev) * observations.size());
    for (const auto& [first, count] : indicator_groups) {
      const double mean = std::reduce(&x[first], &x[first] + count) / count;
      for (std::size_t j = first; j < first + count; ++j) {
        cost += level_precision * square(x[j] - mean) / 2;
        gradient[j] += level_precision * (x[j] - mean);
      }
    }
    return cost;
  };
  Vector log_parameters(q, std::log(0.5 / std::sqrt(q)));
  log_parameters.insert(log_parameters.end(), 2, std::log(1e-3));
  minimize_lbfgs(objective, log_parameters,
                 {.max_evaluations = 30, .max_step = 3.0, .tolerance = 1e-3});
  return decode_parameters(function, log_parameters, q);
}

std::optional<GaussianProcess> GaussianProcess::fit(const ScaledRows& rows,
                                                    KernelParameters parameters,
                                                    PosteriorMoments moments, Monitor* monitor) {
  GaussianProcess process;
  process.observations_ = list_observations(rows, kMaxObservations);
  process.columns_ = scale_input_columns(rows, process.observations_, parameters);
  const JitteredCholesky factorization = factorize_with_jitter(
      build_covariance_matrix(rows, process.columns_, process.observations_, parameters),
      {.minimum = 100 * kMinNoiseVariance, .growth = 100, .scale = JitterScale::absolute}, monitor);
  if (!factorization.succeeded()) return std::nullopt;
  const Matrix& factor = factorization.factor;
  process.trend_columns_ = copy_trend_columns(rows.X, process.columns_.cols(), parameters);
  for (std::size_t a = 0; a < factor.rows(); ++a) {
    process.log_determinant_ += 2 * std::log(factor(a, a));
  }
  process.coefficients_ = gather_observed_values(rows, process.observations_);
  for (std::size_t k = 0; k < rows.y.cols(); ++k) {
    process.signal_variances_.push_back(
        solve_for_coefficients(factor, process.coefficients_.row(k)));
  }
  if (moments == PosteriorMoments::mean_and_variance) {
    const Matrix root = invert_transposed(factor, monitor);
    process.inverse_factor_ = MatrixView(root).transposed().copy();
    for (const Observation observation : process.observations_) {
      process.noise_variances_.push_back(compute_noise_variance(rows, parameters, observation) +
                                         kMinNoiseVariance + factorization.jitter);
    }
  }
  process.parameters_ = std::move(parameters);
  return process;
}

Matrix GaussianProcess::compute_cross_covariances(MatrixView X) const {
  CovarianceRow covariances(columns_, observations_, parameters_);
  Matrix result(X.rows(), observations_.size());
  Vector x(X.cols()), products(trend_columns_.cols());
  for (std::size_t i = 0; i < X.rows(); ++i) {
    covariances.set_source(X, i);
    covariances.compute(result.row(i));
    X.copy_row(i, x);
    add_trend_covariances(trend_columns_, parameters_, x, products, result.row(i));
  }
  return result;
}

void GaussianProcess::add_mean(const Matrix& cross_covariances, double* mean) const {
  const std::size_t n = observations_.size(), m = coefficients_.rows();
  kernels<ProductKernels>().add_row_products(cross_covariances.data(), n, cross_covariances.rows(),
                                             coefficients_.data(), n, m, n, false, mean, m);
}

Matrix GaussianProcess::predict(const Matrix& X, Monitor& monitor) const {
  constexpr std::size_t kBlockRows = 16;
  Matrix mean(X.rows(), coefficients_.rows());
  const std::size_t block_count = (X.rows() + kBlockRows - 1) / kBlockRows;
  parallel_for(block_count, monitor, [&](std::size_t block, std::size_t) {
    const std::size_t first = block * kBlockRows, count = std::min(kBlockRows, X.rows() - first);
    add_mean(compute_cross_covariances(MatrixView(X).slice_rows(first, count)), &mean(first, 0));
  });
  return mean;
}

GaussianProcess::Prediction GaussianProcess::predict_with_variance(const Matrix& X) const {
  constexpr std::size_t kBlockRows = 32, kPanelRows = 24;
  const std::size_t n = observations_.size();
  Prediction prediction{Matrix(X.rows(), coefficients_.rows()), Vector(X.rows())};
  for (std::size_t first = 0; first < X.rows(); first += kBlockRows) {
    const std::size_t count = std::min(kBlockRows, X.rows() - first);
    const Matrix covariances = compute_cross_covariances(MatrixView(X).slice_rows(first, count));
    add_mean(covariances, &prediction.mean(first, 0));
    Matrix whitened(count, n);
    for (std::size_t a = 0; a < n; a += kPanelRows) {
      const std::size_t end = std::min(a + kPanelRows, n);
      kernels<ProductKernels>().add_row_products(covariances.data(), n, count,
                                                 inverse_factor_.row(a).data(), n, end - a, end,
                                                 false, &whitened(0, a), n);
    }
    for (std::size_t i = 0; i < count; ++i) {
      const double* row = whitened.row(i).data();
      const VectorView x = X.row(first + i);
      const double prior = 1 + evaluate_trend_covariance(parameters_.trend_variances, dot(x, x));
      prediction.variance[first + i] =
          std::max(0.0, prior - kernels<ProductKernels>().dot(row, row, n));
    }
  }
  return prediction;
}

void GaussianProcess::differentiate_covariances(VectorView center, VectorView slopes,
                                                VectorView weights, VectorSpan workspace,
                                                Vector& gradient) const {
  const std::size_t n = slopes.size();
  gradient.resize(center.size());
  for (std::size_t a = 0; a < n; ++a) workspace[a] = 2 * weights[a] * slopes[a];
  const double total = std::reduce(workspace.begin(), workspace.end());
  for (std::size_t j = 0; j < center.size(); ++j) {
    const double moment =
        kernels<ProductKernels>().dot(workspace.data(), columns_.row(j).data(), n);
    gradient[j] = parameters_.inverse_length_scales[j] * (center[j] * total - moment);
  }
}

Vector GaussianProcess::compute_mean_gradient(VectorView x, std::size_t output) const {
  const std::size_t n = observations_.size(), q = x.size();
  const CovarianceKernels& covariance = kernels<CovarianceKernels>();
  Vector center(q), slopes(n), gradient;
  for (std::size_t j = 0; j < q; ++j) center[j] = x[j] * parameters_.inverse_length_scales[j];
  covariance.compute_squared_distances({columns_.data(), q, n, n}, center.data(), slopes.data());
  covariance.evaluate_covariance(parameters_.function, 1, slopes.data(), n, slopes.data());
  differentiate_covariances(center, slopes, coefficients_.row(output), slopes, gradient);
  return gradient;
}

void GaussianProcess::predict_point(VectorView x, bool with_gradients,
                                    PointPrediction& prediction) const {
  constexpr std::size_t kPanelRows = 8;
  const std::size_t n = observations_.size(), q = x.size();
  const CovarianceKernels& covariance = kernels<CovarianceKernels>();
  const ProductKernels& products = kernels<ProductKernels>();
  const Vector& scales = parameters_.inverse_length_scales;
  const Vector& trend = parameters_.trend_variances;
  prediction.workspace.assign(7 * n + q, 0.0);
  const auto get_block = [&](std::size_t index) {
    return VectorSpan(prediction.workspace).subspan(index * n, index < 7 ? n : q);
  };
  const VectorSpan distances = get_block(0), values = get_block(1), dot_products = get_block(2),
                   whitened = get_block(3), solved = get_block(4), radial_weights = get_block(5),
                   trend_weights = get_block(6), center = get_block(7);
  for (std::size_t j = 0; j < q; ++j) center[j] = x[j] * scales[j];
  covariance.compute_squared_distances({columns_.data(), q, n, n}, center.data(), distances.data());
  covariance.evaluate_covariance(parameters_.function, 0, distances.data(), n, values.data());
  add_trend_covariances(trend_columns_, parameters_, x, dot_products, values);
  for (std::size_t a = 0; a < n; a += kPanelRows) {
    const std::size_t end = std::min(a + kPanelRows, n);
    products.add_row_products(values.data(), n, 1, inverse_factor_.row(a).data(), n, end - a, end,
                              false, &whitened[a], n);
  }
  const double squared_norm = dot(x, x);
  prediction.mean = products.dot(values.data(), coefficients_.data(), n);
  prediction.variance = std::max(0.0, 1 + evaluate_trend_covariance(trend, squared_norm) -
                                          products.dot(whitened.data(), whitened.data(), n));
  if (!with_gradients) return;

  for (std::size_t a = 0; a < n; ++a) {
    add_scaled(solved.first(a + 1), -2 * whitened[a], inverse_factor_.row(a));
  }
  covariance.evaluate_covariance(parameters_.function, 1, distances.data(), n, values.data());
  // The gradient of dot(weights, covariances with the observations).
  const auto differentiate = [&](VectorView weights, Vector& gradient) {
    differentiate_covariances(center, values, weights, radial_weights, gradient);
    if (trend.empty()) return;
    for (std::size_t a = 0; a < n; ++a) {
      trend_weights[a] = weights[a] * (trend[1] + 2 * trend[2] * dot_products[a]);
    }
    for (std::size_t j = 0; j < q; ++j) {
      gradient[j] += products.dot(trend_weights.data(), trend_columns_.row(j).data(), n);
    }
  };
  differentiate(coefficients_.row(0), prediction.mean_gradient);
  differentiate(solved, prediction.variance_gradient);
  if (!trend.empty()) {
    add_scaled(prediction.variance_gradient, 2 * trend[1] + 4 * trend[2] * squared_norm, x);
  }
}

Matrix GaussianProcess::predict_covariance(const Matrix& X) const {
  const std::size_t n = observations_.size(), count = X.rows();
  const ProductKernels& products = kernels<ProductKernels>();
  const Matrix covariances = compute_cross_covariances(X);
  Matrix whitened(count, n), result = compute_prior_covariance(X, parameters_);
  products.add_row_products(covariances.data(), n, count, inverse_factor_.data(), n, n, n, false,
                            whitened.data(), n);
  Matrix negated = whitened;
  scale(negated.values(), -1.0);
  products.add_row_products(whitened.data(), n, count, negated.data(), n, count, n, false,
                            result.data(), count);
  return result;
}

// Rasmussen and Williams, equation 5.12.
Vector GaussianProcess::compute_leave_one_out_residuals() const {
  Vector residuals(columns_.cols());
  for (std::size_t a = 0; a < inverse_factor_.rows(); ++a) {
    for (std::size_t i = 0; i < residuals.size(); ++i)
      residuals[i] += square(inverse_factor_(a, i));
  }
  for (std::size_t i = 0; i < residuals.size(); ++i) {
    residuals[i] = coefficients_(0, i) / residuals[i];
  }
  return residuals;
}

// Rasmussen and Williams, equation 5.12.
Vector GaussianProcess::compute_leave_one_out_variances() const {
  Vector variances(columns_.cols());
  for (std::size_t a = 0; a < inverse_factor_.rows(); ++a) {
    for (std::size_t i = 0; i < variances.size(); ++i)
      variances[i] += square(inverse_factor_(a, i));
  }
  for (std::size_t i = 0; i < variances.size(); ++i) {
    variances[i] = std::clamp(1 / variances[i] - noise_variances_[i], 0.0, 1.0);
  }
  return variances;
}

}  // namespace difftree::detail

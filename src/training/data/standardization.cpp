#include "training/data/standardization.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/limits.hpp"
#include "geometry/data_domain/data_domain.hpp"
#include "models/conversions.hpp"
#include "training/data/indicator_columns.hpp"

namespace difftree::detail {
namespace {

// Beyond these, variances and squared slopes leave the range of a double.
constexpr double kMaxValue = 1e100;
constexpr double kMinRange = 1e-100;

bool is_varying(double lo, double hi) {
  return hi - lo > 8 * kEpsilon * std::max(std::abs(lo), std::abs(hi));
}

void check_names(std::string_view argument_name, const std::vector<std::string>& names,
                 std::size_t count) {
  require(names.empty() || names.size() == count, "{} has {} columns but {} names", argument_name,
          count, names.size());
  if (const auto name = find_repeated_name(names)) {
    throw_invalid_input("{} has two columns named {}", argument_name, quote_string(*name));
  }
}

void check_weights(VectorView weights, std::size_t n) {
  require(weights.size() == n, "sample_weight has {} values, but X has {} rows", weights.size(), n);
  require_finite("sample_weight", MatrixView::one_column(weights));
  for (std::size_t i = 0; i < n; ++i) {
    require(weights[i] >= 0, "sample_weight is negative at row {}", i);
  }
  require(max_abs(weights) > 0,
          "sample_weight is zero for every row; some weight must be positive");
}

struct ColumnSummary {
  Box range;
  Scaling scaling;
};

ColumnSummary summarize_columns(MatrixView values, VectorView weights,
                                const std::vector<std::string>& names) {
  const std::size_t cols = values.cols();
  const double max_weight = max_abs(weights);
  const auto for_each_row = [&](const auto& visit) {
    for (std::size_t i = 0; i < values.rows(); ++i) {
      if (weights.empty() || weights[i] > 0)
        visit(i, weights.empty() ? 1.0 : weights[i] / max_weight);
    }
  };
  Vector lo(cols, kInfinity), hi(cols, -kInfinity), mean(cols), stddev(cols);
  double total = 0.0;
  for_each_row([&](std::size_t i, double weight) {
    total += weight;
    for (std::size_t j = 0; j < cols; ++j) {
      lo[j] = std::min(lo[j], values(i, j));
      hi[j] = std::max(hi[j], values(i, j));
    }
  });
  // Summing distances from the smallest value keeps the digits of columns such as 1e9 + v.
  for_each_row([&](std::size_t i, double weight) {
    for (std::size_t j = 0; j < cols; ++j) mean[j] += weight * (values(i, j) - lo[j]);
  });
  for (std::size_t j = 0; j < cols; ++j) mean[j] = lo[j] + mean[j] / total;
  for_each_row([&](std::size_t i, double weight) {
    for (std::size_t j = 0; j < cols; ++j) stddev[j] += weight * square(values(i, j) - mean[j]);
  });
  for (std::size_t j = 0; j < cols; ++j) {
    const bool constant = !is_varying(lo[j], hi[j]);
    if (std::max(-lo[j], hi[j]) > kMaxValue || (!constant && hi[j] - lo[j] < kMinRange)) {
      throw_invalid_input(
          "column {} runs from {} to {}, which is too extreme for double precision; rescale it",
          quote_string(names[j]), lo[j], hi[j]);
    }
    stddev[j] = constant || stddev[j] == 0 ? 1.0 : std::sqrt(stddev[j] / total);
  }
  return {{std::move(lo), std::move(hi)}, {std::move(mean), std::move(stddev)}};
}

}  // namespace

void check_dataset(const Dataset& data) {
  const std::size_t n = data.X.rows(), p = data.X.cols(), m = data.y.cols();
  require(n > 0, "X has no rows");
  require(p >= 1 && p <= limits::kInputs, "X has {} columns; it must have between 1 and {}", p,
          limits::kInputs);
  require(m >= 1 && m <= limits::kOutputs, "y has {} columns; it must have between 1 and {}", m,
          limits::kOutputs);
  require(data.y.rows() == n, "y has {} rows, but X has {}", data.y.rows(), n);
  check_names("X", data.input_names, p);
  check_names("y", data.output_names, m);
  if (!data.categoricals.empty()) {
    const std::size_t index = std::min(data.categoricals.front().index, p - 1);
    throw_invalid_input(
        "the input {} is categorical, which only fit_surrogate (--model auto) supports",
        quote_string(
            (data.input_names.empty() ? make_numbered_names("x", p) : data.input_names)[index]));
  }
  require_finite("X", data.X, data.input_names);
  require_finite("y", data.y, data.output_names);
  if (!data.dydx.empty()) {
    require(data.dydx.rows() == n && data.dydx.cols() == m * p,
            "dydx has the wrong shape: it needs {} rows of {} outputs by {} inputs", n, m, p);
    require_finite("dydx", data.dydx);
  }
  if (!data.weights.empty()) check_weights(data.weights, n);
  require(data.groups.empty() || data.groups.size() == n, "groups has {} labels, but X has {} rows",
          data.groups.size(), n);
}

Model create_model(ModelKind kind, const Dataset& data) {
  check_dataset(data);
  const std::size_t p = data.X.cols(), m = data.y.cols();
  Model model;
  model.kind = kind;
  model.inputs.has_user_names = !data.input_names.empty();
  model.inputs.names = model.inputs.has_user_names ? data.input_names : make_numbered_names("x", p);
  model.outputs.names = data.output_names.empty() ? make_numbered_names("y", m) : data.output_names;
  model.outputs.vector_target = data.vector_target && m == 1;
  ColumnSummary inputs = summarize_columns(data.X, data.weights, model.inputs.names);
  model.inputs.box = std::move(inputs.range);
  model.inputs.scaling = std::move(inputs.scaling);
  model.inputs.indicator_groups = data.indicator_groups;
  for (const IndicatorGroup& group : data.indicator_groups) {
    for (std::size_t j = group.first; j < group.first + group.count; ++j) {
      model.inputs.integers.push_back(j);
      // A standard deviation would magnify the indicator of a rare level, and weaken its prior.
      model.inputs.scaling.scale[j] = 1.0;
    }
  }
  model.inputs.domain = estimate_data_domain(
      data.X, data.weights,
      {*model.inputs.box, remove_indicators(find_varying_inputs(model), data.indicator_groups)});
  const bool classifier = kind == ModelKind::classifier || kind == ModelKind::forest_classifier;
  model.outputs.scaling =
      classifier ? make_unit_scaling(m)
                 : summarize_columns(data.y, data.weights, model.outputs.names).scaling;
  return model;
}

std::vector<std::size_t> find_varying_inputs(const Model& model) {
  std::vector<std::size_t> inputs;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (is_varying(model.inputs.box->lo[j], model.inputs.box->hi[j])) inputs.push_back(j);
  }
  return inputs;
}

Vector compute_relative_weights(const Dataset& data) {
  Vector weights = to_vector(data.weights);
  const double max_weight = max_abs(weights);
  for (double& weight : weights) weight = weight > 0 ? std::max(weight / max_weight, 1e-100) : 0.0;
  return weights;
}

ScaledRows standardize_rows(const Dataset& data, const Model& model,
                            std::span<const std::size_t> rows) {
  const std::vector<std::size_t> inputs = find_varying_inputs(model);
  const std::size_t n = rows.size(), p = model.input_count(), q = inputs.size(), m = data.y.cols();
  const Scaling& in = model.inputs.scaling;
  const Scaling& out = model.outputs.scaling;
  ScaledRows scaled{
      Matrix(n, q), Matrix(n, m), data.dydx.empty() ? Matrix() : Matrix(n, m * q), {}};
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t c = 0; c < q; ++c) {
      const std::size_t j = inputs[c];
      scaled.X(i, c) = (data.X(rows[i], j) - in.mean[j]) / in.scale[j];
      for (std::size_t k = 0; k < m && !data.dydx.empty(); ++k) {
        scaled.dydx(i, k * q + c) = data.dydx(rows[i], k * p + j) * in.scale[j] / out.scale[k];
      }
    }
    for (std::size_t k = 0; k < m; ++k) {
      scaled.y(i, k) = (data.y(rows[i], k) - out.mean[k]) / out.scale[k];
    }
    if (!data.weights.empty()) scaled.weights.push_back(data.weights[rows[i]]);
  }
  // Dividing by the largest weight first keeps the sum in range.
  const double max_weight = max_abs(scaled.weights);
  for (double& weight : scaled.weights) weight /= max_weight;
  scale(scaled.weights, n / std::accumulate(scaled.weights.begin(), scaled.weights.end(), 0.0));
  return scaled;
}

Matrix restore_constant_inputs(const Matrix& weights, const Model& model) {
  const std::vector<std::size_t> inputs = find_varying_inputs(model);
  const std::size_t p = model.input_count(), q = inputs.size();
  if (weights.rows() == 0) return Matrix(0, p);
  Matrix wide(weights.rows(), weights.cols() - q + p);
  for (std::size_t i = 0; i < weights.rows(); ++i) {
    for (std::size_t c = 0; c < weights.cols(); ++c) {
      wide(i, c < q ? inputs[c] : c - q + p) = weights(i, c);
    }
  }
  return wide;
}

AffineTree unscale(AffineTree tree, const Model& model) {
  tree.normals = restore_constant_inputs(tree.normals, model);
  tree.slopes = restore_constant_inputs(tree.slopes, model);
  return to_user_units(std::move(tree), model.inputs.scaling, model.outputs.scaling);
}

ReluNetwork unscale(ReluNetwork network, const Model& model) {
  const std::size_t added = model.input_count() - network.input_count;
  const auto widen = [&](ReluNetwork::Layer& layer) {
    if (layer.first_source == 0) {
      layer.weights = restore_constant_inputs(layer.weights, model);
    } else {
      layer.first_source += added;
    }
  };
  for (ReluNetwork::Layer& layer : network.hidden) widen(layer);
  widen(network.output);
  network.input_count = model.input_count();
  return to_user_units(std::move(network), model.inputs.scaling, model.outputs.scaling);
}

}  // namespace difftree::detail

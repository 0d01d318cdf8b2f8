#include "training/tables/missing_outputs.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/predict.hpp"
#include "inference/error_scale.hpp"
#include "training/data/standardization.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kErrorComparisonRowCount = 2'048;

std::vector<std::string> list_output_names(const Dataset& data) {
  return data.output_names.empty() ? make_numbered_names("y", data.y.cols()) : data.output_names;
}

struct OutputErrorSummary {
  double mean_squared_error = 0.0;  // At the rows that have the output.
  double mean_log_scale = 0.0;      // Of the interval's width, at all rows.
};

// For output `index` of `model`, whose observed values are `y` (n, 1) with NaN where missing.
OutputErrorSummary summarize_output_errors(const Model& model, std::size_t index, MatrixView X,
                                           MatrixView y) {
  const Matrix predictions = predict(model, X, {.threads = 1});
  const std::optional<ErrorScale>& error_scale = model.report.held_out.value().error_scale;
  const Matrix scales = error_scale ? evaluate_error_scale(*error_scale, X, predictions)
                                    : Matrix(X.rows(), model.output_count(), 1.0);
  OutputErrorSummary summary;
  double observed_count = 0.0;
  for (std::size_t i = 0; i < X.rows(); ++i) {
    summary.mean_log_scale += std::log(scales(i, index)) / X.rows();
    if (std::isnan(y(i, 0))) continue;
    summary.mean_squared_error += square(y(i, 0) - predictions(i, index));
    ++observed_count;
  }
  summary.mean_squared_error /= std::max(observed_count, 1.0);
  return summary;
}

bool has_missing_values(MatrixView values) {
  for (std::size_t i = 0; i < values.rows(); ++i) {
    for (std::size_t k = 0; k < values.cols(); ++k) {
      if (std::isnan(values(i, k))) return true;
    }
  }
  return false;
}

}  // namespace

Dataset OutputGroup::get_dataset() const {
  Dataset data = source;
  if (weights.empty()) return data;
  data.y = y;
  data.dydx = dydx;
  data.weights = weights;
  return data;
}

MissingOutputs::MissingOutputs(const Dataset& data) : data_(data) {
  data_.categoricals.clear();
  if (has_missing_values(data.y)) replace_missing_values();
  check_dataset(get_dataset());
  find_groups();
}

void MissingOutputs::replace_missing_values() {
  y_ = data_.y.copy();
  dydx_ = data_.dydx.copy();
  const std::size_t p = data_.X.cols();
  const bool has_gradients = dydx_.rows() == y_.rows() && dydx_.cols() == y_.cols() * p;
  for (std::size_t i = 0; i < y_.rows(); ++i) {
    for (std::size_t k = 0; k < y_.cols(); ++k) {
      if (!std::isnan(y_(i, k))) continue;
      y_(i, k) = 0.0;
      if (has_gradients) std::ranges::fill(dydx_.row(i).subspan(k * p, p), 0.0);
    }
  }
}

void MissingOutputs::find_groups() {
  const std::size_t n = data_.y.rows(), m = data_.y.cols();
  std::vector<RowIndices> missing_rows(m);
  const RowIndices rows = y_.empty() ? RowIndices() : list_weighted_rows(n, data_.weights);
  for (const std::size_t i : rows) {
    if (std::ranges::all_of(data_.y.slice_rows(i, 1).copy().values(),
                            [](double value) { return std::isnan(value); })) {
      failed_rows_.push_back(i);
      continue;
    }
    for (std::size_t k = 0; k < m; ++k) {
      if (std::isnan(data_.y(i, k))) missing_rows[k].push_back(i);
    }
  }
  for (std::size_t k = 0; k < m; ++k) {
    if (!y_.empty() && missing_rows[k].size() + failed_rows_.size() == rows.size()) {
      throw_invalid_input("the output {} is missing (NaN) in every row",
                          quote_string(list_output_names(data_)[k]));
    }
    auto group = std::ranges::find(groups_, missing_rows[k], &Group::missing_rows);
    if (group == groups_.end()) group = groups_.insert(group, {{}, std::move(missing_rows[k])});
    group->outputs.push_back(k);
  }
  if (failed_rows_.empty()) return;
  weights_ = data_.weights.empty() ? Vector(n, 1.0) : to_vector(data_.weights);
  for (const std::size_t row : failed_rows_) weights_[row] = 0.0;
}

Dataset MissingOutputs::get_dataset() const {
  Dataset data = data_;
  if (!y_.empty()) data.y = y_;
  if (!dydx_.empty()) data.dydx = dydx_;
  if (!weights_.empty()) data.weights = weights_;
  return data;
}

OutputGroup MissingOutputs::select_group(std::size_t group, const Dataset& rows) const {
  if (groups_.size() == 1) return {rows};
  const std::vector<std::size_t>& outputs = groups_[group].outputs;
  const std::size_t n = rows.y.rows(), p = rows.dydx.empty() ? 0 : rows.X.cols();
  OutputGroup selected{rows, Matrix(n, outputs.size()), Matrix(n, outputs.size() * p),
                       rows.weights.empty() ? Vector(n, 1.0) : to_vector(rows.weights)};
  const std::vector<std::string> names = list_output_names(rows);
  selected.source.output_names.clear();
  for (std::size_t c = 0; c < outputs.size(); ++c) {
    selected.source.output_names.push_back(names[outputs[c]]);
    for (std::size_t i = 0; i < n; ++i) {
      selected.y(i, c) = rows.y(i, outputs[c]);
      for (std::size_t j = 0; j < p; ++j) {
        selected.dydx(i, c * p + j) = rows.dydx(i, outputs[c] * p + j);
      }
    }
  }
  for (const std::size_t row : groups_[group].missing_rows) selected.weights[row] = 0.0;
  return selected;
}

void MissingOutputs::impute(const Dataset& rows, const std::function<Model(const Dataset&)>& fit) {
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    Group& group = groups_[index];
    if (group.missing_rows.empty()) continue;
    const Model& model = group.model.emplace(fit(select_group(index, rows).get_dataset()));
    const Matrix X = rows.X.copy_rows(group.missing_rows);
    const Matrix values = predict(model, X, {.threads = 1});
    const Matrix slopes = dydx_.empty() ? Matrix() : predict_jacobian(model, X, {.threads = 1});
    const std::size_t p = X.cols();
    for (std::size_t i = 0; i < X.rows(); ++i) {
      for (std::size_t c = 0; c < group.outputs.size(); ++c) {
        const std::size_t row = group.missing_rows[i], k = group.outputs[c];
        y_(row, k) = values(i, c);
        if (!dydx_.empty()) std::ranges::copy(slopes.row(i).subspan(c * p, p), &dydx_(row, k * p));
      }
    }
  }
}

void MissingOutputs::correct_held_out_errors(const Dataset& rows, Model& model) const {
  if (!model.report.held_out || groups_.size() == 1) return;
  HeldOut& held_out = *model.report.held_out;
  const RowIndices sample =
      sample_rows(list_weighted_rows(rows.X.rows(), rows.weights), kErrorComparisonRowCount);
  const Matrix X = rows.X.copy_rows(sample), y = data_.y.copy_rows(sample);
  for (const Group& group : groups_) {
    if (!group.model || !group.model->report.held_out) continue;
    const HeldOut& source = *group.model->report.held_out;
    for (std::size_t c = 0; c < group.outputs.size(); ++c) {
      const std::size_t k = group.outputs[c];
      const MatrixView column = MatrixView(y).slice_cols(k, 1);
      const OutputErrorSummary joint = summarize_output_errors(model, k, X, column);
      const OutputErrorSummary single = summarize_output_errors(*group.model, c, X, column);
      const double rmse =
          std::sqrt(square(source.rmse[c]) +
                    std::max(joint.mean_squared_error - single.mean_squared_error, 0.0));
      held_out.rmse[k] = std::max(held_out.rmse[k], rmse);
      const double factor = std::exp(single.mean_log_scale - joint.mean_log_scale);
      const VectorView errors = source.absolute_errors.row(c);
      const VectorSpan quantiles = held_out.absolute_errors.row(k);
      for (std::size_t i = 0; i < quantiles.size(); ++i) {
        // Rounds the level up, as the conformal rank does.
        const std::size_t rank =
            std::min((i + 1) * (errors.size() + 1) / (quantiles.size() + 1), errors.size() - 1);
        quantiles[i] = std::max(quantiles[i], factor * errors[rank]);
      }
    }
  }
}

}  // namespace difftree::detail

#include "report/report_charts.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace difftree::cli {
namespace {

Vector copy_column(MatrixView values, std::size_t k) {
  Vector column(values.rows());
  values.transposed().copy_row(k, column);
  return column;
}

Chart make_chart(std::string title, std::string x_label, std::string y_label,
                 std::vector<Series> series) {
  return {.title = std::move(title),
          .x_label = std::move(x_label),
          .y_label = std::move(y_label),
          .series = std::move(series),
          .width = 390,
          .height = 300};
}

Series make_diagonal_series(double from, double to) {
  return {Mark::dashed_line, {from, to}, {from, to}, colour::kGrey};
}

Chart make_profile_chart(const Model& model, const Profile& profile, const Matrix& y_values,
                         std::size_t k, std::string title, std::string y_label) {
  Series jumps{.mark = Mark::vertical_rules, .colour = colour::kOrange, .label = "jump"};
  for (std::size_t j = 0; j < profile.jumps_at.size(); ++j) {
    if (profile.jump_sizes(j, k) != 0) jumps.x.push_back(profile.jumps_at[j]);
  }
  std::vector<Series> series;
  if (!jumps.x.empty()) series.push_back(std::move(jumps));
  series.push_back({Mark::line, profile.x, copy_column(y_values, k)});
  return make_chart(std::move(title), model.inputs.names[profile.input], std::move(y_label),
                    std::move(series));
}

}  // namespace

Chart make_parity_chart(const Model& model, const Parity& parity, MatrixView y, std::size_t k) {
  Vector observed = copy_column(y, k);
  double lo = std::numeric_limits<double>::infinity(), hi = -lo;
  for (const double value : observed) {
    lo = std::fmin(lo, value);
    hi = std::fmax(hi, value);
  }
  return make_chart("Parity", "observed " + model.outputs.names[k], "predicted",
                    {{Mark::points, std::move(observed), copy_column(parity.predicted, k)},
                     make_diagonal_series(lo, hi)});
}

Chart make_residual_chart(const Model& model, const Parity& parity, std::size_t k) {
  return make_chart(
      "Residuals", "predicted " + model.outputs.names[k], "observed − predicted",
      {{Mark::points, copy_column(parity.predicted, k), copy_column(parity.residuals, k)},
       {Mark::horizontal_rules, {}, {0.0}, colour::kBlack}});
}

Chart make_calibration_chart(const Model& model, const Calibration& calibration, std::size_t k) {
  const Vector observed = copy_column(calibration.observed, k);
  const bool classes = model.is_classifier();
  return make_chart("Calibration",
                    classes ? "probability of the chosen class" : "level of the interval",
                    classes ? "accuracy" : "fraction of rows inside",
                    {make_diagonal_series(0, 1),
                     {Mark::line, calibration.claimed, observed},
                     {Mark::points, calibration.claimed, observed}});
}

Chart make_slice_chart(const Model& model, const Slice& slice, std::size_t k) {
  Series edges{.mark = Mark::thin_line, .colour = colour::kBlack};
  for (const Matrix& corners : slice.cells) {
    for (std::size_t i = 0; i <= corners.rows(); ++i) {
      edges.x.push_back(corners(i % corners.rows(), 0));
      edges.y.push_back(corners(i % corners.rows(), 1));
    }
    edges.x.push_back(std::numeric_limits<double>::quiet_NaN());
    edges.y.push_back(edges.x.back());
  }
  const std::size_t x_input = slice.inputs[0], y_input = slice.inputs[1];
  Chart chart =
      make_chart(slice.cells.empty() ? "Prediction" : "Prediction and pieces",
                 model.inputs.names[x_input], model.inputs.names[y_input], {std::move(edges)});
  chart.field = slice.fields[k];
  chart.field_label =
      model.is_classifier() ? "probability of " + model.outputs.classes[k] : model.outputs.names[k];
  chart.x_range = {slice.box.lo[x_input], slice.box.hi[x_input]};
  chart.y_range = {slice.box.lo[y_input], slice.box.hi[y_input]};
  return chart;
}

Chart make_value_chart(const Model& model, const Profile& profile, std::size_t k) {
  return make_profile_chart(model, profile, profile.values, k, "Along one input",
                            model.outputs.names[k]);
}

Chart make_slope_chart(const Model& model, const Profile& profile, std::size_t k) {
  return make_profile_chart(
      model, profile, profile.slopes, k, "Slope",
      "d " + model.outputs.names[k] + " / d " + model.inputs.names[profile.input]);
}

Chart make_front_chart(const ParetoFront& front, std::size_t k) {
  Chart chart = make_chart(
      "Pareto front", front.objective_names[0], front.objective_names[k],
      {{Mark::large_points, copy_column(front.objectives, 0), copy_column(front.objectives, k)}});
  chart.width = 520;
  chart.height = 380;
  return chart;
}

Chart make_outcome_chart(const Model& model, const Slice& plane, MatrixView X,
                         const std::vector<bool>& has_failed) {
  std::vector<Series> series{{.mark = Mark::points, .label = "succeeded"},
                             {.mark = Mark::points, .colour = colour::kOrange, .label = "failed"}};
  for (std::size_t i = 0; i < X.rows(); ++i) {
    series[has_failed[i] ? 1 : 0].x.push_back(X(i, plane.inputs[0]));
    series[has_failed[i] ? 1 : 0].y.push_back(X(i, plane.inputs[1]));
  }
  return make_chart("All runs", model.inputs.names[plane.inputs[0]],
                    model.inputs.names[plane.inputs[1]], std::move(series));
}

Chart make_failure_chart(const Model& failure_model, Slice plane) {
  plane.cells.clear();
  Chart chart = make_slice_chart(failure_model, plane, 0);
  chart.field_range = {0, 1};
  return chart;
}

}  // namespace difftree::cli

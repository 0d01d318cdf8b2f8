#include "analysis/sobolev_study/blocks.hpp"

#include <algorithm>
#include <cmath>

#include "base/vectors.hpp"
#include "difftree/predict.hpp"

namespace difftree::detail {

StudyRange::StudyRange(VectorView x) {
  const auto [minimum, maximum] = std::ranges::minmax(x);
  unit = std::pow(10.0, std::round(std::log10((maximum - minimum) / 30)));
  lo = minimum - unit;
  hi = maximum + unit;
}

double estimate_prediction_roundoff(const Model& model, const StudyRange& range,
                                    double slope_bound) {
  const double values =
      std::abs(model.outputs.scaling.mean[0]) + 16 * model.outputs.scaling.scale[0];
  return 32 * kEpsilon * (values + slope_bound * std::max(-range.lo, range.hi));
}

Vector predict_points(const Model& model, VectorView x) {
  Vector values(x.size());
  predict_into(model, MatrixView::one_column(x), values, {.threads = 1});
  return values;
}

double compute_mean_squared_error(const Model& model, const StudyData& data) {
  Vector errors = predict_points(model, data.x);
  add_scaled(errors, -1.0, data.y);
  return dot(errors, errors) / errors.size();
}

Dataset make_dataset(const StudyData& data) {
  Dataset dataset{.X = MatrixView::one_column(data.x),
                  .y = MatrixView::one_column(data.y),
                  .input_names = {data.x_name},
                  .output_names = {data.y_name}};
  // The tables of the study compare the models on the same rows.
  dataset.exclude_outliers = false;
  return dataset;
}

}  // namespace difftree::detail

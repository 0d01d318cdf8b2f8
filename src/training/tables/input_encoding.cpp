#include "training/tables/input_encoding.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"

namespace difftree::detail {

InputEncoding::InputEncoding(const InputSchema& inputs, MatrixView X,
                             std::vector<Matrix> coordinates)
    : inputs_(inputs), coordinates_(X.cols()), offsets_{0} {
  for (std::size_t c = 0; c < coordinates.size(); ++c) {
    coordinates_[inputs.categoricals[c].index] = std::move(coordinates[c]);
  }
  InputSchema schema = inputs;
  std::erase_if(schema.categoricals,
                [&](const CategoricalInput& input) { return !coordinates_[input.index].empty(); });
  const InputSchema features = expand_categories(schema);
  const std::vector<std::size_t> feature_offsets = get_feature_offsets(schema);
  for (std::size_t j = 0; j < X.cols(); ++j) {
    const std::size_t first = feature_offsets[j], count = feature_offsets[j + 1] - first;
    if (find_categorical(schema, j) != nullptr) {
      columns_.indicator_groups.push_back({offsets_.back(), count});
    }
    for (std::size_t f = first; f < first + count && coordinates_[j].empty(); ++f) {
      if (std::ranges::binary_search(features.integers, f)) {
        columns_.integers.push_back(columns_.names.size());
      }
      columns_.names.push_back(features.names[f]);
    }
    for (std::size_t d = 0; d < coordinates_[j].cols(); ++d) {
      columns_.names.push_back(format_string("{} (coordinate {})", inputs.names[j], d));
    }
    offsets_.push_back(columns_.names.size());
  }
  if (inputs.categoricals.empty()) return;

  X_ = Matrix(X.rows(), offsets_.back());
  for (std::size_t j = 0; j < X.cols(); ++j) {
    const bool is_numeric = find_categorical(inputs, j) == nullptr;
    for (std::size_t i = 0; i < X.rows(); ++i) {
      if (is_numeric) {
        X_(i, offsets_[j]) = X(i, j);
        continue;
      }
      const auto level = static_cast<std::size_t>(X(i, j));
      if (coordinates_[j].empty()) {
        X_(i, offsets_[j] + level) = 1;
      } else {
        std::ranges::copy(coordinates_[j].row(level), &X_(i, offsets_[j]));
      }
    }
  }
}

Dataset InputEncoding::apply(Dataset data) const {
  data.integers = columns_.integers;
  if (inputs_.categoricals.empty()) return data;
  data.X = X_;
  data.input_names = columns_.names;
  data.categoricals.clear();
  data.indicator_groups = columns_.indicator_groups;
  return data;
}

bool InputEncoding::is_level_column(const std::string& name) const {
  return std::ranges::any_of(inputs_.categoricals, [&](const CategoricalInput& input) {
    const std::size_t first = offsets_[input.index], count = offsets_[input.index + 1] - first;
    return std::ranges::count(std::span(columns_.names).subspan(first, count), name) > 0;
  });
}

Matrix InputEncoding::expand_weights(const Matrix& weights) const {
  const std::size_t added_count = inputs_.feature_count() - offsets_.back();
  Matrix expanded(weights.rows(), std::max(weights.cols(), offsets_.back()) + added_count);
  for (std::size_t i = 0; i < weights.rows(); ++i) {
    double* out = expanded.row(i).data();
    for (std::size_t j = 0; j < coordinates_.size(); ++j) {
      const VectorView source = weights.row(i).subspan(offsets_[j], offsets_[j + 1] - offsets_[j]);
      if (coordinates_[j].empty()) out = std::ranges::copy(source, out).out;
      for (std::size_t level = 0; level < coordinates_[j].rows(); ++level) {
        *out++ = dot(source, coordinates_[j].row(level));
      }
    }
    std::ranges::copy(weights.row(i).subspan(offsets_.back()), out);
  }
  return expanded;
}

Vector InputEncoding::scatter_values(VectorView values, double fill) const {
  Vector scattered;
  for (std::size_t j = 0; j < coordinates_.size(); ++j) {
    if (coordinates_[j].empty()) {
      const VectorView source = values.subspan(offsets_[j], offsets_[j + 1] - offsets_[j]);
      scattered.insert(scattered.end(), source.begin(), source.end());
    }
    scattered.insert(scattered.end(), coordinates_[j].rows(), fill);
  }
  return scattered;
}

void InputEncoding::expand_function(Model& model) const {
  if (auto* crisp = std::get_if<CrispTree>(&model.function)) {
    crisp->tree.normals = expand_weights(crisp->tree.normals);
    crisp->tree.slopes = expand_weights(crisp->tree.slopes);
    if (std::optional<Box>& box = crisp->continuity.box) {
      box = Box{scatter_values(box->lo, 0), scatter_values(box->hi, 1)};
    }
    return;
  }
  auto& network = std::get<ReluNetwork>(model.function);
  const auto expand_layer = [&](ReluNetwork::Layer& layer) {
    if (layer.first_source == 0) {
      layer.weights = expand_weights(layer.weights);
    } else {
      layer.first_source += inputs_.feature_count() - offsets_.back();
    }
  };
  std::ranges::for_each(network.hidden, expand_layer);
  expand_layer(network.output);
  network.input_count = inputs_.feature_count();
}

// One length scale for each indicator cannot express distances between coordinates, so the scale
// keeps only its dependence on the other inputs.
void InputEncoding::expand_error_scale(ErrorScale& error_scale) const {
  // Centers that differed only in their coordinates now coincide.
  constexpr double kMinCoincidentNoiseVariance = 1e-6;
  error_scale.inverse_length_scales = scatter_values(error_scale.inverse_length_scales, 0);
  Matrix centers(0, inputs_.feature_count());
  for (std::size_t c = 0; c < error_scale.centers.rows(); ++c) {
    centers.append_row(scatter_values(error_scale.centers.row(c), 0));
  }
  error_scale.centers = std::move(centers);
  for (double& variance : error_scale.noise_variances) {
    variance = std::max(variance, kMinCoincidentNoiseVariance);
  }
  error_scale.reference_weights = {};
  error_scale.reference_thresholds.clear();
  error_scale.reference_gains.clear();
}

bool InputEncoding::restore_inputs(Model& model) const {
  InputSchema& features = model.inputs;
  const bool has_coordinates = !std::ranges::all_of(coordinates_, &Matrix::empty);
  if (has_coordinates) {
    expand_function(model);
    features.scaling = {scatter_values(features.scaling.mean, 0),
                        scatter_values(features.scaling.scale, 1)};
    const Box& box = features.box.value();
    features.box = Box{scatter_values(box.lo, 0), scatter_values(box.hi, 1)};
    features.domain = {{Matrix(0, inputs_.feature_count()), {}}, {}};
    if (model.report.held_out && model.report.held_out->error_scale) {
      expand_error_scale(*model.report.held_out->error_scale);
    }
  }
  features = collapse_categories(std::move(features), inputs_.names, inputs_.categoricals);
  features.integers = inputs_.integers;
  features.has_user_names = inputs_.has_user_names;
  return !has_coordinates;
}

}  // namespace difftree::detail

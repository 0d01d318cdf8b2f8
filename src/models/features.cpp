#include "difftree/features.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "models/level_indices.hpp"

namespace difftree {

std::string format_label(const Label& label) {
  return std::visit([](const auto& value) { return detail::format_string("{}", value); }, label);
}

std::size_t InputSchema::feature_count() const {
  std::size_t count = names.size();
  for (const CategoricalInput& categorical : categoricals) count += categorical.levels.size() - 1;
  return count;
}

const CategoricalInput* find_categorical(const InputSchema& inputs, std::size_t index) {
  const auto found =
      std::ranges::lower_bound(inputs.categoricals, index, {}, &CategoricalInput::index);
  return found != inputs.categoricals.end() && found->index == index ? &*found : nullptr;
}

std::vector<std::size_t> get_feature_offsets(const InputSchema& inputs) {
  std::vector<std::size_t> offsets{0};
  for (std::size_t j = 0; j < inputs.names.size(); ++j) {
    const CategoricalInput* categorical = find_categorical(inputs, j);
    offsets.push_back(offsets.back() + (categorical != nullptr ? categorical->levels.size() : 1));
  }
  return offsets;
}

void detail::check_level_indices(const InputSchema& inputs, MatrixView X) {
  for (const CategoricalInput& input : inputs.categoricals) {
    for (std::size_t i = 0; i < X.rows(); ++i) {
      if (is_level_index(input, X(i, input.index))) continue;
      throw_invalid_input(
          "row {} of the categorical input {} is {}, but a level index is an integer in [0, {}]", i,
          quote_string(inputs.names[input.index]), X(i, input.index), input.levels.size() - 1);
    }
  }
}

Matrix encode_features(const InputSchema& inputs, MatrixView X) {
  const std::size_t p = inputs.names.size();
  detail::require(X.cols() == p, "X has {} columns, but the model has {} inputs", X.cols(), p);
  detail::check_level_indices(inputs, X);
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  Matrix features(X.rows(), offsets.back());
  for (std::size_t j = 0; j < p; ++j) {
    const bool is_categorical = find_categorical(inputs, j) != nullptr;
    for (std::size_t i = 0; i < X.rows(); ++i) {
      if (is_categorical) {
        features(i, offsets[j] + static_cast<std::size_t>(X(i, j))) = 1;
      } else {
        features(i, offsets[j]) = X(i, j);
      }
    }
  }
  return features;
}

Vector decode_features(const InputSchema& inputs, VectorView features) {
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  Vector x(inputs.names.size());
  for (std::size_t j = 0; j < x.size(); ++j) {
    const VectorView values = features.subspan(offsets[j], offsets[j + 1] - offsets[j]);
    x[j] = find_categorical(inputs, j) != nullptr
               ? static_cast<double>(std::ranges::max_element(values) - values.begin())
               : values.front();
  }
  return x;
}

InputSchema expand_categories(const InputSchema& inputs) {
  if (inputs.categoricals.empty()) return inputs;
  InputSchema features{.has_user_names = true, .domain = inputs.domain};
  Box box;
  const auto add_feature = [&](std::string name, double mean, double scale, double lo, double hi) {
    features.names.push_back(std::move(name));
    features.scaling.mean.push_back(mean);
    features.scaling.scale.push_back(scale);
    box.lo.push_back(lo);
    box.hi.push_back(hi);
  };
  for (std::size_t j = 0; j < inputs.names.size(); ++j) {
    const CategoricalInput* categorical = find_categorical(inputs, j);
    if (categorical == nullptr) {
      if (std::ranges::binary_search(inputs.integers, j)) {
        features.integers.push_back(features.names.size());
      }
      add_feature(inputs.names[j], inputs.scaling.mean[j], inputs.scaling.scale[j],
                  inputs.box ? inputs.box->lo[j] : 0, inputs.box ? inputs.box->hi[j] : 0);
      continue;
    }
    features.indicator_groups.push_back({features.names.size(), categorical->levels.size()});
    for (const Label& label : categorical->levels) {
      features.integers.push_back(features.names.size());
      add_feature(inputs.names[j] + '=' + format_label(label), 0, 1, 0, 1);
    }
  }
  if (inputs.box) features.box = std::move(box);
  return features;
}

Model expand_categories(const Model& model) {
  Model expanded = model;
  expanded.inputs = expand_categories(model.inputs);
  return expanded;
}

InputSchema collapse_categories(InputSchema features, std::vector<std::string> names,
                                std::vector<CategoricalInput> categoricals) {
  InputSchema inputs{.names = std::move(names),
                     .has_user_names = features.has_user_names,
                     .domain = std::move(features.domain),
                     .categoricals = std::move(categoricals)};
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  Box box;
  for (std::size_t j = 0; j < inputs.names.size(); ++j) {
    const std::size_t first = offsets[j];
    const bool is_numeric = find_categorical(inputs, j) == nullptr;
    inputs.scaling.mean.push_back(is_numeric ? features.scaling.mean[first] : 0);
    inputs.scaling.scale.push_back(is_numeric ? features.scaling.scale[first] : 1);
    if (is_numeric && std::ranges::binary_search(features.integers, first)) {
      inputs.integers.push_back(j);
    }
    if (!features.box) continue;
    box.lo.push_back(is_numeric ? features.box->lo[first] : 0);
    box.hi.push_back(is_numeric ? features.box->hi[first]
                                : static_cast<double>(offsets[j + 1] - first - 1));
  }
  if (features.box) inputs.box = std::move(box);
  return inputs;
}

}  // namespace difftree

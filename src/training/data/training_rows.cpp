#include "difftree/training_rows.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "geometry/data_domain/data_domain.hpp"
#include "training/data/indicator_columns.hpp"
#include "training/data/integer_columns.hpp"
#include "training/data/standardization.hpp"

namespace difftree {

Model attach_training_rows(Model model, MatrixView X) {
  using namespace detail;
  const std::size_t p = model.input_count();
  require(X.cols() == p, "X has {} columns, but the model has {} inputs", X.cols(), p);
  Box box{Vector(p, kInfinity), Vector(p, -kInfinity)};
  RowIndices complete_rows;
  for (std::size_t i = 0; i < X.rows(); ++i) {
    bool is_complete = true;
    for (std::size_t j = 0; j < p; ++j) {
      if (std::isinf(X(i, j))) {
        throw_invalid_input("X is infinite at row {} of {}", i,
                            quote_string(model.inputs.names[j]));
      }
      is_complete = is_complete && !std::isnan(X(i, j));
      box.lo[j] = std::fmin(box.lo[j], X(i, j));
      box.hi[j] = std::fmax(box.hi[j], X(i, j));
    }
    if (is_complete) complete_rows.push_back(i);
  }
  for (std::size_t j = 0; j < p; ++j) {
    require(box.lo[j] <= box.hi[j], "X has no value of {}", quote_string(model.inputs.names[j]));
  }
  for (const CategoricalInput& input : model.inputs.categoricals) {
    box.lo[input.index] = 0;
    box.hi[input.index] = static_cast<double>(input.levels.size() - 1);
  }
  std::vector<std::size_t> integers;
  for (std::size_t j = 0; j < p; ++j) {
    if (std::ranges::binary_search(model.inputs.integers, j) ||
        (find_categorical(model.inputs, j) == nullptr && has_consecutive_integers({.X = X}, j))) {
      integers.push_back(j);
    }
  }
  model.inputs.integers = std::move(integers);
  model.inputs.box = std::move(box);
  model.inputs.domain = {};
  if (2 * complete_rows.size() >= X.rows()) {
    const Model expanded{.inputs = expand_categories(model.inputs)};
    model.inputs.domain = estimate_data_domain(
        encode_features(model.inputs, X.copy_rows(complete_rows)), {},
        {*expanded.inputs.box,
         remove_indicators(find_varying_inputs(expanded), expanded.inputs.indicator_groups)});
  }
  check_model(model);
  return model;
}

}  // namespace difftree

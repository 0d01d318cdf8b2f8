#pragma once

// A model's inputs are the user's p columns, in which a categorical input holds the index of its
// level. Its features are the same columns with each categorical input replaced, in place, by one
// indicator (0 or 1) per level. Without categorical inputs the two are the same.
//
// Names, scaling, the box, and every X and x of the public API refer to inputs. The function, the
// data domain, the error scale, the failure model and an OptimizationProblem refer to features.

#include <cstddef>
#include <string>
#include <vector>

#include "difftree/model.hpp"

namespace difftree {

/// The text of a label, as the command line and expressions spell it.
std::string format_label(const Label& label);

/// Null unless input `index` is categorical.
const CategoricalInput* find_categorical(const InputSchema& inputs, std::size_t index);

/// (p + 1,): input j has the features from entry j up to entry j + 1.
std::vector<std::size_t> get_feature_offsets(const InputSchema& inputs);

/// The features of the rows X (n, p). Throws InvalidInput, naming the row and the input, if a
/// categorical cell is not the index of a level.
Matrix encode_features(const InputSchema& inputs, MatrixView X);

/// The inputs of one point. A categorical input gets the level with the largest indicator.
Vector decode_features(const InputSchema& inputs, VectorView features);

/// The schema whose inputs are the features of `inputs`. Indicators are integer inputs in [0, 1]
/// named "input=label", and are listed in `indicator_groups`.
InputSchema expand_categories(const InputSchema& inputs);

/// The same function as a model of its features.
Model expand_categories(const Model& model);

/// The inverse of expand_categories. `names` (p,) and `categoricals` describe the result's inputs.
InputSchema collapse_categories(InputSchema features, std::vector<std::string> names,
                                std::vector<CategoricalInput> categoricals);

}  // namespace difftree

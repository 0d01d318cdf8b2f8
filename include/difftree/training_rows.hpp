#pragma once

#include "difftree/model.hpp"

namespace difftree {

/// Returns an imported `model` with the box and the data domain of its training rows X (n, p). Rows
/// with a missing value (NaN) count only towards the box.
Model attach_training_rows(Model model, MatrixView X);

}  // namespace difftree

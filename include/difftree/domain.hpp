#pragma once

#include <cstdint>
#include <vector>

#include "difftree/model.hpp"

namespace difftree {

/// For each row of X (n, p), 1 if it lies in the model's data domain and 0 if not. The domain is
/// the part of the training box where the training rows support the model; it contains them all.
/// The test has a small tolerance, so that it accepts a MILP solver's solution on a face.
std::vector<std::uint8_t> in_domain(const Model& model, MatrixView X);

}  // namespace difftree

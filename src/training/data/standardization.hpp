#pragma once

// Input validation and standardisation, shared by all fitters.

#include <span>
#include <vector>

#include "difftree/dataset.hpp"
#include "difftree/model.hpp"
#include "training/data/cross_validation.hpp"

namespace difftree::detail {

/// Throws InvalidInput unless the shapes agree, the limits hold and every number is finite.
void check_dataset(const Dataset& data);

/// Checks the data, and returns a model with its names, scalings, box and data domain but no
/// function. Rows of weight 0 are ignored.
Model create_model(ModelKind kind, const Dataset& data);

/// The inputs that vary over the training rows by more than round-off. A fit must give every other
/// input a weight of exactly 0.
std::vector<std::size_t> find_varying_inputs(const Model& model);

/// The weights divided by the largest one; empty if there are none. A positive weight stays large
/// enough for the product of two to be a normal number.
Vector compute_relative_weights(const Dataset& data);

/// Copies of some rows in standardised units, with the q varying inputs only; q may be 0.
struct ScaledRows {
  Matrix X;        ///< (n, q)
  Matrix y;        ///< (n, m)
  Matrix dydx;     ///< (n, m * q), or empty.
  Vector weights;  ///< (n,) with mean 1, or empty.

  std::size_t size() const { return y.rows(); }
  double get_weight(std::size_t row) const { return weights.empty() ? 1.0 : weights[row]; }
};

ScaledRows standardize_rows(const Dataset& data, const Model& model,
                            std::span<const std::size_t> rows);

/// A function of ScaledRows' inputs and outputs, as one of all the model's inputs in user units.
AffineTree unscale(AffineTree tree, const Model& model);
ReluNetwork unscale(ReluNetwork network, const Model& model);

/// Scatters the first q columns of `weights` over the model's p inputs, with zeros for those that
/// do not vary, and keeps any further columns after them.
Matrix restore_constant_inputs(const Matrix& weights, const Model& model);

}  // namespace difftree::detail

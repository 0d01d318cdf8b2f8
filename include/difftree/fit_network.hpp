#pragma once

// Continuous surrogates made of ReLU units. Both fits use `dydx` and `weights` where the data has
// them. docs/choosing-a-model.md describes the methods.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/dataset.hpp"
#include "difftree/model.hpp"

namespace difftree {

struct HingeOptions {
  /// At most this many; fewer if more would only fit noise. 0 gives an affine model.
  std::int64_t n_hinges = 16;
  /// 0: piecewise affine. 1: each hinge is rounded off in a band, so the gradient is continuous.
  int smoothness = 0;
  /// Limits on a band's half-width, as a distance in standardised inputs. The lower one caps the
  /// curvature, which keeps the model smooth in the eyes of an NLP solver.
  Vector band_bounds = {0.05, 3.0};
  /// Weight of the squared error in `dydx` beside that in y, both standardised.
  double jacobian_weight = 1.0;
  /// The share of rows that is set aside to measure `Model::held_out`; with 0 there is none.
  double validation_fraction = 0.1;
  std::optional<std::uint64_t> random_state;
  /// Hold throughout the training box, such as "dB/dT >= 0"; see docs/constraints.md.
  std::vector<std::string> constraints;
};

/// Fits y = a + s . x + sum_d c_d max(0, w_d . x + b_d); the outputs share the hyperplanes.
Model fit_hinges(const Dataset& data, const HingeOptions& options = {},
                 const Control& control = {});

enum class NetworkSolver {
  /// "lm". Falls back on Adam where the weights are too many for it.
  levenberg_marquardt,
  /// "adam": minibatches, with a decaying rate.
  adam,
  /// "gd": full-batch steps of a fixed rate on the mean squared error, from He's initialisation.
  gradient_descent,
};

/// From "lm", "adam" or "gd".
NetworkSolver network_solver_from_name(std::string_view name);

struct NetworkOptions {
  std::vector<std::int64_t> hidden = {16, 16};  ///< Units in each hidden layer.
  /// Every layer reads the inputs and all earlier layers, which costs no binaries.
  bool skip = true;
  NetworkSolver solver = NetworkSolver::levenberg_marquardt;
  /// Adam and gradient descent only. By default Adam's steps follow the size of the data, and
  /// gradient descent takes 5,000.
  std::optional<std::int64_t> n_steps;
  /// Likewise; by default 0.01 for Adam and 0.1 for gradient descent, halved until it does not
  /// diverge.
  std::optional<double> learning_rate;
  double jacobian_weight = 1.0;  ///< As in HingeOptions.
  /// As in HingeOptions. Gradient descent trains on every row, and measures `Model::held_out` by a
  /// second run without these rows; 0 spares that run.
  double validation_fraction = 0.1;
  std::optional<std::uint64_t> random_state;
  /// Hold throughout the training box, such as "dB/dT >= 0"; see docs/constraints.md.
  std::vector<std::string> constraints;
};

Model fit_relu_network(const Dataset& data, const NetworkOptions& options = {},
                       const Control& control = {});

}  // namespace difftree

#pragma once

// Finding the inputs at which given outputs are most likely, for a tree or forest regressor.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "difftree/predict.hpp"

namespace difftree {

struct OutputTarget {
  Column output;
  double value = 0.0;
};

/// The fields have the names and defaults of the Python method's arguments.
struct InverseDesignOptions {
  std::int64_t n_starts = 16;
  std::int64_t n_steps = 400;
  /// Adam's first step length in standardised inputs. It decays, so that the search settles.
  double learning_rate = 0.05;
  Bounds bounds;  ///< The training box by default.
  Matrix init_x;  ///< (starts, p). If given, it replaces the random starts.
  std::optional<std::uint64_t> random_state = 0;  ///< If absent, a fresh seed.
  Routing routing = Routing::automatic;
};

struct Design {
  Vector x;                  ///< (p,): the best point seen.
  double log_density = 0.0;  ///< Of the targets at x, in the user's units.
  Matrix all_x;              ///< (starts, p): the best point of each start.
  Vector all_log_densities;  ///< (starts,)
  /// Empty if the targets are within reach. Otherwise a sentence that names one that is not.
  std::string shortfall;
};

Design inverse_design(const Model& model, const std::vector<OutputTarget>& targets,
                      const InverseDesignOptions& options = {}, const Control& control = {});

}  // namespace difftree

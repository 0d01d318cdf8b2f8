#pragma once

// The entry point of every network fit: from standardised rows to a trained network.

#include <cstdint>
#include <optional>

#include "training/network/first_order.hpp"
#include "training/network/growth.hpp"

namespace difftree::detail {

/// Above this weight count, Adam replaces Levenberg-Marquardt.
inline constexpr double kMaxSecondOrderWeights = 2'500;

struct NetFitOptions {
  GrowthOptions growth;
  TrainerOptions trainer;
  double jacobian_weight = 1.0;
  /// Multiply-adds to spend on alternatives: other new units, restarts and replacements of units.
  double search_work = 0.0;
  bool force_adam = false;
  FirstOrderOptions adam;
  std::uint64_t seed = 0;

  /// The structure search reads this many rows, which determine the weights of a noise-free fit.
  /// It takes more, up to the maximum, only if noise stops the growth.
  std::size_t min_search_row_count = 4'096;
  double search_rows_per_weight = 7.0;
  std::size_t max_search_row_count = std::size_t{1} << 18;
  /// The fraction of `search_work` for the trials of one growth stage; about 8 stages are costly.
  double stage_work_fraction = 0.125;
  /// Restarts, within this fraction of `search_work`, find better minima of small C1 hinge models.
  double restart_work_fraction = 0.4;
  int max_restart_count = 11;
  /// Optimiser iterations on all rows, which start near the minimum.
  int polish_iterations = 6;
};

/// An upper bound on the number of weights that Levenberg-Marquardt optimises jointly.
double count_second_order_weights(const NetFitOptions& options, std::size_t inputs,
                                  std::size_t outputs);
/// Whether a fit with these options would use Adam.
bool uses_adam(const NetFitOptions& options, std::size_t inputs, std::size_t outputs);

/// Any prefix of `rows` must be a fair sample. The hidden layers of `start`, if given, are compared
/// with those of a network grown from scratch.
Net fit_net(const ScaledRows& rows, const NetFitOptions& options, Monitor& monitor,
            const Net* start = nullptr);

/// Fine-tunes a trained network on a superset of its rows.
Net polish_net(const Net& net, const ScaledRows& rows, const NetFitOptions& options,
               Monitor& monitor);

}  // namespace difftree::detail

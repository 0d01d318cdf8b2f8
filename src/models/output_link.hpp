#pragma once

// The link functions, which map the score of a model's function to its output.

#include <cmath>
#include <limits>

#include "difftree/model.hpp"

namespace difftree::detail {

inline double apply_link(OutputLink link, double score) {
  switch (link) {
    case OutputLink::exponential:
      return std::exp(score);
    case OutputLink::logistic:
      return 1 / (1 + std::exp(-score));
    case OutputLink::signed_square:
      return score * std::abs(score);
    default:
      return score;
  }
}

/// The score that gives `output`. It is infinite for an output at or beyond the link's limits.
inline double invert_link(OutputLink link, double output) {
  constexpr double kUnbounded = std::numeric_limits<double>::infinity();
  switch (link) {
    case OutputLink::exponential:
      return output > 0 ? std::log(output) : -kUnbounded;
    case OutputLink::logistic:
      if (output <= 0) return -kUnbounded;
      return output < 1 ? std::log(output / (1 - output)) : kUnbounded;
    case OutputLink::signed_square:
      return std::copysign(std::sqrt(std::abs(output)), output);
    default:
      return output;
  }
}

/// The derivative of apply_link with respect to `score`.
inline double compute_link_slope(OutputLink link, double score) {
  switch (link) {
    case OutputLink::exponential:
      return std::exp(score);
    case OutputLink::logistic:
      return apply_link(link, score) * apply_link(link, -score);
    case OutputLink::signed_square:
      return 2 * std::abs(score);
    default:
      return 1.0;
  }
}

}  // namespace difftree::detail

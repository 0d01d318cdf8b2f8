#pragma once

// Kingma and Ba's Adam. Double-precision callers use `Adam`. A SIMD kernel that stores its own
// moments combines `AdamSchedule` with update_adam_moments.

#include <cmath>

#include "difftree/matrix.hpp"
#include "kernels/adam_update.hpp"

namespace difftree::detail {

struct AdamOptions {
  double first_decay = 0.9;
  double second_decay = 0.99;
};

/// The bias correction for moment estimates that start at zero.
class AdamSchedule {
 public:
  explicit AdamSchedule(const AdamOptions& options = {}) : options_(options) {}

  const AdamOptions& options() const { return options_; }

  /// Counts one step, and returns its bias-corrected step size.
  double advance(double learning_rate) {
    first_bias_ *= options_.first_decay;
    second_bias_ *= options_.second_decay;
    return learning_rate * std::sqrt(1 - second_bias_) / (1 - first_bias_);
  }

 private:
  AdamOptions options_;
  double first_bias_ = 1.0;
  double second_bias_ = 1.0;
};

class Adam {
 public:
  explicit Adam(std::size_t size, const AdamOptions& options = {})
      : schedule_(options), first_moments_(size), second_moments_(size) {}

  /// Starts a step. Call compute_update once for each parameter afterwards.
  void begin_step(double learning_rate) { step_size_ = schedule_.advance(learning_rate); }

  /// The amount to subtract from parameter `index` to minimise, or to add to maximise.
  double compute_update(std::size_t index, double gradient) {
    // The offset keeps the moments of a zero gradient out of the slow subnormal range.
    return step_size_ * update_adam_moments(gradient + 1e-30, schedule_.options().first_decay,
                                            schedule_.options().second_decay, first_moments_[index],
                                            second_moments_[index]);
  }

 private:
  AdamSchedule schedule_;
  Vector first_moments_;
  Vector second_moments_;
  double step_size_ = 0.0;
};

}  // namespace difftree::detail

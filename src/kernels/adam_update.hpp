#pragma once

#include <cmath>

namespace difftree::detail {

/// Updates Adam's moment estimates with `gradient`, and returns the direction that is to be
/// multiplied by the step size and subtracted. `Value` is a scalar or a SIMD batch.
template <class Value>
Value update_adam_moments(const Value& gradient, const Value& first_decay,
                          const Value& second_decay, Value& first_moment, Value& second_moment) {
  using std::sqrt;
  const Value squared = gradient * gradient;
  first_moment = gradient + first_decay * (first_moment - gradient);
  second_moment = squared + second_decay * (second_moment - squared);
  return first_moment / (sqrt(second_moment) + Value(1e-8F));
}

}  // namespace difftree::detail

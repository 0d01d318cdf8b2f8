#include "problem/operations.hpp"

#include <array>

namespace difftree::detail {
namespace {

// Covers the error of the C library's functions, and keeps the sign of each side.
ValueRange widen_by_round_off(double lo, double hi) {
  constexpr double kRelativeError = 2 * kEpsilon;
  constexpr double kMaxFinite = std::numeric_limits<double>::max();
  return {std::min(lo, kMaxFinite) * (1 - std::copysign(kRelativeError, lo)),
          std::max(hi, -kMaxFinite) * (1 + std::copysign(kRelativeError, hi))};
}

ValueRange bound_product(ValueRange a, ValueRange b) {
  const auto multiply = [](double u, double v) { return u == 0 || v == 0 ? 0.0 : u * v; };
  const std::array corners{multiply(a.lo, b.lo), multiply(a.lo, b.hi), multiply(a.hi, b.lo),
                           multiply(a.hi, b.hi)};
  return widen_by_round_off(std::ranges::min(corners), std::ranges::max(corners));
}

ValueRange bound_reciprocal(ValueRange a) {
  if (a.lo == 0 && a.hi == 0) return kEmptyRange;
  if (a.lo < 0 && a.hi > 0) return {};
  return widen_by_round_off(a.hi == 0 ? -kInfinity : 1 / a.hi, a.lo == 0 ? kInfinity : 1 / a.lo);
}

ValueRange bound_absolute_value(ValueRange a) {
  return {std::max({a.lo, -a.hi, 0.0}), a.magnitude()};
}

ValueRange bound_constant_power(ValueRange base, double exponent) {
  if (exponent != std::floor(exponent)) {
    base = base.intersect({0.0, kInfinity});
    if (base.is_empty()) return kEmptyRange;
  } else if (std::fmod(exponent, 2) == 0) {
    base = bound_absolute_value(base);
  }
  const ValueRange power = widen_by_round_off(std::pow(base.lo, std::abs(exponent)),
                                              std::pow(base.hi, std::abs(exponent)));
  return exponent < 0 ? bound_reciprocal(power) : power;
}

ValueRange bound_logarithm(ValueRange a) {
  if (a.hi <= 0) return kEmptyRange;
  return widen_by_round_off(a.lo <= 0 ? -kInfinity : std::log(a.lo), std::log(a.hi));
}

ValueRange bound_exponential(ValueRange a) {
  return widen_by_round_off(std::exp(a.lo),
                            std::max(std::exp(a.hi), std::numeric_limits<double>::min()));
}

}  // namespace

int count_operands(Operation operation) {
  if (operation <= Operation::output) return 0;
  return operation >= Operation::add && operation <= Operation::maximum ? 2 : 1;
}

double apply_operation(Operation operation, double left, double right) {
  switch (operation) {
    case Operation::negate:
      return -left;
    case Operation::add:
      return left + right;
    case Operation::subtract:
      return left - right;
    case Operation::multiply:
      return left * right;
    case Operation::divide:
      return left / right;
    case Operation::power:
      return right == 2 ? left * left : std::pow(left, right);
    case Operation::minimum:
      return left <= right || std::isnan(left) ? left : right;
    case Operation::maximum:
      return left >= right || std::isnan(left) ? left : right;
    case Operation::sqrt:
      return std::sqrt(left);
    case Operation::exp:
      return std::exp(left);
    case Operation::log:
      return std::log(left);
    case Operation::abs:
      return std::abs(left);
    default:
      return std::numeric_limits<double>::quiet_NaN();
  }
}

PartialDerivatives differentiate_operation(Operation operation, double left, double right) {
  switch (operation) {
    case Operation::negate:
      return {-1.0};
    case Operation::add:
      return {1.0, 1.0};
    case Operation::subtract:
      return {1.0, -1.0};
    case Operation::multiply:
      return {right, left};
    case Operation::divide:
      return {1 / right, -left / right / right};
    case Operation::power:
      return {right == 0 ? 0.0 : right * std::pow(left, right - 1),
              left > 0 ? std::pow(left, right) * std::log(left) : 0.0};
    case Operation::minimum:
      return {left <= right ? 1.0 : 0.0, left <= right ? 0.0 : 1.0};
    case Operation::maximum:
      return {left >= right ? 1.0 : 0.0, left >= right ? 0.0 : 1.0};
    case Operation::sqrt:
      return {0.5 / std::sqrt(left)};
    case Operation::exp:
      return {std::exp(left)};
    case Operation::log:
      return {1 / left};
    case Operation::abs:
      return {left < 0 ? -1.0 : 1.0};
    default:
      return {};
  }
}

ValueRange bound_operation(Operation operation, ValueRange left, ValueRange right) {
  if (left.is_empty() || (count_operands(operation) == 2 && right.is_empty())) return kEmptyRange;
  switch (operation) {
    case Operation::negate:
      return {-left.hi, -left.lo};
    case Operation::add:
      return widen_by_round_off(left.lo + right.lo, left.hi + right.hi);
    case Operation::subtract:
      return widen_by_round_off(left.lo - right.hi, left.hi - right.lo);
    case Operation::multiply:
      return bound_product(left, right);
    case Operation::divide:
      return bound_operation(Operation::multiply, left, bound_reciprocal(right));
    case Operation::power:
      if (right.lo == right.hi) return bound_constant_power(left, right.lo);
      return left.lo > 0 ? bound_exponential(bound_product(bound_logarithm(left), right))
                         : ValueRange{};
    case Operation::minimum:
      return {std::min(left.lo, right.lo), std::min(left.hi, right.hi)};
    case Operation::maximum:
      return {std::max(left.lo, right.lo), std::max(left.hi, right.hi)};
    case Operation::sqrt:
      return bound_constant_power(left, 0.5);
    case Operation::exp:
      return bound_exponential(left);
    case Operation::log:
      return bound_logarithm(left);
    case Operation::abs:
      return bound_absolute_value(left);
    default:
      return {};
  }
}

}  // namespace difftree::detail

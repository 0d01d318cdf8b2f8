#include "problem/integer_variables.hpp"

#include <algorithm>
#include <cmath>

namespace difftree::detail {
namespace {

constexpr double kIntegerTolerance = 1e-9;
// A group with more free levels is split in half, which keeps the search tree shallow.
constexpr std::size_t kMaxLevelsSplitSingly = 8;

bool propagate_indicator_group(const IndicatorGroup& group, Box& box) {
  const VectorSpan lo = VectorSpan(box.lo).subspan(group.first, group.count);
  const VectorSpan hi = VectorSpan(box.hi).subspan(group.first, group.count);
  const auto selected_count = std::ranges::count(lo, 1.0);
  const auto allowed_count = std::ranges::count(hi, 1.0);
  if (selected_count > 1 || allowed_count == 0) return false;
  if (selected_count == 1) std::ranges::copy(lo, hi.begin());
  if (allowed_count == 1) std::ranges::copy(hi, lo.begin());
  return true;
}

// The free indicators of the group that contains `variable`; empty if it is in no group.
std::vector<std::size_t> list_free_indicators(const LinearProblem& problem, const Box& box,
                                              std::size_t variable) {
  std::vector<std::size_t> indicators;
  for (const auto& [first, count] : problem.indicator_groups) {
    if (variable < first || variable >= first + count) continue;
    for (std::size_t j = first; j < first + count; ++j) {
      if (box.lo[j] < box.hi[j]) indicators.push_back(j);
    }
  }
  return indicators;
}

}  // namespace

bool round_integer_bounds(const LinearProblem& problem, Box& box) {
  for (const std::size_t j : problem.integers) {
    // Adding 0 turns -0 into 0.
    box.lo[j] = std::ceil(box.lo[j] - kIntegerTolerance) + 0.0;
    box.hi[j] = std::floor(box.hi[j] + kIntegerTolerance);
    if (box.lo[j] > box.hi[j]) return false;
  }
  return std::ranges::all_of(problem.indicator_groups, [&](const IndicatorGroup& group) {
    return propagate_indicator_group(group, box);
  });
}

void round_integer_point(const LinearProblem& problem, const Box& box, VectorSpan x) {
  for (const auto& [first, count] : problem.indicator_groups) {
    std::size_t best = first;
    for (std::size_t j = first; j < first + count; ++j) {
      if (std::pair(box.hi[j], x[j]) > std::pair(box.hi[best], x[best])) best = j;
    }
    std::ranges::fill(x.subspan(first, count), 0.0);
    x[best] = 1.0;
  }
  for (const std::size_t j : problem.integers) {
    x[j] = std::clamp(std::round(x[j]), box.lo[j], box.hi[j]) + 0.0;
  }
}

void fix_integer_variables(const LinearProblem& problem, VectorView x, Box& box) {
  for (const std::size_t j : problem.integers) box.lo[j] = box.hi[j] = x[j];
}

std::optional<std::size_t> find_fractional_variable(const LinearProblem& problem, const Box& box,
                                                    VectorView x, double max_width) {
  std::optional<std::size_t> variable;
  double max_distance = kIntegerTolerance;
  for (const std::size_t j : problem.integers) {
    const double distance = std::abs(x[j] - std::round(x[j]));
    if (distance <= max_distance || box.hi[j] - box.lo[j] > max_width) continue;
    max_distance = distance;
    variable = j;
  }
  return variable;
}

std::optional<std::size_t> find_unfixed_integer(const LinearProblem& problem, const Box& box) {
  for (const std::size_t j : problem.integers) {
    if (box.lo[j] < box.hi[j]) return j;
  }
  return std::nullopt;
}

std::pair<Box, Box> split_variable_range(const LinearProblem& problem, const Box& box,
                                         std::size_t variable, double value) {
  Box below = box, above = box;
  const std::vector<std::size_t> indicators = list_free_indicators(problem, box, variable);
  if (indicators.size() > kMaxLevelsSplitSingly) {
    for (std::size_t i = 0; i < indicators.size(); ++i) {
      (2 * i < indicators.size() ? above : below).hi[indicators[i]] = 0.0;
    }
  } else if (std::ranges::binary_search(problem.integers, variable)) {
    below.hi[variable] = std::clamp(std::floor(value), box.lo[variable], box.hi[variable] - 1);
    above.lo[variable] = below.hi[variable] + 1;
  } else {
    below.hi[variable] = above.lo[variable] = value;
  }
  if (value - below.hi[variable] < above.lo[variable] - value) std::swap(below, above);
  return {std::move(below), std::move(above)};
}

void add_indicator_constraints(LinearProblem& problem) {
  for (const auto& [first, count] : problem.indicator_groups) {
    LinearConstraint& constraint = problem.constraints.emplace_back();
    for (std::size_t j = first; j < first + count; ++j) constraint.expression.add_term(j, 1.0);
    constraint.lo = constraint.hi = 1.0;
  }
}

}  // namespace difftree::detail

// The stack of half-spaces, and membership in floating point. The LPs are in polytope_lp.cpp.

#include "geometry/polytope.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace difftree::detail {
namespace {

constexpr int kMaxCorrectionRounds = 6;
constexpr std::size_t kMaxCorrectedInputs = 8;

// Consecutive doubles have consecutive ordinals.
std::int64_t to_ordinal(double value) {
  const auto magnitude = std::bit_cast<std::int64_t>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

double from_ordinal(std::int64_t rank) {
  return rank < 0 ? -std::bit_cast<double>(-rank) : std::bit_cast<double>(rank);
}

// The last double from `passing_value` towards `failing_value` that passes a monotone test. A
// rounded dot product is monotone in each entry, so routing is such a test.
template <class Test>
double bisect_doubles(double passing_value, double failing_value, const Test& passes) {
  std::int64_t passing = to_ordinal(passing_value), failing = to_ordinal(failing_value);
  for (std::int64_t middle = std::midpoint(passing, failing); middle != passing;
       middle = std::midpoint(passing, failing)) {
    (passes(from_ordinal(middle)) ? passing : failing) = middle;
  }
  return from_ordinal(passing);
}

bool has_free_input(VectorView normal, const Box& box) {
  for (std::size_t j = 0; j < normal.size(); ++j) {
    if (normal[j] != 0 && box.lo[j] < box.hi[j]) return true;
  }
  return false;
}

}  // namespace

std::optional<std::size_t> find_single_free_input(VectorView normal, const Box& box) {
  std::optional<std::size_t> found;
  for (std::size_t j = 0; j < normal.size(); ++j) {
    if (normal[j] == 0 || box.lo[j] == box.hi[j]) continue;
    if (found) return std::nullopt;
    found = j;
  }
  return found;
}

double find_last_left_value(VectorView normal, double threshold, std::size_t input,
                            const Box& box) {
  const auto is_left_of_split = [&](double value) {
    double sum = 0.0;
    for (std::size_t j = 0; j < normal.size(); ++j) {
      sum += normal[j] * (j == input ? value : box.lo[j]);
    }
    return sum <= threshold;
  };
  const bool rising = normal[input] > 0;
  const double rightwards = rising ? kInfinity : -kInfinity;
  const double first = rising ? box.lo[input] : box.hi[input];
  const double last = rising ? box.hi[input] : box.lo[input];
  if (!is_left_of_split(first)) return -rightwards;
  if (is_left_of_split(last)) return rightwards;
  const double guess = threshold / normal[input];
  if (is_left_of_split(guess) && !is_left_of_split(std::nextafter(guess, rightwards))) return guess;
  return bisect_doubles(first, last, is_left_of_split);
}

Polytope::Polytope(const Box& box, VectorView scale) : scale_(to_vector(scale)) { reset(box); }

void Polytope::reset(const Box& box) {
  initial_box_ = box;
  box_ = box;
  member_box_ = box;
  plane_.clear();
  steps_.clear();
  rows_.clear();
  coefficients_.clear();
  range_.started = ball_.started = false;
  double max_width = 0.0;
  for (std::size_t j = 0; j < scale_.size(); ++j) {
    if (is_free(j)) max_width = std::max(max_width, (box.hi[j] - box.lo[j]) / scale_[j]);
  }
  radius_resolution_ = 4 * LinearProgram::kTolerance * max_width;
}

void Polytope::restrict_to_hyperplane(VectorView normal, double threshold) {
  plane_.assign(normal.begin(), normal.end());
  plane_threshold_ = threshold;
  plane_direction_.resize(normal.size());
  for (std::size_t j = 0; j < normal.size(); ++j) {
    plane_direction_[j] = is_free(j) ? normal[j] * scale_[j] : 0.0;
  }
  scale(plane_direction_, 1 / norm(plane_direction_));
}

void Polytope::push(VectorView normal, double threshold, bool left) {
  Step step{.rows = rows_.size(), .empty = is_trivially_empty(), .flat = is_trivially_flat()};
  if (!steps_.empty()) step.radius = steps_.back().radius;
  step.input = find_single_free_input(normal, initial_box_);
  if (step.input) {
    add_axis_aligned_row(step, normal, threshold, left);
  } else if (has_free_input(normal, initial_box_)) {
    add_oblique_row(step, normal, threshold, left);
  } else if ((dot(normal, initial_box_.lo) <= threshold) != left) {
    step.empty = true;
  }
  steps_.push_back(step);
}

void Polytope::push_all(const HalfSpaces& half_spaces) {
  for (std::size_t i = 0; i < half_spaces.h.size(); ++i) {
    push(half_spaces.G.row(i), half_spaces.h[i]);
  }
}

void Polytope::add_axis_aligned_row(Step& step, VectorView normal, double threshold, bool left) {
  const std::size_t j = *step.input;
  step.lo = box_.lo[j];
  step.hi = box_.hi[j];
  step.member_lo = member_box_.lo[j];
  step.member_hi = member_box_.hi[j];
  const bool rising = normal[j] > 0;
  const double knot = find_last_left_value(normal, threshold, j, initial_box_);
  const double member = left ? knot : std::nextafter(knot, rising ? kInfinity : -kInfinity);
  // Underflow can turn a threshold of 0 into a subnormal number, which solvers mishandle.
  const double side = std::fpclassify(knot) == FP_SUBNORMAL ? 0.0 : knot;
  if (rising == left) {
    box_.hi[j] = std::min(box_.hi[j], side);
    member_box_.hi[j] = std::min(member_box_.hi[j], member);
  } else {
    box_.lo[j] = std::max(box_.lo[j], side);
    member_box_.lo[j] = std::max(member_box_.lo[j], member);
  }
  step.empty = step.empty || member_box_.lo[j] > member_box_.hi[j] || box_.lo[j] > box_.hi[j];
  step.flat = step.flat || box_.lo[j] >= box_.hi[j];
}

void Polytope::add_oblique_row(Step& step, VectorView normal, double threshold, bool left) {
  // Negating every term negates a rounded dot product exactly.
  const double sign = left ? 1.0 : -1.0;
  const Row row{sign * threshold, !left};
  const auto opposite = [sign](double a, double b) { return sign * a == -b; };
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    if (row.limit > -rows_[i].limit) continue;
    if (!std::equal(normal.begin(), normal.end(), get_coefficients(i).begin(), opposite)) continue;
    step.flat = true;
    step.empty = step.empty || row.limit < -rows_[i].limit || row.strict || rows_[i].strict;
  }
  rows_.push_back(row);
  for (const double value : normal) coefficients_.push_back(sign * value);
}

void Polytope::truncate(std::size_t depth) {
  for (; steps_.size() > depth; steps_.pop_back()) {
    const Step& step = steps_.back();
    rows_.resize(step.rows);
    if (!step.input) continue;
    box_.lo[*step.input] = step.lo;
    box_.hi[*step.input] = step.hi;
    member_box_.lo[*step.input] = step.member_lo;
    member_box_.hi[*step.input] = step.member_hi;
  }
  coefficients_.resize(rows_.size() * scale_.size());
  range_.rows = std::min(range_.rows, rows_.size());
  ball_.rows = std::min(ball_.rows, rows_.size());
}

VectorView Polytope::get_coefficients(std::size_t row) const {
  return VectorView(coefficients_).subspan(row * scale_.size(), scale_.size());
}

bool Polytope::satisfies_row(std::size_t row, VectorView x) const {
  const double value = dot(get_coefficients(row), x);
  return rows_[row].strict ? value < rows_[row].limit : value <= rows_[row].limit;
}

bool Polytope::contains(VectorView x) const {
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (!(member_box_.lo[j] <= x[j] && x[j] <= member_box_.hi[j])) return false;
  }
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    if (!satisfies_row(row, x)) return false;
  }
  return !is_trivially_empty();
}

// Changes one input by the least amount that satisfies the row, or else sets it to its bound.
bool Polytope::move_onto_row(std::size_t row, std::size_t input, VectorSpan x) const {
  const double start = x[input];
  const auto passes = [&](double value) {
    x[input] = value;
    return satisfies_row(row, x);
  };
  const double farthest =
      get_coefficients(row)[input] > 0 ? member_box_.lo[input] : member_box_.hi[input];
  if (!passes(farthest)) return false;
  x[input] = bisect_doubles(farthest, start, passes);
  return true;
}

bool Polytope::correct_rounding_violation(VectorSpan x) const {
  if (is_trivially_empty()) return false;
  for (std::size_t j = 0; j < x.size(); ++j)
    x[j] = std::clamp(x[j], member_box_.lo[j], member_box_.hi[j]);
  for (int round = 0; round < kMaxCorrectionRounds; ++round) {
    std::size_t row = 0;
    while (row < rows_.size() && satisfies_row(row, x)) ++row;
    if (row == rows_.size()) return true;

    // Inputs are ordered by how much they can reduce the row's value.
    std::vector<std::pair<double, std::size_t>> candidates;
    for (std::size_t j = 0; j < x.size(); ++j) {
      const double a = get_coefficients(row)[j];
      const double change = a * ((a > 0 ? member_box_.lo[j] : member_box_.hi[j]) - x[j]);
      if (change < 0) candidates.emplace_back(change, j);
    }
    if (candidates.empty()) return false;
    std::sort(candidates.begin(), candidates.end());
    candidates.resize(std::min(candidates.size(), kMaxCorrectedInputs));
    for (const auto& [change, j] : candidates) {
      const double start = x[j];
      if (move_onto_row(row, j, x) && contains(x)) return true;
      x[j] = start;
    }
    move_onto_row(row, candidates.front().second, x);
  }
  return contains(x);
}

}  // namespace difftree::detail

#include "problem/term_cuts.hpp"

#include <algorithm>
#include <cmath>

namespace difftree::detail {
namespace {

constexpr double kCutRoundOff = 8 * kEpsilon;

// Where the term's derivative equals `slope`, up to sign. It is NaN if there is no such operand.
double find_stationary_operand(const AuxiliaryVariable& term, double slope) {
  if (term.operation == Operation::exp) return std::log(slope);
  if (term.operation == Operation::log) return 1 / slope;
  if (term.operation != Operation::power) return 0.0;
  return std::pow(std::abs(slope / term.constant), 1 / (term.constant - 1));
}

// The range of term - slope * operand. Its extremes are at the ends or at stationary points, so
// this holds whether the term is convex, concave or neither.
TermCut make_sloped_cut(const AuxiliaryVariable& term, std::size_t variable, ValueRange operands,
                        double slope) {
  TermCut cut{{variable, term.left, term.left}, {1.0, -slope, 0.0}, kInfinity, -kInfinity};
  const double stationary = find_stationary_operand(term, slope);
  for (const double operand : {operands.lo, operands.hi, stationary, -stationary}) {
    if (!operands.contains(operand)) continue;
    const double value = apply_operation(term.operation, operand, term.constant);
    const double round_off = kCutRoundOff * (std::abs(value) + std::abs(slope * operand));
    cut.lo = std::min(cut.lo, value - slope * operand - round_off);
    cut.hi = std::max(cut.hi, value - slope * operand + round_off);
  }
  return cut;
}

// (a - a_side) (b - b_side) has a known sign for each pair of sides. A quotient is the same
// relation, with its dividend as the product and its result as a factor.
void append_mccormick_cuts(const AuxiliaryVariable& term, std::size_t variable, const Box& box,
                           std::vector<TermCut>& cuts) {
  const bool is_quotient = term.operation == Operation::divide;
  const ValueRange a = get_range(box, is_quotient ? variable : term.left);
  const ValueRange b = get_range(box, term.right);
  for (const bool is_a_upper : {false, true}) {
    for (const bool is_b_upper : {false, true}) {
      const double a_side = is_a_upper ? a.hi : a.lo, b_side = is_b_upper ? b.hi : b.lo;
      TermCut cut{{variable, term.left, term.right}, {1.0, -b_side, -a_side}};
      if (is_quotient) std::swap(cut.coefficients[0], cut.coefficients[1]);
      const double limit = -a_side * b_side, round_off = kCutRoundOff * std::abs(limit);
      if (is_a_upper == is_b_upper) {
        cut.lo = limit - round_off;
      } else {
        cut.hi = limit + round_off;
      }
      cuts.push_back(cut);
    }
  }
}

}  // namespace

std::optional<TermCut> make_tangent_cut(const AuxiliaryVariable& term, std::size_t variable,
                                        const Box& box, double operand) {
  const double slope = differentiate_operation(term.operation, operand, term.constant).left;
  if (!std::isfinite(slope)) return std::nullopt;
  TermCut cut = make_sloped_cut(term, variable, get_range(box, term.left), slope);
  const double offset = apply_operation(term.operation, operand, term.constant) - slope * operand;
  if (offset - cut.lo < cut.hi - offset) {
    cut.hi = kInfinity;
  } else {
    cut.lo = -kInfinity;
  }
  return cut;
}

void append_term_cuts(const AuxiliaryVariable& term, std::size_t variable, const Box& box,
                      std::vector<TermCut>& cuts) {
  if (term.is_bilinear()) return append_mccormick_cuts(term, variable, box, cuts);
  const ValueRange operands = get_range(box, term.left);
  if (operands.width() == 0) return;
  const double rise = apply_operation(term.operation, operands.hi, term.constant) -
                      apply_operation(term.operation, operands.lo, term.constant);
  cuts.push_back(make_sloped_cut(term, variable, operands, rise / operands.width()));
  if (term.has_kink() && (operands.lo >= 0 || operands.hi <= 0)) return;
  for (const double operand : {operands.lo, operands.hi}) {
    if (const auto cut = make_tangent_cut(term, variable, box, operand)) cuts.push_back(*cut);
  }
}

}  // namespace difftree::detail

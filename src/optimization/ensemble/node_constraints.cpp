#include "optimization/ensemble/node_constraints.hpp"

#include <algorithm>
#include <cmath>

#include "problem/integer_variables.hpp"

namespace difftree::detail {
namespace {

// Rows are relaxed by this fraction of their terms, which covers the tolerance of a cell's LP.
constexpr double kNodeRowTolerance = 4e-12;
constexpr int kNodePropagationRoundCount = 2;

// Appends lo <= expression <= hi as rows that are at most 0.
void append_one_sided_rows(const AffineExpression& expression, double lo, double hi,
                           std::vector<AffineExpression>& rows) {
  for (const auto& [sign, limit] : {std::pair(1.0, hi), std::pair(-1.0, lo)}) {
    if (std::isinf(limit)) continue;
    AffineExpression& row = rows.emplace_back(expression);
    row.constant -= limit;
    row.scale(sign);
    row.combine_terms();
  }
}

void append_half_space_rows(const HalfSpaces& half_spaces, std::vector<AffineExpression>& rows) {
  for (std::size_t i = 0; i < half_spaces.h.size(); ++i) {
    AffineExpression row;
    for (std::size_t j = 0; j < half_spaces.G.cols(); ++j) row.add_term(j, half_spaces.G(i, j));
    append_one_sided_rows(row, -kInfinity, half_spaces.h[i], rows);
  }
}

double compute_row_tolerance(const AffineExpression& row, const Box& box) {
  double magnitude = std::abs(row.constant);
  for (std::size_t i = 0; i < row.term_count(); ++i) {
    magnitude +=
        std::abs(row.terms.coefficients[i]) * get_range(box, row.terms.variables[i]).magnitude();
  }
  return kNodeRowTolerance * magnitude;
}

// Tightens `box` by sign * expression <= limit.
bool propagate_linear_row(const AffineExpression& expression, double sign, double limit, Box& box) {
  const auto& [variables, coefficients] = expression.terms;
  double slack = limit - sign * expression.constant + compute_row_tolerance(expression, box);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const double coefficient = sign * coefficients[i];
    slack -= coefficient * (coefficient > 0 ? box.lo : box.hi)[variables[i]];
  }
  if (slack < 0) return false;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const std::size_t j = variables[i];
    const double coefficient = sign * coefficients[i];
    if (std::abs(coefficient) * (box.hi[j] - box.lo[j]) <= slack) continue;
    if (coefficient > 0) {
      box.hi[j] = box.lo[j] + slack / coefficient;
    } else {
      box.lo[j] = box.hi[j] + slack / coefficient;
    }
  }
  return true;
}

}  // namespace

NodeConstraints::NodeConstraints(const LinearProblem& problem)
    : problem_(problem), relaxation_(problem), objective_(relaxation_.get_problem().objective) {
  objective_.scale(problem.get_sign());
  std::vector<AffineExpression> rows;
  std::size_t variable = problem.input_count();
  for (const AuxiliaryVariable& auxiliary : relaxation_.get_variables()) {
    AffineExpression difference = auxiliary.definition;
    difference.add_term(variable++, -1.0);
    if (auxiliary.is_operand()) append_one_sided_rows(difference, 0.0, 0.0, rows);
  }
  for (const LinearConstraint& constraint : relaxation_.get_problem().constraints) {
    append_one_sided_rows(constraint.expression, constraint.lo, constraint.hi, rows);
  }
  append_half_space_rows(problem.space.cuts, rows);
  for (const HalfSpaces& region : problem.space.regions) {
    append_half_space_rows(region, part_rows_.emplace_back(rows));
  }
  if (part_rows_.empty()) part_rows_.push_back(std::move(rows));
}

std::vector<SignedOutput> NodeConstraints::list_sides() const {
  std::vector<SignedOutput> sides;
  for (std::size_t output = 0; output < problem_.output_count; ++output) {
    const std::size_t variable = relaxation_.get_problem().input_count() + output;
    const auto has_sign = [&](const AffineExpression& expression, double sign) {
      const auto& [variables, coefficients] = expression.terms;
      const auto found = std::ranges::find(variables, variable);
      return found != variables.end() && sign * coefficients[found - variables.begin()] > 0;
    };
    for (const double sign : {1.0, -1.0}) {
      const auto is_relieved = [&](const AffineExpression& row) { return has_sign(row, -sign); };
      if (has_sign(objective_, sign) || std::ranges::any_of(part_rows_.front(), is_relieved)) {
        sides.push_back({output, sign});
      }
    }
  }
  return sides;
}

std::optional<Box> NodeConstraints::make_root_box(const Box& outputs) const {
  std::optional<Box> box = relaxation_.make_box(problem_.space.box, outputs);
  if (box) {
    box->lo.insert(box->lo.end(), outputs.lo.begin(), outputs.lo.end());
    box->hi.insert(box->hi.end(), outputs.hi.begin(), outputs.hi.end());
  }
  return box;
}

bool NodeConstraints::propagate_bounds(std::size_t part, double threshold, Box& box) const {
  for (int round = 0; round < kNodePropagationRoundCount; ++round) {
    for (const AffineExpression& row : part_rows_[part]) {
      if (!propagate_linear_row(row, 1.0, 0.0, box)) return false;
    }
    if (!relaxation_.propagate_ranges(box) ||
        !propagate_linear_row(objective_, -1.0, -threshold, box) ||
        !round_integer_bounds(problem_, box)) {
      return false;
    }
  }
  return true;
}

std::vector<AffineExpression> NodeConstraints::list_active_rows(std::size_t part,
                                                                const Box& box) const {
  std::vector<AffineExpression> rows;
  const std::size_t first_output = box.lo.size() - problem_.output_count;
  for (const AffineExpression& row : part_rows_[part]) {
    // The ranges of the outputs follow from these rows, so they cannot make one redundant.
    const bool has_output = row.term_count() > 0 && row.terms.variables.back() >= first_output;
    if (has_output || bound_affine_expression(row, box).hi > compute_row_tolerance(row, box)) {
      rows.push_back(row);
    }
  }
  std::vector<TermCut> cuts;
  relaxation_.append_cuts(box, cuts);
  for (const TermCut& cut : cuts) {
    const AffineExpression expression{
        {{cut.variables.begin(), cut.variables.end()}, to_vector(cut.coefficients)}};
    append_one_sided_rows(expression, cut.lo, cut.hi, rows);
  }
  for (AffineExpression& row : rows) row.constant -= compute_row_tolerance(row, box);
  return rows;
}

}  // namespace difftree::detail

#pragma once

// The objective and constraints of a problem as rows of a Formulation.

#include <string>
#include <vector>

#include "difftree/formulation.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {

/// Scales and appends rows that are written in the user's units. Their variables are the features,
/// the outputs, the failure log-odds if present, and then those from add_variable.
class ProblemRowWriter {
 public:
  explicit ProblemRowWriter(Formulation& formulation);

  /// The range of each variable.
  std::vector<ValueRange> list_ranges() const;
  ValueRange bound_expression(const AffineExpression& expression) const;

  AffineExpression add_variable(ValueRange range);
  AffineExpression add_binary();
  /// A row that defines a nonlinear term.
  void add_term_row(AffineExpression expression, double lo, double hi);
  void add_constraint(const LinearConstraint& constraint);
  void set_objective(AffineExpression objective, bool maximize);

 private:
  Formulation::Objective scale_columns(AffineExpression expression) const;
  /// Returns the number of rows: a range with two finite sides takes two.
  std::size_t add_rows(Formulation::Purpose purpose, AffineExpression expression, double lo,
                       double hi);

  Formulation& formulation_;
  std::vector<Formulation::ColumnScale> columns_;
  std::int64_t variable_count_ = 0;
  std::int64_t binary_count_ = 0;
};

/// 1 if `variation` is in [lo, hi], else the power of ten that brings it into [1, 10).
double compute_scale_factor(double variation, double lo, double hi);

/// The range of an expression whose variables have these ranges.
ValueRange bound_affine_terms(const AffineExpression& expression,
                              const std::vector<ValueRange>& ranges);

}  // namespace difftree::detail

#include "export/formulation/problem_rows.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"

namespace difftree::detail {

double compute_scale_factor(double variation, double lo, double hi) {
  if (variation == 0 || (variation >= lo && variation <= hi)) return 1;
  const double factor = std::pow(10.0, -std::floor(std::log10(variation)));
  require(std::isfinite(factor) && factor > 0,
          "the objective or a constraint varies by {}, which cannot be rescaled", variation);
  return factor;
}

ValueRange bound_affine_terms(const AffineExpression& expression,
                              const std::vector<ValueRange>& ranges) {
  ValueRange sum{expression.constant, expression.constant};
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const double factor = expression.terms.coefficients[i];
    const ValueRange& range = ranges[expression.terms.variables[i]];
    if (factor == 0) continue;
    sum.lo += factor * (factor > 0 ? range.lo : range.hi);
    sum.hi += factor * (factor > 0 ? range.hi : range.lo);
  }
  return sum;
}

ProblemRowWriter::ProblemRowWriter(Formulation& formulation)
    : formulation_(formulation), columns_(formulation.columns) {
  if (formulation.failure_column) columns_.push_back(*formulation.failure_column);
}

std::vector<ValueRange> ProblemRowWriter::list_ranges() const {
  std::vector<ValueRange> ranges;
  ranges.reserve(columns_.size());
  for (const Formulation::ColumnScale& column : columns_) ranges.push_back({column.lo, column.hi});
  return ranges;
}

ValueRange ProblemRowWriter::bound_expression(const AffineExpression& expression) const {
  return bound_affine_terms(expression, list_ranges());
}

AffineExpression ProblemRowWriter::add_variable(ValueRange range) {
  columns_.push_back({range.lo, range.hi, formulation_.variables.size(), range.lo, range.width()});
  formulation_.variables.push_back({Formulation::Role::term, variable_count_++, 0, 1});
  return {{{columns_.size() - 1}, {1.0}}};
}

AffineExpression ProblemRowWriter::add_binary() {
  columns_.push_back({0, 1, formulation_.variables.size(), 0, 1});
  formulation_.variables.push_back(
      {Formulation::Role::term_case, binary_count_++, 0, 1, VariableType::binary});
  return {{{columns_.size() - 1}, {1.0}}};
}

Formulation::Objective ProblemRowWriter::scale_columns(AffineExpression expression) const {
  expression.combine_terms();
  Formulation::Objective scaled{.expression = {{}, expression.constant},
                                .lower_corner_value = expression.constant};
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const double factor = expression.terms.coefficients[i];
    const Formulation::ColumnScale& column = columns_[expression.terms.variables[i]];
    scaled.lower_corner_value += factor * column.lo;
    if (column.lo == column.hi) {
      scaled.expression.constant += factor * column.lo;
      continue;
    }
    scaled.expression.add_term(column.scaled, factor * column.unit);
    scaled.expression.constant += factor * column.origin;
    scaled.variation = std::max(scaled.variation, std::abs(factor) * (column.hi - column.lo));
  }
  return scaled;
}

std::size_t ProblemRowWriter::add_rows(Formulation::Purpose purpose, AffineExpression expression,
                                       double lo, double hi) {
  Formulation::Objective scaled = scale_columns(std::move(expression));
  const double factor = compute_scale_factor(scaled.variation, 1e-2, 1e3);
  scaled.expression.scale(factor);
  lo = lo * factor - scaled.expression.constant;
  hi = hi * factor - scaled.expression.constant;
  std::vector<Formulation::Row>& rows = formulation_.rows;
  const std::size_t previous_count = rows.size();
  if (lo == hi) {
    rows.push_back({purpose, -1, scaled.expression.terms, lo, hi});
    return 1;
  }
  if (lo > -kInfinity) rows.push_back({purpose, -1, scaled.expression.terms, lo, kInfinity});
  if (hi < kInfinity) rows.push_back({purpose, -1, scaled.expression.terms, -kInfinity, hi});
  return rows.size() - previous_count;
}

void ProblemRowWriter::add_term_row(AffineExpression expression, double lo, double hi) {
  add_rows(Formulation::Purpose::term, std::move(expression), lo, hi);
}

void ProblemRowWriter::add_constraint(const LinearConstraint& constraint) {
  if (constraint.lo == constraint.hi && constraint.expression.term_count() == 1) {
    const auto fixed_column = static_cast<std::int64_t>(constraint.expression.terms.variables[0]);
    std::erase_if(formulation_.rows, [&](const Formulation::Row& row) {
      return row.purpose == Formulation::Purpose::clearance && row.input == fixed_column;
    });
  }
  const std::size_t row_count = add_rows(Formulation::Purpose::constraint, constraint.expression,
                                         constraint.lo, constraint.hi);
  std::vector<std::string>& texts = formulation_.constraint_texts;
  texts.insert(texts.end(), row_count, constraint.text);
}

void ProblemRowWriter::set_objective(AffineExpression objective, bool maximize) {
  formulation_.objective = scale_columns(std::move(objective));
  formulation_.objective.maximize = maximize;
}

}  // namespace difftree::detail

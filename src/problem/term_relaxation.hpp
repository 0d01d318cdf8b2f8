#pragma once

// Linear relaxations of a problem's nonlinear terms over a box, for spatial branch and bound. They
// do not depend on the kind of model.
//
// Each term, and each operand that is not a single feature or term, becomes an auxiliary variable.
// These follow the features, so a search treats them as further inputs that the model ignores: the
// ranges of a node are one Box, and a spatial branch splits it.

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "problem/linear_problem.hpp"

namespace difftree::detail {

struct AuxiliaryVariable {
  /// Operation::add for an operand, which equals `definition`. Otherwise the operation on the
  /// variable `left`, and on the variable `right` (multiply, divide) or on `constant` (power,
  /// maximum).
  Operation operation = Operation::add;
  std::size_t left = 0;
  std::size_t right = 0;
  double constant = 0.0;
  AffineExpression definition;
  std::string description;

  bool is_operand() const { return operation == Operation::add; }
  bool has_kink() const { return operation == Operation::maximum || operation == Operation::abs; }
  bool is_bilinear() const {
    return operation == Operation::multiply || operation == Operation::divide;
  }
};

/// lo <= coefficients . (the term's variable, its `left`, its `right`) <= hi
struct TermCut {
  std::array<std::size_t, 3> variables{};
  std::array<double, 3> coefficients{};
  double lo = -kInfinity;
  double hi = kInfinity;
};

struct TermSplit {
  std::size_t variable = 0;
  double value = 0.0;
  /// The term's error times its weight, then its error relative to its range.
  std::pair<double, double> score;
};

class TermRelaxation {
 public:
  /// The `operand_range` of each term must lie within the domain of its operation. Terms that the
  /// objective and the constraints do not use are omitted.
  explicit TermRelaxation(const LinearProblem& problem);

  /// Without nonlinear terms: its inputs are the features, then the auxiliary variables. Their
  /// definitions are not among its constraints, and their ranges in its box may be infinite.
  const LinearProblem& get_problem() const { return problem_; }
  std::size_t get_feature_count() const { return feature_count_; }
  /// In evaluation order; entry i is variable get_feature_count() + i.
  std::span<const AuxiliaryVariable> get_variables() const { return variables_; }
  /// Whether any term is not piecewise linear.
  bool is_curved() const;

  /// The finite box of the features and auxiliary variables, given the ranges of the features and
  /// of the outputs; nullopt if it is empty. Throws InvalidInput if a term overflows.
  std::optional<Box> make_box(const Box& features, const Box& outputs) const;
  /// Tightens each term's range by interval arithmetic. False if one becomes empty.
  bool propagate_ranges(Box& box) const;

  /// Appends McCormick's inequalities, chords and tangents, which hold throughout `box`.
  void append_cuts(const Box& box, std::vector<TermCut>& cuts) const;
  /// Appends the tangent at `point` of each curved term whose one operand lies inside its range.
  void append_tangents(const Box& box, VectorView point, std::vector<TermCut>& cuts) const;
  /// Appends a tangent for each term of one operand that cuts off `point`.
  void append_violated_tangents(const Box& box, VectorView point, std::vector<TermCut>& cuts) const;

  /// The split for the term whose error at `point`, times its entry of `weights` (one per variable
  /// of the box), is largest; nullopt if every term is exact there. Operands are compared by their
  /// width relative to `root_box`.
  std::optional<TermSplit> select_split(const Box& box, const Box& root_box, VectorView point,
                                        VectorView weights) const;

  /// The term's value and derivatives at `point`, with its operands clamped to their proven ranges.
  double evaluate_term(const AuxiliaryVariable& term, VectorView point) const;
  PartialDerivatives differentiate_term(const AuxiliaryVariable& term, VectorView point) const;

 private:
  std::size_t add_variable(AuxiliaryVariable variable);
  std::size_t add_operand(AffineExpression expression, const std::string& description);
  AffineExpression add_term(const NonlinearTerm& term, std::span<const AffineExpression> terms);
  AffineExpression substitute_terms(const AffineExpression& expression,
                                    std::span<const AffineExpression> terms) const;
  void renumber_variables();
  std::pair<double, double> get_operands(const AuxiliaryVariable& term, VectorView point) const;

  std::size_t feature_count_;
  LinearProblem problem_;
  std::vector<AuxiliaryVariable> variables_;
};

}  // namespace difftree::detail

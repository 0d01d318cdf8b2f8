#pragma once

#include <cstddef>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree {

/// The sum of coefficients[i] * (the variable with index variables[i]).
struct LinearTerms {
  std::vector<std::size_t> variables;
  Vector coefficients;
};

/// terms + constant: a sparse affine expression in numbered variables. A variable may occur in
/// several terms until combine_terms is called.
struct AffineExpression {
  LinearTerms terms;
  double constant = 0.0;

  std::size_t term_count() const { return terms.variables.size(); }

  void add_term(std::size_t variable, double coefficient);
  /// Adds factor * other. `other` must not be this expression.
  void add_scaled(double factor, const AffineExpression& other);
  void scale(double factor);
  /// Sorts the terms by variable, adds up those of each variable and removes those that are 0.
  void combine_terms();
  /// `values` has one entry per variable.
  double evaluate(VectorView values) const;
};

}  // namespace difftree

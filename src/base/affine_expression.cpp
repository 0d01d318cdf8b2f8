#include "difftree/affine_expression.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace difftree {

void AffineExpression::add_term(std::size_t variable, double coefficient) {
  terms.variables.push_back(variable);
  terms.coefficients.push_back(coefficient);
}

void AffineExpression::add_scaled(double factor, const AffineExpression& other) {
  for (std::size_t i = 0; i < other.term_count(); ++i) {
    add_term(other.terms.variables[i], factor * other.terms.coefficients[i]);
  }
  constant += factor * other.constant;
}

void AffineExpression::scale(double factor) {
  for (double& coefficient : terms.coefficients) coefficient *= factor;
  constant *= factor;
}

void AffineExpression::combine_terms() {
  const LinearTerms original = std::exchange(terms, {});
  std::vector<std::size_t> order(original.variables.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(original.variables[a], a) < std::pair(original.variables[b], b);
  });
  for (std::size_t i = 0; i < order.size();) {
    const std::size_t variable = original.variables[order[i]];
    double coefficient = 0.0;
    for (; i < order.size() && original.variables[order[i]] == variable; ++i) {
      coefficient += original.coefficients[order[i]];
    }
    if (coefficient != 0) add_term(variable, coefficient);
  }
}

double AffineExpression::evaluate(VectorView values) const {
  double sum = 0.0;
  for (std::size_t i = 0; i < term_count(); ++i) {
    sum += terms.coefficients[i] * values[terms.variables[i]];
  }
  return sum + constant;
}

}  // namespace difftree

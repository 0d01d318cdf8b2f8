#include "problem/expression_lifting.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "problem/expression_parser.hpp"
#include "problem/operations.hpp"

namespace difftree::detail {
namespace {

AffineExpression scale_expression(AffineExpression expression, double factor) {
  expression.scale(factor);
  return expression;
}

// Evaluates the postfix nodes of an expression on a stack of affine expressions.
class ExpressionLifter {
 public:
  ExpressionLifter(const Expression& expression, std::string_view argument,
                   bool allows_nonlinear_terms, LinearProblem& problem)
      : expression_(expression),
        argument_(argument),
        allows_nonlinear_terms_(allows_nonlinear_terms),
        problem_(problem) {}

  AffineExpression lift() && {
    if (expression_.nodes.empty()) return {};
    for (const ExpressionNode& node : expression_.nodes) {
      node_ = &node;
      stack_.push_back(apply_node());
    }
    AffineExpression result = pop_operand();
    if (!stack_.empty()) throw_error(0, "the expression has more than one root node");
    if (!has_variable_) throw_error(0, "it names no input or output");
    normalize_expression(result);
    return result;
  }

 private:
  [[noreturn]] void throw_error(std::size_t text_offset, std::string_view reason) const {
    throw_expression_error(argument_, expression_.text, text_offset, reason);
  }

  std::string quote_term() const {
    const std::string_view text = expression_.text;
    return quote_string(trim_whitespace(
        text.substr(std::min(node_->term_offset, text.size()), node_->term_length)));
  }

  void normalize_expression(AffineExpression& expression) const {
    expression.combine_terms();
    const auto is_finite = [](double number) { return std::isfinite(number); };
    if (!is_finite(expression.constant) ||
        !std::ranges::all_of(expression.terms.coefficients, is_finite)) {
      throw_error(0, "its numbers overflow");
    }
  }

  AffineExpression pop_operand() {
    if (stack_.empty()) throw_error(0, "an operation has too few operands");
    AffineExpression operand = std::move(stack_.back());
    stack_.pop_back();
    return operand;
  }

  AffineExpression make_variable(std::size_t first_variable, std::size_t count) {
    if (node_->index >= count) {
      throw_error(node_->text_offset,
                  format_string("index {} must be below {}", node_->index, count));
    }
    has_variable_ = true;
    return {{{first_variable + node_->index}, {1.0}}};
  }

  // The variable of a term. Equal terms share one, which tightens the relaxation.
  AffineExpression make_term(Operation operation, AffineExpression left,
                             AffineExpression right = {}) {
    if (!allows_nonlinear_terms_) {
      throw_error(node_->text_offset, format_string("the term {} is not linear", quote_term()));
    }
    const bool is_symmetric = operation == Operation::multiply || operation == Operation::maximum;
    std::vector<NonlinearTerm>& terms = problem_.nonlinear_terms;
    const auto found = std::ranges::find_if(terms, [&](const NonlinearTerm& term) {
      const auto has_operands = [&](const AffineExpression& a, const AffineExpression& b) {
        return is_same_expression(term.left, a) && is_same_expression(term.right, b);
      };
      return term.operation == operation &&
             (has_operands(left, right) || (is_symmetric && has_operands(right, left)));
    });
    const auto index = static_cast<std::size_t>(found - terms.begin());
    if (index == limits::kNonlinearTerms) {
      throw_error(node_->text_offset, format_string("a problem may have at most {} nonlinear terms",
                                                    limits::kNonlinearTerms));
    }
    if (index == terms.size()) {
      terms.push_back({operation, std::move(left), std::move(right), ValueRange{},
                       format_string("{} {}: the term {}", argument_,
                                     quote_string(expression_.text), quote_term())});
    }
    return {{{problem_.first_term_variable() + index}, {1.0}}};
  }

  AffineExpression multiply_operands(AffineExpression left, AffineExpression right) {
    if (left.term_count() == 0) std::swap(left, right);
    if (right.term_count() == 0) return scale_expression(std::move(left), right.constant);
    const double factor = extract_factor(left) * extract_factor(right);
    return scale_expression(is_same_expression(left, right)
                                ? make_term(Operation::power, std::move(left), {{}, 2.0})
                                : make_term(Operation::multiply, std::move(left), std::move(right)),
                            factor);
  }

  // Replaces a multiple of one variable by that variable, and returns the multiplier.
  static double extract_factor(AffineExpression& expression) {
    if (expression.term_count() != 1 || expression.constant != 0) return 1.0;
    return std::exchange(expression.terms.coefficients[0], 1.0);
  }

  AffineExpression divide_operands(AffineExpression left, AffineExpression right) {
    if (right.term_count() > 0) {
      if (left.term_count() > 0) {
        return make_term(Operation::divide, std::move(left), std::move(right));
      }
      return scale_expression(make_term(Operation::power, std::move(right), {{}, -1.0}),
                              left.constant);
    }
    if (right.constant == 0) throw_error(node_->text_offset, "division by zero");
    // Scaling by the reciprocal would round twice.
    for (double& coefficient : left.terms.coefficients) coefficient /= right.constant;
    left.constant /= right.constant;
    return left;
  }

  AffineExpression raise_to_power(AffineExpression base, AffineExpression exponent) {
    if (exponent.term_count() == 0) {
      if (exponent.constant == 0) return {{}, 1.0};
      if (exponent.constant == 1) return base;
      return make_term(Operation::power, std::move(base), std::move(exponent));
    }
    AffineExpression logarithm = base.term_count() == 0
                                     ? fold_constants(Operation::log, base.constant, 0.0)
                                     : make_term(Operation::log, std::move(base));
    AffineExpression product = multiply_operands(std::move(logarithm), std::move(exponent));
    normalize_expression(product);
    return make_term(Operation::exp, std::move(product));
  }

  AffineExpression fold_constants(Operation operation, double left, double right) const {
    const double value = apply_operation(operation, left, right);
    if (!std::isfinite(value)) {
      throw_error(node_->text_offset,
                  format_string("the term {} is undefined or overflows", quote_term()));
    }
    return {{}, value};
  }

  AffineExpression apply_node() {
    const Operation operation = node_->operation;
    if (operation == Operation::constant) return {{}, node_->value};
    if (operation == Operation::input) return make_variable(0, problem_.input_count());
    if (operation == Operation::output) {
      return make_variable(problem_.input_count(), problem_.output_count);
    }
    AffineExpression right = count_operands(operation) == 2 ? pop_operand() : AffineExpression();
    AffineExpression left = pop_operand();
    if (operation == Operation::negate) return scale_expression(std::move(left), -1.0);
    if (operation == Operation::add || operation == Operation::subtract) {
      left.add_scaled(operation == Operation::add ? 1.0 : -1.0, right);
      return left;
    }
    normalize_expression(left);
    normalize_expression(right);
    if (operation == Operation::multiply) {
      return multiply_operands(std::move(left), std::move(right));
    }
    if (operation == Operation::divide) return divide_operands(std::move(left), std::move(right));
    if (left.term_count() == 0 && right.term_count() == 0) {
      return fold_constants(operation, left.constant, right.constant);
    }
    if (operation == Operation::power) return raise_to_power(std::move(left), std::move(right));
    if (operation == Operation::sqrt) return raise_to_power(std::move(left), {{}, 0.5});
    if (operation != Operation::minimum) {
      return make_term(operation, std::move(left), std::move(right));
    }
    left.scale(-1.0);
    right.scale(-1.0);
    return scale_expression(make_term(Operation::maximum, std::move(left), std::move(right)), -1.0);
  }

  const Expression& expression_;
  std::string_view argument_;
  bool allows_nonlinear_terms_;
  LinearProblem& problem_;
  const ExpressionNode* node_ = nullptr;
  bool has_variable_ = false;
  std::vector<AffineExpression> stack_;
};

}  // namespace

AffineExpression lift_expression(const Expression& expression, std::string_view argument,
                                 bool allows_nonlinear_terms, LinearProblem& problem) {
  return ExpressionLifter(expression, argument, allows_nonlinear_terms, problem).lift();
}

}  // namespace difftree::detail

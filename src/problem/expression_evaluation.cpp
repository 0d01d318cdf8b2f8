#include "problem/expression_evaluation.hpp"

#include <algorithm>
#include <vector>

#include "base/text.hpp"

namespace difftree::detail {
namespace {

// Evaluates the postfix nodes on a stack. `get_leaf` takes a node without operands, and `combine`
// takes any other node and its operands.
template <class Value, class GetLeaf, class Combine>
Value fold_expression(const Expression& expression, std::size_t p, std::size_t m,
                      const GetLeaf& get_leaf, const Combine& combine) {
  if (expression.nodes.empty()) return get_leaf(ExpressionNode{});
  std::vector<Value> stack;
  stack.reserve(expression.nodes.size());
  for (const ExpressionNode& node : expression.nodes) {
    const auto operand_count = static_cast<std::size_t>(count_operands(node.operation));
    require(stack.size() >= operand_count, "expression: an operation has too few operands");
    if (operand_count == 0) {
      const std::size_t count = node.operation == Operation::input ? p : m;
      require(node.operation == Operation::constant || node.index < count,
              "expression: index {} must be below {}", node.index, count);
      stack.push_back(get_leaf(node));
      continue;
    }
    const Value right = stack.back();
    if (operand_count == 2) stack.pop_back();
    stack.back() = combine(node, stack.back(), right);
  }
  require(stack.size() == 1, "expression: it has more than one root node");
  return stack.back();
}

double get_leaf_value(const ExpressionNode& node, VectorView x, VectorView y) {
  if (node.operation == Operation::constant) return node.value;
  return (node.operation == Operation::input ? x : y)[node.index];
}

}  // namespace

double differentiate_expression(const Expression& expression, VectorView x, VectorView y,
                                VectorSpan gradient) {
  struct TapeEntry {
    double value = 0.0;
    std::size_t left = 0;  // The entry of the left operand; the last operand precedes this entry.
    double adjoint = 0.0;
  };
  std::vector<TapeEntry> tape;
  tape.reserve(expression.nodes.size());
  const auto record = [&](double value, std::size_t left) {
    tape.push_back({value, left});
    return tape.size() - 1;
  };
  fold_expression<std::size_t>(
      expression, x.size(), y.size(),
      [&](const ExpressionNode& node) { return record(get_leaf_value(node, x, y), 0); },
      [&](const ExpressionNode& node, std::size_t left, std::size_t right) {
        return record(apply_operation(node.operation, tape[left].value, tape[right].value), left);
      });
  std::ranges::fill(gradient, 0.0);
  tape.back().adjoint = 1.0;
  for (std::size_t i = expression.nodes.size(); i-- > 0;) {
    const ExpressionNode& node = expression.nodes[i];
    const double adjoint = tape[i].adjoint;
    if (node.operation == Operation::input) gradient[node.index] += adjoint;
    if (node.operation == Operation::output) gradient[x.size() + node.index] += adjoint;
    if (adjoint == 0 || count_operands(node.operation) == 0) continue;
    TapeEntry& left = tape[tape[i].left];
    const PartialDerivatives partials =
        differentiate_operation(node.operation, left.value, tape[i - 1].value);
    left.adjoint += adjoint * partials.left;
    tape[i - 1].adjoint += adjoint * partials.right;
  }
  return tape.back().value;
}

ValueRange bound_expression(const Expression& expression, const Box& x, const Box& y) {
  return fold_expression<ValueRange>(
      expression, x.lo.size(), y.lo.size(),
      [&](const ExpressionNode& node) {
        return ValueRange{get_leaf_value(node, x.lo, y.lo), get_leaf_value(node, x.hi, y.hi)};
      },
      [](const ExpressionNode& node, ValueRange left, ValueRange right) {
        return bound_operation(node.operation, left, right);
      });
}

bool depends_on_outputs(const Expression& expression) {
  return std::ranges::find(expression.nodes, Operation::output, &ExpressionNode::operation) !=
         expression.nodes.end();
}

}  // namespace difftree::detail

double difftree::evaluate_expression(const Expression& expression, VectorView x, VectorView y) {
  return detail::fold_expression<double>(
      expression, x.size(), y.size(),
      [&](const ExpressionNode& node) { return detail::get_leaf_value(node, x, y); },
      [](const ExpressionNode& node, double left, double right) {
        return detail::apply_operation(node.operation, left, right);
      });
}

#pragma once

// An optimisation problem over a model's features x (p,) and outputs y (m,), in the user's units.
// features.hpp defines features; without categorical inputs they are the inputs.

#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "difftree/model.hpp"

namespace difftree {

namespace limits {

inline constexpr std::size_t kExpressionBytes = 200'000;
inline constexpr int kExpressionNesting = 100;
inline constexpr std::size_t kConstraints = 10'000;
/// Distinct products, quotients, powers and function calls in one problem.
inline constexpr std::size_t kNonlinearTerms = 200;

}  // namespace limits

/// The levels that a categorical input may take, as format_label spells them.
struct LevelSelection {
  Column input;
  std::vector<std::string> labels;
};

/// A problem stated as text. docs/optimising.md gives the grammar.
struct OptimizeOptions {
  /// Set one of the two: an output's index, a column's name, or an expression in inputs and
  /// outputs such as "heat / power".
  std::optional<Column> maximize;
  std::optional<Column> minimize;
  /// Comparisons such as "N2 <= 0.34", "1 <= a * b <= 2" or "fluid != 'R290'".
  std::vector<std::string> constraints;
  Bounds bounds;
  Domain domain = Domain::automatic;
  std::optional<double> time_limit;  ///< Seconds; unlimited if absent.
  /// In [0.5, 1): the probability that, in the true system, the run succeeds and the constraints on
  /// outputs hold together.
  std::optional<double> confidence;
  std::vector<Column> integer;  ///< Inputs to keep whole, besides the model's integer inputs.
  std::vector<LevelSelection> levels;
};

enum class Operation {
  constant,  ///< No operand: ExpressionNode::value.
  input,     ///< No operand: the feature x[ExpressionNode::index].
  output,    ///< No operand: y[ExpressionNode::index].
  negate,    ///< One operand.
  add,       ///< Two operands, as have the following.
  subtract,
  multiply,
  divide,
  power,
  minimum,
  maximum,
  sqrt,  ///< One operand, as have the following.
  exp,
  log,  ///< Natural.
  abs,
};

struct ExpressionNode {
  Operation operation = Operation::constant;
  double value = 0.0;
  std::size_t index = 0;
  std::size_t text_offset = 0;  ///< Of the node's token in Expression::text, in bytes.
  std::size_t term_offset = 0;  ///< With `term_length`, the text of the node and its operands.
  std::size_t term_length = 0;
};

/// An expression tree in postfix order: each node follows its operands, and the root is last.
/// Without nodes it is 0.
struct Expression {
  std::vector<ExpressionNode> nodes;
  std::string text;  ///< The source text, for error messages and comments. May be empty.
};

/// lo <= expression <= hi. A side may be infinite, and lo == hi is an equality.
struct Constraint {
  Expression expression;
  double lo = -std::numeric_limits<double>::infinity();
  double hi = std::numeric_limits<double>::infinity();
};

enum class VariableType {
  continuous,
  binary,  ///< Only in a Formulation.
  integer,
};

/// A decision variable. Both bounds are finite, and lo == hi fixes it.
struct DecisionVariable {
  VariableType type = VariableType::continuous;
  double lo = 0.0;
  double hi = 0.0;
};

enum class ObjectiveSense { minimize, maximize };

struct OptimizationProblem {
  std::vector<DecisionVariable> variables;  ///< (p,): the model's features.
  DataDomain domain;  ///< Restricts x further, unless it has no cuts and no regions.
  ObjectiveSense sense = ObjectiveSense::minimize;
  Expression objective;
  std::vector<Constraint> constraints;
  std::vector<IndicatorGroup> indicator_groups;  ///< Of integer variables in [0, 1].
  std::optional<double> confidence;              ///< As in OptimizeOptions.
  /// If present, Model::failure_log_odds must be at most this. It is part of the data domain.
  std::optional<double> max_failure_log_odds;
};

/// Parses the objective, which may be absent, and the constraints, and resolves `bounds` and
/// `domain` against the model. `time_limit` is not part of the problem. Labels are resolved
/// only if the model's categories are not expanded.
OptimizationProblem parse_problem(const Model& model, const OptimizeOptions& options);
/// The same without a fitted model. Of `inputs`, the scaling may be empty.
OptimizationProblem parse_problem(const InputSchema& inputs,
                                  std::span<const std::string> output_names,
                                  const OptimizeOptions& options);

/// The value at the features x and the outputs y. It is not finite where a term is undefined.
double evaluate_expression(const Expression& expression, VectorView x, VectorView y);

}  // namespace difftree

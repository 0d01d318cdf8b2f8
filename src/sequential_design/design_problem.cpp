#include "sequential_design/design_problem.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "problem/expression_evaluation.hpp"
#include "problem/expression_parser.hpp"

namespace difftree::detail {
namespace {

Criterion make_criterion(const Expression& expression, double sign, double bound) {
  std::set<std::size_t> outputs;
  for (const ExpressionNode& node : expression.nodes) {
    if (node.operation == Operation::output) outputs.insert(node.index);
  }
  return {expression, sign, bound, {outputs.begin(), outputs.end()}};
}

bool is_finite_number(double value) { return std::isfinite(value); }

// A logarithmic coordinate needs positive values, also in runs outside the present range.
bool allows_log_scale(const SimulatorProblem& problem, const Matrix& X) {
  for (std::size_t j = 0; j < std::min(X.cols(), problem.inputs.size()); ++j) {
    for (std::size_t i = 0; i < X.rows(); ++i) {
      if (problem.inputs[j].lo > 0 && X(i, j) <= 0) return false;
    }
  }
  return problem.maximize || problem.minimize;
}

// Half a unit of the last decimal of `value`; 0 if it has more than 15 decimals.
double compute_rounding_radius(double value) {
  double factor = 1.0;
  for (int decimal_count = 0; decimal_count <= 15; ++decimal_count, factor *= 10) {
    if (std::round(value * factor) / factor == value) return 0.5 / factor;
  }
  return 0.0;
}

}  // namespace

double compute_upper_median(Vector& values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

DesignProblem::DesignProblem(const SimulatorProblem& problem, const RunTable& run_table,
                             std::size_t max_partial_run_count)
    : runs(run_table), space(problem.inputs, allows_log_scale(problem, run_table.X)) {
  require(!problem.maximize || !problem.minimize, "give maximize or minimize, not both");
  require(problem.constraints.size() <= limits::kConstraints,
          "there are {} constraints; the limit is {}", problem.constraints.size(),
          limits::kConstraints);
  require(runs.size() <= limits::kSimulatorRuns, "runs has {} rows; the limit is {}", runs.size(),
          limits::kSimulatorRuns);
  require(runs.y.rows() == runs.size() &&
              (runs.size() == 0 || runs.y.cols() == runs.output_names.size()),
          "runs.y must have shape ({}, {}), got ({}, {})", runs.size(), runs.output_names.size(),
          runs.y.rows(), runs.y.cols());
  std::vector<std::string> names = space.schema().names;
  names.insert(names.end(), runs.output_names.begin(), runs.output_names.end());
  const std::optional<std::string> repeated = find_repeated_name(names);
  require(!repeated, "runs: the name {} occurs twice", quote_string(repeated.value_or("")));
  points = encode_rows(runs.X, "runs");
  parse_expressions(problem, max_partial_run_count);
  evaluate_table();
}

Points DesignProblem::encode_rows(const Matrix& X, std::string_view argument) const {
  require(X.rows() == 0 || X.cols() == space.size(), "{} must have {} input columns, got {}",
          argument, space.size(), X.cols());
  if (X.rows() > 0) require_finite(argument, X, space.schema().names);
  Points encoded;
  for (std::size_t i = 0; i < X.rows(); ++i) {
    for (const auto& [j, levels] : space.schema().categoricals) {
      const double index = X(i, j);
      if (index == std::round(index) && index >= 0 && index < space.count_values(j)) continue;
      throw_invalid_input("{}, row {}: input {} must be a level index below {}, got {}", argument,
                          i, quote_string(space.get_input(j).name), levels.size(), index);
    }
    encoded.push_back(space.encode_point(X.row(i)));
    require(std::isfinite(norm(encoded.back())),
            "{}, row {}: an input is too far outside its range", argument, i);
  }
  return encoded;
}

void DesignProblem::parse_expressions(const SimulatorProblem& problem,
                                      std::size_t max_partial_run_count) {
  const Model model{.inputs = space.schema(), .outputs = {.names = runs.output_names}};
  std::size_t answered_count = 0;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (std::ranges::any_of(runs.y.row(i), is_finite_number)) ++answered_count;
  }
  const auto parse_if_known = [&](const auto& parse) {
    try {
      parse();
    } catch (const UnknownColumnError& error) {
      require(answered_count <= max_partial_run_count,
              "{}\nIf the name is correct and every run so far has failed, add it to the table of "
              "runs as an empty column",
              error.what());
      has_unknown_name_ = true;
    }
  };
  if (const auto& text = problem.maximize ? problem.maximize : problem.minimize) {
    parse_if_known([&] {
      objective =
          make_criterion(parse_objective(model, *text, problem.maximize ? "maximize" : "minimize"),
                         problem.maximize ? -1.0 : 1.0, 0.0);
    });
  }
  std::vector<Constraint> known;
  for (const std::string& text : problem.constraints) {
    parse_if_known([&] {
      for (Constraint& constraint : parse_constraint(model, text)) {
        if (depends_on_outputs(constraint.expression)) {
          add_output_constraint(constraint);
        } else {
          known.push_back(std::move(constraint));
        }
      }
    });
  }
  input_constraints.emplace(space, known);

  std::set<std::size_t> outputs;
  for (const Criterion& criterion : output_constraints) {
    outputs.insert(criterion.outputs.begin(), criterion.outputs.end());
  }
  if (objective) outputs.insert(objective->outputs.begin(), objective->outputs.end());
  for (std::size_t k = 0; k < runs.output_names.size() && !objective; ++k) outputs.insert(k);
  modelled_outputs.assign(outputs.begin(), outputs.end());
}

// No run meets an equality exactly, so it becomes a band. Its half-width is relative to the value
// that the expression has where the outputs are 0, such as 3 for "y == 3", or else to the outputs.
void DesignProblem::add_output_constraint(const Constraint& constraint) {
  constexpr double kEqualityTolerance = 1e-4;
  const auto& [expression, lo, hi] = constraint;
  double slack = 0.0;
  if (lo == hi) {
    Random random(0);
    const Vector zeros(runs.output_names.size());
    double magnitude = std::abs(space.evaluate(expression, space.draw_point(random), zeros) - lo);
    for (std::size_t i = 0; i < runs.size() && !std::isnormal(magnitude); ++i) {
      magnitude = std::abs(space.evaluate(expression, points[i], runs.y.row(i)) - lo);
    }
    slack = std::isnormal(magnitude) ? kEqualityTolerance * magnitude : 0.0;
  }
  if (std::isfinite(hi)) output_constraints.push_back(make_criterion(expression, 1.0, hi + slack));
  if (std::isfinite(lo)) output_constraints.push_back(make_criterion(expression, -1.0, lo - slack));
}

double DesignProblem::evaluate_criterion(const Criterion& criterion, std::size_t run) const {
  const Matrix features = encode_features(space.schema(), MatrixView::one_row(runs.X.row(run)));
  return criterion.sign *
         (evaluate_expression(criterion.expression, features.row(0), runs.y.row(run)) -
          criterion.bound);
}

double DesignProblem::compute_input_violation(std::size_t run) const {
  const VectorView x = runs.X.row(run);
  if (!space.contains(x)) return kInfinity;
  const double violation = input_constraints->compute_violation(points[run]);
  if (violation == 0) return 0.0;
  Vector shifted(x.begin(), x.end());
  for (std::size_t j = 0; j < shifted.size(); ++j) {
    if (space.is_categorical(j) || space.is_integer(j)) continue;
    if (space.get_input(j).lo < space.get_input(j).hi) shifted[j] += compute_rounding_radius(x[j]);
  }
  Vector radii = space.encode_point(shifted);
  add_scaled(radii, -1.0, points[run]);
  return input_constraints->is_satisfied_within(points[run], radii) ? 0.0 : violation;
}

void DesignProblem::evaluate_table() {
  const std::size_t n = runs.size();
  objectives.assign(n, std::numeric_limits<double>::quiet_NaN());
  output_violations.assign(n, 0.0);
  for (std::size_t i = 0; i < n; ++i) {
    const auto has_outputs = [&](const Criterion& criterion) {
      return std::ranges::all_of(criterion.outputs,
                                 [&](std::size_t k) { return std::isfinite(runs.y(i, k)); }) &&
             std::isfinite(evaluate_criterion(criterion, i));
    };
    is_failed.push_back(has_unknown_name_ ||
                        std::ranges::none_of(runs.y.row(i), is_finite_number) ||
                        (objective && !has_outputs(*objective)) ||
                        !std::ranges::all_of(output_constraints, has_outputs));
    if (objective && !is_failed[i]) objectives[i] = evaluate_criterion(*objective, i);
    input_violations.push_back(compute_input_violation(i));
  }
  for (const Criterion& constraint : output_constraints) {
    Vector values(n), magnitudes;
    for (std::size_t i = 0; i < n; ++i) {
      if (!is_failed[i]) values[i] = evaluate_criterion(constraint, i);
      if (values[i] != 0) magnitudes.push_back(std::abs(values[i]));
    }
    if (magnitudes.empty()) continue;
    const double magnitude = compute_upper_median(magnitudes);
    for (std::size_t i = 0; i < n; ++i)
      output_violations[i] += std::max(values[i], 0.0) / magnitude;
  }
}

}  // namespace difftree::detail

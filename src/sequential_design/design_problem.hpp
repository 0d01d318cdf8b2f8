#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "sequential_design/design_space.hpp"
#include "sequential_design/input_constraints.hpp"

namespace difftree::detail {

/// sign * (expression - bound): the objective to minimise, or a constraint's value, at most 0.
struct Criterion {
  Expression expression;
  double sign = 1.0;
  double bound = 0.0;
  std::vector<std::size_t> outputs;  ///< Those that the expression refers to, ascending.
};

/// A SimulatorProblem, parsed against a table of runs and evaluated at them.
class DesignProblem {
 public:
  /// Throws InvalidInput if either is invalid. While at most `max_partial_run_count` runs have
  /// returned an output, an expression with an unknown name is taken to refer to an output that
  /// they all lack: it is left out, and they count as failed.
  DesignProblem(const SimulatorProblem& problem, const RunTable& runs,
                std::size_t max_partial_run_count = 0);
  DesignProblem(const DesignProblem&) = delete;
  DesignProblem& operator=(const DesignProblem&) = delete;

  /// Checks the rows X (n, p), which errors call `argument`, and converts them to unit coordinates.
  Points encode_rows(const Matrix& X, std::string_view argument) const;
  double evaluate_criterion(const Criterion& criterion, std::size_t run) const;

  const RunTable& runs;
  DesignSpace space;
  std::optional<InputConstraints> input_constraints;  ///< Always present.
  std::optional<Criterion> objective;
  std::vector<Criterion> output_constraints;
  /// The outputs that need a model: those of the criteria, or every one if there is no objective.
  std::vector<std::size_t> modelled_outputs;

  // One entry per run.
  Points points;
  std::vector<bool> is_failed;
  /// The largest violation of a constraint on inputs; 0 if the rounding of the run's inputs
  /// explains it, and infinite outside the inputs' ranges.
  Vector input_violations;
  Vector objectives;  ///< Of the Criterion; NaN if the run failed or there is no objective.
  /// The sum over output_constraints of the violation relative to the constraint's median
  /// magnitude.
  Vector output_violations;

 private:
  void parse_expressions(const SimulatorProblem& problem, std::size_t max_partial_run_count);
  void add_output_constraint(const Constraint& constraint);
  double compute_input_violation(std::size_t run) const;
  void evaluate_table();

  bool has_unknown_name_ = false;
};

/// Reorders `values`, which must not be empty.
double compute_upper_median(Vector& values);

}  // namespace difftree::detail

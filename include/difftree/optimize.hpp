#pragma once

// The global optimum of a crisp model.

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/model.hpp"
#include "difftree/problem.hpp"

namespace difftree {

enum class OptimizeStatus { optimal, infeasible, time_limit };

/// "optimal", "infeasible" or "time_limit".
std::string_view status_name(OptimizeStatus status);

enum class ConstraintKind {
  constraint,  ///< One of OptimizationProblem::constraints.
  bound,       ///< A side of an input's range.
  domain,      ///< The data domain.
  failure,     ///< The limit on the probability that a run fails.
};

/// "constraint", "bound", "domain" or "failure".
std::string_view get_constraint_kind_name(ConstraintKind kind);

/// A constraint that holds with equality at an optimum.
struct ActiveConstraint {
  ConstraintKind kind = ConstraintKind::constraint;
  std::string text;  ///< The constraint as written, a bound such as "T <= 390", or a description.
  /// The objective's derivative with respect to the constraint's right-hand side, with the integer
  /// and categorical inputs fixed. NaN for the kinds `domain` and `failure`.
  double shadow_price = std::numeric_limits<double>::quiet_NaN();
};

struct Optimum {
  OptimizeStatus status = OptimizeStatus::infeasible;
  /// (p,): the best feasible inputs found, or empty if there are none. A categorical input holds
  /// the index of its level.
  Vector x;
  Vector y;  ///< (m,): exactly what `predict` returns at x, or empty.
  double objective = std::numeric_limits<double>::quiet_NaN();  ///< At x and y.
  /// No feasible point has a better objective. If the problem is infeasible, it is -inf for a
  /// maximum and +inf for a minimum.
  double bound = std::numeric_limits<double>::quiet_NaN();
  /// |bound - objective|, in the objective's units. NaN if x is empty.
  double gap = std::numeric_limits<double>::quiet_NaN();
  /// (m,): the 90% interval of `predict_interval` at x. Empty if x is empty or the model has no
  /// intervals.
  Vector y_lower;
  Vector y_upper;
  /// Whether x is in the model's data domain. Absent if x is empty or the model has no training
  /// box.
  std::optional<bool> in_domain;
  /// The problem is infeasible, but a point outside the data domain satisfies the bounds and the
  /// constraints.
  bool feasible_outside_domain = false;
  std::vector<ActiveConstraint> active_constraints;
  /// If the problem is infeasible: constraints that cannot hold together within the bounds, though
  /// they can if any one is removed. The data domain and `confidence` count as one constraint each.
  std::vector<std::string> conflict;
  /// That a run at x fails. Absent if x is empty or the model has no failure model.
  std::optional<double> failure_probability;
};

/// Throws WrongModelKind unless the model is crisp. An infeasible problem is a status, not an
/// error.
Optimum optimize(const Model& model, const OptimizeOptions& options, const Control& control = {});

/// The same for a parsed problem. `time_limit` is in seconds.
Optimum solve_problem(const Model& model, const OptimizationProblem& problem,
                      std::optional<double> time_limit = std::nullopt, const Control& control = {});

}  // namespace difftree

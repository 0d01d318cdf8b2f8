#pragma once

// A crisp model as solver-independent variables and linear rows. The Pyomo, IDAES and Gurobi
// models and the LP and MPS files are all written from it; docs/formulations.md derives the rows.
// Its p inputs are the model's features (see features.hpp), and its m outputs precede the link.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "difftree/affine_expression.hpp"
#include "difftree/control.hpp"
#include "difftree/geometry.hpp"
#include "difftree/model.hpp"
#include "difftree/problem.hpp"

namespace difftree {

enum class Form {
  automatic,    ///< `pwl` if a network computes every output, else `tree`.
  tree,         ///< One binary per level; the relaxation is the convex hull of the model's graph.
  disjunction,  ///< Rows per leaf, which apply only if that leaf is selected.
  pwl,          ///< One big-M binary per hinge or ReLU unit whose sign varies.
  smooth,       ///< No binaries: the units are nonlinear expressions.
  epigraph,     ///< No binaries for a convex output, which may exceed the model, or a concave one.
};

struct FormulationOptions {
  Form form = Form::automatic;
  /// The bounds and, for the forms with leaves, the pruning options.
  LeafOptions leaves;
  Domain domain = Domain::automatic;
  /// K, the number of linear segments per band of a C1 model in Form::pwl.
  std::optional<std::int64_t> segments;
  /// Excludes the points within this distance of any split, as a fraction of the box's width. By
  /// default only splits with a jump have a gap, which is wider than solvers' tolerances. At 0 the
  /// leaves are closed sets, so a solver may select another leaf than `predict` on a split.
  std::optional<double> margin;
  /// States the box in rows, and leaves the inputs and outputs unbounded. For a formulation that
  /// is conditional, such as one inside a disjunct.
  bool local = false;
  /// Whether an input with an extreme range is replaced by its scaled copy; see
  /// ColumnScale::is_substituted. If not, a range that solvers cannot resolve is an error.
  bool substitute_extreme_inputs = false;
  bool substitute_extreme_outputs = false;  ///< The same for outputs.
};

struct Formulation {
  enum class Role {
    input,         ///< In the user's units.
    output,        ///< In the user's units.
    scaled_input,  ///< A copy on [0, 1] of a badly scaled column.
    scaled_output,
    leaf,        ///< 1 if this leaf is selected, else 0.
    right,       ///< 1 if the path to the selected leaf takes the right branch at this level.
    share,       ///< A local coordinate of a leaf; 0 unless the leaf is selected.
    unit,        ///< The value of a hinge or ReLU unit.
    on,          ///< 1 if the unit's pre-activation is positive.
    in_region,   ///< 1 if this region of the data domain is selected. In Form::smooth, its weight.
    region_bit,  ///< One bit of the selected region's code.
    region_coordinate,  ///< A local coordinate of a region; 0 unless the region is selected.
    region_violation,   ///< Form::smooth: an upper bound on the violation of a region's faces.
    failure,            ///< The log-odds that a run fails, on [0, 1].
    failure_unit,       ///< Like `unit`, for the failure model.
    failure_on,         ///< Like `on`, for the failure model.
    term,               ///< A nonlinear term of the problem, or one part of it, on [0, 1].
    term_case,          ///< Selects a linear piece of a term, or a value of an integer input.
    tree_leaf,          ///< Like `leaf`, for one tree of an ensemble.
  };
  struct Variable {
    Role role = Role::input;
    /// Unique within the role: the index of a column, unit, region or level, or a leaf's id.
    std::int64_t label = 0;
    double lo = 0.0;
    double hi = 0.0;  ///< lo == hi fixes the variable.
    VariableType type = VariableType::continuous;

    bool is_binary() const { return type == VariableType::binary; }
  };

  enum class Purpose {
    link,    ///< Relates a column to its scaled copy.
    domain,  ///< Restricts the inputs to the data domain.
    choose,  ///< Selects exactly one leaf.
    route,   ///< Defines a level's binary.
    gather,  ///< Defines an input from the leaves' local coordinates.
    region,  ///< A face of a leaf.
    hinge,
    output,
    constraint,  ///< A constraint of the problem.
    level,       ///< Selects one level of a categorical input.
    term,        ///< Defines a nonlinear term of the problem.
    /// The gap on the closed side of the splits along one input. Omit the row while that input is
    /// fixed, so that a value exactly on a split is feasible.
    clearance,
  };
  /// lo <= terms <= hi, where lo == hi or one side is infinite.
  struct Row {
    Purpose purpose = Purpose::link;
    std::int64_t leaf = -1;  ///< Form::disjunction: the id of the leaf that it belongs to, if any.
    LinearTerms terms;
    double lo = 0.0;
    double hi = 0.0;
    std::int64_t input = -1;  ///< Purpose::clearance: the index of the input.
  };

  /// Form::smooth: a variable that is defined as max(0, h) with h = terms + constant, or as
  /// (h + band)^2 / (4 band) where |h| < band. The units in `terms` precede it.
  struct SmoothUnit {
    std::size_t variable = 0;
    LinearTerms terms;
    double constant = 0.0;
    double band = 0.0;
    double range = 0.0;  ///< The width of the range of h if that contains 0, and otherwise 0.
  };

  /// An input or output. It lies in [lo, hi], and equals origin + unit * the variable at index
  /// `scaled`, which is the column's own variable if that is well scaled.
  struct ColumnScale {
    double lo = 0.0;
    double hi = 0.0;
    std::size_t scaled = 0;
    double origin = 0.0;
    double unit = 1.0;
    /// The column's own variable is in no row; compute its value from the scaled copy.
    bool is_substituted = false;

    /// Whether the range is too narrow, too wide or too far from 0 for some solvers, even with a
    /// scaled copy.
    bool is_extreme() const;
    /// Whether the column varies, but by less than solvers' absolute tolerances.
    bool is_below_tolerance() const;
  };

  /// The problem's objective, in the formulation's variables and the user's units.
  struct Objective {
    AffineExpression expression;
    double lower_corner_value = 0.0;  ///< With every column at the lower end of its range.
    double variation = 0.0;           ///< The largest range of one term.
    bool maximize = false;
    /// `expression` is only a monotone function of the objective, with the same optimal points.
    bool is_transformed = false;
  };

  Form form = Form::tree;           ///< Never `automatic`.
  std::vector<Variable> variables;  ///< The p inputs, the m outputs, then the rest.
  std::vector<Row> rows;
  std::vector<SmoothUnit> smooth_units;
  /// Form::smooth with several regions: pairs of variables whose products sum to at most 0.
  std::vector<std::pair<std::size_t, std::size_t>> domain_products;
  std::vector<ColumnScale> columns;           ///< (p + m,)
  std::optional<std::int64_t> segments;       ///< K, if bands were approximated.
  std::vector<std::string> warnings;          ///< As in LeafPolytopes.
  std::optional<ColumnScale> failure_column;  ///< The failure log-odds, if they are constrained.
  OutputLink link = OutputLink::identity;     ///< Maps each output variable to the model's output.
  Objective objective;
  std::vector<std::string> constraint_texts;  ///< The source of each Purpose::constraint row.

  /// The number of binary variables that are not fixed.
  std::size_t count_binaries() const;
  /// The number of those that state the data domain: its regions and its failure model.
  std::size_t count_domain_binaries() const;
};

/// The name in files and Pyomo blocks, such as "z" for Role::unit.
std::string_view role_name(Formulation::Role role);
std::string_view purpose_name(Formulation::Purpose purpose);

/// Form::tree if the model has leaves, even if a network computes every output; else Form::pwl.
Form select_form_preferring_leaves(const Model& model);

/// Throws InvalidInput if the model has no such form, or if solvers cannot resolve the range of a
/// column.
Formulation formulate(const Model& model, const FormulationOptions& options = {},
                      const Control& control = {});
/// The same with the objective and constraints of `problem`, which replaces the bounds and domain
/// of `options`. Throws InvalidInput, naming the term, if one has no exact linear form.
Formulation formulate(const Model& model, const OptimizationProblem& problem,
                      const FormulationOptions& options, const Control& control = {});

/// At every x, -under <= the approximation with K segments per band - the model <= over.
struct PwlError {
  Vector over;   ///< (m,)
  Vector under;  ///< (m,)
  Vector bound;  ///< (m,): the larger of the two.
};

/// Returns zeros, and ignores `segments`, for a model without bands.
PwlError pwl_error_bound(const Model& model, std::optional<std::int64_t> segments);

}  // namespace difftree

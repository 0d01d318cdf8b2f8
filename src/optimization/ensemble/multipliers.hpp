#pragma once

// The Lagrange multipliers of a node's constraints, for fixed messages.

#include <span>

#include "difftree/affine_expression.hpp"
#include "optimization/ensemble/message_passing.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {

/// The Lagrangian of objective - the sum of multipliers[r] * rows[r], where each row is at most 0
/// at a feasible point. The variables are those of `box`: the features, the auxiliary variables,
/// then the outputs.
Lagrangian make_lagrangian(const EnsembleStructure& structure, const AffineExpression& objective,
                           std::span<const AffineExpression> rows, VectorView multipliers,
                           const Box& box);

/// Minimises the bound over the multipliers, by cutting planes. The LP has a variable for each row,
/// each side and each input, and a cut for each bin that has been an axis's best.
class MultiplierProgram {
 public:
  /// `objective_scale` is about the objective's range.
  MultiplierProgram(const EnsembleStructure& structure, const AffineExpression& objective,
                    double objective_scale)
      : structure_(structure), objective_(objective), objective_scale_(objective_scale) {}

  /// `passer` holds `graph` and `box`. The first cuts are those of `start`.
  Lagrangian optimize_multipliers(std::span<const AffineExpression> rows, const FactorGraph& graph,
                                  const MessagePasser& passer, const Box& box,
                                  const Lagrangian& start);

  // The results of the last call.
  VectorView get_multipliers() const { return multipliers_; }
  /// The relaxation's optimal features and auxiliary variables.
  Vector compute_primal_point() const;

 private:
  // A value of a numeric axis or an auxiliary variable, or a level of a categorical axis.
  struct Cut {
    std::size_t term;  // The axis, or else the axis count plus the index of the auxiliary variable.
    std::size_t bin;
    std::size_t variable;
    double value;
    bool operator==(const Cut&) const = default;
  };

  void set_up_program(std::span<const AffineExpression> rows);
  Cut find_best_cut(std::size_t term, const Lagrangian& lagrangian) const;
  bool add_cut(const Cut& cut);
  double get_side_value(const Cut& cut, std::size_t side) const;

  const EnsembleStructure& structure_;
  const AffineExpression& objective_;
  double objective_scale_;
  const FactorGraph* graph_ = nullptr;
  const Matrix* beliefs_ = nullptr;
  const Box* box_ = nullptr;
  std::vector<std::size_t> terms_;  // Those that a row involves, or that weigh on a varying side.
  Matrix coefficients_;             // (variables, rows + 1): the objective's are last.
  LinearProgram lp_;
  Vector costs_;
  Vector row_;
  Vector multipliers_;
  std::vector<Cut> cuts_;  // One for each row of the LP, after those of the outputs.
  std::size_t first_cut_row_ = 0;
};

}  // namespace difftree::detail

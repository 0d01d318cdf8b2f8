#pragma once

// Proofs that a crisp model obeys constraints in a box. docs/constraints.md gives their grammar.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/bounds.hpp"
#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree {

namespace limits {

/// Constraints in one fit or verification.
inline constexpr std::size_t kShapeConstraints = 1'000;
/// Coefficients of the outputs that constraints couple, which a fit solves for jointly.
inline constexpr std::size_t kConstrainedCoefficients = 4'096;

}  // namespace limits

enum class VerifyStatus { holds, violated, time_limit };

/// "holds", "violated" or "time_limit".
std::string_view status_name(VerifyStatus status);

struct VerifyOptions {
  Bounds bounds;                            ///< The training box by default.
  std::optional<double> time_limit = 60.0;  ///< Seconds.
  Control control;
};

struct Verification {
  VerifyStatus status = VerifyStatus::holds;
  /// The constraint that is violated, or the first that is undecided. Empty if all hold.
  std::string constraint;
  Vector counterexample;  ///< (p,): where it is violated. Empty unless it is.
  /// The rows at which `predict` shows the violation: one for a value, two for a slope, and for a
  /// curvature two ends with their midpoint in between.
  Matrix points;
  /// By how much the value or the slope exceeds its limit, or the midpoint misses the chord. It is
  /// infinite for a jump against a slope constraint, and 0 unless a constraint is violated.
  double violation = 0.0;
};

/// Checks every point of the box and every level of each categorical input, up to round-off. With
/// no `constraints`, checks those of the model's fit. Throws WrongModelKind unless the model is
/// crisp.
Verification verify_constraints(const Model& model, const std::vector<std::string>& constraints,
                                const VerifyOptions& options = {});

/// The result as text, with the model's predictions at `points`.
std::string describe(const Model& model, const Verification& verification);

/// If the constraints of the model's fit more than doubled an error on the rows, a sentence that
/// states by how much and names the worst rows; otherwise empty. Rows are given by `line_numbers`
/// if there are any, and otherwise by index.
std::string describe_constraint_cost(const Model& model,
                                     std::span<const std::size_t> line_numbers = {});

}  // namespace difftree

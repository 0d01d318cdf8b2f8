#pragma once

// Proven bounds on a model's Lipschitz constant over a box.

#include <optional>
#include <string>
#include <string_view>

#include "difftree/bounds.hpp"
#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree {

/// The norm of changes in both the inputs and the outputs, in the user's units.
enum class Norm { one, two, max };

/// From "1", "2" or "inf".
Norm norm_from_name(std::string_view name);
std::string_view norm_name(Norm norm);

struct CertifyOptions {
  Bounds bounds;  ///< Slopes along fixed inputs are excluded.
  Norm norm = Norm::two;
  std::optional<double> time_limit = 60.0;  ///< Seconds. Both bounds hold when it is reached.
  Control control;
};

/// The constant is the least L with |f(a) - f(b)| <= L |a - b| for all a and b in the box, where f
/// is what `predict` returns.
struct Certificate {
  double lipschitz_lower = 0.0;  ///< The slope at `witness`; infinite if the model jumps.
  double lipschitz_upper = 0.0;
  bool exact = false;      ///< The search finished, and the two bounds are equal.
  bool timed_out = false;  ///< It stopped at the time limit.
  Vector witness;          ///< (p,): where the slope is `lipschitz_lower`, or the largest jump is.
  Vector max_jump;         ///< (m,): each output's largest jump; 0 where it is continuous.
  Matrix jump_at;          ///< (m, p): where those jumps are; NaN for a continuous output.
  /// An upper bound on the slope away from jumps. It equals `lipschitz_upper` if there are none.
  double slope_between_jumps = 0.0;
  /// Networks: the product of the layers' matrix norms, the usual bound. Skip connections add their
  /// own paths to it. In the 2-norm these are spectral norms.
  std::optional<double> spectral_bound;
  Norm norm = Norm::two;
  Box box;
};

/// For every regressor. Throws WrongModelKind for a classifier.
Certificate certify(const Model& model, const CertifyOptions& options = {});

/// The certificate as text, with the largest output change for an input change of `input_error`.
std::string describe(const Model& model, const Certificate& certificate, double input_error = 1.0);

}  // namespace difftree

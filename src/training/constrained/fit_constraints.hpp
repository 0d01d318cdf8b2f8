#pragma once

// The first and the last step of every constrained fit.

#include <span>
#include <string>
#include <vector>

#include "base/monitor.hpp"
#include "difftree/dataset.hpp"
#include "training/constrained/scaled_constraints.hpp"

namespace difftree::detail {

class FitConstraints {
 public:
  /// Parses `texts`, which must outlive this object, for a model from create_model. Throws
  /// InvalidInput if they contradict each other in its box.
  FitConstraints(const Model& model, std::span<const IndicatorGroup> groups,
                 std::span<const std::string> texts, Monitor& monitor);

  /// In the user's units, like space().
  const std::vector<ShapeConstraint>& list() const { return list_; }
  const ConstraintSpace& space() const { return space_; }
  ScaledConstraints standardize(std::span<const ShapeConstraint> constraints,
                                const Model& model) const {
    return standardize_constraints(constraints, space_, texts_, model);
  }

  /// Proves the constraints for the final `model`, and records them with their cost. Throws
  /// InvalidInput if the proof fails. Nothing may change the model's function afterwards.
  void certify(Model& model, const Dataset& data, Vector unconstrained_rmse,
               Monitor& monitor) const;

 private:
  std::span<const std::string> texts_;
  std::vector<ShapeConstraint> list_;
  ConstraintSpace space_;
};

/// (m,): over the rows of positive weight, given the `predictions` at every row.
Vector compute_training_rmse(const Dataset& data, const Matrix& predictions);

}  // namespace difftree::detail

#pragma once

#include <optional>

#include "geometry/affine_form.hpp"

namespace difftree::detail {

/// The hyperplane normal . x == threshold, which must cross the box. It keeps references to both.
class Hyperplane {
 public:
  Hyperplane(VectorView normal, double threshold, const Box& box);

  VectorView normal() const { return normal_; }
  double threshold() const { return threshold_; }
  /// Its only free input, if it has just one.
  std::optional<std::size_t> axis() const { return axis_; }

  /// Subtracts from `form` the multiple of (normal . x - threshold) that minimises its scaled
  /// slope, and returns that multiple. Values on the hyperplane are unchanged, and free of
  /// cancellation.
  double remove_normal_component(AffineForm& form) const;

  /// The position of a split relative to this hyperplane.
  struct Crossing {
    enum class Kind { crosses, all_left, all_right, same_way, opposite_way };
    Kind kind =
        Kind::crosses;  ///< same_way, opposite_way: it equals this hyperplane up to round-off.
    AffineForm form;    ///< On the hyperplane, it sends x left iff form(x) <= 0.
  };
  void classify_split(VectorView normal, double threshold, Crossing& crossing) const;

 private:
  VectorView normal_;
  double threshold_;
  const Box& box_;
  std::optional<std::size_t> axis_;
  Vector dual_;  // dual_ . slope == (the normal's multiple in slope) * dual_dot_normal_
  double dual_dot_normal_ = 0.0;
};

}  // namespace difftree::detail

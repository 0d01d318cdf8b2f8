#pragma once

#include "base/random.hpp"
#include "training/soft_tree/flat_tree.hpp"
#include "training/soft_tree/packed_rows.hpp"

namespace difftree::detail {

/// Reparameterises every split and leaf about the centre of the rows that reach it.
///
/// Deep nodes cover small regions far from the origin, where the gradients of a slope and of the
/// offset are nearly collinear. Adam scales each parameter separately and converges slowly there,
/// so it takes its steps in coordinates whose origin is each node's centre.
class Centring {
 public:
  explicit Centring(const SoftLayout& layout) : centres_(layout.inputs * layout.sloped_rows) {}

  /// Estimates the centres by routing a random sample of rows stochastically.
  void update(const FlatTree& tree, const PackedRows& rows, Random& random);
  /// Transforms the parameters and their gradient.
  void to_centred_coordinates(FlatTree& tree, AlignedFloats& gradient) const;
  /// Transforms the parameters back.
  void to_original_coordinates(FlatTree& tree) const;

 private:
  std::vector<float> centres_;  // Laid out like the slopes.
};

}  // namespace difftree::detail

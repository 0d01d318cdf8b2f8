#pragma once

// An optimisation problem in terms of a network's values.

#include <optional>
#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "problem/term_relaxation.hpp"
#include "relaxation/flat_network.hpp"

namespace difftree::detail {

/// The components of a model that has a network.
struct NetworkComponents {
  const ReluNetwork& network;
  /// Null if the network computes every output.
  const AffineTree* tree = nullptr;
  /// If there is a tree: the model's output index for each output of the network.
  std::span<const std::int64_t> network_outputs;
};

/// A leaf, and a point of the search space that routes to it.
struct LeafPoint {
  std::size_t leaf = 0;
  Vector x;
};

/// Maximise `objective` over the points of `box` that satisfy `constraints`. It cannot be copied,
/// because its forms are views of `storage`.
struct NetworkSubproblem {
  NetworkSubproblem() = default;
  NetworkSubproblem(NetworkSubproblem&&) = default;

  Box box;
  AffineFormView objective;
  std::vector<AffineConstraintView> constraints;
  /// For each operand among the auxiliary variables, in order: its definition less itself is 0.
  std::vector<AffineConstraintView> definitions;
  std::optional<LeafPoint> leaf_point;  ///< Of the leaf that computes the tree's outputs.
  std::vector<Vector> storage;
};

/// One subproblem for each convex part of the search space, and for each leaf in that part if the
/// problem uses an output of the tree. `network` must have one input for each variable of `terms`.
std::vector<NetworkSubproblem> make_network_subproblems(const NetworkComponents& components,
                                                        const FlatNetwork& network,
                                                        const TermRelaxation& terms,
                                                        Monitor& monitor);

/// The same function with `count` more inputs, which it ignores, after its own.
ReluNetwork append_unused_inputs(const ReluNetwork& network, std::size_t count);

/// A point of `box` that routes to the leaf, if there is one.
std::optional<LeafPoint> find_leaf_point(const AffineTree& tree, const Box& box, std::size_t leaf);

/// Moves x from the boundary of a leaf towards `leaf_point` until it routes to that leaf.
void move_into_leaf(const AffineTree& tree, const Box& box, const LeafPoint& leaf_point, Vector& x);

}  // namespace difftree::detail

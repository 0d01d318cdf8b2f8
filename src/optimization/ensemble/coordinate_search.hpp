#pragma once

#include "optimization/ensemble/factor_graph.hpp"

namespace difftree::detail {

/// Maximises a weighted sum of a graph's sides along one axis at a time. It owns the workspace of
/// one thread.
class CoordinateSearch {
 public:
  explicit CoordinateSearch(const EnsembleStructure& structure) : structure_(structure) {}

  /// Moves `bins`, one for each axis, to a local maximum of the sum of their `bin_values` and of
  /// the factors' leaves times their sides' `weights`. Returns that maximum, which is -inf in an
  /// eliminated leaf.
  double improve_bins(const FactorGraph& graph, VectorView weights, VectorView bin_values,
                      std::vector<std::size_t>& bins);

 private:
  struct ScopeReference {
    std::uint32_t factor;
    std::uint32_t scope;
  };

  void update_mismatches(const FactorGraph& graph, ScopeReference reference, std::size_t bin,
                         int change);
  void add_scope_values(const FactorGraph& graph, ScopeReference reference, double weight,
                        std::size_t current_bin);
  std::size_t find_best_bin(const FactorGraph& graph, std::size_t axis, VectorView weights,
                            VectorView bin_values, std::size_t current_bin);

  const EnsembleStructure& structure_;
  std::vector<std::vector<ScopeReference>> axis_scopes_;
  /// For each leaf, the number of axes whose current bin it excludes.
  std::vector<std::int32_t> mismatch_counts_;
  /// For each bin, the change from the previous bin in the sum of the leaves, and in their count.
  Vector value_steps_;
  std::vector<std::int32_t> count_steps_;
};

}  // namespace difftree::detail

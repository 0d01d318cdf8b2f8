#pragma once

// Exact and estimated seminorm integrals over the free inputs of a box.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/monitor.hpp"
#include "certification/lipschitz/slope.hpp"
#include "difftree/seminorms.hpp"
#include "geometry/leaf_cells.hpp"

namespace difftree::detail {

/// The integrals of one output.
struct Integrals {
  double energy = 0.0;     ///< Integral of |gradient|^2.
  double variation = 0.0;  ///< Integral of |gradient|, and of |jump| over the facets.
  double max_slope = 0.0;
  double energy_error = 0.0;
  double variation_error = 0.0;

  /// Adds a region on which |gradient| is `slope`.
  void add_region(double slope, double volume) {
    energy += slope * slope * volume;
    variation += slope * volume;
    max_slope = std::max(max_slope, slope);
  }
};

/// The product of the free inputs' widths.
double compute_free_volume(const Box& box);
/// The 2-norm of the entries of `gradient` at `inputs`.
double compute_partial_norm(VectorView gradient, std::span<const std::size_t> inputs);

/// Whether every unit with a band is in the last hidden layer, so that pieces are at most
/// quadratic.
bool is_piecewise_quadratic(const ReluNetwork& network);
WeakDerivative compute_weak_derivative(const Model& model, const Box& box, std::size_t input,
                                       Monitor& monitor);

/// Whether integrate_tree applies.
bool has_exact_integrals(const AffineTree& tree, const Box& box);
/// Exact, for every output. `cells` are its leaves with an interior, and
/// `max_jump` (m,) indicates which outputs have facets to integrate over.
std::vector<Integrals> integrate_tree(const AffineTree& tree, const Box& box,
                                      std::span<const LeafCell> cells, VectorView max_jump,
                                      Monitor& monitor);

/// Exact, for every output of a network without bands on up to three free inputs. Returns nullopt
/// if enumerating the linear regions exceeds the work limit.
std::optional<std::vector<Integrals>> integrate_network(const ReluNetwork& network, const Box& box,
                                                        Monitor& monitor);

/// The square roots of the primes, whose multiples fill a cube evenly modulo 1.
Vector compute_kronecker_steps(std::size_t count);

/// Unbiased estimates for every output of any regression model; `max_jump` as above.
std::vector<Integrals> estimate_integrals(const Model& model, const Box& box, VectorView max_jump,
                                          std::size_t sample_count, std::uint64_t seed,
                                          Monitor& monitor);

}  // namespace difftree::detail

#pragma once

// Linear stand-ins for a crisp model near a point. A search over a problem with many embedded
// copies can then solve a sequence of LPs with any solver; docs/many-copies.md describes it.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "difftree/formulation.hpp"

namespace difftree {

/// Rows over the columns of a Formulation (features, outputs, then the failure log-odds if
/// present), each as a fraction of its range, followed by `weight_count` non-negative variables.
struct LocalModel {
  struct Row {
    LinearTerms terms;
    double lo = 0.0;  ///< Equal to `hi`, or -infinity.
    double hi = 0.0;
  };

  std::vector<Row> rows;
  std::size_t weight_count = 0;
  std::vector<bool> unit_states;  ///< A piece: whether each hidden unit is active.
  std::size_t region = 0;         ///< A piece: the index of its region of the data domain.
};

/// What a Formulation of the model was made with.
struct Embedding {
  Box columns;                        ///< The range of each column.
  std::vector<std::size_t> integers;  ///< The integer features, ascending.
  Form form = Form::pwl;
  Domain domain = Domain::automatic;
  std::optional<std::int64_t> segments;
  std::optional<double> margin;
};

/// Points are features in the user's units. `box` is within the features' ranges, and may fix some.
class LocalModelBuilder {
 public:
  LocalModelBuilder(const Model& model, const Embedding& embedding);

  /// The convex hull of the model's graph at up to `sample_count` points of the data domain that
  /// are within `radius` of `centre`, in widths of `box`. A radius of 1 covers the whole box.
  LocalModel sample_hull(const Box& box, VectorView centre, double radius, std::size_t sample_count,
                         std::uint64_t seed) const;

  /// The linear piece at x, within one region of the data domain. Every point that satisfies its
  /// rows is on the model's graph. If x is a point of the piece `previous`, each face that x lies
  /// on is crossed with the given probability.
  LocalModel find_piece(const Box& box, VectorView x, const LocalModel* previous,
                        double crossing_probability, std::uint64_t seed) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace difftree

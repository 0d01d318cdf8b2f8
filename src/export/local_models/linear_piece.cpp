#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/random.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "export/local_models/local_model_state.hpp"
#include "geometry/polytope.hpp"
#include "models/affine_tree.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree {
namespace {

// A point lies on a face if it is within this fraction of the face's range over the box.
constexpr double kFaceContactTolerance = 1e-6;
// The distance that a piece keeps from a split, in the same units. It exceeds a formulation's gap.
constexpr double kPieceClearance = 1e-4;
constexpr double kMinPieceEntry = 1e-9;

class PieceFinder {
 public:
  PieceFinder(const LocalModelBuilder::State& state, const Box& box, VectorView x,
              const LocalModel* previous, double crossing_probability, std::uint64_t seed)
      : state_(state),
        box_(box),
        x_(detail::to_vector(x)),
        previous_(previous),
        crossing_probability_(previous != nullptr ? crossing_probability : 0.0),
        random_(seed),
        next_column_(x.size()),
        cell_(box) {
    for (std::size_t j = 0; j < x_.size(); ++j) {
      x_[j] = std::clamp(state.is_integer[j] ? std::round(x_[j]) : x_[j], box.lo[j], box.hi[j]);
    }
    probe_ = x_;
  }

  LocalModel find() && {
    std::visit(
        Overloaded{[&](const ReluNetwork& network) { add_network_piece(network); },
                   [&](const CrispTree& crisp) { add_tree_piece(crisp.tree); },
                   [&](const TreeEnsemble& ensemble) { add_ensemble_piece(ensemble); },
                   [](const auto&) { throw std::logic_error("unexpected embedded function"); }},
        state_.function);
    if (state_.failure_log_odds) add_network_piece(*state_.failure_log_odds);
    add_cell_faces();
    add_half_spaces(state_.space.cuts);
    piece_.region = select_region();
    add_half_spaces(state_.space.regions[piece_.region]);
    return std::move(piece_);
  }

 private:
  bool draw_crossing() { return random_.draw_uniform() < crossing_probability_; }

  // The range of normal . x over the formulation's box.
  double compute_span(VectorView normal) const {
    double span = 0;
    for (std::size_t j = 0; j < normal.size(); ++j) {
      span += std::abs(normal[j]) * (state_.columns.hi[j] - state_.columns.lo[j]);
    }
    return span;
  }

  // (slopes . x + constant) / divisor as terms in the normalized features, and its negated
  // constant.
  LocalModel::Row make_row(VectorView slopes, double constant, double divisor) const {
    LocalModel::Row row;
    row.hi = -(constant + detail::dot(slopes, state_.columns.lo)) / divisor;
    for (std::size_t j = 0; j < slopes.size(); ++j) {
      const double coefficient =
          slopes[j] * (state_.columns.hi[j] - state_.columns.lo[j]) / divisor;
      if (std::abs(coefficient) <= kMinPieceEntry) continue;
      row.terms.variables.push_back(j);
      row.terms.coefficients.push_back(coefficient);
    }
    return row;
  }

  // Adds sign * (normal . x - threshold) <= -clearance, unless the box implies it or fixes its
  // value.
  void add_face(VectorView normal, double threshold, double sign, double clearance = 0) {
    double maximum = -sign * threshold + clearance, variation = 0;
    for (std::size_t j = 0; j < normal.size(); ++j) {
      maximum += sign * normal[j] * (sign * normal[j] > 0 ? box_.hi[j] : box_.lo[j]);
      variation += std::abs(normal[j]) * (box_.hi[j] - box_.lo[j]);
    }
    if (maximum <= 0 || variation == 0) return;
    piece_.rows.push_back(
        make_row(normal, sign * clearance - threshold, sign * compute_span(normal)));
    piece_.rows.back().lo = -detail::kInfinity;
  }

  void add_half_spaces(const HalfSpaces& faces) {
    for (std::size_t i = 0; i < faces.h.size(); ++i) add_face(faces.G.row(i), faces.h[i], 1);
  }

  void add_output_row(VectorView slopes, double constant) {
    const std::size_t column = next_column_++;
    LocalModel::Row row =
        make_row(slopes, constant - state_.columns.lo[column], state_.get_width(column));
    row.terms.variables.push_back(column);
    row.terms.coefficients.push_back(-1);
    row.lo = row.hi;
    piece_.rows.push_back(std::move(row));
  }

  void add_network_piece(const ReluNetwork& network) {
    const std::size_t p = x_.size();
    Matrix slopes(network.hidden_units(), p);  // Of each unit's value; zero if it is inactive.
    Vector constants(network.hidden_units());
    const auto compose_unit = [&](const ReluNetwork::Layer& layer, std::size_t index,
                                  VectorSpan slope) {
      double constant = layer.bias[index];
      for (std::size_t i = 0; i < layer.weights.cols(); ++i) {
        const std::size_t source = layer.first_source + i;
        const double weight = layer.weights(index, i);
        if (source < p) {
          slope[source] += weight;
        } else {
          detail::add_scaled(slope, weight, slopes.row(source - p));
          constant += weight * constants[source - p];
        }
      }
      return constant;
    };
    std::size_t unit = 0;
    for (const ReluNetwork::Layer& layer : network.hidden) {
      for (std::size_t index = 0; index < layer.units(); ++index, ++unit) {
        const VectorSpan slope = slopes.row(unit);
        const double constant = compose_unit(layer, index, slope);
        const double value = detail::dot(slope, x_) + constant;
        const std::size_t state_index = piece_.unit_states.size();
        bool is_active = value > 0;
        if (previous_ != nullptr && state_index < previous_->unit_states.size() &&
            std::abs(value) < kFaceContactTolerance * compute_span(slope)) {
          is_active = previous_->unit_states[state_index] != draw_crossing();
        }
        piece_.unit_states.push_back(is_active);
        add_face(slope, -constant, is_active ? -1 : 1);
        constants[unit] = is_active ? constant : 0;
        if (!is_active) std::ranges::fill(slope, 0.0);
      }
    }
    for (std::size_t k = 0; k < network.output_count(); ++k) {
      Vector slope(p);
      const double constant = compose_unit(network.output, k, slope);
      add_output_row(slope, constant);
    }
  }

  double compute_clearance(double span) const { return (kPieceClearance + state_.margin) * span; }

  // Restricts the cell to the side of a split on input j that holds the probe.
  void restrict_cell(std::size_t j, double threshold, bool is_below) {
    if (box_.lo[j] == box_.hi[j]) return;
    const double clearance = compute_clearance(state_.get_width(j));
    if (is_below) {
      cell_.hi[j] = std::min(cell_.hi[j],
                             state_.is_integer[j] ? std::floor(threshold) : threshold - clearance);
    } else {
      cell_.lo[j] = std::max(
          cell_.lo[j], state_.is_integer[j] ? std::floor(threshold) + 1 : threshold + clearance);
    }
  }

  void add_cell_faces() {
    Vector normal(x_.size());
    for (std::size_t j = 0; j < normal.size(); ++j) {
      if (cell_.lo[j] > cell_.hi[j]) {
        cell_.lo[j] = cell_.hi[j] =
            std::clamp((cell_.lo[j] + cell_.hi[j]) / 2, box_.lo[j], box_.hi[j]);
      }
      normal[j] = 1;
      add_face(normal, cell_.hi[j], 1);
      add_face(normal, cell_.lo[j], -1);
      normal[j] = 0;
    }
  }

  void add_tree_piece(const AffineTree& tree) {
    AffineTree::Link link = tree.root();
    while (!AffineTree::is_leaf(link)) {
      const auto split = static_cast<std::size_t>(link);
      const VectorView normal = tree.normals.row(split);
      const double threshold = tree.thresholds[split],
                   clearance = compute_clearance(compute_span(normal));
      bool is_left = detail::is_routed_left(tree, split, x_);
      const std::optional<std::size_t> input = detail::find_single_free_input(normal, box_);
      if (input && state_.is_integer[*input]) {
        const double last_left = detail::find_last_left_value(normal, threshold, *input, box_);
        const bool is_rising = normal[*input] > 0;
        restrict_cell(*input, is_rising ? last_left : std::ceil(last_left) - 1,
                      is_left == is_rising);
      } else {
        const bool can_cross = input || !is_fixed_by_box(normal);
        if (can_cross && std::abs(detail::dot(normal, x_) - threshold) < 2 * clearance &&
            draw_crossing()) {
          is_left = !is_left;
        }
        add_face(normal, threshold, is_left ? 1 : -1, clearance);
      }
      link = is_left ? tree.left[split] : tree.right[split];
    }
    const std::size_t leaf = AffineTree::leaf_of(link);
    for (std::size_t k = 0; k < tree.output_count(); ++k) {
      add_output_row(detail::get_leaf_slope(tree, leaf, k), tree.intercepts(leaf, k));
    }
  }

  bool is_fixed_by_box(VectorView normal) const {
    for (std::size_t j = 0; j < normal.size(); ++j) {
      if (normal[j] != 0 && box_.lo[j] < box_.hi[j]) return false;
    }
    return true;
  }

  // Sets the cell to that of the probe, and adds the linear terms of its leaves to `slopes`.
  Vector locate_ensemble_cell(const TreeEnsemble& ensemble, Matrix& slopes) {
    cell_ = box_;
    slopes = Matrix(ensemble.base_scores.size(), x_.size());
    Vector constants = ensemble.base_scores;
    for (const AxisAlignedTree& tree : ensemble.trees) {
      const std::size_t leaf = detail::find_leaf(tree, probe_);
      for (AffineTree::Link link = detail::get_root(tree); !AffineTree::is_leaf(link);) {
        const auto split = static_cast<std::size_t>(link);
        const auto j = static_cast<std::size_t>(tree.features[split]);
        bool is_left = probe_[j] <= tree.thresholds[split];
        if (detail::is_categorical_split(tree, split)) {
          std::size_t level = 0;
          while (j + level + 1 < probe_.size() && probe_[j + level] == 0) ++level;
          is_left = detail::is_left_level(tree, split, level);
          cell_.lo[j + level] = probe_[j + level];
        } else {
          restrict_cell(j, tree.thresholds[split], is_left);
        }
        link = is_left ? tree.left[split] : tree.right[split];
      }
      constants[tree.output] += tree.leaf_values[leaf];
      const auto [first, last] = detail::get_term_range(tree, leaf);
      for (std::size_t term = first; term < last; ++term) {
        slopes(tree.output, tree.term_features[term]) += tree.term_coefficients[term];
      }
    }
    return constants;
  }

  void add_ensemble_piece(const TreeEnsemble& ensemble) {
    Matrix slopes;
    locate_ensemble_cell(ensemble, slopes);
    for (std::size_t j = 0; j < x_.size(); ++j) {
      if (state_.is_integer[j] || !draw_crossing()) continue;
      const double clearance = compute_clearance(state_.get_width(j));
      if (x_[j] > cell_.hi[j] - clearance) probe_[j] = cell_.hi[j] + 2 * clearance;
      if (x_[j] < cell_.lo[j] + clearance) probe_[j] = cell_.lo[j] - 2 * clearance;
      probe_[j] = std::clamp(probe_[j], box_.lo[j], box_.hi[j]);
    }
    const Vector constants = locate_ensemble_cell(ensemble, slopes);
    for (std::size_t k = 0; k < constants.size(); ++k) add_output_row(slopes.row(k), constants[k]);
  }

  // The region that holds x deepest. A crossing leaves the previous one if x lies on its boundary
  // and in another region.
  std::size_t select_region() {
    Vector violations;
    for (const HalfSpaces& region : state_.space.regions) {
      double& violation = violations.emplace_back(-detail::kInfinity);
      for (std::size_t i = 0; i < region.h.size(); ++i) {
        violation = std::max(violation, detail::dot(region.G.row(i), x_) - region.h[i]);
      }
    }
    if (previous_ != nullptr && previous_->region < violations.size()) {
      double& violation = violations[previous_->region];
      if (violation < kFaceContactTolerance && !draw_crossing()) return previous_->region;
      if (std::abs(violation) < kFaceContactTolerance) violation = kFaceContactTolerance;
    }
    return static_cast<std::size_t>(std::ranges::min_element(violations) - violations.begin());
  }

  const LocalModelBuilder::State& state_;
  const Box& box_;
  Vector x_;
  Vector probe_;  // x, moved across the faces of an ensemble's cell.
  const LocalModel* previous_;
  double crossing_probability_;
  detail::Random random_;
  std::size_t next_column_;
  Box cell_;  // The box, restricted by axis-aligned splits.
  LocalModel piece_;
};

}  // namespace

LocalModel LocalModelBuilder::find_piece(const Box& box, VectorView x, const LocalModel* previous,
                                         double crossing_probability, std::uint64_t seed) const {
  state_->check_point(box, x);
  return PieceFinder(*state_, box, x, previous, crossing_probability, seed).find();
}

}  // namespace difftree

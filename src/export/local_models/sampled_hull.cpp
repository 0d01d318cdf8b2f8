// A point is sampled by drawing its integer features, and then mixing the maximisers of random
// linear functions over one region. That also works for regions without an interior.

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/random.hpp"
#include "base/vectors.hpp"
#include "export/local_models/local_model_state.hpp"
#include "geometry/polytope.hpp"
#include "models/affine_tree.hpp"
#include "models/relu_network.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree {
namespace {

constexpr std::size_t kMaxSampleAttemptRatio = 20;
// The hull only locates a start, so smaller entries are not worth a solver's warnings.
constexpr double kMinHullEntry = 1e-8;

class GraphSampler {
 public:
  GraphSampler(const LocalModelBuilder::State& state, const Box& box, VectorView centre,
               double radius, std::uint64_t seed)
      : state_(state),
        box_(box),
        centre_(centre),
        radius_(radius),
        random_(seed),
        widths_(centre.size()),
        neighborhood_(box) {
    for (std::size_t j = 0; j < centre.size(); ++j) {
      widths_[j] = state.get_width(j);
      const double reach = radius * (box.hi[j] - box.lo[j]);
      const double middle = std::clamp(centre[j], box.lo[j], box.hi[j]);
      neighborhood_.lo[j] = std::max(box.lo[j], middle - reach);
      neighborhood_.hi[j] = std::min(box.hi[j], middle + reach);
    }
    for (const HalfSpaces& region : state.space.regions) {
      if (find_vertex(neighborhood_, region)) regions_.push_back(&region);
    }
  }

  // Absent if the drawn integers and region have no point in common.
  std::optional<Vector> draw_point() {
    if (regions_.empty()) return std::nullopt;
    const Box box = draw_integer_features();
    const HalfSpaces& region = *regions_[random_.draw_index(regions_.size())];
    std::optional<Vector> point = find_vertex(box, region);
    const std::size_t mixed_count = random_.draw_index(4);
    for (std::size_t i = 0; point && i < mixed_count; ++i) {
      const Vector vertex = find_vertex(box, region).value_or(*point);
      const double fraction = random_.draw_uniform(0, 0.5);
      for (std::size_t j = 0; j < vertex.size(); ++j)
        (*point)[j] += fraction * (vertex[j] - (*point)[j]);
    }
    return point;
  }

 private:
  std::optional<Vector> find_vertex(const Box& box, const HalfSpaces& region) {
    detail::Polytope polytope(box, widths_);
    polytope.push_all(state_.space.cuts);
    polytope.push_all(region);
    Vector direction(widths_.size());
    for (std::size_t j = 0; j < direction.size(); ++j)
      direction[j] = random_.draw_normal() / widths_[j];
    if (!polytope.maximize(direction)) return std::nullopt;
    return detail::to_vector(polytope.point());
  }

  // Each integer feature or level leaves that of the centre with a probability that shrinks with
  // the radius.
  Box draw_integer_features() {
    Box box = neighborhood_;
    for (std::size_t j = 0; j < centre_.size(); ++j) {
      if (!state_.is_integer[j]) continue;
      const double reach = radius_ * (box_.hi[j] - box_.lo[j]);
      const double value =
          std::floor(centre_[j] + random_.draw_uniform(-reach, reach) + random_.draw_uniform());
      box.lo[j] = box.hi[j] = std::clamp(value, box_.lo[j], box_.hi[j]);
    }
    for (const auto& [first, count] : state_.indicator_groups) {
      const bool keeps_level = random_.draw_uniform() >= radius_;
      Vector priorities(count);
      for (std::size_t level = 0; level < count; ++level) {
        const std::size_t j = first + level;
        priorities[level] =
            (keeps_level ? centre_[j] : random_.draw_uniform()) + 2 * (box_.lo[j] + box_.hi[j]);
        box.lo[j] = box.hi[j] = 0;
      }
      const std::size_t j = first + (std::ranges::max_element(priorities) - priorities.begin());
      box.lo[j] = box.hi[j] = 1;
    }
    return box;
  }

  const LocalModelBuilder::State& state_;
  const Box& box_;
  VectorView centre_;
  double radius_;
  detail::Random random_;
  Vector widths_;
  Box neighborhood_;
  std::vector<const HalfSpaces*> regions_;  // Those that intersect the neighborhood.
};

// x, followed by the other columns at x.
Vector evaluate_columns(const LocalModelBuilder::State& state, const Vector& x) {
  Vector columns = x;
  const auto append = [&](VectorView values) {
    columns.insert(columns.end(), values.begin(), values.end());
  };
  std::visit(
      Overloaded{
          [&](const ReluNetwork& network) {
            append(detail::NetworkEvaluator(network).evaluate(x));
          },
          [&](const TreeEnsemble& ensemble) { append(detail::evaluate_ensemble(ensemble, x)); },
          [&](const CrispTree& crisp) {
            const std::size_t leaf = detail::route(crisp.tree, x);
            for (std::size_t k = 0; k < crisp.tree.output_count(); ++k) {
              columns.push_back(detail::evaluate_leaf(crisp.tree, leaf, k, x));
            }
          },
          [](const auto&) { throw std::logic_error("unexpected embedded function"); }},
      state.function);
  if (state.failure_log_odds) append(detail::NetworkEvaluator(*state.failure_log_odds).evaluate(x));
  return columns;
}

}  // namespace

LocalModel LocalModelBuilder::sample_hull(const Box& box, VectorView centre, double radius,
                                          std::size_t sample_count, std::uint64_t seed) const {
  state_->check_point(box, centre);
  GraphSampler sampler(*state_, box, centre, radius, seed);
  std::vector<Vector> points;
  for (std::size_t attempt = 0;
       attempt < kMaxSampleAttemptRatio * sample_count && points.size() < sample_count; ++attempt) {
    std::optional<Vector> point = sampler.draw_point();
    if (point && std::ranges::find(points, *point) == points.end())
      points.push_back(std::move(*point));
  }
  if (points.empty() && radius < 1)
    return sample_hull(box, centre, 2 * radius + 1e-3, sample_count, seed);
  if (points.empty()) points.push_back(detail::to_vector(centre));

  const std::size_t column_count = state_->columns.lo.size();
  LocalModel hull{.rows = std::vector<LocalModel::Row>(column_count + 1),
                  .weight_count = points.size()};
  const auto add_term = [&](std::size_t row, std::size_t variable, double coefficient) {
    if (std::abs(coefficient) < kMinHullEntry) return;
    hull.rows[row].terms.variables.push_back(variable);
    hull.rows[row].terms.coefficients.push_back(coefficient);
  };
  for (std::size_t column = 0; column < column_count; ++column) add_term(column, column, -1);
  for (std::size_t i = 0; i < points.size(); ++i) {
    const Vector values = evaluate_columns(*state_, points[i]);
    for (std::size_t column = 0; column < column_count; ++column) {
      add_term(column, column_count + i,
               (values[column] - state_->columns.lo[column]) / state_->get_width(column));
    }
    add_term(column_count, column_count + i, 1);
  }
  hull.rows.back().lo = hull.rows.back().hi = 1;
  return hull;
}

}  // namespace difftree

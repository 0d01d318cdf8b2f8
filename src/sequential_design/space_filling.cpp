#include "sequential_design/space_filling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr double kMaxEnumeratedPoints = 2e6;

// Visits a discrete space in an order given by a random stride, until it has `count` points.
Points enumerate_new_points(const DesignProblem& problem, const std::set<Vector>& excluded,
                            std::size_t count, Random& random, Monitor& monitor) {
  const DesignSpace& space = problem.space;
  const auto total = static_cast<std::size_t>(space.count_points());
  std::size_t stride = total * 5 / 8 + 1, index = random.draw_index(total);
  while (std::gcd(stride, total) != 1) ++stride;
  Points points;
  Vector point(space.size());
  for (std::size_t visited = 0; visited < total && points.size() < count; ++visited) {
    if (visited % 1024 == 0) monitor.check_cancellation();
    index = (index + stride) % total;
    for (std::size_t j = 0, rest = index; j < space.size(); ++j) {
      const auto value_count = static_cast<std::size_t>(space.count_values(j));
      point[j] = space.compute_quantile(
          j, (static_cast<double>(rest % value_count) + 0.5) / space.count_values(j));
      rest /= value_count;
    }
    if (problem.input_constraints->is_satisfied(point) && !excluded.contains(point))
      points.push_back(point);
  }
  return points;
}

// Swaps coordinates between points while that lowers the sum of distance^-8.
void spread_design_points(const DesignSpace& space, Points& points, Random& random,
                          Monitor& monitor) {
  const std::size_t n = points.size();
  const auto compute_energy = [&](std::size_t a) {
    double energy = 0.0;
    for (std::size_t b = 0; b < n; ++b) {
      if (b == a) continue;
      energy += 1 / square(square(space.compute_squared_distance(points[a], points[b]) + 1e-6));
    }
    return energy;
  };
  const std::size_t swap_count =
      n < 3 ? 0 : std::min(10 * n * space.size(), 20'000'000 / (n * space.size()));
  for (std::size_t swap = 0; swap < swap_count; ++swap) {
    if (swap % 64 == 0) monitor.check_cancellation();
    const std::size_t a = random.draw_index(n), b = random.draw_index(n),
                      j = random.draw_index(space.size());
    const double energy = compute_energy(a) + compute_energy(b);
    std::swap(points[a][j], points[b][j]);
    if (compute_energy(a) + compute_energy(b) >= energy) std::swap(points[a][j], points[b][j]);
  }
}

}  // namespace

Points sample_new_points(const DesignProblem& problem, const Points& excluded, std::size_t count,
                         Random& random, Monitor& monitor) {
  constexpr std::size_t kMinAttempts = 5'000, kRejectionAttempts = 4;
  const DesignSpace& space = problem.space;
  const InputConstraints& constraints = *problem.input_constraints;
  std::set<Vector> seen(excluded.begin(), excluded.end());
  if (space.count_points() <= static_cast<double>(8 * count)) {
    return enumerate_new_points(problem, seen, count, random, monitor);
  }
  Points points;
  for (std::size_t attempt = 0;
       points.size() < count && attempt < 2 * count + (points.empty() ? kMinAttempts : 0);
       ++attempt) {
    if (attempt % 64 == 0) monitor.check_cancellation();
    // Rejection keeps points uniform, whereas repair moves them to the boundary.
    Vector point = space.draw_point(random);
    for (std::size_t k = 0; k < kRejectionAttempts && constraints.equality_count() == 0 &&
                            !constraints.is_satisfied(point);
         ++k) {
      point = space.draw_point(random);
    }
    if (!constraints.repair_point(point) || !seen.insert(point).second) continue;
    if (!points.empty() || !space.is_duplicate(point, excluded)) points.push_back(std::move(point));
  }
  if (points.empty() && space.count_points() <= kMaxEnumeratedPoints) {
    return enumerate_new_points(problem, seen, count, random, monitor);
  }
  return points;
}

Points make_latin_hypercube(const DesignProblem& problem, std::size_t count, Random& random,
                            Monitor& monitor) {
  const DesignSpace& space = problem.space;
  Points points(count, Vector(space.size()));
  Vector levels(count);
  for (std::size_t j = 0; j < space.size(); ++j) {
    const double offset = random.draw_uniform();
    for (std::size_t i = 0; i < count; ++i) {
      // Evenly spaced quantiles give each value of a discrete input its share of the points.
      const double jitter = std::isinf(space.count_values(j)) ? random.draw_uniform() : offset;
      levels[i] = (static_cast<double>(i) + jitter) / static_cast<double>(count);
    }
    random.shuffle(levels);
    for (std::size_t i = 0; i < count; ++i) points[i][j] = space.compute_quantile(j, levels[i]);
  }
  spread_design_points(space, points, random, monitor);
  Points repaired;
  for (Vector& point : points) {
    monitor.check_cancellation();
    if (problem.input_constraints->repair_point(point)) repaired.push_back(std::move(point));
  }
  return repaired;
}

void append_farthest_points(const DesignSpace& space, const Points& candidates, std::size_t count,
                            Points& points, Monitor& monitor) {
  Vector distances;
  for (const Vector& candidate : candidates) {
    monitor.check_cancellation();
    distances.push_back(space.compute_min_squared_distance(candidate, points));
  }
  for (std::size_t added = 0; added < count && !candidates.empty();) {
    monitor.check_cancellation();
    const auto farthest = std::ranges::max_element(distances);
    if (*farthest <= 0) return;
    const Vector& chosen = candidates[farthest - distances.begin()];
    *farthest = 0.0;
    if (space.is_duplicate(chosen, points)) continue;
    points.push_back(chosen);
    ++added;
    for (std::size_t c = 0; c < candidates.size(); ++c) {
      distances[c] = std::min(distances[c], space.compute_squared_distance(candidates[c], chosen));
    }
  }
}

}  // namespace difftree::detail

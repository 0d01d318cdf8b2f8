#include "optimization/space_sampling.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "geometry/slabs.hpp"
#include "problem/integer_variables.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {
namespace {

// If rejection sampling accepts less than 1 / kMinAcceptanceDivisor, vertices are mixed instead.
constexpr std::size_t kMinAcceptanceDivisor = 4;
constexpr int kMixedVertexCount = 3;

// Replaces x by a random convex combination of vertices of `part` that have its integer values.
bool mix_random_vertices(const LinearProblem& problem, const SlabList& part, Box box,
                         Random& random, Vector& x) {
  fix_integer_variables(problem, x, box);
  LinearProgram program(box.lo, box.hi);
  for (const Slab& slab : part) program.add_row(slab.normal, slab.lo, slab.hi);
  Vector direction(x.size());
  for (int vertex = 0; vertex < kMixedVertexCount; ++vertex) {
    for (std::size_t j = 0; j < x.size(); ++j) {
      const double width = box.hi[j] - box.lo[j];
      direction[j] = width > 0 ? random.draw_uniform(-1.0, 1.0) / width : 0.0;
    }
    if (program.maximize(direction) != LpStatus::optimal) return false;
    const double weight = vertex == 0 ? 1.0 : random.draw_uniform(0.0, 1.0 / vertex);
    for (std::size_t j = 0; j < x.size(); ++j) x[j] = std::lerp(x[j], program.point()[j], weight);
  }
  return true;
}

}  // namespace

Matrix sample_search_space(const LinearProblem& problem, std::size_t count, Monitor& monitor) {
  Box box = problem.space.box;
  Matrix samples(0, box.lo.size());
  if (!round_integer_bounds(problem, box)) return samples;
  const std::vector<SlabList> parts = list_convex_parts(problem.space);
  Random random(0);
  Vector x(box.lo.size());
  const auto draw_box_point = [&] {
    monitor.check_cancellation();
    for (std::size_t j = 0; j < x.size(); ++j) {
      x[j] = std::min(random.draw_uniform(box.lo[j], box.hi[j]), box.hi[j]);
    }
    round_integer_point(problem, box, x);
  };
  const auto contains_point = [&](const SlabList& part) {
    return std::ranges::all_of(part,
                               [&](const Slab& slab) { return slab.compute_violation(x) <= 0; });
  };
  for (std::size_t i = 0; i < count; ++i) {
    draw_box_point();
    if (std::ranges::any_of(parts, contains_point)) samples.append_row(x);
  }
  for (std::size_t i = 0; i < count && samples.rows() < count / kMinAcceptanceDivisor; ++i) {
    draw_box_point();
    if (mix_random_vertices(problem, parts[i % parts.size()], box, random, x))
      samples.append_row(x);
  }
  return samples;
}

}  // namespace difftree::detail

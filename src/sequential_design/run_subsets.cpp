#include "sequential_design/run_subsets.hpp"

#include <algorithm>
#include <utility>

#include "base/vectors.hpp"

namespace difftree::detail {

RunIndices select_nearest_runs(const DesignProblem& problem, std::size_t center,
                               std::size_t count) {
  std::vector<std::pair<double, std::size_t>> distances;
  for (std::size_t i = 0; i < problem.points.size(); ++i) {
    distances.emplace_back(i == center ? -1.0
                                       : problem.space.compute_squared_distance(
                                             problem.points[i], problem.points[center]),
                           i);
  }
  std::ranges::sort(distances);
  RunIndices runs;
  for (std::size_t i = 0; i < std::min(count, distances.size()); ++i)
    runs.push_back(distances[i].second);
  return runs;
}

RunIndices select_representative_runs(const DesignProblem& problem, const RunIndices& priority,
                                      std::size_t count) {
  const Points& points = problem.points;
  Vector distances(points.size(), kInfinity);  // Negative for a run that is selected.
  RunIndices runs;
  for (auto next = priority.begin(); runs.size() < std::min(count, points.size());) {
    while (next != priority.end() && distances[*next] < 0) ++next;
    const bool is_priority = runs.size() % 2 == 0 && next != priority.end();
    const std::size_t run =
        is_priority
            ? *next
            : static_cast<std::size_t>(std::ranges::max_element(distances) - distances.begin());
    runs.push_back(run);
    distances[run] = -1.0;
    for (std::size_t i = 0; i < points.size(); ++i) {
      distances[i] =
          std::min(distances[i], problem.space.compute_squared_distance(points[i], points[run]));
    }
  }
  return runs;
}

}  // namespace difftree::detail

#pragma once

// The choice of a simulator's next runs from the table of its earlier ones. docs/simulators.md
// describes the method.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/input_schema.hpp"
#include "difftree/matrix.hpp"

namespace difftree {

namespace limits {

inline constexpr std::size_t kSimulatorInputs = 100;
inline constexpr std::size_t kSimulatorRuns = 100'000;  ///< In one table.
inline constexpr std::size_t kSuggestedRuns = 10'000;   ///< In one call, and likewise pending.

}  // namespace limits

/// A real input in [lo, hi]; with `step`, an integer one; with `levels`, a categorical one.
struct SimulatorInput {
  std::string name;
  double lo = 0.0;
  double hi = 0.0;
  std::int64_t step = 0;      ///< If positive, the values are lo, lo + step, ... up to hi.
  std::vector<Label> levels;  ///< If any, the value is an index into them; lo and hi are unused.
};

struct SimulatorProblem {
  std::vector<SimulatorInput> inputs;  ///< (p,)
  /// At most one of the two: an expression in inputs and outputs. With neither, the goal is an
  /// accurate surrogate of every output.
  std::optional<std::string> maximize;
  std::optional<std::string> minimize;
  /// Every suggestion satisfies the constraints that refer to inputs alone.
  std::vector<std::string> constraints;
};

/// Finished runs, in the order in which they were made.
struct RunTable {
  std::vector<std::string> output_names;  ///< (m,)
  Matrix X;                               ///< (n, p)
  /// (n, m). A run has failed if an output that the problem refers to is not finite.
  Matrix y;
  /// Empty, or (n,): why each run failed, or "". Suggestions do not depend on it.
  std::vector<std::string> failure_reasons;

  std::size_t size() const { return X.rows(); }
};

struct SuggestOptions {
  std::size_t run_count = 1;
  Matrix pending;  ///< (k, p): runs that have started and not finished.
  std::uint64_t seed = 0;
};

/// The inputs of the next runs, (run_count, p), none of which repeats a finished or pending run.
/// There are fewer rows if no other point satisfies the constraints on inputs. The result depends
/// only on `problem`, `runs` and `options`.
Matrix suggest_runs(const SimulatorProblem& problem, const RunTable& runs,
                    const SuggestOptions& options = {}, const Control& control = {});

enum class RunStatus { feasible, infeasible, failed };

struct RunHistory {
  std::vector<RunStatus> statuses;  ///< (n,). A run outside the inputs' ranges is infeasible.
  Vector objectives;                ///< (n,): NaN if the run failed or there is no objective.
  Vector best_objectives;  ///< (n,): the best among the feasible runs so far; NaN before the first.
  /// The feasible run with the best objective. Replicates are ranked by their mean.
  std::optional<std::size_t> best_index;
};

/// Evaluates the objective and the constraints at each run.
RunHistory evaluate_runs(const SimulatorProblem& problem, const RunTable& runs);

/// The names, the levels and the integer inputs, as labels.hpp takes them. Throws InvalidInput if
/// an input is invalid.
InputSchema make_input_schema(const std::vector<SimulatorInput>& inputs);

}  // namespace difftree

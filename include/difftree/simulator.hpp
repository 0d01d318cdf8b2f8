#pragma once

// The loop that runs a simulator at the points that suggest_runs chooses.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "difftree/suggest.hpp"
#include "difftree/table.hpp"

namespace difftree {

struct RunResult {
  std::vector<std::pair<std::string, double>> outputs;
  /// Not empty if the run ended in an error. A simulator that only has no answer at this point
  /// leaves it empty, and returns no outputs or NaN.
  std::string error;
};

struct FinishedRun {
  std::size_t id = 0;
  RunResult result;
};

/// Runs a simulator asynchronously. Both methods are called on the thread of optimize_simulator.
class RunExecutor {
 public:
  virtual ~RunExecutor() = default;
  /// Starts a run at the inputs x (p,).
  virtual void start_run(std::size_t id, const Vector& x) = 0;
  /// Returns a run that has finished since the last call, or nothing after `timeout`.
  virtual std::optional<FinishedRun> wait_for_run(std::chrono::milliseconds timeout) = 0;
};

/// Starts `command`, with no shell, after replacing each "{NAME}" in it by the value of that input,
/// and reads one JSON object of outputs from its standard output. A run fails if the program exits
/// with a non-zero status, exceeds `timeout` seconds or prints no such object. The destructor kills
/// the runs in progress.
std::unique_ptr<RunExecutor> make_program_executor(const std::vector<SimulatorInput>& inputs,
                                                   std::vector<std::string> command,
                                                   std::optional<double> timeout = {});

struct SimulatorOptions {
  std::size_t max_runs = 100;  ///< Including those that `runs_path` already holds.
  std::size_t batch_size = 1;  ///< The number of runs in progress at once.
  /// A CSV file, unless empty. Each finished run is appended and synced, and a later call resumes.
  std::filesystem::path runs_path;
  std::uint64_t seed = 0;
  /// Called with the whole table after each new run is recorded.
  std::function<void(const RunTable&)> on_run;
};

enum class SimulatorStatus {
  max_runs,    ///< All the allowed runs were made.
  exhausted,   ///< Every point that satisfies the constraints on inputs has been run.
  infeasible,  ///< Either of those, but no run succeeded and satisfied the constraints.
};

std::string_view get_status_name(SimulatorStatus status);

struct SimulatorResult {
  SimulatorStatus status = SimulatorStatus::infeasible;
  RunTable runs;
  RunHistory history;  ///< Its best_index is the optimum.
};

/// Keeps `batch_size` runs in progress until `max_runs` have finished. Throws std::runtime_error if
/// no run has succeeded and the first few all end in the same error.
SimulatorResult optimize_simulator(RunExecutor& executor, const SimulatorProblem& problem,
                                   const SimulatorOptions& options = {},
                                   const Control& control = {});

/// The same, one run at a time on the calling thread. An exception from `simulate`, other than
/// Interrupted, is a failed run.
SimulatorResult optimize_simulator(const std::function<RunResult(const Vector& x)>& simulate,
                                   const SimulatorProblem& problem, SimulatorOptions options = {},
                                   const Control& control = {});

/// Reads a CSV file of runs, in the dialects of read_table. Every other numeric column is an
/// output, except row identifiers, and an empty or NaN cell is a missing value. The column
/// "failure_reason" holds the reasons for failures.
RunTable read_runs(const std::filesystem::path& path, const std::vector<SimulatorInput>& inputs,
                   DecimalMark decimal_mark = DecimalMark::automatic,
                   const std::string& encoding = {});

/// The rows X (n, p) as CSV, with a header and with labels for levels.
std::string format_runs_csv(const std::vector<SimulatorInput>& inputs, const Matrix& X);

}  // namespace difftree

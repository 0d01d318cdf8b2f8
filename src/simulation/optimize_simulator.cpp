#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <stdexcept>
#include <utility>

#include "base/monitor.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/limits.hpp"
#include "difftree/simulator.hpp"
#include "simulation/run_log.hpp"

namespace difftree {
namespace detail {
namespace {

// This many identical errors, with no success, indicate a fault in the set-up.
constexpr std::size_t kMaxInitialErrorCount = 8;
constexpr std::size_t kMaxFailureReasonBytes = 500;

// One line of bounded length.
std::string format_failure_reason(std::string_view error) {
  std::size_t length = std::min(error.size(), kMaxFailureReasonBytes);
  while (length > 0 && length < error.size() && (error[length] & 0xC0) == 0x80) --length;
  std::string reason(error.substr(0, length));
  std::ranges::replace_if(reason, [](unsigned char c) { return c < ' '; }, ' ');
  return std::string(trim_whitespace(reason));
}

// Messages often quote the inputs, so numbers are left out of the comparison.
std::string remove_numbers(std::string text) {
  std::erase_if(text,
                [](char c) { return is_digit(c) || c == '.' || c == '-' || c == '+' || c == 'e'; });
  return text;
}

class SerialExecutor final : public RunExecutor {
 public:
  explicit SerialExecutor(const std::function<RunResult(const Vector&)>& simulate)
      : simulate_(simulate) {}

  void start_run(std::size_t id, const Vector& x) override {
    try {
      finished_ = {id, simulate_(x)};
    } catch (const Interrupted&) {
      throw;
    } catch (const std::exception& error) {
      finished_ = {id, {.error = std::string("exception: ") + error.what()}};
    }
  }
  std::optional<FinishedRun> wait_for_run(std::chrono::milliseconds) override {
    return std::exchange(finished_, {});
  }

 private:
  const std::function<RunResult(const Vector&)>& simulate_;
  std::optional<FinishedRun> finished_;
};

class SimulatorLoop {
 public:
  SimulatorLoop(RunExecutor& executor, const SimulatorProblem& problem,
                const SimulatorOptions& options, const Control& control)
      : executor_(executor),
        problem_(problem),
        options_(options),
        monitor_(control),
        schema_(make_input_schema(problem.inputs)) {
    require(options.max_runs >= 1 && options.max_runs <= limits::kSimulatorRuns,
            "max_runs must be between 1 and {}, got {}", limits::kSimulatorRuns, options.max_runs);
    require(options.batch_size >= 1 && options.batch_size <= limits::kSuggestedRuns,
            "batch_size must be between 1 and {}, got {}", limits::kSuggestedRuns,
            options.batch_size);
    require(!find_name(schema_.names, kFailureReasonColumn), "inputs: the name '{}' is reserved",
            kFailureReasonColumn);
    evaluate_runs(problem_, runs_);  // Reports a malformed problem before the file is created.
    if (options.runs_path.empty()) return;
    log_.emplace(options.runs_path, schema_);
    runs_ = log_->load_runs();
  }

  SimulatorResult run_loop() {
    try {
      make_runs();
    } catch (const Interrupted&) {
      throw;
    } catch (...) {
      if (!is_interrupted_) record_remaining_runs();
      throw;
    }
    SimulatorResult result{.history = evaluate_runs(problem_, runs_)};
    if (std::ranges::count(result.history.statuses, RunStatus::feasible) > 0) {
      result.status = is_exhausted_ ? SimulatorStatus::exhausted : SimulatorStatus::max_runs;
    }
    result.runs = std::move(runs_);
    return result;
  }

 private:
  void make_runs() {
    for (start_runs(); !pending_.empty(); start_runs()) {
      for (std::optional<FinishedRun> finished = wait_for_next_run(); finished;
           finished = poll_executor({})) {
        record_run(*finished);
      }
      report_progress();
      if (errors_.size() >= kMaxInitialErrorCount) throw_if_setup_failed();
    }
    if (errors_.size() > 1) throw_if_setup_failed();
    // Reports a name that no run has returned.
    if (has_only_failed_runs()) suggest_runs(problem_, runs_, {.run_count = 0});
  }

  // Called after an error, which is the one to report; later errors are dropped.
  void record_remaining_runs() {
    while (in_progress_count_ > 0) {
      try {
        FinishedRun finished = wait_for_next_run();
        record_run(finished);
      } catch (const Interrupted&) {
        throw;
      } catch (...) {
        if (is_interrupted_) throw;
      }
    }
  }

  // An exception from the executor is taken to end one run.
  std::optional<FinishedRun> poll_executor(std::chrono::milliseconds timeout) {
    --in_progress_count_;
    std::optional<FinishedRun> finished = executor_.wait_for_run(timeout);
    if (!finished) ++in_progress_count_;
    return finished;
  }

  FinishedRun wait_for_next_run() {
    for (;; report_progress()) {
      if (std::optional<FinishedRun> finished = poll_executor(std::chrono::milliseconds(50)))
        return std::move(*finished);
    }
  }

  // Any exception from the progress callback is an interruption.
  void report_progress() {
    is_interrupted_ = true;
    monitor_.report_progress("running the simulator", static_cast<double>(runs_.size()) /
                                                          static_cast<double>(options_.max_runs));
    is_interrupted_ = false;
  }

  bool has_only_failed_runs() const {
    return std::ranges::all_of(evaluate_runs(problem_, runs_).statuses,
                               [](RunStatus status) { return status == RunStatus::failed; });
  }

  void start_runs() {
    const std::size_t started_count = runs_.size() + pending_.size();
    if (is_exhausted_ || started_count >= options_.max_runs) return;
    SuggestOptions options{.run_count = std::min(options_.batch_size - pending_.size(),
                                                 options_.max_runs - started_count),
                           .seed = options_.seed};
    for (const auto& [id, x] : pending_) options.pending.append_row(x);
    const Control control{1, [&](const Progress&) {
                            report_progress();
                            return true;
                          }};
    // Failed runs may have only some outputs, and suggest_runs would refuse the other names.
    const Matrix X = suggest_runs(
        problem_,
        has_only_failed_runs() ? RunTable{.X = runs_.X, .y = Matrix(runs_.size(), 0)} : runs_,
        options, control);
    is_exhausted_ = X.rows() < options.run_count;
    for (std::size_t i = 0; i < X.rows(); ++i) {
      const Vector& x = pending_[started_count + i] = Vector(X.row(i).begin(), X.row(i).end());
      executor_.start_run(started_count + i, x);
      ++in_progress_count_;
    }
  }

  // The run's values in the order of the table's outputs, to which new names are appended.
  Vector arrange_outputs(RunResult& result) {
    constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
    std::vector<std::string> names = runs_.output_names;
    Vector y(names.size(), kMissing);
    for (const auto& [text, value] : result.outputs) {
      const std::string name(trim_whitespace(text));
      // Simulators often echo their inputs.
      if (!result.error.empty() || name.empty() || std::ranges::count(schema_.names, name) > 0)
        continue;
      const auto k = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
      if (k == names.size()) names.push_back(name);
      y.resize(names.size(), kMissing);
      if (std::isfinite(value)) y[k] = value;
      if (name == kFailureReasonColumn)
        result.error = format_string("the output name '{}' is reserved", name);
      if (k >= limits::kOutputs)
        result.error =
            format_string("there are more outputs than the limit of {}", limits::kOutputs);
    }
    if (!result.error.empty()) return Vector(runs_.output_names.size(), kMissing);
    if (names.size() > runs_.output_names.size()) {
      Matrix widened(runs_.size(), names.size(), kMissing);
      for (std::size_t i = 0; i < runs_.size(); ++i)
        std::ranges::copy(runs_.y.row(i), widened.row(i).begin());
      runs_.y = std::move(widened);
      runs_.output_names = std::move(names);
    }
    return y;
  }

  void record_run(FinishedRun& finished) {
    const auto found = pending_.find(finished.id);
    require(found != pending_.end(), "the executor returned run {}, which is not in progress",
            finished.id);
    const Vector y = arrange_outputs(finished.result);
    const std::string& error = finished.result.error;
    const bool has_outputs =
        std::ranges::any_of(y, [](double value) { return std::isfinite(value); });
    runs_.X.append_row(found->second);
    runs_.y.append_row(y);
    runs_.failure_reasons.push_back(!error.empty() ? format_failure_reason(error)
                                    : has_outputs  ? ""
                                                   : "no outputs");
    pending_.erase(found);
    if (log_) log_->append_last_run(runs_);
    if (!error.empty()) errors_.push_back(runs_.failure_reasons.back());
    has_answer_ = has_answer_ || error.empty();
    if (options_.on_run) options_.on_run(runs_);
  }

  void throw_if_setup_failed() const {
    if (has_answer_ ||
        std::ranges::any_of(runs_.y.values(), [](double value) { return std::isfinite(value); }))
      return;
    // A message that quotes labels has one variant for each combination of levels.
    std::map<std::string, std::size_t> counts;
    for (const std::string& error : errors_) ++counts[remove_numbers(error)];
    std::size_t variant_count = 1;
    for (const CategoricalInput& input : schema_.categoricals)
      variant_count = std::min(variant_count * input.levels.size(), limits::kSimulatorRuns);
    if (counts.size() > variant_count) return;
    const std::string advice =
        log_ ? format_string(
                   ". If the inputs are not the cause, delete these rows from {} after correcting "
                   "it; otherwise start again to continue",
                   quote_string(options_.runs_path.string()))
             : "";
    throw std::runtime_error(format_string("the first {} runs all failed in the same way: {}{}",
                                           errors_.size(), errors_.back(), advice));
  }

  RunExecutor& executor_;
  const SimulatorProblem& problem_;
  const SimulatorOptions& options_;
  Monitor monitor_;
  InputSchema schema_;
  std::optional<RunLog> log_;
  RunTable runs_;
  std::map<std::size_t, Vector> pending_;  // By id.
  std::vector<std::string> errors_;        // Of this call.
  bool has_answer_ = false;                // A run of this call has ended without an error.
  bool is_exhausted_ = false;
  bool is_interrupted_ = false;
  std::ptrdiff_t in_progress_count_ = 0;  // The runs that the executor has yet to return.
};

}  // namespace
}  // namespace detail

std::string_view get_status_name(SimulatorStatus status) {
  if (status == SimulatorStatus::max_runs) return "max_runs";
  return status == SimulatorStatus::exhausted ? "exhausted" : "infeasible";
}

SimulatorResult optimize_simulator(RunExecutor& executor, const SimulatorProblem& problem,
                                   const SimulatorOptions& options, const Control& control) {
  return detail::SimulatorLoop(executor, problem, options, control).run_loop();
}

SimulatorResult optimize_simulator(const std::function<RunResult(const Vector& x)>& simulate,
                                   const SimulatorProblem& problem, SimulatorOptions options,
                                   const Control& control) {
  options.batch_size = 1;
  detail::SerialExecutor executor(simulate);
  return optimize_simulator(executor, problem, options, control);
}

}  // namespace difftree

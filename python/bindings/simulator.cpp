#include "difftree/simulator.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <exception>

#include "binding.hpp"
#include "difftree/errors.hpp"

namespace difftree::python {
namespace {

// Forwards to a Python object with the methods start_run, wait_for_run and record_table.
class PythonRunExecutor final : public RunExecutor {
 public:
  explicit PythonRunExecutor(nb::handle runner) : runner_(runner) {}

  void start_run(std::size_t id, const Vector& x) override {
    const nb::gil_scoped_acquire gil;
    call_method("start_run", id, x);
  }

  std::optional<FinishedRun> wait_for_run(std::chrono::milliseconds timeout) override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::optional<FinishedRun>>(
        call_method("wait_for_run", std::chrono::duration<double>(timeout).count()));
  }

  void record_table(const RunTable& runs) {
    const nb::gil_scoped_acquire gil;
    call_method("record_table", RunTable(runs));
  }

  void rethrow_interruption() const {
    if (interruption_) std::rethrow_exception(interruption_);
  }

 private:
  // KeyboardInterrupt and SystemExit become Interrupted, so that the loop waits for no other run.
  template <class... Arguments>
  nb::object call_method(const char* name, Arguments&&... arguments) {
    try {
      return runner_.attr(name)(std::forward<Arguments>(arguments)...);
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_Exception)) throw;
      interruption_ = std::current_exception();
      throw Interrupted();
    }
  }

  nb::handle runner_;
  std::exception_ptr interruption_;
};

void bind_simulator(nb::module_& module) {
  nb::class_<FinishedRun>(module, "FinishedRun")
      .def(
          "__init__",
          [](FinishedRun* run, std::size_t id, std::vector<std::pair<std::string, double>> outputs,
             std::string error) {
            new (run) FinishedRun{id, {std::move(outputs), std::move(error)}};
          },
          "id"_a, "outputs"_a, "error"_a);
  nb::class_<SimulatorResult>(module, "SimulatorResult")
      .def_prop_ro("status",
                   [](const SimulatorResult& result) { return get_status_name(result.status); })
      .def_ro("runs", &SimulatorResult::runs)
      .def_ro("history", &SimulatorResult::history);
  module.def(
      "optimize_simulator",
      [](nb::handle runner, const SimulatorProblem& problem, std::size_t max_runs,
         std::size_t batch_size, const nb::bytes& runs_path, std::uint64_t seed,
         const Control& control) {
        PythonRunExecutor executor(runner);
        const SimulatorOptions options{max_runs, batch_size,
                                       std::string(runs_path.c_str(), runs_path.size()), seed,
                                       [&](const RunTable& runs) { executor.record_table(runs); }};
        try {
          const nb::gil_scoped_release release;
          return optimize_simulator(executor, problem, options, control);
        } catch (const Interrupted&) {
          executor.rethrow_interruption();
          throw;
        }
      },
      "runner"_a, "problem"_a, "max_runs"_a, "batch_size"_a, "runs_path"_a, "seed"_a, "control"_a);
}

const Registration kSimulator(bind_simulator);

}  // namespace
}  // namespace difftree::python

#include "difftree/suggest.hpp"

#include "binding.hpp"
#include "io/csv/row_identifiers.hpp"

namespace difftree::python {
namespace {

void bind_suggest(nb::module_& module) {
  nb::class_<SimulatorInput>(module, "SimulatorInput")
      .def(nb::init<std::string, double, double, std::int64_t, std::vector<Label>>(), "name"_a,
           "lo"_a, "hi"_a, "step"_a, "levels"_a)
      .def_ro("levels", &SimulatorInput::levels);
  nb::class_<SimulatorProblem>(module, "SimulatorProblem")
      .def(nb::init<std::vector<SimulatorInput>, std::optional<std::string>,
                    std::optional<std::string>, std::vector<std::string>>(),
           "inputs"_a, "maximize"_a.none(), "minimize"_a.none(), "constraints"_a);
  nb::class_<RunTable>(module, "RunTable")
      .def(nb::init<std::vector<std::string>, Matrix, Matrix>(), "output_names"_a, "X"_a, "y"_a)
      .def_ro("output_names", &RunTable::output_names)
      .def_ro("X", &RunTable::X)
      .def_ro("y", &RunTable::y)
      .def_ro("failure_reasons", &RunTable::failure_reasons);
  nb::enum_<RunStatus>(module, "RunStatus")
      .value("feasible", RunStatus::feasible)
      .value("infeasible", RunStatus::infeasible)
      .value("failed", RunStatus::failed);
  nb::class_<RunHistory>(module, "RunHistory")
      .def_ro("statuses", &RunHistory::statuses)
      .def_ro("objectives", &RunHistory::objectives)
      .def_ro("best_objectives", &RunHistory::best_objectives)
      .def_ro("best_index", &RunHistory::best_index);
  module.def(
      "is_named_row_identifier",
      [](const std::string& name, const Vector& values) {
        return !values.empty() &&
               detail::is_named_row_identifier(name, MatrixView::one_column(values));
      },
      "name"_a, "values"_a);
  module.def("evaluate_runs", &evaluate_runs, "problem"_a, "runs"_a, ReleaseGil());
  module.def(
      "suggest_runs",
      [](const SimulatorProblem& problem, const RunTable& runs, std::size_t run_count,
         Matrix pending, std::uint64_t seed, const Control& control) {
        return suggest_runs(problem, runs, {run_count, std::move(pending), seed}, control);
      },
      "problem"_a, "runs"_a, "run_count"_a, "pending"_a, "seed"_a, "control"_a, ReleaseGil());
}

const Registration kSuggest(bind_suggest);

}  // namespace
}  // namespace difftree::python

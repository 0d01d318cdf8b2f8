#include "difftree/optimize.hpp"

#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/pareto.hpp"

namespace difftree::python {
namespace {

void bind_optimize(nb::module_& module) {
  nb::class_<LevelSelection>(module, "LevelSelection")
      .def(nb::init<Column, std::vector<std::string>>(), "input"_a, "labels"_a);
  nb::class_<OptimizeOptions>(module, "OptimizeOptions")
      .def(nb::init<std::optional<Column>, std::optional<Column>, std::vector<std::string>, Bounds,
                    Domain, std::optional<double>, std::optional<double>, std::vector<Column>,
                    std::vector<LevelSelection>>(),
           "maximize"_a.none(), "minimize"_a.none(), "constraints"_a, "bounds"_a, "domain"_a,
           "time_limit"_a.none(), "confidence"_a.none() = nb::none(),
           "integer"_a = std::vector<Column>(), "levels"_a = nb::list());
  nb::class_<ActiveConstraint>(module, "ActiveConstraint")
      .def_prop_ro(
          "kind",
          [](const ActiveConstraint& active) { return get_constraint_kind_name(active.kind); })
      .def_ro("text", &ActiveConstraint::text)
      .def_ro("shadow_price", &ActiveConstraint::shadow_price);
  nb::class_<Optimum>(module, "Optimum")
      .def_prop_ro("status", [](const Optimum& optimum) { return status_name(optimum.status); })
      .def_ro("x", &Optimum::x)
      .def_ro("y", &Optimum::y)
      .def_ro("objective", &Optimum::objective)
      .def_ro("bound", &Optimum::bound)
      .def_ro("gap", &Optimum::gap)
      .def_ro("y_lower", &Optimum::y_lower)
      .def_ro("y_upper", &Optimum::y_upper)
      .def_ro("in_domain", &Optimum::in_domain)
      .def_ro("feasible_outside_domain", &Optimum::feasible_outside_domain)
      .def_ro("active_constraints", &Optimum::active_constraints)
      .def_ro("conflict", &Optimum::conflict)
      .def_ro("failure_probability", &Optimum::failure_probability);
  nb::class_<ParetoOptions>(module, "ParetoOptions")
      .def(nb::init<std::vector<Column>, std::vector<Column>, OptimizeOptions, std::size_t>(),
           "maximize"_a, "minimize"_a, "problem"_a, "point_count"_a);
  nb::class_<ParetoFront>(module, "ParetoFront")
      .def_prop_ro("status", [](const ParetoFront& front) { return status_name(front.status); })
      .def_ro("objective_names", &ParetoFront::objective_names)
      .def_ro("points", &ParetoFront::points)
      .def_ro("objectives", &ParetoFront::objectives)
      .def_ro("conflict", &ParetoFront::conflict);
  module.def("find_pareto_front", &find_pareto_front, "model"_a, "options"_a, "control"_a,
             ReleaseGil());
  module.def("optimize", &optimize, "model"_a, "options"_a, "control"_a, ReleaseGil());
}

const Registration kOptimize(bind_optimize);

}  // namespace
}  // namespace difftree::python

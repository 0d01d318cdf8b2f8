#include "difftree/verify.hpp"

#include <nanobind/stl/string_view.h>

#include "binding.hpp"

namespace difftree::python {
namespace {

void bind_verify(nb::module_& module) {
  nb::class_<Verification>(module, "Verification")
      .def_prop_ro("status", [](const Verification& result) { return status_name(result.status); })
      .def_ro("constraint", &Verification::constraint)
      .def_ro("counterexample", &Verification::counterexample)
      .def_ro("points", &Verification::points)
      .def_ro("violation", &Verification::violation);
  module.def(
      "verify_constraints",
      [](const Model& model, const std::vector<std::string>& constraints, const Bounds& bounds,
         std::optional<double> time_limit, const Control& control) {
        return verify_constraints(model, constraints, {bounds, time_limit, control});
      },
      "model"_a, "constraints"_a, "bounds"_a, "time_limit"_a.none(), "control"_a, ReleaseGil());
  module.def("describe_verification",
             nb::overload_cast<const Model&, const Verification&>(describe), "model"_a,
             "verification"_a);

  nb::class_<RowViolation>(module, "RowViolation")
      .def_ro("row", &RowViolation::row)
      .def_ro("constraint", &RowViolation::constraint)
      .def_ro("violation", &RowViolation::violation);
  nb::class_<ConstraintReport>(module, "ConstraintReport")
      .def_ro("constraints", &ConstraintReport::constraints)
      .def_ro("rmse", &ConstraintReport::rmse)
      .def_ro("unconstrained_rmse", &ConstraintReport::unconstrained_rmse)
      .def_ro("worst_rows", &ConstraintReport::worst_rows);
  module.def(
      "get_constraint_report", [](const Model& model) { return model.report.constraints; },
      "model"_a);
  module.def(
      "describe_constraint_cost",
      [](const Model& model) { return describe_constraint_cost(model); }, "model"_a);
}

const Registration kVerify(bind_verify);

}  // namespace
}  // namespace difftree::python

#include "difftree/diagnostics.hpp"

#include "base/names.hpp"
#include "binding.hpp"

namespace difftree::python {
namespace {

void bind_diagnostics(nb::module_& module) {
  nb::class_<Parity>(module, "Parity")
      .def_ro("predicted", &Parity::predicted)
      .def_ro("residuals", &Parity::residuals)
      .def_ro("rmse", &Parity::rmse);
  nb::class_<Calibration>(module, "Calibration")
      .def_ro("claimed", &Calibration::claimed)
      .def_ro("observed", &Calibration::observed);
  nb::class_<Slice>(module, "Slice")
      .def_ro("inputs", &Slice::inputs)
      .def_ro("box", &Slice::box)
      .def_ro("cells", &Slice::cells)
      .def_ro("fields", &Slice::fields);
  nb::class_<Profile>(module, "Profile")
      .def_ro("input", &Profile::input)
      .def_ro("box", &Profile::box)
      .def_ro("x", &Profile::x)
      .def_ro("values", &Profile::values)
      .def_ro("slopes", &Profile::slopes)
      .def_ro("jumps_at", &Profile::jumps_at)
      .def_ro("jump_sizes", &Profile::jump_sizes);
  module.def("parity", &parity, "model"_a, "X"_a, "y"_a, "threads"_a, ReleaseGil());
  module.def("calibration", &calibration, "model"_a, "X"_a, "y"_a, "threads"_a, ReleaseGil());
  module.def(
      "slice",
      [](const Model& model, const std::vector<Column>& inputs, const Bounds& bounds) {
        return slice(model, {inputs, bounds});
      },
      "model"_a, "inputs"_a, "bounds"_a, ReleaseGil());
  module.def(
      "profile",
      [](const Model& model, const std::vector<Column>& inputs, const Bounds& bounds) {
        return profile(model, {inputs, bounds});
      },
      "model"_a, "inputs"_a, "bounds"_a, ReleaseGil());
  module.def("describe_held_inputs", &describe_held_inputs, "model"_a, "box"_a);
  module.def("resolve_column", [](const std::vector<std::string>& names, const Column& column,
                                  const std::string& argument) {
    return detail::resolve_column(names, column, argument);
  });
}

const Registration kDiagnostics(bind_diagnostics);

}  // namespace
}  // namespace difftree::python

#include "difftree/sensitivity.hpp"

#include "binding.hpp"

namespace difftree::python {
namespace {

void bind_sensitivity(nb::module_& module) {
  nb::class_<Sensitivity>(module, "Sensitivity")
      .def_ro("max_slope", &Sensitivity::max_slope)
      .def_ro("mean_squared_slope", &Sensitivity::mean_squared_slope)
      .def_ro("total_sobol_index", &Sensitivity::total_sobol_index);
  module.def(
      "compute_sensitivity",
      [](const Model& model, const Bounds& bounds, std::int64_t samples,
         std::optional<std::uint64_t> seed, const Control& control) {
        return compute_sensitivity(model, {bounds, samples, seed}, control);
      },
      "model"_a, "bounds"_a, "samples"_a, "seed"_a.none(), "control"_a, ReleaseGil());
  module.def(
      "describe_sensitivity",
      [](const Model& model, const Sensitivity& result) { return describe(model, result); },
      "model"_a, "sensitivity"_a);
}

const Registration kSensitivity(bind_sensitivity);

}  // namespace
}  // namespace difftree::python

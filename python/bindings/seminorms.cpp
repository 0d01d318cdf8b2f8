#include "difftree/seminorms.hpp"

#include "binding.hpp"

namespace difftree::python {
namespace {

void bind_seminorms(nb::module_& module) {
  nb::class_<WeakDerivative>(module, "WeakDerivative")
      .def_ro("input", &WeakDerivative::input)
      .def_ro("edges", &WeakDerivative::edges)
      .def_ro("slopes", &WeakDerivative::slopes)
      .def_ro("curvatures", &WeakDerivative::curvatures)
      .def_ro("jumps", &WeakDerivative::jumps);
  module.def("weak_derivative", &weak_derivative, "model"_a, "bounds"_a, "control"_a, ReleaseGil());

  nb::class_<Seminorms>(module, "Seminorms")
      .def_ro("h1", &Seminorms::h1)
      .def_ro("total_variation", &Seminorms::total_variation)
      .def_ro("max_slope", &Seminorms::max_slope)
      .def_ro("max_jump", &Seminorms::max_jump)
      .def_ro("exact", &Seminorms::exact)
      .def_ro("h1_error", &Seminorms::h1_error)
      .def_ro("total_variation_error", &Seminorms::total_variation_error)
      .def_ro("max_slope_exact", &Seminorms::max_slope_exact);
  module.def(
      "seminorms",
      [](const Model& model, const Bounds& bounds, std::int64_t samples,
         std::optional<std::uint64_t> seed,
         const Control& control) { return seminorms(model, {bounds, samples, seed}, control); },
      "model"_a, "bounds"_a, "samples"_a, "seed"_a.none(), "control"_a, ReleaseGil());
}

const Registration kSeminorms(bind_seminorms);

}  // namespace
}  // namespace difftree::python

#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/fit_cart.hpp"
#include "difftree/fit_smoother.hpp"
#include "fields.hpp"

namespace difftree::python {
namespace {

void bind_fits(nb::module_& module) {
  bind_options<CartOptions>(module, "CartOptions");
  module.def("fit_cart", &fit_cart, "data"_a, "options"_a, "control"_a, ReleaseGil());

  nb::enum_<Penalty>(module, "Penalty")
      .value("h1", Penalty::h1)
      .value("h2", Penalty::h2)
      .value("tv", Penalty::tv);
  module.def("penalty_from_name", &penalty_from_name, "name"_a);
  bind_options<SmootherOptions>(module, "SmootherOptions")
      .def_rw("bounds", &SmootherOptions::bounds);
  module.def("fit_smoother", &fit_smoother, "data"_a, "options"_a, "control"_a, ReleaseGil());
}

const Registration kFits(bind_fits);

}  // namespace
}  // namespace difftree::python

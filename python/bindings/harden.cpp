#include "difftree/harden.hpp"

#include <nanobind/stl/pair.h>

#include "binding.hpp"
#include "fields.hpp"

namespace difftree::python {
namespace {

void bind_harden(nb::module_& module) {
  bind_options<HardenOptions>(module, "HardenOptions")
      .def_rw("bounds", &HardenOptions::bounds)
      .def_rw("training", &HardenOptions::training, nb::arg().none());
  module.def("harden", &harden, "model"_a, "data"_a, "options"_a, "control"_a, ReleaseGil());
  module.def("fit_hardened_tree", &fit_hardened_tree, "data"_a, "training"_a, "options"_a,
             "control"_a, ReleaseGil());
  module.def("check_smoothness", &check_smoothness, "options"_a, "tied_splits"_a);
  module.def("reported_hinge_form", &reported_hinge_form, "model"_a);
}

const Registration kHarden(bind_harden);

}  // namespace
}  // namespace difftree::python

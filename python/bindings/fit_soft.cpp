#include "difftree/fit_soft.hpp"

#include "binding.hpp"
#include "difftree/soft_parameters.hpp"
#include "fields.hpp"

namespace difftree::python {
namespace {

void bind_fit_soft(nb::module_& module) {
  bind_options<SoftTreeOptions>(module, "SoftTreeOptions");
  bind_options<ForestOptions>(module, "ForestOptions");
  module.def("fit_soft_tree", &fit_soft_tree, "data"_a, "options"_a, "control"_a, ReleaseGil());
  module.def("fit_classifier", &fit_classifier, "data"_a, "classes"_a, "options"_a, "control"_a,
             ReleaseGil());
  module.def("fit_forest", &fit_forest, "data"_a, "options"_a, "control"_a, ReleaseGil());
  module.def("fit_forest_classifier", &fit_forest_classifier, "data"_a, "classes"_a, "options"_a,
             "control"_a, ReleaseGil());
  module.def("fit_forest_member", &fit_forest_member, "data"_a, "classes"_a, "options"_a, "index"_a,
             "control"_a, ReleaseGil());
  module.def("assemble_forest", &assemble_forest, "data"_a, "members"_a, "options"_a, "control"_a,
             ReleaseGil());
  nb::class_<SoftParameters>(module, "SoftParameters")
      .def_ro("tree", &SoftParameters::tree)
      .def_ro("leaf_cholesky_raw", &SoftParameters::leaf_cholesky_raw);
  module.def("soft_parameters", &soft_parameters, "model"_a, "member"_a);
}

const Registration kFitSoft(bind_fit_soft);

}  // namespace
}  // namespace difftree::python

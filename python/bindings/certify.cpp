#include "difftree/certify.hpp"

#include <nanobind/stl/string_view.h>

#include "binding.hpp"

namespace difftree::python {
namespace {

void bind_certify(nb::module_& module) {
  module.def(
      "certify",
      [](const Model& model, const Bounds& bounds, std::string_view norm,
         std::optional<double> time_limit, const Control& control) {
        return certify(model, {bounds, norm_from_name(norm), time_limit, control});
      },
      "model"_a, "bounds"_a, "norm"_a, "time_limit"_a.none(), "control"_a, ReleaseGil());
  module.def("describe_certificate",
             nb::overload_cast<const Model&, const Certificate&, double>(describe), "model"_a,
             "certificate"_a, "input_error"_a);
  nb::class_<Certificate>(module, "Certificate")
      .def_ro("lipschitz_lower", &Certificate::lipschitz_lower)
      .def_ro("lipschitz_upper", &Certificate::lipschitz_upper)
      .def_ro("exact", &Certificate::exact)
      .def_ro("timed_out", &Certificate::timed_out)
      .def_ro("witness", &Certificate::witness)
      .def_ro("max_jump", &Certificate::max_jump)
      .def_ro("jump_at", &Certificate::jump_at)
      .def_ro("slope_between_jumps", &Certificate::slope_between_jumps)
      .def_ro("spectral_bound", &Certificate::spectral_bound);
}

const Registration kCertify(bind_certify);

}  // namespace
}  // namespace difftree::python

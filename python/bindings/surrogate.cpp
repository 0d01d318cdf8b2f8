#include "difftree/surrogate.hpp"

#include "binding.hpp"
#include "difftree/fit_network.hpp"
#include "fields.hpp"

namespace difftree::python {
namespace {

void bind_surrogate(nb::module_& module) {
  bind_options<HingeOptions>(module, "HingeOptions");
  module.def("fit_hinges", &fit_hinges, "data"_a, "options"_a, "control"_a, ReleaseGil());

  bind_options<NetworkOptions>(module, "NetworkOptions");
  module.def("fit_relu_network", &fit_relu_network, "data"_a, "options"_a, "control"_a,
             ReleaseGil());

  bind_options<SurrogateOptions>(module, "SurrogateOptions");
  module.def("fit_surrogate", &fit_surrogate, "data"_a, "options"_a, "control"_a, ReleaseGil());
  module.def("count_binaries", &count_binaries, "model"_a);
}

const Registration kSurrogate(bind_surrogate);

}  // namespace
}  // namespace difftree::python

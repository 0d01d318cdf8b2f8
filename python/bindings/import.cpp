#include "difftree/import.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/limits.hpp"
#include "io/files.hpp"

namespace difftree::python {
namespace {

void bind_import(nb::module_& module) {
  module.def("from_weights", &from_weights, "weights"_a, "biases"_a, ReleaseGil());
  module.def("from_spec", &from_spec, "text"_a, ReleaseGil());
  module.def("leaf_from_binaries", &leaf_from_binaries, "spec"_a, "z"_a, ReleaseGil());
  module.def(
      "read_spec",
      [](const std::filesystem::path& path) {
        return detail::read_file(path, limits::kModelFileBytes);
      },
      "path"_a, ReleaseGil());
}

const Registration kImport(bind_import);

}  // namespace
}  // namespace difftree::python

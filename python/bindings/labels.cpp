#include "difftree/labels.hpp"

#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/dataset.hpp"

namespace difftree::python {
namespace {

void bind_labels(nb::module_& module) {
  nb::class_<CategoricalInput>(module, "CategoricalInput")
      .def(nb::init<std::size_t, std::vector<Label>>(), "index"_a, "levels"_a)
      .def_ro("index", &CategoricalInput::index)
      .def_ro("levels", &CategoricalInput::levels);
  module.def(
      "set_input_types",
      [](Dataset& data, std::vector<CategoricalInput> categoricals,
         std::optional<std::vector<std::size_t>> integers) {
        data.categoricals = std::move(categoricals);
        data.integers = std::move(integers);
      },
      "data"_a, "categoricals"_a, "integers"_a.none());
  module.def(
      "find_level",
      [](const Model& model, std::size_t index, std::string_view text) {
        return find_level(model.inputs, index, text);
      },
      "model"_a, "index"_a, "text"_a);
  module.def(
      "find_categorical_index",
      [](const Model& model, std::string_view name) {
        return find_categorical_index(model.inputs, name);
      },
      "model"_a, "name"_a);
  module.def("require_numeric_inputs", &require_numeric_inputs, "model"_a, "operation"_a);
}

const Registration kLabels(bind_labels);

}  // namespace
}  // namespace difftree::python

#include "difftree/foreign.hpp"

#include "binding.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/limits.hpp"

namespace difftree::python {
namespace {

void bind_network_builder(nb::module_& module) {
  nb::class_<NetworkBuilder> builder(module, "NetworkBuilder");
  nb::class_<NetworkBuilder::Values>(builder, "Values")
      .def("__len__", &NetworkBuilder::Values::size);
  builder.def(nb::init<std::size_t>(), "inputs"_a)
      .def("inputs", &NetworkBuilder::inputs)
      .def_static("constants", &NetworkBuilder::constants, "numbers"_a)
      .def_static("select", &NetworkBuilder::select, "values"_a, "positions"_a)
      .def_static("concatenate", &NetworkBuilder::concatenate, "parts"_a)
      .def_static("add", &NetworkBuilder::add, "a"_a, "b"_a, "factor"_a = 1.0)
      .def_static("multiply", &NetworkBuilder::multiply, "values"_a, "weights"_a)
      .def("apply", &NetworkBuilder::apply, "values"_a, "step"_a)
      .def("normalize", &NetworkBuilder::normalize, "values"_a, "mean"_a, "variance"_a, "epsilon"_a)
      .def("relu", &NetworkBuilder::relu, "values"_a, "negative_slope"_a = 0.0)
      .def("finish", &NetworkBuilder::finish, "outputs"_a, "columns"_a);
}

void bind_foreign(nb::module_& module) {
  using Kind = ColumnStep::Kind;
  using Indices = std::vector<std::int64_t>;
  nb::enum_<Kind>(module, "StepKind")
      .value("add", Kind::add)
      .value("subtract", Kind::subtract)
      .value("multiply", Kind::multiply)
      .value("divide", Kind::divide)
      .value("at_least", Kind::at_least)
      .value("at_most", Kind::at_most);
  nb::class_<ColumnStep>(module, "ColumnStep")
      .def(nb::init<Kind, Vector>(), "kind"_a, "constants"_a);
  nb::class_<ForeignColumns>(module, "ForeignColumns")
      .def(nb::init<std::vector<std::string>, bool>(), "input_names"_a, "vector_target"_a)
      .def_rw("input_names", &ForeignColumns::input_names)
      .def_rw("categoricals", &ForeignColumns::categoricals)
      .def_rw("link", &ForeignColumns::link);
  nb::class_<Float32Tree>(module, "Float32Tree")
      .def(nb::init<std::size_t, Indices, Indices, Indices, Vector, Matrix>(), "input_count"_a,
           "left"_a, "right"_a, "feature"_a, "threshold"_a, "value"_a);
  module.def("import_float32_tree",
             nb::overload_cast<const Float32Tree&, const Preprocessing&>(&import_float32_tree),
             "tree"_a, "preprocessing"_a, ReleaseGil());
  module.def("import_class_probability", &import_class_probability, "classifier"_a, "index"_a);
  module.attr("max_hidden_units") = limits::kHiddenUnits;
  bind_network_builder(module);
}

const Registration kForeign(bind_foreign);

}  // namespace
}  // namespace difftree::python

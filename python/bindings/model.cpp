#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/dataset.hpp"
#include "difftree/domain.hpp"
#include "difftree/outliers.hpp"
#include "fields.hpp"
#include "io/model_file/model_fields.hpp"

namespace difftree::python {
namespace {

// Read-only attributes under the keys of the model file.
template <class Record>
nb::class_<Record> bind_record(nb::module_& module, const char* name) {
  nb::class_<Record> bound(module, name);
  const Record sample{};
  detail::visit_fields(sample, [&]<class T>(const char* key, const T& member) {
    bound.def_prop_ro(key, make_field_accessor(sample, member));
  });
  return bound;
}

// Makes the generated stub declare that the attribute can be None.
template <class Component>
std::optional<const Component*> as_optional(const Component* component) {
  return component != nullptr ? std::optional(component) : std::nullopt;
}

void bind_parts(nb::module_& module) {
  bind_record<Box>(module, "Box");
  bind_record<HalfSpaces>(module, "HalfSpaces");
  bind_record<DataDomain>(module, "DataDomain");
  bind_record<Scaling>(module, "Scaling");
  bind_record<SoftTree>(module, "SoftTree");
  bind_record<AffineTree>(module, "AffineTree");
  bind_record<ReluNetwork::Layer>(module, "Layer");
  bind_record<ReluNetwork>(module, "ReluNetwork")
      .def_prop_ro("is_smoothed", &ReluNetwork::is_smoothed);
  bind_record<SoftHardGap>(module, "SoftHardGap");
  bind_record<HardeningReport>(module, "HardeningReport");
  bind_record<HingeForm>(module, "HingeForm");
  bind_record<Candidate>(module, "Candidate");
  bind_record<ErrorScale>(module, "ErrorScale");
  bind_record<HeldOut>(module, "HeldOut");
  bind_record<Outlier>(module, "Outlier");
  bind_record<FitFindings>(module, "FitFindings");
}

void bind_arguments(nb::module_& module) {
  // The views point into the arrays, which the Dataset therefore keeps alive.
  nb::class_<Dataset>(module, "Dataset")
      .def(nb::init<MatrixView, MatrixView, MatrixView, VectorView, std::vector<std::string>,
                    std::vector<std::string>, bool>(),
           "X"_a.noconvert(), "y"_a.noconvert(), "dydx"_a.noconvert().none(),
           "weights"_a.noconvert().none(), "input_names"_a, "output_names"_a, "vector_target"_a,
           nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(),
           nb::keep_alive<1, 5>())
      .def_rw("exclude_outliers", &Dataset::exclude_outliers)
      .def_rw("keep_rows", &Dataset::keep_rows);
  nb::class_<ColumnBound>(module, "ColumnBound")
      .def(nb::init<Column, double, double>(), "input"_a, "lo"_a, "hi"_a);
  nb::class_<Bounds>(module, "Bounds")
      .def(nb::init<Vector, Vector, std::vector<ColumnBound>>(), "lo"_a, "hi"_a, "columns"_a);
  module.def(
      "set_groups",
      [](Dataset& data,
         const nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>&
             groups) { data.groups = {groups.data(), groups.size()}; },
      "data"_a, "groups"_a.noconvert(), nb::keep_alive<1, 2>());
  nb::enum_<Domain>(module, "Domain")
      .value("automatic", Domain::automatic)
      .value("box", Domain::box)
      .value("data", Domain::data);
  module.def("domain_from_name", &domain_from_name, "name"_a);
}

void bind_model(nb::module_& module) {
  bind_parts(module);
  bind_arguments(module);
  nb::enum_<ModelKind> kinds(module, "ModelKind");
  for (int index = 0; index <= static_cast<int>(ModelKind::tree_ensemble); ++index) {
    const auto kind = static_cast<ModelKind>(index);
    kinds.value(std::string(kind_name(kind)).c_str(), kind);
  }
  bind_record<Model>(module, "Model")
      .def_prop_ro("tree", [](const Model& model) { return as_optional(model.get_tree()); })
      .def_prop_ro("network", [](const Model& model) { return as_optional(model.get_network()); })
      .def_prop_ro("soft_trees",
                   [](const Model& model) {
                     const std::span trees = model.get_soft_trees();
                     return std::vector(trees.begin(), trees.end());
                   })
      .def_prop_ro("disagreement_scale",
                   [](const Model& model) { return model.get_soft_ensemble().disagreement_scale; })
      .def_prop_ro("noise_scales",
                   [](const Model& model) { return model.get_soft_ensemble().noise_scales; })
      .def_prop_ro("affine_outputs",
                   [](const Model& model) { return model.get_soft_ensemble().affine_outputs; })
      .def_prop_ro("input_count", &Model::input_count)
      .def_prop_ro("output_count", &Model::output_count)
      .def_prop_ro("is_crisp", &Model::is_crisp)
      .def("update_settings",
           [](Model& model, const Settings& settings) {
             for (const auto& [name, value] : settings) model.report.settings[name] = value;
           })
      .def("set_label_dtype",
           [](Model& model, std::string dtype) { model.report.label_dtype = std::move(dtype); })
      .def("save", &save_model, "path"_a, ReleaseGil())
      .def("__getstate__", &model_to_json)
      .def("__setstate__",
           [](Model* model, std::string_view text) { new (model) Model(model_from_json(text)); });
  module.def(
      "in_domain",
      [](const Model& model, MatrixView X) {
        auto inside = [&] {
          const nb::gil_scoped_release unlocked;
          return in_domain(model, X);
        }();
        return to_numpy(std::move(inside), {X.rows()});
      },
      "model"_a, "X"_a);
  module.def("describe_outlier", &describe_outlier, "outlier"_a);
  module.def("load_model", &load_model, "path"_a, ReleaseGil());
}

const Registration kModel(bind_model);

}  // namespace
}  // namespace difftree::python

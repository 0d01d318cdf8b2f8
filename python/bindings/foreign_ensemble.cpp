#include "difftree/foreign_ensemble.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/training_rows.hpp"

namespace difftree::python {
namespace {

using NodeIndexArray = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using NodeCodeLists = decltype(ForeignTree::left_codes);

void append_foreign_tree(ForeignEnsemble& ensemble, std::size_t first_output,
                         const NodeIndexArray& left, const NodeIndexArray& right,
                         const NodeIndexArray& columns, Vector thresholds, Matrix values,
                         NodeCodeLists left_codes) {
  const auto copy_indices = [](const NodeIndexArray& array) {
    return std::vector(array.data(), array.data() + array.size());
  };
  ensemble.trees.push_back({first_output, copy_indices(left), copy_indices(right),
                            copy_indices(columns), std::move(thresholds), std::move(values),
                            std::move(left_codes)});
}

void bind_foreign_ensemble(nb::module_& module) {
  nb::enum_<OutputLink>(module, "OutputLink")
      .value("identity", OutputLink::identity)
      .value("exponential", OutputLink::exponential)
      .value("logistic", OutputLink::logistic)
      .value("signed_square", OutputLink::signed_square);
  nb::enum_<Float32Rounding>(module, "Float32Rounding")
      .value("never", Float32Rounding::never)
      .value("after_last_step", Float32Rounding::after_last_step)
      .value("after_every_step", Float32Rounding::after_every_step);
  nb::class_<CodedColumn>(module, "CodedColumn")
      .def_ro("index", &CodedColumn::index)
      .def_ro("labels", &CodedColumn::labels);
  nb::class_<ForeignEnsemble>(module, "ForeignEnsemble")
      .def(
          "__init__",
          [](ForeignEnsemble* ensemble, std::size_t column_count, Float32Rounding rounding,
             Vector base_scores, double tree_weight, OutputLink link) {
            new (ensemble) ForeignEnsemble{.column_count = column_count,
                                           .rounding = rounding,
                                           .base_scores = std::move(base_scores),
                                           .tree_weight = tree_weight,
                                           .link = link};
          },
          "column_count"_a, "rounding"_a, "base_scores"_a, "tree_weight"_a, "link"_a)
      .def_ro("column_count", &ForeignEnsemble::column_count)
      .def_ro("coded_columns", &ForeignEnsemble::coded_columns)
      .def_rw("column_names", &ForeignEnsemble::column_names)
      .def_rw("unassigned_labels", &ForeignEnsemble::unassigned_labels)
      .def("assign_labels", &assign_labels, "column_indices"_a)
      .def("add_known_codes", &add_known_codes, "column_index"_a, "values"_a)
      .def("append_tree", &append_foreign_tree, "first_output"_a, "left"_a, "right"_a, "columns"_a,
           "thresholds"_a, "values"_a, "left_codes"_a);
  nb::class_<SourceColumn>(module, "SourceColumn")
      .def(nb::init<std::size_t, Vector, std::vector<ColumnStep>>(), "input"_a, "level_values"_a,
           "steps"_a);
  nb::class_<Preprocessing>(module, "Preprocessing")
      .def(nb::init<std::vector<std::string>, std::vector<CategoricalInput>,
                    std::vector<SourceColumn>, std::vector<ColumnStep>, std::size_t>(),
           "input_names"_a, "categoricals"_a, "columns"_a, "output_steps"_a, "input_count"_a = 0);
  module.def("read_lightgbm", &read_lightgbm, "text"_a, ReleaseGil());
  module.def(
      "read_xgboost",
      [](const nb::bytes& bytes, bool stops_at_best_iteration) {
        return read_xgboost({bytes.c_str(), bytes.size()}, stops_at_best_iteration);
      },
      "bytes"_a, "stops_at_best_iteration"_a);
  module.def("attach_training_rows", &attach_training_rows, "model"_a, "X"_a, ReleaseGil());
  module.def("read_ensemble_file", &read_ensemble_file, "path"_a, ReleaseGil());
  module.def("import_tree_ensemble", &import_tree_ensemble, "ensemble"_a, "preprocessing"_a,
             ReleaseGil());
}

const Registration kForeignEnsemble(bind_foreign_ensemble);

}  // namespace
}  // namespace difftree::python

#include "difftree/export.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "binding.hpp"
#include "difftree/atomic_file.hpp"
#include "difftree/features.hpp"
#include "difftree/formulation.hpp"
#include "difftree/local_models.hpp"

namespace difftree::python {
namespace {

// Pyomo works on Python floats, so the formulation is converted to tuples and lists.
template <class Range, class Convert>
nb::list to_list(const Range& items, Convert convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

nb::list list_terms(const LinearTerms& terms) {
  nb::list pairs;
  for (std::size_t i = 0; i < terms.variables.size(); ++i) {
    pairs.append(nb::make_tuple(terms.coefficients[i], terms.variables[i]));
  }
  return pairs;
}

const char* get_type_name(VariableType type) {
  if (type == VariableType::continuous) return "continuous";
  return type == VariableType::binary ? "binary" : "integer";
}

std::vector<Formulation::ColumnScale> list_all_columns(const Formulation& formulation) {
  std::vector<Formulation::ColumnScale> columns = formulation.columns;
  if (formulation.failure_column) columns.push_back(*formulation.failure_column);
  return columns;
}

nb::list list_variables(const Formulation& formulation) {
  return to_list(formulation.variables, [](const Formulation::Variable& variable) {
    return nb::make_tuple(role_name(variable.role), variable.label, variable.lo, variable.hi,
                          get_type_name(variable.type));
  });
}

nb::list list_rows(const Formulation& formulation) {
  return to_list(formulation.rows, [](const Formulation::Row& row) {
    return nb::make_tuple(purpose_name(row.purpose), row.leaf, list_terms(row.terms), row.lo,
                          row.hi, row.input);
  });
}

nb::list list_smooth_units(const Formulation& formulation) {
  return to_list(formulation.smooth_units, [](const Formulation::SmoothUnit& unit) {
    return nb::make_tuple(unit.variable, list_terms(unit.terms), unit.constant, unit.band,
                          unit.range);
  });
}

void bind_local_models(nb::module_& module) {
  nb::class_<LocalModel>(module, "LocalModel")
      .def_ro("weight_count", &LocalModel::weight_count)
      .def("list_rows", [](const LocalModel& local) {
        return to_list(local.rows, [](const LocalModel::Row& row) {
          return nb::make_tuple(list_terms(row.terms), row.lo, row.hi);
        });
      });
  nb::class_<Embedding>(module, "Embedding")
      .def(nb::init<Box, std::vector<std::size_t>, Form, Domain, std::optional<std::int64_t>,
                    std::optional<double>>(),
           "columns"_a, "integers"_a, "form"_a, "domain"_a, "segments"_a.none(), "margin"_a.none());
  nb::class_<LocalModelBuilder>(module, "LocalModelBuilder")
      .def(nb::init<const Model&, const Embedding&>(), "model"_a, "embedding"_a)
      .def("sample_hull", &LocalModelBuilder::sample_hull, "box"_a, "centre"_a, "radius"_a,
           "sample_count"_a, "seed"_a)
      .def("find_piece", &LocalModelBuilder::find_piece, "box"_a, "x"_a, "previous"_a.none(),
           "crossing_probability"_a, "seed"_a);
  module.def(
      "make_box", [](Vector lo, Vector hi) { return Box{std::move(lo), std::move(hi)}; }, "lo"_a,
      "hi"_a);
}

void bind_formulation(nb::module_& module) {
  nb::class_<LeafOptions>(module, "LeafOptions")
      .def(nb::init<Bounds, bool, MatrixView, bool, double>(), "bounds"_a, "prune_empty"_a,
           "X"_a.noconvert().none(), "prune_unreached"_a, "tol"_a, nb::keep_alive<1, 4>());
  nb::enum_<Form>(module, "Form")
      .value("automatic", Form::automatic)
      .value("tree", Form::tree)
      .value("disjunction", Form::disjunction)
      .value("pwl", Form::pwl)
      .value("epigraph", Form::epigraph)
      .value("smooth", Form::smooth);
  nb::class_<FormulationOptions>(module, "FormulationOptions")
      .def(
          "__init__",
          [](FormulationOptions* options, Form form, LeafOptions leaves,
             std::optional<std::int64_t> segments, std::optional<double> margin, bool local,
             bool substitutes_inputs, bool substitutes_outputs) {
            new (options)
                FormulationOptions{form,  std::move(leaves),  Domain::automatic,  segments, margin,
                                   local, substitutes_inputs, substitutes_outputs};
          },
          "form"_a, "leaves"_a, "segments"_a.none(), "margin"_a.none(), "local"_a,
          "substitute_extreme_inputs"_a, "substitute_extreme_outputs"_a, nb::keep_alive<1, 3>())
      .def_ro("local", &FormulationOptions::local);
  using ColumnScale = Formulation::ColumnScale;
  nb::class_<ColumnScale>(module, "ColumnScale")
      .def_ro("lo", &ColumnScale::lo)
      .def_ro("hi", &ColumnScale::hi)
      .def_ro("scaled", &ColumnScale::scaled)
      .def_ro("origin", &ColumnScale::origin)
      .def_ro("unit", &ColumnScale::unit)
      .def_ro("is_substituted", &ColumnScale::is_substituted)
      .def("is_below_tolerance", &ColumnScale::is_below_tolerance);
  nb::class_<Formulation>(module, "Formulation")
      .def_ro("form", &Formulation::form)
      .def_ro("columns", &Formulation::columns)
      .def_ro("domain_products", &Formulation::domain_products)
      .def_ro("segments", &Formulation::segments)
      .def_ro("warnings", &Formulation::warnings)
      .def_ro("link", &Formulation::link)
      .def("list_all_columns", &list_all_columns)
      .def("count_binaries", &Formulation::count_binaries)
      .def("count_domain_binaries", &Formulation::count_domain_binaries)
      .def("list_variables", &list_variables)
      .def("list_rows", &list_rows)
      .def("list_smooth_units", &list_smooth_units);
  module.def("select_form_preferring_leaves", &select_form_preferring_leaves, "model"_a);
  module.def(
      "formulate",
      [](const Model& model, const OptimizeOptions& problem, const FormulationOptions& options,
         const Control& control) {
        return formulate(model, parse_problem(model, problem), options, control);
      },
      "model"_a, "problem"_a, "options"_a, "control"_a, ReleaseGil());
  module.def(
      "get_feature_names", [](const Model& model) { return expand_categories(model.inputs).names; },
      "model"_a);
  module.def(
      "resolve_feature_box",
      [](const Model& model, const Bounds& bounds) {
        Box box;
        const OptimizationProblem problem = parse_problem(model, {.bounds = bounds});
        for (const DecisionVariable& variable : problem.variables) {
          box.lo.push_back(variable.lo);
          box.hi.push_back(variable.hi);
        }
        return box;
      },
      "model"_a, "bounds"_a);
  module.def(
      "expand_categories", [](const Model& model) { return expand_categories(model); }, "model"_a);
  nb::class_<PwlError>(module, "PwlError")
      .def_ro("over", &PwlError::over)
      .def_ro("under", &PwlError::under)
      .def_ro("bound", &PwlError::bound);
  module.def("pwl_error_bound", &pwl_error_bound, "model"_a, "segments"_a.none());
}

void bind_export(nb::module_& module) {
  bind_formulation(module);
  bind_local_models(module);
  nb::class_<ProgramOptions>(module, "ProgramOptions")
      .def(nb::init<OptimizeOptions, std::optional<std::int64_t>, std::optional<double>, bool>(),
           "problem"_a, "segments"_a.none(), "margin"_a.none(), "objsense"_a);
  nb::class_<Program::Rescaled>(module, "Rescaled")
      .def_ro("name", &Program::Rescaled::name)
      .def_ro("origin", &Program::Rescaled::origin)
      .def_ro("unit", &Program::Rescaled::unit);
  nb::class_<Program>(module, "Program")
      .def_ro("text", &Program::text)
      .def_ro("input_names", &Program::input_names)
      .def_ro("output_names", &Program::output_names)
      .def_ro("integers", &Program::integers)
      .def_ro("link", &Program::link)
      .def_ro("is_objective_transformed", &Program::is_objective_transformed)
      .def_ro("rescaled", &Program::rescaled)
      .def_ro("objective_factor", &Program::objective_factor)
      .def_ro("objective_offset", &Program::objective_offset)
      .def_ro("binary_count", &Program::binary_count)
      .def_ro("domain_binary_count", &Program::domain_binary_count)
      .def_ro("warnings", &Program::warnings);
  using WriteProgram = Program (*)(const Model&, const ProgramOptions&, const Control&);
  module.def("to_lp", static_cast<WriteProgram>(&to_lp), "model"_a, "options"_a, "control"_a,
             ReleaseGil());
  module.def("to_mps", static_cast<WriteProgram>(&to_mps), "model"_a, "options"_a, "control"_a,
             ReleaseGil());
  module.attr("SPEC_VERSION") = kSpecVersion;
  nb::class_<Spec>(module, "Spec").def_ro("text", &Spec::text).def_ro("warnings", &Spec::warnings);
  module.def("to_spec", &to_spec, "model"_a, "options"_a, "control"_a, ReleaseGil());
  module.def("to_c", &to_c, "model"_a, "name"_a, ReleaseGil());
  module.def(
      "write_onnx",
      [](const std::filesystem::path& path, const Model& model) {
        write_file_atomically(path, to_onnx(model));
      },
      "path"_a, "model"_a, ReleaseGil());
  module.def("model_to_json", &model_to_json, "model"_a);
  module.def("model_from_json", &model_from_json, "text"_a);
  module.def("c_name_for", &c_name_for, "path"_a);
  module.def("write_text", &write_file_atomically, "path"_a, "text"_a, ReleaseGil());
}

const Registration kExport(bind_export);

}  // namespace
}  // namespace difftree::python

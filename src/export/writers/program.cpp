#include "export/writers/program.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "export/formulation/model_components.hpp"
#include "export/formulation/problem_rows.hpp"
#include "export/writers/identifiers.hpp"

namespace difftree {
namespace {

using detail::format_string;
using detail::NamedProgram;
using detail::quote_string;

// Solvers stop at a gap of 1e-4 of the objective's magnitude. An objective whose magnitude exceeds
// its variation by this ratio is shifted, so that the gap stays below 1% of the variation.
constexpr double kMaxObjectiveOffsetRatio = 100;

class ProgramBuilder {
 public:
  ProgramBuilder(const Model& model, Formulation formulation)
      : formulation_(std::move(formulation)) {
    const std::vector<std::string> features = expand_categories(model.inputs).names;
    const bool has_link = (result_.link = formulation_.link) != OutputLink::identity;
    std::vector<std::string> outputs = model.outputs.names;
    for (std::string& output : outputs) output += has_link ? "_score" : "";
    const std::vector<std::string> names = detail::make_solver_names(features, outputs);
    for (const Formulation::Variable& variable : formulation_.variables) {
      const std::size_t index = named_.variables.size();
      const std::string_view role = role_name(variable.role);
      named_.variables.push_back(
          {index < names.size() ? names[index] : format_string("{}.{}", role, variable.label),
           variable.lo, variable.hi,
           variable.lo < variable.hi ? variable.type : VariableType::continuous});
    }
    // Some readers reject a constant in the objective, or a row without terms.
    constant_variable_ = named_.variables.size();
    named_.variables.push_back({"constant.1", 1, 1});
    named_.rows = std::move(formulation_.rows);
    result_.warnings = std::move(formulation_.warnings);
    result_.binary_count = formulation_.count_binaries();
    result_.domain_binary_count = formulation_.count_domain_binaries();
    add_comment(format_string("A surrogate model, written by difftree {}.", version()));
    add_comment(format_string("It has {} binaries, of which {} state the data domain.",
                              result_.binary_count, result_.domain_binary_count));
    if (formulation_.form == Form::epigraph) {
      add_comment(
          "This is the epigraph form: a convex output may exceed the model's value, and a concave "
          "one fall below it, unless it is in the objective or in an active constraint.");
    }
    const std::size_t p = features.size();
    for (std::size_t j = 0; j < p; ++j) {
      if (formulation_.variables[j].type != VariableType::continuous) result_.integers.push_back(j);
      result_.input_names.push_back(name_column(j, "input " + quote_string(features[j])));
    }
    const std::string kind = has_link ? format_string("score, before the {} link, of the output ",
                                                      get_link_name(result_.link))
                                      : "output ";
    for (std::size_t k = 0; k < model.output_count(); ++k) {
      result_.output_names.push_back(
          name_column(p + k, kind + quote_string(model.outputs.names[k])));
    }
    for (std::size_t i = 0; i < formulation_.constraint_texts.size(); ++i) {
      add_comment(format_string("constraint.{} is from {}", i,
                                quote_string(formulation_.constraint_texts[i])));
    }
  }

  void set_objective(bool can_maximize) {
    const auto& [expression, lower_corner_value, variation, maximize, is_transformed] =
        formulation_.objective;
    AffineExpression objective = expression;
    const double factor = detail::compute_scale_factor(variation, 1e-3, 1e9);
    named_.maximize = maximize && can_maximize;
    result_.objective_factor = maximize == named_.maximize ? factor : -factor;
    if (variation > 0 && std::abs(lower_corner_value) > kMaxObjectiveOffsetRatio * variation) {
      result_.objective_offset = lower_corner_value;
    }
    objective.constant -= result_.objective_offset;
    objective.scale(result_.objective_factor);
    if (objective.constant != 0 || objective.term_count() == 0) {
      objective.add_term(constant_variable_, objective.constant);
    }
    named_.objective = std::move(objective.terms);
    result_.is_objective_transformed = is_transformed;
    if (is_transformed) {
      add_warning(
          "the objective in the file omits a link or an outer monotone function, so it has the "
          "same optimal points as the requested one but another value");
    }
    if (maximize != named_.maximize) {
      add_warning(
          "the objective in the file is negated and minimised, since MPS has no portable maximum; "
          "an LP file or the objsense option keeps its sign");
    }
    if (factor != 1 || result_.objective_offset != 0) {
      add_warning(format_string(
          "the objective in the file is {:g} * (the requested objective - {}), so that solvers' "
          "default gaps resolve it; the variables keep their units",
          result_.objective_factor, result_.objective_offset));
    }
  }

  void add_comment(std::string text) { named_.comments.push_back(std::move(text)); }

  Program finish(std::string (*format_program)(const NamedProgram&)) && {
    std::map<Formulation::Purpose, std::size_t> counts;
    for (Formulation::Row& row : named_.rows) {
      named_.row_names.push_back(
          format_string("{}.{}", purpose_name(row.purpose), counts[row.purpose]++));
      if (row.terms.variables.empty()) {
        row = {row.purpose, row.leaf, {{constant_variable_}, {1.0}}, row.lo + 1, row.hi + 1};
      }
    }
    remove_unused_variables();
    result_.text = format_program(named_);
    return std::move(result_);
  }

 private:
  void add_warning(std::string message) {
    add_comment("Note: " + message + ".");
    result_.warnings.push_back(std::move(message));
  }

  // Returns the name of the variable that represents the column, and documents it in a comment.
  std::string name_column(std::size_t index, const std::string& description) {
    const Formulation::ColumnScale& column = formulation_.columns[index];
    const std::string& name = named_.variables[column.is_substituted ? column.scaled : index].name;
    if (!column.is_substituted) {
      add_comment(format_string("{} is the {}", name, description));
      return name;
    }
    const std::string definition =
        format_string("the {} is {} + {} * {}", description, column.origin, column.unit, name);
    add_comment(definition);
    result_.warnings.push_back(definition + " in the file, since some solvers fail on its range");
    result_.rescaled.push_back({name, column.origin, column.unit});
    return name;
  }

  void remove_unused_variables() {
    const auto for_each_reference = [&](auto&& visit) {
      std::ranges::for_each(named_.objective.variables, visit);
      for (Formulation::Row& row : named_.rows) std::ranges::for_each(row.terms.variables, visit);
    };
    std::vector<bool> is_used(named_.variables.size(), false);
    for_each_reference([&](std::size_t variable) { is_used[variable] = true; });
    std::vector<std::size_t> new_indices;
    std::vector<NamedProgram::Variable> used_variables;
    for (std::size_t variable = 0; variable < is_used.size(); ++variable) {
      new_indices.push_back(used_variables.size());
      if (is_used[variable]) used_variables.push_back(std::move(named_.variables[variable]));
    }
    named_.variables = std::move(used_variables);
    for_each_reference([&](std::size_t& variable) { variable = new_indices[variable]; });
  }

  Formulation formulation_;
  NamedProgram named_;
  Program result_;
  std::size_t constant_variable_ = 0;  // Fixed at 1.
};

ProgramBuilder build_program(const Model& model, const OptimizationProblem& problem,
                             const ProgramFormat& format, bool can_maximize,
                             const Control& control) {
  detail::require_crisp(model);
  FormulationOptions options;
  options.segments = format.segments;
  options.margin = format.margin;
  options.substitute_extreme_inputs = options.substitute_extreme_outputs = true;
  ProgramBuilder builder(model, formulate(model, problem, options, control));
  builder.set_objective(can_maximize);
  if (detail::has_bands(model)) {
    const Vector errors = pwl_error_bound(model, format.segments).bound;
    for (std::size_t k = 0; k < errors.size(); ++k) {
      builder.add_comment(format_string("The output {} is within {} of the smooth model's.",
                                        quote_string(model.outputs.names[k]), errors[k]));
    }
  }
  return builder;
}

ProgramFormat get_format(const ProgramOptions& options) {
  return {options.segments, options.margin, options.objsense};
}

}  // namespace

Program to_lp(const Model& model, const OptimizationProblem& problem, const ProgramFormat& format,
              const Control& control) {
  return build_program(model, problem, format, true, control).finish(detail::format_lp);
}

Program to_mps(const Model& model, const OptimizationProblem& problem, const ProgramFormat& format,
               const Control& control) {
  return build_program(model, problem, format, format.objsense, control).finish(detail::format_mps);
}

Program to_lp(const Model& model, const ProgramOptions& options, const Control& control) {
  detail::require_crisp(model);
  return to_lp(model, parse_problem(model, options.problem), get_format(options), control);
}

Program to_mps(const Model& model, const ProgramOptions& options, const Control& control) {
  detail::require_crisp(model);
  return to_mps(model, parse_problem(model, options.problem), get_format(options), control);
}

}  // namespace difftree

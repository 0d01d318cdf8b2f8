// The entry points of the formulation. They reduce a model to a function of features with the
// identity link, and add the problem's rows to the formulation of that function.

#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "export/formulation/epigraph_form.hpp"
#include "export/formulation/formulate.hpp"
#include "export/formulation/term_forms.hpp"
#include "optimization/reformulation.hpp"
#include "problem/integer_variables.hpp"

namespace difftree {

Formulation formulate(const Model& model, const OptimizationProblem& problem,
                      const FormulationOptions& options, const Control& control) {
  const detail::Reformulation reformulation =
      detail::reformulate_problem(model, problem, std::nullopt, control);
  detail::LinearProblem linear = detail::lift_problem(reformulation.model, reformulation.problem);
  detail::require(detail::round_integer_bounds(linear, linear.space.box),
                  "bounds exclude every value of an integer or categorical input");

  Model scores = expand_categories(model);
  scores.inputs.integers = linear.integers;
  scores.outputs.link = OutputLink::identity;
  if (linear.output_count == model.output_count()) scores.failure_log_odds.reset();
  FormulationOptions feature_options = options;
  Matrix feature_rows;
  if (!model.inputs.categoricals.empty() && options.leaves.X.rows() > 0) {
    feature_rows = encode_features(model.inputs, options.leaves.X);
    feature_options.leaves.X = feature_rows;
  }
  if (options.form == Form::automatic && model.report.constraints &&
      linear.objective.term_count() > 0) {
    detail::Monitor monitor(control);
    const Vector curvatures = detail::find_output_curvatures(scores, linear.space.box, monitor);
    if (detail::allows_epigraph(linear, curvatures)) feature_options.form = Form::epigraph;
  }
  Formulation formulation =
      detail::formulate_on_space(scores, linear.space, feature_options, control);
  formulation.link = model.outputs.link;
  detail::add_problem(std::move(linear), formulation);
  if (reformulation.linked_objective) formulation.objective.is_transformed = true;
  return formulation;
}

Formulation formulate(const Model& model, const FormulationOptions& options,
                      const Control& control) {
  const OptimizeOptions problem{.bounds = options.leaves.bounds, .domain = options.domain};
  return formulate(model, parse_problem(model, problem), options, control);
}

}  // namespace difftree

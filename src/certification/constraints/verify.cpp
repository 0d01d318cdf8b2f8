#include "difftree/verify.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "certification/constraints/verifier.hpp"
#include "difftree/labels.hpp"
#include "difftree/predict.hpp"
#include "models/search_space.hpp"

namespace difftree {

std::string_view status_name(VerifyStatus status) {
  if (status == VerifyStatus::holds) return "holds";
  return status == VerifyStatus::violated ? "violated" : "time_limit";
}

Verification verify_constraints(const Model& model, const std::vector<std::string>& constraints,
                                const VerifyOptions& options) {
  using namespace detail;
  if (!model.is_crisp()) {
    throw WrongModelKind(format_string(
        "verify_constraints needs a crisp regression model, not a {}: harden a regression tree "
        "first, or fit with fit_surrogate",
        kind_name(model.kind)));
  }
  const auto& recorded = model.report.constraints;
  require(!constraints.empty() || recorded,
          "constraints is empty, and the model was fitted without any");
  const std::vector<std::string>& texts = constraints.empty() ? recorded->constraints : constraints;
  const Deadline deadline(options.time_limit);
  Monitor monitor(options.control);
  const Model expanded = expand_categories(model);
  const std::vector<ShapeConstraint> parsed = parse_shape_constraints(expanded, texts);
  const ConstraintSpace space =
      make_constraint_space(resolve_box(expanded, expand_bounds(model, options.bounds)),
                            expanded.inputs.indicator_groups);
  Verification result = verify_shape_constraints(expanded, parsed, texts, space, deadline, monitor);
  if (result.status != VerifyStatus::violated) return result;
  result.counterexample = decode_features(model.inputs, result.counterexample);
  const Matrix features = std::exchange(result.points, {});
  for (std::size_t i = 0; i < features.rows(); ++i) {
    result.points.append_row(decode_features(model.inputs, features.row(i)));
  }
  return result;
}

std::string describe(const Model& model, const Verification& verification) {
  using detail::format_string;
  if (verification.status == VerifyStatus::holds) return "holds: proven in the whole box\n";
  const std::string constraint = quote_string(verification.constraint);
  if (verification.status == VerifyStatus::time_limit) {
    return format_string("time_limit: {} is neither proven nor refuted\n", constraint);
  }
  std::string text =
      std::isinf(verification.violation)
          ? format_string("violated: {}, by a jump\n", constraint)
          : format_string("violated: {}, by {:.6g}\n", constraint, verification.violation);
  const Matrix outputs = predict(model, verification.points);
  for (std::size_t i = 0; i < outputs.rows(); ++i) {
    for (std::size_t j = 0; j < model.input_count(); ++j) {
      text += format_string("{} {} = {}", j == 0 ? "  at" : ",", model.inputs.names[j],
                            format_input_value(model.inputs, j, verification.points(i, j)));
    }
    for (std::size_t k = 0; k < outputs.cols(); ++k) {
      text +=
          format_string("{} {} = {}", k == 0 ? ":" : ",", model.outputs.names[k], outputs(i, k));
    }
    text += '\n';
  }
  return text;
}

std::string describe_constraint_cost(const Model& model,
                                     std::span<const std::size_t> line_numbers) {
  using detail::format_string;
  // A model that interpolates its rows has no error to compare with, so the increase must also
  // exceed this fraction of the output's standard deviation.
  constexpr double kMinRelativeIncrease = 0.05;
  constexpr std::size_t kNamedRowCount = 3;
  if (!model.report.constraints) return {};
  const ConstraintReport& report = *model.report.constraints;
  std::string text;
  for (std::size_t k = 0; k < report.rmse.size(); ++k) {
    const double before = report.unconstrained_rmse[k], after = report.rmse[k];
    if (after <= 2 * before + kMinRelativeIncrease * model.outputs.scaling.scale[k]) continue;
    text += format_string("{} {} from {:.3g} to {:.3g}",
                          text.empty() ? "the constraints raise the RMSE of" : ", and of",
                          quote_string(model.outputs.names[k]), before, after);
  }
  if (!text.empty()) {
    text += ", because the rows contradict them or the model is too limited to follow both";
    if (model.report.findings.reached_time_limit) text += " within time_limit";
  }
  for (std::size_t i = 0; !text.empty() && i < std::min(kNamedRowCount, report.worst_rows.size());
       ++i) {
    const RowViolation& worst = report.worst_rows[i];
    const auto row = static_cast<std::size_t>(worst.row);
    text += format_string("; {} {} misses {} by {:.3g}", line_numbers.empty() ? "row" : "line",
                          line_numbers.empty() ? row : line_numbers[row],
                          quote_string(report.constraints.at(worst.constraint)), worst.violation);
  }
  return text;
}

}  // namespace difftree

#include "commands/optimum_output.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "difftree/labels.hpp"
#include "difftree/predict.hpp"
#include "json_labels.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

constexpr int kMinInputDigits = 6;
constexpr int kRoundTripDigits = 17;
// By this fraction of its magnitude plus its spread an output may change when inputs are rounded.
constexpr double kRoundedOutputTolerance = 2e-5;

OrderedJson encode_json_outputs(const Model& model, const Vector& values) {
  OrderedJson object;  // null if there is no point
  for (std::size_t k = 0; k < values.size(); ++k) {
    object[model.outputs.names[k]] = encode_json_number(values[k]);
  }
  return object;
}

Vector round_real_inputs(const Model& model, Vector x, int digit_count) {
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (x[j] == std::floor(x[j]) && std::ranges::binary_search(model.inputs.integers, j)) continue;
    const std::string text = format_string("{:.{}g}", x[j], digit_count);
    std::from_chars(text.data(), text.data() + text.size(), x[j]);
  }
  return x;
}

bool reproduces_outputs(const Model& model, const Vector& x, const Vector& y) {
  const Matrix predicted = predict(model, MatrixView::one_row(x));
  for (std::size_t k = 0; k < y.size(); ++k) {
    const double spread = model.inputs.box ? model.outputs.scaling.scale[k] : 0.0;
    if (std::abs(predicted(0, k) - y[k]) > kRoundedOutputTolerance * (std::abs(y[k]) + spread))
      return false;
  }
  return true;
}

std::string format_active_constraints(std::span<const ActiveConstraint> constraints) {
  if (constraints.empty()) return "";
  std::size_t width = 0;
  for (const ActiveConstraint& constraint : constraints)
    width = std::max(width, constraint.text.size());
  std::string text = "\nactive constraints\n";
  for (const auto& [kind, constraint, price] : constraints) {
    text += std::isnan(price)
                ? format_string("  {}\n", constraint)
                : format_string("  {:<{}}  shadow price {:.4g}\n", constraint, width, price);
  }
  return text;
}

}  // namespace

OrderedJson encode_json_optimum(const Model& model, const Optimum& optimum) {
  OrderedJson result;
  result["status"] = status_name(optimum.status);
  result["objective"] = optimum.x.empty() ? OrderedJson() : encode_json_number(optimum.objective);
  result["bound"] = encode_json_number(optimum.bound);
  result["x"] = nullptr;
  for (std::size_t j = 0; j < optimum.x.size(); ++j) {
    result["x"][model.inputs.names[j]] = encode_json_input(model.inputs, j, optimum.x[j]);
  }
  result["y"] = encode_json_outputs(model, optimum.y);
  result["y_lower"] = encode_json_outputs(model, optimum.y_lower);
  result["y_upper"] = encode_json_outputs(model, optimum.y_upper);
  result["gap"] = optimum.x.empty() ? OrderedJson() : encode_json_number(optimum.gap);
  result["in_domain"] = optimum.in_domain ? OrderedJson(*optimum.in_domain) : OrderedJson();
  result["feasible_outside_domain"] = optimum.feasible_outside_domain;
  result["failure_probability"] =
      optimum.failure_probability ? OrderedJson(*optimum.failure_probability) : OrderedJson();
  result["active_constraints"] = OrderedJson::array();
  for (const auto& [kind, text, price] : optimum.active_constraints) {
    OrderedJson& entry = result["active_constraints"].emplace_back();
    entry["text"] = text;
    entry["kind"] = get_constraint_kind_name(kind);
    entry["shadow_price"] = std::isnan(price) ? OrderedJson() : encode_json_number(price);
  }
  result["conflict"] = optimum.conflict;
  return result;
}

std::vector<std::string> format_optimum_inputs(const Model& model, const Optimum& optimum) {
  int digit_count = kMinInputDigits;
  Vector x = round_real_inputs(model, optimum.x, digit_count);
  while (digit_count < kRoundTripDigits && !reproduces_outputs(model, x, optimum.y)) {
    x = round_real_inputs(model, optimum.x, ++digit_count);
  }
  std::vector<std::string> texts;
  for (std::size_t j = 0; j < x.size(); ++j)
    texts.push_back(format_input_value(model.inputs, j, x[j]));
  return texts;
}

std::string format_conflict(std::span<const std::string> conflict) {
  std::string text = conflict.empty() ? "" : "\nconflicting constraints\n";
  for (const std::string& constraint : conflict) text += format_string("  {}\n", constraint);
  return text;
}

std::string format_optimum(const Model& model, const Optimum& optimum) {
  std::string text = format_string("status     {}\n", status_name(optimum.status));
  if (optimum.status == OptimizeStatus::infeasible) return text + format_conflict(optimum.conflict);
  if (!optimum.x.empty()) text += format_string("objective  {:.6g}\n", optimum.objective);
  text += format_string("bound      {:.6g}\n", optimum.bound);
  if (optimum.x.empty()) return text;
  text += format_string("gap        {:.2g}\n", optimum.gap);
  if (optimum.failure_probability) {
    text += format_string("failure    {:.1f}% probability\n", 100 * *optimum.failure_probability);
  }

  std::size_t width = 0;
  for (const auto* names : {&model.inputs.names, &model.outputs.names}) {
    for (const std::string& name : *names) width = std::max(width, name.size());
  }
  text += "\ninputs\n";
  const std::vector<std::string> inputs = format_optimum_inputs(model, optimum);
  for (std::size_t j = 0; j < inputs.size(); ++j) {
    text += format_string("  {:<{}}  {}\n", model.inputs.names[j], width, inputs[j]);
  }
  text += "\noutputs\n";
  for (std::size_t k = 0; k < optimum.y.size(); ++k) {
    text += format_string("  {:<{}}  {:<12.6g}", model.outputs.names[k], width, optimum.y[k]);
    if (!optimum.y_lower.empty()) {
      text +=
          format_string(" 90% interval {:.6g} to {:.6g}", optimum.y_lower[k], optimum.y_upper[k]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text + format_active_constraints(optimum.active_constraints);
}

}  // namespace difftree::cli

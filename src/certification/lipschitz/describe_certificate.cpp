#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/certify.hpp"
#include "difftree/labels.hpp"

namespace difftree {
namespace {

using detail::format_string;

// Six significant digits, rounded up so that the value remains an upper bound. Relative excesses
// below 1e-13 are round-off.
std::string format_upper_bound(double value) {
  if (!(value > 1e-290 && value < 1e290)) return format_string("{:.6g}", value);
  const double unit = std::pow(10.0, std::floor(std::log10(value)) - 5);
  return format_string("{:.6g}", std::ceil(value / unit * (1 - 1e-13)) * unit);
}

std::string format_point(const Model& model, VectorView x) {
  constexpr std::size_t kMaxShown = 12;
  std::string text;
  for (std::size_t j = 0; j < std::min(x.size(), kMaxShown); ++j) {
    text += format_string("{}{} = {}", j > 0 ? ", " : "", quote_string(model.inputs.names[j]),
                          find_categorical(model.inputs, j) != nullptr
                              ? quote_string(format_input_value(model.inputs, j, x[j]))
                              : format_string("{:.6g}", x[j]));
  }
  return x.size() > kMaxShown ? text + ", ..." : text;
}

std::string_view describe_norm(std::size_t count, Norm norm) {
  if (count == 1) return "";
  return norm == Norm::max ? " each" : norm == Norm::one ? " in total" : " in Euclidean length";
}

std::string describe_output_change(const Model& model, Norm norm, double slope,
                                   double input_error) {
  const std::size_t p = model.input_count(), m = model.output_count();
  return format_string(
      "{} off by at most {:.6g}{}, {} by at most {}{}.\n",
      p == 1                              ? detail::quote_string(model.inputs.names[0]) + " is"
      : model.inputs.categoricals.empty() ? "the inputs are"
                                          : "the levels stay fixed and the numeric inputs are",
      input_error, describe_norm(p, norm),
      m == 1 ? detail::quote_string(model.outputs.names[0]) + " moves" : "the outputs move",
      format_upper_bound(slope * input_error), describe_norm(m, norm));
}

std::string describe_jumps(const Model& model, const Certificate& certificate, double input_error) {
  std::string text = "The model jumps, so its Lipschitz constant is infinite.\n";
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    if (certificate.max_jump[k] == 0) continue;
    text +=
        format_string("{} jumps by {:.6g} at {}.\n", detail::quote_string(model.outputs.names[k]),
                      certificate.max_jump[k], format_point(model, certificate.jump_at.row(k)));
  }
  if (certificate.timed_out)
    text += "The search stopped at the time limit; larger jumps may exist.\n";
  return text + "Where no jump is crossed and " +
         describe_output_change(model, certificate.norm, certificate.slope_between_jumps,
                                input_error);
}

}  // namespace

std::string describe(const Model& model, const Certificate& certificate, double input_error) {
  detail::require_positive("input_error", input_error);
  detail::require(certificate.witness.size() == model.input_count() &&
                      certificate.max_jump.size() == model.output_count(),
                  "certificate does not match the model: its witness or max_jump has another size");
  if (std::isinf(certificate.lipschitz_lower)) {
    return describe_jumps(model, certificate, input_error);
  }
  if (std::isinf(certificate.lipschitz_upper)) {
    return "The time limit was reached before the tree was checked for jumps, so nothing is "
           "certified.\n";
  }
  const Norm norm = certificate.norm;
  std::string text = format_string("The Lipschitz constant in the {}-norm is ",
                                   norm == Norm::max ? "max" : norm_name(norm));
  if (certificate.exact) {
    text += format_string("{:.6g}, the slope at ", certificate.lipschitz_upper);
  } else {
    text +=
        format_string("at most {}, and at least {:.6g}, the slope at ",
                      format_upper_bound(certificate.lipschitz_upper), certificate.lipschitz_lower);
  }
  text += format_point(model, certificate.witness) + ".\nWithin the box, if " +
          describe_output_change(model, norm, certificate.lipschitz_upper, input_error);
  if (certificate.spectral_bound) {
    text += format_string("The product of the layers' norms would give {:.6g}.\n",
                          *certificate.spectral_bound);
  }
  if (certificate.timed_out) text += "The search stopped at the time limit; both bounds hold.\n";
  return text;
}

}  // namespace difftree

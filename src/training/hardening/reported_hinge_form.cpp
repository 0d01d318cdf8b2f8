#include "base/vectors.hpp"
#include "difftree/harden.hpp"
#include "models/conversions.hpp"

namespace difftree {

std::optional<HingeForm> reported_hinge_form(const Model& model) {
  if (!model.report.hinge_form || model.report.standardize) return model.report.hinge_form;
  HingeForm form = *model.report.hinge_form;
  for (std::size_t level = 0; level < form.b.size(); ++level) {
    form.b[level] += detail::unstandardize_form(form.W.row(level), model.inputs.scaling);
  }
  Matrix by_output = MatrixView(form.coef).transposed().copy();
  for (std::size_t c = 0; c < form.outputs.size(); ++c) {
    const auto k = static_cast<std::size_t>(form.outputs[c]);
    const VectorSpan coef = by_output.row(c);
    coef[0] +=
        detail::unstandardize_form(coef.subspan(1, model.input_count()), model.inputs.scaling);
    detail::scale(coef, model.outputs.scaling.scale[k]);
    coef[0] += model.outputs.scaling.mean[k];
  }
  form.coef = MatrixView(by_output).transposed().copy();
  return form;
}

}  // namespace difftree

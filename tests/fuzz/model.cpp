// Any text is refused with InvalidInput, or gives a model that can be used and saved again.

#include <cstdint>
#include <cstdlib>

#include "difftree/difftree.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  using namespace difftree;
  const Model model = model_from_json({reinterpret_cast<const char*>(bytes), size});
  const std::string text = model_to_json(model);
  if (model_to_json(model_from_json(text)) != text) std::abort();
  const Matrix X(3, model.input_count(), 0.25);
  predict(model, X);
  if (model.inputs.box) in_domain(model, X);
  predict_jacobian(model, X);
  predict_interval(model, X);
  optimize(model, {.maximize = 0, .time_limit = 0.01});
  certify(model, {.time_limit = 0.01});
  return 0;
} catch (const difftree::InvalidInput&) {
  return 0;
}

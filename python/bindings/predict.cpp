#include <memory>

#include "difftree/failures.hpp"
#include "prediction.hpp"

namespace difftree::python {
namespace {

// Not zeroed, so that the threads which fill it also share the cost of mapping its pages.
struct UninitializedBuffer {
  std::unique_ptr<double[]> values;
  double* data() const { return values.get(); }
};

auto predict_array(const Model& model, MatrixView X, std::optional<bool> hard, int threads) {
  const std::size_t size = X.rows() * model.output_count();
  UninitializedBuffer mean{std::make_unique_for_overwrite<double[]>(size)};
  {
    const nb::gil_scoped_release released;
    predict_into(model, X, {mean.data(), size}, make_predict_options(hard, threads));
  }
  return to_numpy(std::move(mean), {X.rows(), model.output_count()});
}

auto apply_array(const Model& model, MatrixView X, int threads) {
  std::vector<std::int64_t> ids;
  {
    const nb::gil_scoped_release released;
    ids = apply(model, X, threads);
  }
  if (const auto* ensemble = std::get_if<TreeEnsemble>(&model.function)) {
    return to_numpy(std::move(ids), {X.rows(), ensemble->trees.size()});
  }
  if (model.kind == ModelKind::forest || model.kind == ModelKind::forest_classifier) {
    return to_numpy(std::move(ids), {X.rows(), model.get_soft_trees().size()});
  }
  return to_numpy(std::move(ids), {X.rows()});
}

void bind_predict(nb::module_& module) {
  module.def("predict", &predict_array, "model"_a, "X"_a, "hard"_a.none(), "threads"_a);
  module.def(
      "predict_jacobian",
      [](const Model& model, MatrixView X, std::optional<bool> hard, int threads) {
        return predict_jacobian(model, X, make_predict_options(hard, threads));
      },
      "model"_a, "X"_a, "hard"_a.none(), "threads"_a, ReleaseGil());
  module.def(
      "predict_failure",
      [](const Model& model, MatrixView X, int threads) {
        return predict_failure(model, X, make_predict_options(std::nullopt, threads));
      },
      "model"_a, "X"_a, "threads"_a, ReleaseGil());
  module.def("apply", &apply_array, "model"_a, "X"_a, "threads"_a);
}

const Registration kPredict(bind_predict);

}  // namespace
}  // namespace difftree::python

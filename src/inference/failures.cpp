#include "difftree/failures.hpp"

#include "base/text.hpp"
#include "inference/crisp_block.hpp"
#include "models/output_link.hpp"

namespace difftree {

Vector predict_failure(const Model& model, MatrixView X, const PredictOptions& options) {
  using namespace detail;
  Vector probabilities(X.rows());
  const auto make_task = [&]() -> BlockTask {
    if (!model.failure_log_odds) return [](const RowBlock&) {};
    return [&probabilities,
            network = NetworkBlock(*model.failure_log_odds)](const RowBlock& block) mutable {
      const RowBlockVector& log_odds = *network.evaluate(block.x);
      for (std::size_t r = 0; r < block.count; ++r) {
        probabilities[block.first + r] = apply_link(OutputLink::logistic, log_odds.at[r]);
      }
    };
  };
  for_each_block(model, X, options, 64 + 16 * model.inputs.feature_count(), make_task);
  return probabilities;
}

Model make_failure_model(const Model& model) {
  detail::require(model.failure_log_odds.has_value(), "the model was fitted to no failed runs");
  return {.kind = ModelKind::network,
          .inputs = model.inputs,
          .outputs = {.names = {"probability of failure"},
                      .scaling = {{0.0}, {1.0}},
                      .link = OutputLink::logistic},
          .function = *model.failure_log_odds};
}

}  // namespace difftree

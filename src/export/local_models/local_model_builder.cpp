#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "export/formulation/formulate.hpp"
#include "export/local_models/local_model_state.hpp"
#include "geometry/leaf_selection.hpp"
#include "models/piecewise_linear.hpp"

namespace difftree {
namespace {

ModelFunction select_embedded_function(const Model& model, const Embedding& embedding) {
  if (std::holds_alternative<TreeEnsemble>(model.function)) return model.function;
  if (embedding.form == Form::tree || embedding.form == Form::disjunction) {
    return CrispTree{detail::get_crisp_tree(model, "a local model"), {}};
  }
  const ReluNetwork& network = detail::require_complete_network(model, "a local model");
  return network.is_smoothed()
             ? detail::make_piecewise_linear(network, embedding.segments.value_or(0))
             : network;
}

}  // namespace

void LocalModelBuilder::State::check_point(const Box& box, VectorView x) const {
  for (const VectorView values : {VectorView(box.lo), VectorView(box.hi), x}) {
    detail::require(values.size() == feature_count(),
                    "a point or a side of the box has {} values, but the model has {} features",
                    values.size(), feature_count());
    detail::require_finite("a point or a side of the box", MatrixView::one_row(values));
  }
  for (std::size_t j = 0; j < x.size(); ++j) {
    detail::require(box.lo[j] <= box.hi[j], "the box of feature {} has lo > hi: ({}, {})", j,
                    box.lo[j], box.hi[j]);
  }
}

LocalModelBuilder::LocalModelBuilder(const Model& model, const Embedding& embedding) {
  const Model expanded = expand_categories(model);
  const std::size_t p = expanded.input_count(), column_count = embedding.columns.lo.size();
  const bool has_failure_column =
      column_count == p + model.output_count() + 1 && model.failure_log_odds;
  detail::require((column_count == p + model.output_count() || has_failure_column) &&
                      embedding.columns.hi.size() == column_count,
                  "the embedding has {} columns, but the model has {} features and {} outputs",
                  column_count, p, model.output_count());
  Bounds bounds;
  for (std::size_t j = 0; j < p; ++j) {
    bounds.columns.push_back(
        {static_cast<std::int64_t>(j), embedding.columns.lo[j], embedding.columns.hi[j]});
  }
  State state{select_embedded_function(expanded, embedding),
              has_failure_column ? model.failure_log_odds : std::nullopt,
              detail::resolve_space(expanded, bounds, embedding.domain),
              expanded.inputs.indicator_groups,
              std::vector<bool>(p),
              embedding.columns,
              embedding.margin.value_or(0.0)};
  if (state.space.regions.empty()) state.space.regions.emplace_back();
  for (const std::size_t j : embedding.integers) {
    detail::require(j < p, "the integer feature {} must be below {}", j, p);
    state.is_integer[j] = true;
  }
  state_ = std::make_shared<const State>(std::move(state));
}

}  // namespace difftree

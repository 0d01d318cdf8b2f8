#include "training/model_selection/model_candidate.hpp"

#include <algorithm>

#include "models/affine_tree.hpp"
#include "models/relu_network.hpp"
#include "training/network/active_subspace.hpp"

namespace difftree::detail {

FittedFunction fit_candidate(const CandidateSpec& candidate, const ScaledRows& rows, bool quick,
                             Monitor& monitor) {
  if (const auto* given = std::get_if<CrispTreeOptions>(&candidate.options)) {
    CrispTreeOptions options = *given;
    if (quick) {
      options.effort /= 8;
      // A tree wins only on a function that a smooth teacher fits badly.
      options.distillation.enabled = false;
    }
    return fit_crisp_tree(rows, options, monitor);
  }
  NetFitOptions options = std::get<NetFitOptions>(candidate.options);
  if (quick) {
    options.search_work = 0.0;
    options.growth.max_failed_unit_count /= 2;
  }
  if (!candidate.subspace.empty())
    return fit_projected_net(rows, candidate.subspace, options, monitor);
  return fit_net(rows, options, monitor);
}

bool has_thorough_fit(const CandidateSpec& candidate, const ScaledRows& rows) {
  const auto* options = std::get_if<NetFitOptions>(&candidate.options);
  return options == nullptr ||
         (!options->growth.widths.empty() && !uses_adam(*options, rows.X.cols(), rows.y.cols()));
}

FittedFunction polish_candidate(const CandidateSpec& candidate, const FittedFunction& fitted,
                                const ScaledRows& rows, Monitor& monitor) {
  if (const auto* tree = std::get_if<AffineTree>(&fitted)) {
    return polish_crisp_tree(*tree, rows, std::get<CrispTreeOptions>(candidate.options), monitor);
  }
  const Net& net = std::get<Net>(fitted);
  const auto& options = std::get<NetFitOptions>(candidate.options);
  return candidate.subspace.empty()
             ? polish_net(net, rows, options, monitor)
             : polish_projected_net(net, candidate.subspace.rows(), rows, options, monitor);
}

Matrix predict_function(const FittedFunction& fitted, const Matrix& X) {
  if (const auto* tree = std::get_if<AffineTree>(&fitted)) {
    Matrix values(X.rows(), tree->output_count());
    for (std::size_t i = 0; i < X.rows(); ++i) {
      const std::size_t leaf = route(*tree, X.row(i));
      for (std::size_t k = 0; k < values.cols(); ++k)
        values(i, k) = evaluate_leaf(*tree, leaf, k, X.row(i));
    }
    return values;
  }
  const ReluNetwork network = std::get<Net>(fitted).to_network();
  NetworkEvaluator evaluator(network);
  Matrix values;
  for (std::size_t i = 0; i < X.rows(); ++i) values.append_row(evaluator.evaluate(X.row(i)));
  return values;
}

std::size_t count_function_binaries(const FittedFunction& fitted) {
  const auto* tree = std::get_if<AffineTree>(&fitted);
  return tree != nullptr ? tree->leaf_count() : std::get<Net>(fitted).hidden_unit_count();
}

}  // namespace difftree::detail

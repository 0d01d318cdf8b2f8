#include "difftree/soft_parameters.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "models/conversions.hpp"

namespace difftree {
namespace {

constexpr double kDiagonalOffset = 0.05;

void convert_to_user_units(SoftTree& tree, const Scaling& inputs, const Scaling& outputs) {
  for (std::size_t node = 0; node < tree.split_count(); ++node) {
    tree.b[node] += detail::unstandardize_form(tree.W.row(node), inputs);
  }
  for (std::size_t row = 0; row < tree.leaf_slope.rows(); ++row) {
    const std::size_t k = row % tree.leaf_mean.cols();
    double& mean = tree.leaf_mean.values()[row];
    mean += detail::unstandardize_form(tree.leaf_slope.row(row), inputs);
    mean = outputs.mean[k] + outputs.scale[k] * mean;
    detail::scale(tree.leaf_slope.row(row), outputs.scale[k]);
    detail::scale(tree.leaf_cholesky.row(row), outputs.scale[k]);
  }
}

Matrix compute_raw_cholesky(SoftTree& tree) {
  Matrix& factors = tree.leaf_cholesky;
  const std::size_t m = factors.cols();
  double min_diagonal = detail::kInfinity;
  for (std::size_t row = 0; row < factors.rows(); ++row) {
    min_diagonal = std::min(min_diagonal, factors(row, row % m));
  }
  const double growth = std::max(1.0, 1.2 * kDiagonalOffset / min_diagonal);
  detail::scale(factors.values(), growth);
  tree.log_alpha -= 2 * std::log(growth);
  Matrix raw = factors;
  for (std::size_t row = 0; row < raw.rows(); ++row) {
    const double softplus = raw(row, row % m) - kDiagonalOffset;
    raw(row, row % m) = softplus + std::log(-std::expm1(-softplus));
  }
  return raw;
}

}  // namespace

SoftParameters soft_parameters(const Model& model, std::size_t member) {
  if (model.get_soft_trees().empty()) throw WrongModelKind("this model has no soft tree");
  detail::require(member < model.get_soft_trees().size(),
                  "member is {}, but the model has {} trees", member,
                  model.get_soft_trees().size());
  SoftParameters parameters{model.get_soft_trees()[member], {}};
  const Vector& noise_scales = model.get_soft_ensemble().noise_scales;
  const VectorSpan factors = parameters.tree.leaf_cholesky.values();
  for (std::size_t i = 0; i < factors.size() && !noise_scales.empty(); ++i) {
    factors[i] *= noise_scales[i % noise_scales.size()];
  }
  if (!model.report.standardize) {
    convert_to_user_units(parameters.tree, model.inputs.scaling, model.outputs.scaling);
  }
  if (!model.is_classifier()) parameters.leaf_cholesky_raw = compute_raw_cholesky(parameters.tree);
  return parameters;
}

}  // namespace difftree

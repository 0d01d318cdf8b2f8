// Checks that a Model is well formed, so that nothing downstream needs to.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "difftree/model.hpp"
#include "models/tree_ensemble.hpp"

namespace difftree {
namespace {

using detail::require;

void check_size(std::string_view name, std::size_t size, std::size_t expected) {
  require(size == expected, "{} has {} entries, not {}", name, size, expected);
}

void check_vector(std::string_view name, VectorView values, std::size_t size) {
  check_size(name, values.size(), size);
  detail::require_finite(name, MatrixView::one_row(values));
}

void check_matrix(std::string_view name, const Matrix& values, std::size_t rows, std::size_t cols) {
  require(values.rows() == rows && (rows == 0 || values.cols() == cols),
          "{} has shape ({}, {}), not ({}, {})", name, values.rows(), values.cols(), rows, cols);
  detail::require_finite(name, values);
}

void check_scaling(std::string_view name, const Scaling& scaling, std::size_t size) {
  check_vector(name, scaling.mean, size);
  check_size(name, scaling.scale.size(), size);
  for (const double scale : scaling.scale) detail::require_positive(name, scale);
}

void check_error_scale(const ErrorScale& scale, std::size_t p, std::size_t m) {
  // Each call of predict_interval factorizes a square matrix of this order.
  constexpr std::int64_t kMaxCenterCount = 1'000;
  const std::size_t center_count = scale.noise_variances.size();
  detail::require_between("the length of error_scale.noise_variances",
                          static_cast<std::int64_t>(center_count), 0, kMaxCenterCount);
  check_vector("error_scale.inverse_length_scales", scale.inverse_length_scales, p);
  check_matrix("error_scale.centers", scale.centers, center_count, p);
  for (const double variance : scale.noise_variances) {
    detail::require_positive("error_scale.noise_variances", variance);
  }
  detail::require_non_negative("error_scale.variance_threshold", scale.variance_threshold);
  check_size("error_scale.variance_gains", scale.variance_gains.size(), m);
  for (const double gain : scale.variance_gains) {
    detail::require_non_negative("error_scale.variance_gains", gain);
  }
  check_vector("error_scale.magnitude_gains", scale.magnitude_gains, m);
  const std::size_t reference_count = scale.reference_gains.empty() ? 0 : m;
  check_matrix("error_scale.reference_weights", scale.reference_weights, reference_count,
               center_count + 1);
  check_vector("error_scale.reference_thresholds", scale.reference_thresholds, reference_count);
  check_size("error_scale.reference_gains", scale.reference_gains.size(), reference_count);
  for (const double gain : scale.reference_gains) {
    detail::require_non_negative("error_scale.reference_gains", gain);
  }
}

void check_box(std::string_view name, const Box& box, std::size_t p) {
  check_vector(name, box.lo, p);
  check_vector(name, box.hi, p);
  for (std::size_t j = 0; j < p; ++j) require(box.lo[j] <= box.hi[j], "{} has lo > hi", name);
}

void check_output_list(std::string_view name, const std::vector<std::int64_t>& outputs,
                       std::size_t m) {
  std::int64_t previous = -1;
  for (const std::int64_t output : outputs) {
    detail::require_between(name, output, previous + 1, static_cast<std::int64_t>(m) - 1);
    previous = output;
  }
}

void check_soft_tree(const SoftTree& tree, std::size_t p, std::size_t m, std::size_t classes) {
  detail::require_between("depth", tree.depth, 0, limits::kSoftDepth);
  const std::size_t leaves = tree.leaf_count(), gaussians = classes == 0 ? leaves : 0;
  check_matrix("W", tree.W, leaves - 1, p);
  check_vector("b", tree.b, leaves - 1);
  check_vector("log_gamma", tree.log_gamma, static_cast<std::size_t>(tree.depth));
  check_matrix("leaf_logits", tree.leaf_logits, leaves - gaussians, classes);
  check_matrix("leaf_mean", tree.leaf_mean, gaussians, m);
  check_matrix("leaf_slope", tree.leaf_slope, gaussians * m, p);
  check_matrix("leaf_cholesky", tree.leaf_cholesky, gaussians * m, m);
  require(std::isfinite(tree.log_alpha), "log_alpha is not finite");
  for (std::size_t row = 0; row < gaussians * m; ++row) {
    detail::require_positive("the diagonal of leaf_cholesky", tree.leaf_cholesky(row, row % m));
  }
}

// Every split but the root, and every leaf, must be the child of exactly one earlier split.
void check_tree_links(const AffineTree& tree) {
  const std::size_t splits = tree.split_count();
  std::vector<std::size_t> depth(2 * splits + 1, 0);  // Splits, then leaves; 0 until reached.
  for (std::size_t s = 0; s < splits; ++s) {
    for (const AffineTree::Link link : {tree.left[s], tree.right[s]}) {
      const std::size_t child = AffineTree::is_leaf(link) ? splits + AffineTree::leaf_of(link)
                                                          : static_cast<std::size_t>(link);
      require(child > s && child < (AffineTree::is_leaf(link) ? depth.size() : splits) &&
                  depth[child] == 0,
              "the children of split {} do not form a tree", s);
      depth[child] = depth[s] + 1;
      require(depth[child] <= limits::kCrispDepth, "the tree is deeper than the limit of {}",
              limits::kCrispDepth);
    }
  }
}

void check_affine_tree(const AffineTree& tree, std::size_t p, std::size_t m) {
  const std::size_t splits = tree.split_count(), leaves = splits + 1;
  check_matrix("normals", tree.normals, splits, p);
  check_vector("thresholds", tree.thresholds, splits);
  check_size("left", tree.left.size(), splits);
  check_size("right", tree.right.size(), splits);
  check_size("split_ids", tree.split_ids.size(), splits);
  check_matrix("slopes", tree.slopes, leaves * m, p);
  check_matrix("intercepts", tree.intercepts, leaves, m);
  if (!tree.covariances.empty()) check_matrix("covariances", tree.covariances, leaves * m, m);
  check_size("leaf_ids", tree.leaf_ids.size(), leaves);
  if (!tree.leaf_rows.empty()) check_size("leaf_rows", tree.leaf_rows.size(), leaves);
  check_tree_links(tree);
}

void check_network(const ReluNetwork& network, std::size_t p, std::size_t m) {
  check_size("the network's input", network.input_count, p);
  check_size("the network's output", network.output_count(), m);
  require(network.hidden_units() <= limits::kHiddenUnits,
          "the network has {} hidden units; the limit is {}", network.hidden_units(),
          limits::kHiddenUnits);
  std::size_t values = p;
  std::vector<std::size_t> layer_starts{0};
  const auto check_layer = [&](const ReluNetwork::Layer& layer) {
    require(layer.units() > 0, "a layer has no units");
    require(std::ranges::binary_search(layer_starts, layer.first_source),
            "first_source {} is not the start of an earlier layer", layer.first_source);
    check_matrix("weights", layer.weights, layer.units(), values - layer.first_source);
    check_vector("bias", layer.bias, layer.units());
    if (!layer.bands.empty()) check_size("bands", layer.bands.size(), layer.units());
    for (const double band : layer.bands) detail::require_non_negative("bands", band);
    layer_starts.push_back(values);
    values += layer.units();
  };
  for (const ReluNetwork::Layer& layer : network.hidden) check_layer(layer);
  check_layer(network.output);
}

void check_half_spaces(std::string_view name, const HalfSpaces& half_spaces, std::size_t p) {
  check_matrix(name, half_spaces.G, half_spaces.h.size(), p);
  check_vector(name, half_spaces.h, half_spaces.h.size());
}

bool does_function_match_kind(const Model& model) {
  using enum ModelKind;
  const ModelKind kind = model.kind;
  if (model.is_classifier() != (kind == classifier || kind == forest_classifier)) return false;
  return std::visit(
      Overloaded{[&](const SoftEnsemble& soft) {
                   if (!model.inputs.box) return false;
                   if (kind == forest || kind == forest_classifier) return !soft.trees.empty();
                   return (kind == soft_tree || kind == classifier) && soft.trees.size() == 1;
                 },
                 [&](const CrispTree&) {
                   return kind == affine_tree || kind == cart ||
                          (kind == smoother && model.input_count() == 1);
                 },
                 [&](const ReluNetwork&) { return kind == hinge || kind == network; },
                 [&](const HardenedTree& tree) {
                   return kind == soft_tree && model.inputs.box && tree.soft.trees.size() == 1;
                 },
                 [&](const TreeEnsemble&) { return kind == tree_ensemble; }},
      model.function);
}

void check_function(const SoftEnsemble& soft, const Model& model) {
  require(model.inputs.categoricals.empty(), "a model with soft trees cannot have categoricals");
  const std::size_t m = model.output_count();
  for (const SoftTree& tree : soft.trees) {
    check_soft_tree(tree, model.inputs.feature_count(), m, model.outputs.classes.size());
    require(tree.depth == soft.trees.front().depth, "the soft trees differ in depth");
  }
  if (!model.is_classifier()) check_size("affine_outputs", soft.affine_outputs.size(), m);
  const double factor = soft.disagreement_scale;
  require(factor > 0 && factor <= 1, "disagreement_scale must be in (0, 1], not {}", factor);
  if (!soft.noise_scales.empty()) check_size("noise_scales", soft.noise_scales.size(), m);
  for (const double scale : soft.noise_scales) detail::require_positive("noise_scales", scale);
}

void check_function(const CrispTree& crisp, const Model& model) {
  const std::size_t p = model.inputs.feature_count(), m = model.output_count();
  check_affine_tree(crisp.tree, p, m);
  if (!crisp.continuity.by_construction.empty()) {
    check_size("continuity.by_construction", crisp.continuity.by_construction.size(), m);
  }
  if (crisp.continuity.box) check_box("continuity.box", *crisp.continuity.box, p);
}

void check_function(const ReluNetwork& network, const Model& model) {
  check_network(network, model.inputs.feature_count(), model.output_count());
}

void check_function(const HardenedTree& tree, const Model& model) {
  check_function(tree.soft, model);
  check_function(tree.crisp, model);
  const auto max_leaf_id = static_cast<std::int64_t>(tree.soft.trees.front().split_count());
  for (const std::int64_t id : tree.crisp.tree.leaf_ids) {
    detail::require_between("leaf_ids", id, 0, max_leaf_id);
  }
  if (!tree.hinges) return;
  check_output_list("network_outputs", tree.hinges->outputs, model.output_count());
  check_network(tree.hinges->network, model.inputs.feature_count(), tree.hinges->outputs.size());
}

void check_function(const TreeEnsemble& ensemble, const Model& model) {
  detail::check_tree_ensemble(ensemble, model.inputs, model.output_count());
}

void check_input_types(const InputSchema& inputs) {
  const auto check_index = [&](std::string_view name, std::size_t index, std::size_t& first) {
    require(index >= first && index < inputs.names.size(), "{} has the invalid index {}", name,
            index);
    first = index + 1;
  };
  std::size_t first = 0;
  for (const CategoricalInput& input : inputs.categoricals) {
    check_index("categoricals", input.index, first);
    detail::require_between("the number of levels", std::ssize(input.levels), 1, limits::kLevels);
    std::vector<std::string> labels;
    for (const Label& level : input.levels) labels.push_back(format_label(level));
    if (const auto label = detail::find_repeated_name(labels)) {
      detail::throw_invalid_input("the input {} has the level {} twice",
                                  quote_string(inputs.names[input.index]), quote_string(*label));
    }
  }
  first = 0;
  for (const std::size_t index : inputs.integers) {
    check_index("integers", index, first);
    require(find_categorical(inputs, index) == nullptr,
            "the input {} is both integer and categorical", quote_string(inputs.names[index]));
  }
}

void check_reports(const Model& model) {
  const std::size_t p = model.inputs.feature_count(), m = model.output_count();
  if (const auto& form = model.report.hinge_form) {
    const std::size_t hinges = form->b.size(), k = form->outputs.size();
    check_output_list("hinge_form.outputs", form->outputs, m);
    check_matrix("hinge_form.W", form->W, hinges, p);
    check_matrix("hinge_form.coef", form->coef, 1 + p + hinges, k);
    if (!form->eps.empty()) check_matrix("hinge_form.eps", form->eps, hinges, k);
  }
  if (const auto& report = model.report.hardening) {
    check_output_list("hardening_report.continuous", report->continuous, m);
    check_size("max_boundary_jump", report->max_boundary_jump.size(), m);
    check_size("max_gradient_jump", report->max_gradient_jump.size(), m);
  }
  const FitFindings& findings = model.report.findings;
  for (const std::int64_t index : findings.log_outputs) {
    detail::require_between("findings.log_outputs", index, 0, std::ssize(model.outputs.names) - 1);
  }
  if (!findings.smoother_weights.empty()) {
    check_size("findings.weight", findings.smoother_weights.size(), m);
  }
  if (const auto& held_out = model.report.held_out) {
    check_vector("held_out.rmse", held_out->rmse, m);
    const Matrix& errors = held_out->absolute_errors;
    if (errors.rows() > 0) check_matrix("held_out.absolute_errors", errors, m, errors.cols());
    require(held_out->rows >= static_cast<std::int64_t>(errors.cols()),
            "held_out.rows is too small");
    if (held_out->error_scale)
      check_error_scale(*held_out->error_scale, model.inputs.feature_count(), m);
  }
}

}  // namespace

std::string_view kind_name(ModelKind kind) {
  constexpr std::array<std::string_view, 10> kNames{
      "soft_tree", "forest",   "classifier", "forest_classifier", "affine_tree",
      "cart",      "smoother", "hinge",      "network",           "tree_ensemble"};
  return kNames[static_cast<std::size_t>(kind)];
}

std::string_view get_link_name(OutputLink link) {
  constexpr std::array<std::string_view, 4> kNames{"identity", "exponential", "logistic",
                                                   "signed_square"};
  return kNames[static_cast<std::size_t>(link)];
}

void check_model(const Model& model) {
  const std::size_t p = model.input_count(), m = model.output_count();
  detail::require_between("the number of inputs", std::ssize(model.inputs.names), 1,
                          limits::kInputs);
  detail::require_between(
      "the number of outputs", std::ssize(model.outputs.names), 1,
      model.outputs.vector_target || model.is_classifier() ? 1 : limits::kOutputs);
  for (const auto* names : {&model.inputs.names, &model.outputs.names}) {
    if (const auto name = detail::find_repeated_name(*names)) {
      detail::throw_invalid_input("the column name {} is used twice", detail::quote_string(*name));
    }
  }
  require(does_function_match_kind(model), "the model's parts do not match its kind, '{}'",
          kind_name(model.kind));
  check_scaling("input_scaling", model.inputs.scaling, p);
  check_scaling("output_scaling", model.outputs.scaling, m);
  if (model.inputs.box) check_box("box", *model.inputs.box, p);
  check_input_types(model.inputs);
  const std::size_t feature_count = model.inputs.feature_count();
  if (model.failure_log_odds) check_network(*model.failure_log_odds, feature_count, 1);
  check_half_spaces("domain", model.inputs.domain.cuts, feature_count);
  for (const HalfSpaces& region : model.inputs.domain.regions) {
    check_half_spaces("domain.regions", region, feature_count);
  }
  std::visit([&](const auto& function) { check_function(function, model); }, model.function);
  check_reports(model);
}

}  // namespace difftree

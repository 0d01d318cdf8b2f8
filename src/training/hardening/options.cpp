#include "training/hardening/options.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "models/search_space.hpp"
#include "training/data/settings.hpp"
#include "training/soft_tree/options.hpp"

namespace difftree::detail::hardening {
namespace {

std::vector<std::int64_t> resolve_continuous_outputs(const HardenOptions& options,
                                                     const Model& model) {
  std::vector<bool> is_continuous(model.output_count(), false);
  if (const auto* listed = std::get_if<std::vector<Column>>(&options.continuous)) {
    for (const Column& column : *listed) {
      const auto* index = std::get_if<std::int64_t>(&column);
      if (index != nullptr && (*index < 0 || *index >= std::ssize(is_continuous))) {
        throw_invalid_input("continuous: {} is not an affine output; the outputs are 0 to {}",
                            *index, is_continuous.size() - 1);
      }
      const std::size_t k = resolve_column(model.outputs.names, column, "continuous");
      require(model.get_soft_ensemble().affine_outputs[k],
              "continuous: {} has constant leaves, and only an affine output can be continuous",
              quote_string(model.outputs.names[k]));
      is_continuous[k] = true;
    }
  } else if (std::get<bool>(options.continuous)) {
    is_continuous = model.get_soft_ensemble().affine_outputs;
    require(std::ranges::count(is_continuous, true) > 0,
            "continuous=True needs an affine output; use leaf_type='affine'");
  }
  std::vector<std::int64_t> outputs;
  for (std::size_t k = 0; k < is_continuous.size(); ++k) {
    if (is_continuous[k]) outputs.push_back(static_cast<std::int64_t>(k));
  }
  return outputs;
}

}  // namespace

std::vector<std::int64_t> check_hardening_options(const HardenOptions& options, const Model& model,
                                                  bool tied) {
  check_smoothness(options, tied);
  require_gamma("gamma_hard", options.gamma_hard);
  require_between("n_hard_epochs", options.n_hard_epochs, 0, kMaxSteps);
  require_between("refine_splits", options.refine_splits, 0, kMaxSteps);
  require_non_negative("hard_ridge", options.hard_ridge);
  require_non_negative("hinge_ridge", options.hinge_ridge.value_or(0.0));
  require_non_negative("continuity_weight", options.continuity_weight.value_or(0.0));
  const auto [lo, hi] = options.band_bounds;
  require(lo > 0 && lo <= hi && std::isfinite(hi),
          "band_bounds must be finite with 0 < lo <= hi, not ({}, {})", lo, hi);
  resolve_box(model, options.bounds);
  return resolve_continuous_outputs(options, model);
}

SoftTreeOptions resolve_training_options(const HardenOptions& options, const Model& model) {
  SoftTreeOptions training = options.training.value_or(read_options<SoftTreeOptions>(model));
  training.depth = model.get_soft_trees().front().depth;
  training.tied_splits = model.get_soft_trees().front().tied;
  training.constant_outputs.clear();
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    if (!model.get_soft_ensemble().affine_outputs[k])
      training.constant_outputs.emplace_back(std::int64_t(k));
  }
  const bool affine = training.constant_outputs.size() < model.output_count();
  training.leaf_type = affine ? LeafType::affine : LeafType::constant;
  if (!training.random_state) training.random_state = resolve_seed(model.report.findings.seed);
  return training;
}

}  // namespace difftree::detail::hardening

namespace difftree {

void check_smoothness(const HardenOptions& options, bool tied_splits) {
  detail::require(options.smoothness == 0 || options.smoothness == 1,
                  "smoothness must be 0 or 1, not {}", options.smoothness);
  if (options.smoothness == 0) return;
  detail::require(tied_splits, "smoothness=1 needs a tree fitted with tied_splits=True");
  const auto* listed = std::get_if<std::vector<Column>>(&options.continuous);
  detail::require(listed != nullptr ? !listed->empty() : std::get<bool>(options.continuous),
                  "smoothness=1 needs continuous=True, or a list of continuous outputs");
}

}  // namespace difftree

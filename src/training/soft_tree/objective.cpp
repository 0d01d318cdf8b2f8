#include "training/soft_tree/objective.hpp"

namespace difftree::detail {

Objective::Objective(const SoftLayout& layout, const PackedRows& rows)
    : error_weights(layout.outputs),
      slope_weights(layout.outputs),
      slope_precisions(layout.outputs),
      rows_(rows),
      workspace_(kernels_.workspace_size(layout, rows.has_slopes())),
      gradient_(layout.size),
      squared_errors_(2 * layout.outputs) {}

AlignedFloats& Objective::compute_gradient(const FlatTree& tree,
                                           std::span<const std::uint32_t> blocks,
                                           double row_weight) {
  const SoftBatch batch{.blocks = rows_.blocks(),
                        .columns = rows_.columns(),
                        .block_indices = blocks.data(),
                        .block_count = blocks.size(),
                        .row_weight = static_cast<float>(row_weight),
                        .gammas = tree.gammas.data(),
                        .error_weights = error_weights.data(),
                        .slope_weights = rows_.has_slopes() ? slope_weights.data() : nullptr,
                        .slope_precisions = slope_precisions.data(),
                        .beta = beta,
                        .correlated = correlated};
  kernels_.gradient(tree.layout, tree.values.data(), batch, workspace_.data(), gradient_.data(),
                    squared_errors_.data());
  return gradient_;
}

void ClippedAdam::step(double learning_rate, const AlignedFloats& gradient,
                       AlignedFloats& parameters) {
  const AdamStep step{static_cast<float>(schedule_.advance(learning_rate)),
                      static_cast<float>(schedule_.options().first_decay),
                      static_cast<float>(schedule_.options().second_decay)};
  kernels_.apply_adam_step(step, parameters.size(), gradient.data(), rates.data(),
                           first_moments_.data(), second_moments_.data(), parameters.data());
}

}  // namespace difftree::detail

#include "kernels/soft_training.hpp"

#include "kernels/adam_update.hpp"
#include "kernels/targets/soft_gates.hpp"
#include "kernels/targets/soft_leaves.hpp"
#include "kernels/targets/soft_slopes.hpp"

namespace difftree::detail {
namespace {

void prepare(const Pass& pass) {
  pass.layout.categorical ? prepare_classes(pass) : prepare_gaussians(pass);
}

void forward(const Pass& pass, const float* rows) {
  forward_forms(pass, rows);
  pass.layout.tied ? forward_gates<true>(pass) : forward_gates<false>(pass);
  if (pass.layout.categorical) {
    forward_classes(pass, rows);
  } else if (pass.layout.outputs == 1) {
    forward_gaussians<1>(pass, rows);
  } else {
    forward_gaussians<0>(pass, rows);
  }
}

void backward_leaves(const Pass& pass, const float* rows, const FloatPack& weight,
                     const FloatPack& normalized_weight, std::size_t v) {
  if (pass.layout.categorical) {
    backward_classes(pass, rows, weight, normalized_weight);
  } else if (pass.layout.outputs == 1) {
    backward_gaussians<1>(pass, rows, weight, normalized_weight, v);
  } else {
    backward_gaussians<0>(pass, rows, weight, normalized_weight, v);
  }
}

void backward_splits(const Pass& pass, std::size_t v) {
  pass.layout.tied ? backward_gates<true>(pass, v) : backward_gates<false>(pass, v);
}

// Blocks are visited in random order, which the hardware prefetcher cannot predict.
constexpr std::size_t kPrefetchDistance = 3 * kRowsInBlock / kPackLanes;

// Unless it is inlined, g++ takes this for a function without effects and drops the call.
[[gnu::always_inline]] inline void prefetch(const Pass& pass, std::size_t pack) {
  if (pack >= pass.pack_count()) return;
  const float* rows = pass.get_rows(pack);
  for (std::size_t j = 0; j < pass.batch.columns; ++j) __builtin_prefetch(rows + j * kRowsInBlock);
}

void add_tile(const Pass& pass, std::size_t first, std::size_t pack_count, float* slope_gradient) {
  const SoftLayout& layout = pass.layout;
  const std::size_t q = layout.inputs, stride = layout.sloped_rows;
  const bool with_slopes = pass.batch.slope_weights != nullptr;
  const float* rows[kTilePacks];
  const float* mismatches[kTilePacks];
  for (std::size_t v = 0; v < pack_count; ++v) {
    prefetch(pass, first + v + kPrefetchDistance);
    rows[v] = pass.get_rows(first + v);
    const FloatPack weight = load_column(rows[v], q) * pass.batch.row_weight;
    forward(pass, rows[v]);
    const FloatPack normalized_weight = weight / pass.work.likelihood[0];
    if (with_slopes) {
      const JacobianLoss match(pass, v);
      backward_leaves(pass, rows[v], weight, normalized_weight, v);
      mismatches[v] = match.add_to_leaves(rows[v], weight);
      backward_splits(pass, v);
      match.add_to_splits();
    } else {
      backward_leaves(pass, rows[v], weight, normalized_weight, v);
      backward_splits(pass, v);
    }
  }
  add_tile_products(pass.work.form_tile, stride, rows, pack_count, 0, q, slope_gradient, stride);
  for (std::size_t k = 0; k < layout.outputs && with_slopes; ++k) {
    add_tile_products(pass.work.leaf_probability_tile, layout.leaves, mismatches, pack_count, k * q,
                      q, slope_gradient + layout.leaf_row + k * layout.leaves, stride);
    add_tile_products(pass.work.split_tile + k * pad_to_lanes(layout.splits) * kTileStride,
                      layout.splits, mismatches, pack_count, k * q, q, slope_gradient, stride);
  }
}

std::size_t workspace_size(const SoftLayout& layout, bool with_slopes) {
  return Workspace(layout, with_slopes, nullptr).size;
}

void gradient(const SoftLayout& layout, const float* parameters, const SoftBatch& batch,
              float* workspace, float* gradient, float* squared_errors) {
  [[maybe_unused]] const FlushSubnormals flush;
  const Pass pass(layout, parameters, batch, workspace);
  const Workspace& work = pass.work;
  for (std::size_t v = 0; v < kPrefetchDistance; ++v) prefetch(pass, v);
  prepare(pass);
  for (std::size_t i = 0; i < layout.offsets; ++i) work.sums[i] = Floats(0.0F);
  for (std::size_t k = 0; k < 2 * layout.outputs; ++k) work.error_sums[k] = Floats(0.0F);
  for (std::size_t i = layout.offsets; i < layout.size; i += kFloatLanes) {
    Floats(0.0F).store_aligned(gradient + i);
  }
  for (std::size_t first = 0; first < pass.pack_count(); first += kTilePacks) {
    const std::size_t left = pass.pack_count() - first;
    add_tile(pass, first, left < kTilePacks ? left : kTilePacks, gradient + layout.offsets);
  }
  for (std::size_t i = 0; i < layout.offsets; i += kFloatLanes) {
    sum_lanes(work.sums + i).store_aligned(gradient + i);
  }
  if (layout.categorical) finish_logits(pass, gradient + layout.leaf_row);
  for (std::size_t k = 0; k < 2 * layout.outputs; ++k) {
    squared_errors[k] = xsimd::reduce_add(work.error_sums[k]);
  }
}

void apply_adam_step(const AdamStep& step, std::size_t size, const float* gradient,
                     const float* rates, float* first_moments, float* second_moments,
                     float* parameters) {
  [[maybe_unused]] const FlushSubnormals flush;
  const auto load_trainable_gradient = [&](std::size_t i) {
    return xsimd::select(Floats::load_aligned(rates + i) > 0.0F, Floats::load_aligned(gradient + i),
                         Floats(0.0F));
  };
  Floats squares(0.0F);
  for (std::size_t i = 0; i < size; i += kFloatLanes) {
    const Floats g = load_trainable_gradient(i);
    squares = xsimd::fma(g, g, squares);
  }
  const Floats one(1.0F), first_decay(step.first_decay), second_decay(step.second_decay);
  const Floats clip = one / xsimd::sqrt(xsimd::max(Floats(xsimd::reduce_add(squares)), one));
  const Floats learning_rate(step.learning_rate);
  for (std::size_t i = 0; i < size; i += kFloatLanes) {
    const Floats g = load_trainable_gradient(i) * clip;
    Floats first = Floats::load_aligned(first_moments + i),
           second = Floats::load_aligned(second_moments + i);
    const Floats direction = update_adam_moments(g, first_decay, second_decay, first, second);
    first.store_aligned(first_moments + i);
    second.store_aligned(second_moments + i);
    const Floats rate = Floats::load_aligned(rates + i) * learning_rate;
    xsimd::fnma(rate, direction, Floats::load_aligned(parameters + i))
        .store_aligned(parameters + i);
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(SoftTrainingKernels, workspace_size, gradient, apply_adam_step)

}  // namespace difftree::detail

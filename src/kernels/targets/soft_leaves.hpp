#pragma once

// The leaves' terms of a soft tree's loss. A backward stage replaces the leaves' entries of
// `path_probabilities` with the loss's derivatives with respect to their logarithms. Its
// `normalized_weight` is the row's weight divided by `likelihood`.

#include "difftree/limits.hpp"
#include "kernels/targets/soft_pass.hpp"

namespace difftree::detail {
namespace {

constexpr float kMinLogDensity = -120.0F;

// Whitened residuals carry the square root of this factor, so that their squares are tempered and
// in bits.
inline float compute_whitening_factor(const Pass& pass) { return pass.batch.beta * kLog2E / 2; }

// In the templates below, kOutputs is the number of outputs, or 0 if only the layout knows it.
template <std::size_t kOutputs>
using PerOutput = FloatPack[kOutputs == 0 ? limits::kOutputs : kOutputs];

inline void prepare_gaussians(const Pass& pass) {
  const SoftLayout& layout = pass.layout;
  const std::size_t leaves = layout.leaves;
  const float whitening_scale = __builtin_sqrtf(compute_whitening_factor(pass));
  const float* log_spreads = pass.offsets + layout.spread_row;
  for (std::size_t i = 0; i < layout.outputs * leaves; i += kPackLanes) {
    const FloatPack precision = compute_bounded_exp(0.0F - FloatPack::load(log_spreads + i));
    (precision * whitening_scale).store(pass.work.leaf_values + i);
  }
  for (std::size_t l = 0; l < leaves; l += kPackLanes) {
    FloatPack sum(0.0F);
    for (std::size_t k = 0; k < layout.outputs; ++k) {
      sum += FloatPack::load(log_spreads + k * leaves + l);
    }
    (sum * (-kLog2E * pass.batch.beta)).store(pass.work.log_peaks + l);
  }
  for (std::size_t i = layout.leaf_row; i < layout.spread_row && !layout.affine; ++i) {
    pass.work.forms[i] = FloatPack(pass.offsets[i]);
  }
}

/// Sets `likelihood` to the sum over leaves of probability * (density / 2^peak)^beta.
template <std::size_t kOutputs>
[[gnu::noinline]] void forward_gaussians(const Pass& pass, const float* rows) {
  const Workspace& work = pass.work;
  const std::size_t leaves = pass.layout.leaves, m = kOutputs == 0 ? pass.layout.outputs : kOutputs;
  const FloatPack *means = work.forms + pass.layout.leaf_row,
                  *path_probabilities = work.path_probabilities + leaves;
  FloatPack *terms = work.terms, *whitened_residuals = work.whitened_residuals;
  const float *precisions = work.leaf_values, *log_peaks = work.log_peaks;
  const float* mixing = pass.offsets + pass.layout.mixing_row;
  const bool correlated = pass.batch.correlated;
  PerOutput<kOutputs> target, residual, error;
  for (std::size_t k = 0; k < m; ++k) {
    target[k] = load_column(pass.get_targets(rows), k);
    error[k] = 0.0F;
  }
  FloatPack peak(-3e38F);
  for (std::size_t l = 0; l < leaves; ++l) {
    FloatPack log_density(log_peaks[l]);
    for (std::size_t k = 0, entry = l; k < m; ++k) {
      FloatPack mixed = residual[k] = means[k * leaves + l] - target[k];
      error[k] = fma(path_probabilities[l], mixed, error[k]);
      for (std::size_t j = 0; j < k && correlated; ++j, entry += leaves) {
        mixed = fma(FloatPack(mixing[entry]), residual[j], mixed);
      }
      mixed = mixed * precisions[k * leaves + l];
      whitened_residuals[k * leaves + l] = mixed;
      log_density = fnma(mixed, mixed, log_density);
    }
    terms[l] = log_density;
    peak = max(peak, log_density);
  }
  FloatPack total = 0.0F;
  for (std::size_t l = 0; l < leaves; ++l) {
    const FloatPack term = compute_exp2(max(terms[l] - peak, kMinLogDensity)) *
                           (path_probabilities[l] + kMinPathProbability);
    terms[l] = term;
    total += term;
  }
  for (std::size_t k = 0; k < m; ++k) work.errors[k] = error[k];
  work.likelihood[0] = total;
}

template <std::size_t kOutputs>
[[gnu::noinline]] void backward_gaussians(const Pass& pass, const float* rows,
                                          const FloatPack& weight,
                                          const FloatPack& normalized_weight, std::size_t v) {
  const SoftLayout& layout = pass.layout;
  const Workspace& work = pass.work;
  const std::size_t leaves = layout.leaves, m = kOutputs == 0 ? layout.outputs : kOutputs;
  const FloatPack *means = work.forms + layout.leaf_row, *terms = work.terms,
                  *whitened_residuals = work.whitened_residuals;
  FloatPack* path_probabilities = work.path_probabilities + leaves;
  Floats *mean_sums = work.sums + layout.leaf_row, *spread_sums = work.sums + layout.spread_row,
         *mixing_sums = work.sums + layout.mixing_row;
  FloatPack* tile = layout.affine ? work.form_tile + layout.leaf_row * kTileStride + v : nullptr;
  const float *precisions = work.leaf_values, *mixing = pass.offsets + layout.mixing_row;
  const bool correlated = pass.batch.correlated;
  // `posterior` is divided by this, which cancels the factor on two whitened residuals.
  const float whitening_factor = compute_whitening_factor(pass);
  const FloatPack posterior_factor = normalized_weight * (1 / whitening_factor);
  const float gate_factor = -whitening_factor / pass.batch.beta;
  PerOutput<kOutputs> target, error_slope, residual, mean_slope;
  Floats leaf_error[kOutputs == 0 ? limits::kOutputs : kOutputs];
  for (std::size_t k = 0; k < m; ++k) {
    const FloatPack weighted_error = weight * work.errors[k];
    target[k] = load_column(pass.get_targets(rows), k);
    error_slope[k] = weighted_error * pass.batch.error_weights[k];
    leaf_error[k] = Floats(0.0F);
    work.error_sums[k] += (weighted_error * work.errors[k]).sum_vectors();
  }
  for (std::size_t l = 0; l < leaves; ++l) {
    const FloatPack posterior = terms[l] * posterior_factor, probability = path_probabilities[l];
    FloatPack adjoint = posterior * gate_factor;
    for (std::size_t k = 0, entry = l; k < m; ++k) {
      const std::size_t i = k * leaves + l;
      const FloatPack whitened = whitened_residuals[i], weighted = posterior * whitened;
      const FloatPack from_error = probability * error_slope[k];
      const float precision = precisions[i];
      residual[k] = means[i] - target[k];
      adjoint = fma(from_error, residual[k], adjoint);
      leaf_error[k] = add_products(posterior * residual[k], residual[k], leaf_error[k]);
      mean_slope[k] = fma(weighted, precision, from_error);
      spread_sums[i] =
          add_products(posterior, fnma(whitened, whitened, whitening_factor), spread_sums[i]);
      const FloatPack mixed_slope = weighted * precision;
      for (std::size_t j = 0; j < k && correlated; ++j, entry += leaves) {
        mean_slope[j] = fma(mixing[entry], mixed_slope, mean_slope[j]);
        mixing_sums[entry] = add_products(mixed_slope, residual[j], mixing_sums[entry]);
      }
    }
    path_probabilities[l] = adjoint;
    for (std::size_t k = 0; k < m; ++k) {
      mean_sums[k * leaves + l] += mean_slope[k].sum_vectors();
      if (tile != nullptr) tile[(k * leaves + l) * kTileStride] = mean_slope[k];
    }
  }
  for (std::size_t k = 0; k < m; ++k) work.error_sums[m + k] += leaf_error[k] * whitening_factor;
}

// Their prior keeps the logits small enough to need no shift before the exponential.
inline void prepare_classes(const Pass& pass) {
  const std::size_t leaves = pass.layout.leaves, count = pass.layout.outputs * leaves;
  float* probabilities = pass.work.leaf_values;
  for (std::size_t i = 0; i < count; i += kPackLanes) {
    const FloatPack logits = FloatPack::load(pass.offsets + pass.layout.leaf_row + i);
    compute_bounded_exp(logits).store(probabilities + i);
  }
  for (std::size_t l = 0; l < leaves; ++l) {
    float total = 0;
    for (std::size_t i = l; i < count; i += leaves) total += probabilities[i];
    for (std::size_t i = l; i < count; i += leaves) probabilities[i] /= total;
  }
}

[[gnu::noinline]] inline void forward_classes(const Pass& pass, const float* rows) {
  const std::size_t leaves = pass.layout.leaves;
  const FloatPack label = load_column(pass.get_targets(rows), 0);
  FloatPack* terms = pass.work.terms;
  for (std::size_t l = 0; l < leaves; ++l) terms[l] = 0.0F;
  for (std::size_t c = 0; c < pass.layout.outputs; ++c) {
    const FloatPack is_class = mask_equal(label, static_cast<float>(c), 1.0F);
    if (is_zero(is_class)) continue;
    const float* probabilities = pass.work.leaf_values + c * leaves;
    for (std::size_t l = 0; l < leaves; ++l) terms[l] = fma(is_class, probabilities[l], terms[l]);
  }
  const FloatPack* path_probabilities = pass.work.path_probabilities + leaves;
  FloatPack likelihood(kMinPathProbability);
  for (std::size_t l = 0; l < leaves; ++l) {
    terms[l] = terms[l] * path_probabilities[l];
    likelihood += terms[l];
  }
  pass.work.likelihood[0] = likelihood;
}

/// Sums each leaf's expected count of each class where the logits' gradient will be.
[[gnu::noinline]] inline void backward_classes(const Pass& pass, const float* rows,
                                               const FloatPack& weight,
                                               const FloatPack& normalized_weight) {
  const std::size_t leaves = pass.layout.leaves;
  const FloatPack label = load_column(pass.get_targets(rows), 0);
  const FloatPack* terms = pass.work.terms;
  for (std::size_t c = 0; c < pass.layout.outputs; ++c) {
    const FloatPack class_weight = mask_equal(label, static_cast<float>(c), normalized_weight);
    if (is_zero(class_weight)) continue;
    Floats* counts = pass.work.sums + pass.layout.leaf_row + c * leaves;
    for (std::size_t l = 0; l < leaves; ++l) {
      counts[l] = add_products(terms[l], class_weight, counts[l]);
    }
  }
  const FloatPack error = 1.0F - pass.work.likelihood[0];
  pass.work.error_sums[0] += (weight * error * error).sum_vectors();
  FloatPack* adjoint = pass.work.path_probabilities + leaves;
  for (std::size_t l = 0; l < leaves; ++l) adjoint[l] = terms[l] * (0.0F - normalized_weight);
}

/// Converts those counts, (m, L), into the gradient.
inline void finish_logits(const Pass& pass, float* counts) {
  const std::size_t leaves = pass.layout.leaves, count = pass.layout.outputs * leaves;
  for (std::size_t l = 0; l < leaves; ++l) {
    float total = 0;
    for (std::size_t i = l; i < count; i += leaves) total += counts[i];
    for (std::size_t i = l; i < count; i += leaves) {
      counts[i] = total * pass.work.leaf_values[i] - counts[i];
    }
  }
}

}  // namespace
}  // namespace difftree::detail

#include "inference/posterior.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"

namespace difftree::detail {

Posterior::Posterior(const Mixture& mixture, std::span<const std::size_t> observed,
                     std::span<const std::size_t> unobserved)
    : block_(mixture, MixtureBlock::Weights::logarithmic),
      outputs_(observed.begin(), observed.end()),
      observed_(observed.size()),
      in_box_noise_(mixture.members() * mixture.leaves_per_member()),
      out_of_box_noise_(in_box_noise_.size()),
      residuals_(mixture.components() * observed.size()),
      posteriors_(mixture.components()) {
  for (const std::size_t output : unobserved) outputs_.push_back(output);
}

void Posterior::factorize(std::size_t leaf, double squared_distance, Noise& noise) const {
  const Mixture& mixture = block_.mixture();
  const std::size_t size = outputs_.size(), unobserved = size - observed_;
  Matrix covariance(size, size);
  for (std::size_t i = 0; i < size; ++i) {
    const std::size_t k = outputs_[i];
    for (std::size_t j = 0; j < i; ++j)
      covariance(i, j) = mixture.compute_covariance(leaf, k, outputs_[j]);
    covariance(i, i) =
        mixture.variance(leaf, k) + squared_distance * mixture.get_extrapolation_variance(k);
  }
  // Outputs that are exact functions of each other make it singular to working precision.
  JitteredCholesky factorization = factorize_with_jitter(covariance);
  require(factorization.succeeded(), "the covariance of leaf {} is not positive semi-definite",
          leaf);
  noise.cholesky = std::move(factorization.factor);
  noise.squared_distance = squared_distance;
  noise.inverse_diagonal.resize(observed_);
  noise.log_normalizer = -0.5 * static_cast<double>(observed_) * std::log(2 * std::numbers::pi);
  for (std::size_t i = 0; i < observed_; ++i) {
    noise.inverse_diagonal[i] = 1 / noise.cholesky(i, i);
    noise.log_normalizer -= std::log(noise.cholesky(i, i));
  }
  noise.conditional_covariance = Matrix(unobserved, unobserved);
  const auto tail = [&](std::size_t i) {
    return noise.cholesky.row(observed_ + i).last(unobserved);
  };
  for (std::size_t i = 0; i < unobserved; ++i) {
    for (std::size_t j = 0; j < unobserved; ++j)
      noise.conditional_covariance(i, j) = dot(tail(i), tail(j));
  }
}

const Posterior::Noise& Posterior::get_noise(std::size_t component, std::size_t row) {
  const std::size_t leaf = block_.leaf(component, row);
  const double squared_distance = block_.squared_distance().at[row];
  Noise& cached = squared_distance == 0 ? in_box_noise_[leaf] : out_of_box_noise_[leaf];
  if (cached.squared_distance != squared_distance) factorize(leaf, squared_distance, cached);
  return cached;
}

template <class Action>
void Posterior::for_each_noise(std::size_t component, const Action& action) {
  if (rows_share_noise_) {
    action(get_noise(component, 0), 0, kBlockRows);
    return;
  }
  for (std::size_t r = 0; r < kBlockRows; ++r) action(get_noise(component, r), r, r + 1);
}

void Posterior::evaluate(const RowBlockVector* x, const RowBlockVector* values,
                         bool add_extrapolation_variance) {
  block_.evaluate(x, add_extrapolation_variance);
  rows_share_noise_ = !block_.mixture().crisp() && max_abs(block_.squared_distance().at) == 0;
  posteriors_ = block_.weights();
  for (std::size_t c = 0; observed_ > 0 && c < posteriors_.size(); ++c) {
    for_each_noise(c, [&](const Noise& noise, std::size_t first, std::size_t end) {
      // The limit keeps the sum of squares finite, and so the components comparable.
      constexpr double kLimit = 1e150;
      RowBlockVector& log_posterior = posteriors_[c];
      for (std::size_t i = 0; i < observed_; ++i) {
        RowBlockVector& whitened = get_residual(c, i);
        const RowBlockVector& mean = block_.mean(c, outputs_[i]);
        for (std::size_t r = first; r < end; ++r) whitened.at[r] = values[i].at[r] - mean.at[r];
        for (std::size_t j = 0; j < i; ++j) {
          const double factor = noise.cholesky(i, j);
          const RowBlockVector& earlier = get_residual(c, j);
          for (std::size_t r = first; r < end; ++r) whitened.at[r] -= factor * earlier.at[r];
        }
        const double inverse = noise.inverse_diagonal[i];
        for (std::size_t r = first; r < end; ++r) {
          whitened.at[r] = std::max(std::min(whitened.at[r] * inverse, kLimit), -kLimit);
          log_posterior.at[r] -= 0.5 * square(whitened.at[r]);
        }
      }
      const double log_normalizer = noise.log_normalizer;
      for (std::size_t r = first; r < end; ++r) log_posterior.at[r] += log_normalizer;
    });
  }
  kernels<InferenceKernels>().softmax(posteriors_.data(), posteriors_.size(), posteriors_.data(),
                                      log_evidence_);
  rescale(log_evidence_, 1.0, -std::log(static_cast<double>(block_.mixture().members())));
}

void Posterior::compute_conditional_mean(std::size_t component, std::size_t row, const Noise& noise,
                                         VectorSpan mean) const {
  for (std::size_t i = observed_; i < outputs_.size(); ++i) {
    double shift = 0.0;
    for (std::size_t j = 0; j < observed_; ++j) {
      shift += noise.cholesky(i, j) * residuals_[j * posteriors_.size() + component].at[row];
    }
    mean[i - observed_] = block_.mean(component, outputs_[i]).at[row] + shift;
  }
}

void Posterior::compute_evidence_gradient(RowBlockVector* gradient) {
  // A component's log density changes with its mean by covariance^-1 (values - mean).
  for (std::size_t c = 0; c < posteriors_.size(); ++c) {
    for_each_noise(c, [&](const Noise& noise, std::size_t first, std::size_t end) {
      const RowBlockVector& probability = posteriors_[c];
      for (std::size_t i = observed_; i-- > 0;) {
        RowBlockVector& adjoint = get_residual(c, i);
        for (std::size_t r = first; r < end; ++r) adjoint.at[r] *= probability.at[r];
        for (std::size_t j = i + 1; j < observed_; ++j) {
          const double factor = noise.cholesky(j, i);
          const RowBlockVector& later = get_residual(c, j);
          for (std::size_t r = first; r < end; ++r) adjoint.at[r] -= factor * later.at[r];
        }
        const double inverse = noise.inverse_diagonal[i];
        for (std::size_t r = first; r < end; ++r) adjoint.at[r] *= inverse;
      }
    });
  }
  block_.backpropagate(posteriors_, {outputs_.data(), observed_}, residuals_, gradient);
}

}  // namespace difftree::detail

#include "training/soft_tree/calibration.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "inference/soft_block.hpp"
#include "solvers/lbfgs.hpp"
#include "training/soft_tree/flat_tree.hpp"
#include "training/soft_tree/options.hpp"
#include "training/soft_tree/training_options.hpp"

namespace difftree::detail {
namespace {

// Limits on the rows used, over all groups, and on the doubles cached for them.
constexpr std::size_t kMaxCalibrationRows = 1200;
constexpr std::size_t kMaxCachedValues = 8'000'000;

// The negative log-likelihood of a group's rows as a function of the logarithms of scale factors:
// for a regressor, one per output's noise and then `disagreement_scale`; for a classifier, one on
// the logits. The gates do not depend on the factors, so they are evaluated once.
class ValidationLoss {
 public:
  ValidationLoss(const ValidationGroup& group, const Dataset& data, std::size_t group_count,
                 double beta)
      : model_(group.model),
        beta_(beta),
        leaf_count_(model_.get_soft_trees().front().leaf_count()),
        output_count_(model_.is_classifier() ? 0 : model_.output_count()),
        posteriors_(model_.get_soft_trees().size() * leaf_count_) {
    const std::size_t values_per_row = posteriors_.size() * (1 + 2 * output_count_);
    const std::size_t max_rows = std::min(kMaxCalibrationRows, kMaxCachedValues / values_per_row);
    const auto rows =
        std::span(group.rows).first(std::min(group.rows.size(), 1 + max_rows / group_count));
    const Matrix X = data.X.copy_rows(rows), y = data.y.copy_rows(rows);
    const Vector weights = compute_row_weights(data, rows);
    row_count = std::reduce(weights.begin(), weights.end());
    SoftBlock soft(model_);
    for_each_block(model_, X, {.threads = 1}, 1, [&]() -> BlockTask {
      return [&](const RowBlock& rows_of_block) { add_block(rows_of_block, y, weights, soft); };
    });
  }

  /// Adds the loss's gradient to `gradient`.
  double evaluate(VectorView log_factors, VectorSpan gradient) {
    return model_.is_classifier() ? evaluate_classes(std::exp(log_factors[0]), gradient[0])
                                  : evaluate_gaussians(log_factors, gradient);
  }

  double row_count = 0.0;  ///< The effective number of rows.

 private:
  // A component is one leaf of one tree. Its residual is errors - disagreement_scale * offsets.
  struct Block {
    RowBlockVector row_weights{};
    RowBlockVectors targets;      // (m,), standardised, or the class index.
    RowBlockVectors log_weights;  // (components,)
    RowBlockVectors errors;       // (components, m): the target minus the tree's mean, whitened.
    RowBlockVectors offsets;  // (components, m): the leaf's mean minus the tree's mean, whitened.
  };

  void add_block(const RowBlock& rows, const Matrix& y, const Vector& weights, SoftBlock& soft) {
    Block& block = blocks_.emplace_back(Block{.targets = RowBlockVectors(y.cols())});
    const Scaling& scaling = model_.outputs.scaling;
    for (std::size_t r = 0; r < rows.count; ++r) {
      block.row_weights.at[r] = weights[rows.first + r];
      for (std::size_t k = 0; k < y.cols(); ++k) {
        block.targets[k].at[r] = (y(rows.first + r, k) - scaling.mean[k]) / scaling.scale[k];
      }
    }
    block.errors.resize(posteriors_.size() * output_count_);
    block.offsets.resize(block.errors.size());
    soft.load(rows.x);
    for (std::size_t member = 0; member < model_.get_soft_trees().size(); ++member) {
      soft.select(member);
      const RowBlockVector* log_weights = soft.compute_log_leaf_weights();
      block.log_weights.insert(block.log_weights.end(), log_weights, log_weights + leaf_count_);
      if (output_count_ > 0) add_residuals(member, soft, block);
    }
  }

  void add_residuals(std::size_t member, SoftBlock& soft, Block& block) const {
    const SoftTree& tree = model_.get_soft_trees()[member];
    const std::size_t m = output_count_;
    const double spread_factor = std::exp(tree.log_alpha / 2);
    RowBlockVectors tree_means(m), leaf_means(leaf_count_);
    soft.add_means(tree_means.data());
    for (std::size_t k = 0; k < m; ++k) {
      soft.compute_leaf_means(k, leaf_means.data());
      for (std::size_t l = 0; l < leaf_count_; ++l) {
        const std::size_t component = member * leaf_count_ + l;
        const VectorView factor = tree.leaf_cholesky.row(l * m + k);
        const auto whiten = [&](const RowBlockVector& values, RowBlockVector* whitened) {
          whitened[k] = values;
          add_scaled(whitened[k].at, -1.0, tree_means[k].at);
          rescale(whitened[k], 1 / spread_factor);
          for (std::size_t j = 0; j < k; ++j)
            add_scaled(whitened[k].at, -factor[j], whitened[j].at);
          rescale(whitened[k], 1 / factor[k]);
        };
        whiten(block.targets[k], &block.errors[component * m]);
        whiten(leaf_means[l], &block.offsets[component * m]);
        rescale(block.log_weights[component], 1.0, -beta_ * std::log(spread_factor * factor[k]));
      }
    }
  }

  // Converts `posteriors_` from log joint densities to posteriors times the rows' weights, and
  // returns the block's loss.
  double normalize_posteriors(const Block& block) {
    RowBlockVector log_likelihoods;
    kernels<InferenceKernels>().softmax(posteriors_.data(), posteriors_.size(), posteriors_.data(),
                                        log_likelihoods);
    for (RowBlockVector& posterior : posteriors_) {
      for (std::size_t r = 0; r < kBlockRows; ++r) posterior.at[r] *= block.row_weights.at[r];
    }
    return -dot(block.row_weights.at, log_likelihoods.at);
  }

  double evaluate_gaussians(VectorView log_factors, VectorSpan gradient) {
    const std::size_t m = output_count_;
    const double disagreement = std::exp(log_factors[m]);
    // Each squared residual gains kMinSpread^2, so that an exact fit has a finite optimum.
    Vector floors;
    for (const SoftTree& tree : model_.get_soft_trees()) {
      const double min_variance = square(kMinSpread) * std::exp(-tree.log_alpha);
      for (std::size_t row = 0; row < leaf_count_ * m; ++row) {
        floors.push_back(min_variance / square(tree.leaf_cholesky(row, row % m)));
      }
    }
    Vector precisions(m);
    double loss = 0.0;
    for (std::size_t k = 0; k < m; ++k) {
      precisions[k] = std::exp(-2 * log_factors[k]);
      loss += row_count * log_factors[k];
      gradient[k] += row_count;
    }
    for (const Block& block : blocks_) {
      for (std::size_t c = 0; c < posteriors_.size(); ++c) {
        RowBlockVector log_density = block.log_weights[c];
        for (std::size_t k = 0, i = c * m; k < m; ++k, ++i) {
          for (std::size_t r = 0; r < kBlockRows; ++r) {
            const double residual = block.errors[i].at[r] - disagreement * block.offsets[i].at[r];
            log_density.at[r] -= beta_ * precisions[k] / 2 * (square(residual) + floors[i]);
          }
        }
        posteriors_[c] = log_density;
      }
      loss += normalize_posteriors(block) / beta_;
      for (std::size_t k = 0; k < m; ++k) {
        RowBlockVector squares{}, products{};
        for (std::size_t c = 0, i = k; c < posteriors_.size(); ++c, i += m) {
          for (std::size_t r = 0; r < kBlockRows; ++r) {
            const double offset = disagreement * block.offsets[i].at[r];
            const double residual = block.errors[i].at[r] - offset;
            squares.at[r] += posteriors_[c].at[r] * (square(residual) + floors[i]);
            products.at[r] += posteriors_[c].at[r] * residual * offset;
          }
        }
        gradient[k] -= precisions[k] * std::reduce(squares.at, squares.at + kBlockRows);
        gradient[m] -= precisions[k] * std::reduce(products.at, products.at + kBlockRows);
      }
    }
    return loss;
  }

  double evaluate_classes(double logit_factor, double& gradient) {
    // Per component and class: the log probability, and its derivative in log(logit_factor).
    Matrix log_probabilities, derivatives;
    for (const SoftTree& tree : model_.get_soft_trees()) {
      for (std::size_t l = 0; l < leaf_count_; ++l) {
        Vector logits = to_vector(tree.leaf_logits.row(l));
        const double max_logit = std::ranges::max(logits);
        double sum = 0.0, weighted_sum = 0.0;
        for (double& logit : logits) {
          logit = logit_factor * (logit - max_logit);
          sum += std::exp(logit);
          weighted_sum += std::exp(logit) * logit;
        }
        for (double& logit : logits) logit -= weighted_sum / sum;
        derivatives.append_row(logits);
        for (double& logit : logits) logit += weighted_sum / sum - std::log(sum);
        log_probabilities.append_row(logits);
      }
    }
    double loss = 0.0;
    for (const Block& block : blocks_) {
      const auto get_label = [&](std::size_t r) {
        return static_cast<std::size_t>(block.targets[0].at[r]);
      };
      posteriors_ = block.log_weights;
      for (std::size_t c = 0; c < posteriors_.size(); ++c) {
        for (std::size_t r = 0; r < kBlockRows; ++r)
          posteriors_[c].at[r] += log_probabilities(c, get_label(r));
      }
      loss += normalize_posteriors(block);
      for (std::size_t c = 0; c < posteriors_.size(); ++c) {
        for (std::size_t r = 0; r < kBlockRows; ++r)
          gradient -= posteriors_[c].at[r] * derivatives(c, get_label(r));
      }
    }
    return loss;
  }

  const Model& model_;
  double beta_;
  std::size_t leaf_count_;
  std::size_t output_count_;    // 0 for a classifier.
  RowBlockVectors posteriors_;  // (components,)
  std::vector<Block> blocks_;
};

// The maximum a posteriori factors, in the order of ValidationLoss.
Vector fit_factors(std::span<const ValidationGroup> groups, const Dataset& data,
                   const SoftTreeOptions& options, const CalibrationOptions& calibration,
                   Monitor& monitor) {
  const bool classifier = groups.front().model.is_classifier();
  Vector factors(classifier ? 1 : data.y.cols() + 1);
  std::vector<ValidationLoss> losses;
  double row_count = 0.0;
  for (const ValidationGroup& group : groups) {
    if (!group.rows.empty())
      row_count += losses.emplace_back(group, data, groups.size(), calibration.beta).row_count;
  }
  const auto objective = [&](VectorView log_factors, VectorSpan gradient) {
    monitor.check_cancellation();
    double total = 0.0;
    for (std::size_t i = 0; i < log_factors.size(); ++i) {
      const double x = log_factors[i];
      const double precision = classifier ? calibration.logit_precision
                               : x < 0    ? calibration.narrowing_precision
                                          : 0.0;
      const double correction = i + 1 < log_factors.size() ? calibration.row_count_correction : 0.0;
      total += (precision / 2 * x - correction) * x;
      gradient[i] = precision * x - correction;
    }
    for (ValidationLoss& loss : losses) total += loss.evaluate(log_factors, gradient);
    if (!classifier && !calibration.fit_disagreement) gradient.back() = 0.0;
    return total;
  };
  if (row_count > 0 && options.n_calibration_steps > 0) {
    minimize_lbfgs(objective, factors,
                   {.max_evaluations = static_cast<int>(options.n_calibration_steps) + 1,
                    .first_step = std::min(get_calibration_rate(options, classifier), 1.0),
                    .max_step = 1.0,
                    .tolerance = 1e-4});
  }
  for (double& factor : factors) factor = std::exp(factor);
  return factors;
}

// The groups' mixtures are smaller than the forest. Going from k members to T takes (1/k - 1/T) of
// their variance off the mean's squared error and adds as much to their disagreement. Returns the
// factor on the standard deviations within members that compensates, for the output that needs the
// widest.
double compute_ensemble_size_correction(const Model& forest,
                                        std::span<const ValidationGroup> groups,
                                        const Dataset& data) {
  constexpr double kMaxExcessFraction = 0.75;
  Vector excess(forest.output_count());
  for (const ValidationGroup& group : groups) {
    Model model = group.model;
    model.get_soft_ensemble().disagreement_scale = forest.get_soft_ensemble().disagreement_scale;
    model.get_soft_ensemble().noise_scales = forest.get_soft_ensemble().noise_scales;
    const auto rows =
        std::span(group.rows)
            .first(std::min(group.rows.size(), 1 + kMaxCalibrationRows / groups.size()));
    const Spread spread = predict_spread(model, data.X.copy_rows(rows), true, {.threads = 1});
    const auto k = static_cast<double>(model.get_soft_trees().size());
    const double factor = 2 * (1 / k - 1.0 / forest.get_soft_trees().size()) / (1 - 1 / k);
    for (std::size_t i = 0; i < spread.total.size(); ++i) {
      const double within = square(spread.aleatoric.data()[i]) + square(spread.routing.data()[i]);
      const double fraction = factor * square(spread.members.data()[i]) / within;
      excess[i % excess.size()] += std::min(kMaxExcessFraction, fraction) / rows.size();
    }
  }
  return std::sqrt(1 - std::ranges::min(excess) / groups.size());
}

}  // namespace

Vector compute_row_weights(const Dataset& data, std::span<const std::size_t> rows) {
  Vector weights(rows.size(), 1.0);
  for (std::size_t i = 0; i < rows.size() && !data.weights.empty(); ++i)
    weights[i] = data.weights[rows[i]];
  scale(weights, 1 / max_abs(weights));
  scale(weights, std::reduce(weights.begin(), weights.end()) / dot(weights, weights));
  return weights;
}

void calibrate_tree(ValidationGroup& group, const Dataset& data, const SoftTreeOptions& options,
                    Monitor& monitor) {
  const Vector factors = fit_factors({&group, 1}, data, options, {}, monitor);
  SoftTree& tree = group.model.get_soft_ensemble().trees.front();
  if (group.model.is_classifier()) return scale(tree.leaf_logits.values(), factors[0]);
  const std::size_t m = group.model.output_count();
  for (std::size_t k = 0; k < m; ++k) tree.log_alpha += 2 * std::log(factors[k]) / m;
  const double common_factor = std::exp(tree.log_alpha / 2);
  for (std::size_t i = 0; i < tree.leaf_cholesky.size(); ++i) {
    tree.leaf_cholesky.data()[i] *= factors[i % m] / common_factor;
  }
}

void calibrate_mixture(Model& model, std::span<const ValidationGroup> groups, const Dataset& data,
                       const SoftTreeOptions& options, Monitor& monitor) {
  SoftEnsemble& ensemble = model.get_soft_ensemble();
  if (options.n_calibration_steps == 0 || groups.front().rows.empty() ||
      (model.is_classifier() && ensemble.trees.size() == 1))
    return;
  monitor.report_progress("calibrating", 0.0);
  Vector factors = fit_factors(
      groups, data, options,
      ensemble.trees.size() == 1 ? kTreeMixtureCalibration : kForestMixtureCalibration, monitor);
  if (model.is_classifier()) {
    for (SoftTree& tree : ensemble.trees) scale(tree.leaf_logits.values(), factors[0]);
    return;
  }
  ensemble.disagreement_scale = std::min(factors.back(), 1.0);
  factors.pop_back();
  ensemble.noise_scales = std::move(factors);
  if (groups.size() == 1) return;
  const double correction = compute_ensemble_size_correction(model, groups, data);
  ensemble.disagreement_scale *= correction;
  scale(ensemble.noise_scales, correction);
}

}  // namespace difftree::detail

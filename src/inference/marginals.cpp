// What concerns one output at a time: its distribution function, quantiles and intervals.

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "inference/conformal.hpp"
#include "inference/mixture.hpp"
#include "inference/normal_mixture.hpp"

namespace difftree {
namespace {

using namespace detail;

using MarginalTask = std::function<void(std::size_t row, std::size_t output, const NormalMixture&)>;

// Components whose weight is at most `negligible` are left out.
void for_each_marginal(const Mixture& mixture, MatrixView X, const PredictOptions& options,
                       double negligible, std::size_t evaluations, const MarginalTask& task) {
  const std::size_t m = mixture.model().output_count();
  const double share = 1.0 / static_cast<double>(mixture.members());
  Matrix stds(m, mixture.members() * mixture.leaves_per_member()), inverse_stds = stds;
  for (std::size_t k = 0; k < m; ++k) {
    for (std::size_t leaf = 0; leaf < stds.cols(); ++leaf) {
      stds(k, leaf) = std::sqrt(mixture.variance(leaf, k));
      inverse_stds(k, leaf) = 1 / stds(k, leaf);
    }
  }
  const auto gather = [&](const MixtureBlock& block, std::size_t r, std::size_t k,
                          NormalMixture& marginal) {
    const double added_variance =
        mixture.get_extrapolation_variance(k) * block.squared_distance().at[r];
    const RowBlockVectors& weights = block.weights();
    marginal.clear();
    for (std::size_t c = 0; c < weights.size(); ++c) {
      const std::size_t leaf = block.leaf(c, r);
      double std = stds(k, leaf), inverse_std = inverse_stds(k, leaf);
      if (added_variance > 0) {
        std = std::sqrt(square(std) + added_variance);
        inverse_std = 1 / std;
      }
      marginal.add(share * weights[c].at[r], block.mean(c, k).at[r], std, inverse_std, negligible);
    }
    marginal.finish();
  };
  const std::size_t work = mixture.estimate_work_per_row(100 * m * (1 + evaluations));
  for_each_block(mixture.model(), X, options, work, [&]() -> BlockTask {
    return [&, block = MixtureBlock(mixture, MixtureBlock::Weights::plain),
            marginal = NormalMixture(mixture.components())](const RowBlock& rows) mutable {
      block.evaluate(rows.x);
      for (std::size_t k = 0; k < m; ++k) {
        for (std::size_t r = 0; r < rows.count; ++r) {
          gather(block, r, k, marginal);
          task(rows.first + r, k, marginal);
        }
      }
    };
  });
}

// Fills results[i], (n, m), with the quantile at levels[i].
void fill_quantiles(const Mixture& mixture, MatrixView X, const std::vector<QuantileLevel>& levels,
                    const std::vector<double*>& results, const PredictOptions& options) {
  double min_tail = 1.0;
  for (const QuantileLevel& level : levels) {
    if (level.tail > 0) min_tail = std::min(min_tail, level.tail);
  }
  // All that is dropped together changes no tail by more than the solver's own tolerance.
  const double negligible = 1e-12 * min_tail / static_cast<double>(mixture.components());
  const std::size_t m = mixture.model().output_count();
  for_each_marginal(mixture, X, options, negligible, 4 * levels.size(),
                    [&](std::size_t row, std::size_t k, const NormalMixture& marginal) {
                      for (std::size_t i = 0; i < levels.size(); ++i) {
                        results[i][row * m + k] = marginal.compute_quantile(levels[i]);
                      }
                    });
}

}  // namespace

Matrix cdf(const Model& model, MatrixView X, MatrixView y, const PredictOptions& options) {
  const Mixture mixture(model, options.routing, "cdf");
  require_target_shape(model, X, y);
  Matrix result(y.rows(), y.cols());
  for_each_marginal(mixture, X, options, 0.0, 1,
                    [&](std::size_t row, std::size_t k, const NormalMixture& marginal) {
                      if (std::isnan(y(row, k))) {
                        throw_invalid_input("y contains NaN at row {}, column {}", row,
                                            quote_string(model.outputs.names[k]));
                      }
                      result(row, k) = marginal.compute_cdf(y(row, k));
                    });
  return result;
}

Matrix predict_quantile(const Model& model, MatrixView X, VectorView levels,
                        const PredictOptions& options) {
  const Mixture mixture(model, options.routing, "predict_quantile");
  Matrix quantiles(levels.size(), X.rows() * model.output_count());
  std::vector<QuantileLevel> prepared;
  std::vector<double*> results;
  for (const double level : levels) {
    require(level >= 0 && level <= 1, "q must lie in [0, 1], not {}", level);
    results.push_back(quantiles.row(prepared.size()).data());
    prepared.emplace_back(level);
  }
  fill_quantiles(mixture, X, prepared, results, options);
  return quantiles;
}

bool has_intervals(const Model& model) {
  if (model.is_classifier()) return false;
  return !model.get_soft_trees().empty() ||
         (model.report.held_out && !model.report.held_out->absolute_errors.empty());
}

Interval predict_interval(const Model& model, MatrixView X, double level,
                          const PredictOptions& options) {
  require_regressor(model, "predict_interval");
  require(level > 0 && level < 1, "level must lie strictly between 0 and 1, not {}", level);
  if (model.get_soft_trees().empty()) return predict_conformal_interval(model, X, level, options);
  const Mixture mixture(model, options.routing, "predict_interval");
  const std::size_t m = model.output_count();
  Interval interval{Matrix(X.rows(), m), Matrix(X.rows(), m)};
  fill_quantiles(mixture, X, {QuantileLevel((1 - level) / 2), QuantileLevel((1 + level) / 2)},
                 {interval.lo.data(), interval.hi.data()}, options);
  if (model.is_crisp() && options.routing != Routing::soft) {
    widen_interval(model, X, level, options, interval);
  }
  return interval;
}

}  // namespace difftree

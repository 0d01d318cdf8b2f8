// The joint distribution of the outputs: covariances, densities, conditioning and sampling.

#include <algorithm>
#include <numeric>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "inference/categorical_sampler.hpp"
#include "inference/classes.hpp"
#include "inference/posterior.hpp"

namespace difftree {
namespace {

using namespace detail;

// Which outputs are known, and their values.
struct Evidence {
  std::vector<std::size_t> observed;
  std::vector<MatrixView> values;  // (n, 1) each.
  std::vector<std::size_t> unobserved;
};

Evidence make_empty_evidence(const Model& model) {
  Evidence evidence;
  evidence.unobserved.resize(model.output_count());
  std::iota(evidence.unobserved.begin(), evidence.unobserved.end(), 0);
  return evidence;
}

Evidence resolve_evidence(const Model& model, const std::vector<Observation>& observed,
                          std::size_t rows) {
  require(model.output_count() > 1, "conditioning needs a model with several outputs");
  require(!observed.empty(), "observed is empty; give the value of at least one output");
  Evidence evidence = make_empty_evidence(model);
  for (const auto& [output, values] : observed) {
    const std::size_t k = resolve_column(model.outputs.names, output, "observed");
    const std::string name = format_string("observed[{}]", quote_string(model.outputs.names[k]));
    require(std::erase(evidence.unobserved, k) == 1, "{} is given twice", name);
    require(values.size() == 1 || values.size() == rows,
            "{} has length {}, but it must be one value, or one for each of the {} rows", name,
            values.size(), rows);
    require_finite(name, MatrixView::one_column(values));
    evidence.observed.push_back(k);
    evidence.values.emplace_back(values.data(), rows, 1, values.size() == 1 ? 0 : 1, 1);
  }
  require(!evidence.unobserved.empty(),
          "observed holds every output; leave at least one unobserved");
  return evidence;
}

using PosteriorTask = std::function<void(const RowBlock&, Posterior&)>;

// Each thread works on its own copy of `task`.
void for_each_posterior(const Mixture& mixture, MatrixView X, const Evidence& evidence,
                        const PredictOptions& options, std::size_t extra_work,
                        const PosteriorTask& task) {
  const std::size_t m = mixture.model().output_count();
  const std::size_t work = mixture.estimate_work_per_row(100 + 4 * m * m) + extra_work;
  for_each_block(mixture.model(), X, options, work, [&]() -> BlockTask {
    return [&evidence, task, posterior = Posterior(mixture, evidence.observed, evidence.unobserved),
            values = RowBlockVectors(evidence.observed.size())](const RowBlock& block) mutable {
      for (std::size_t i = 0; i < values.size(); ++i) {
        for (std::size_t r = 0; r < kBlockRows; ++r) {
          values[i].at[r] = evidence.values[i](block.first + std::min(r, block.count - 1), 0);
        }
      }
      posterior.evaluate(block.x, values.data());
      task(block, posterior);
    };
  });
}

// `means` is workspace, (components, u). Centring before squaring keeps small spreads exact.
void compute_row_moments(Posterior& posterior, std::size_t row, Matrix& means, VectorSpan mean,
                         VectorSpan covariance) {
  const RowBlockVectors& posteriors = posterior.get_posteriors();
  const std::size_t u = mean.size();
  for (std::size_t c = 0; c < posteriors.size(); ++c) {
    const double probability = posteriors[c].at[row];
    if (probability == 0) continue;
    const Posterior::Noise& noise = posterior.get_noise(c, row);
    posterior.compute_conditional_mean(c, row, noise, means.row(c));
    add_scaled(mean, probability, means.row(c));
    add_scaled(covariance, probability, noise.conditional_covariance.values());
  }
  for (std::size_t c = 0; c < posteriors.size(); ++c) {
    const double probability = posteriors[c].at[row];
    if (probability == 0) continue;
    const VectorSpan offset = means.row(c);
    add_scaled(offset, -1.0, mean);
    for (std::size_t i = 0; i < u; ++i) {
      add_scaled(covariance.subspan(i * u, i + 1), probability * offset[i], offset);
    }
  }
  for (std::size_t i = 0; i < u; ++i) {
    for (std::size_t j = 0; j < i; ++j) covariance[j * u + i] = covariance[i * u + j];
  }
}

Moments compute_moments(const Mixture& mixture, MatrixView X, const Evidence& evidence,
                        const PredictOptions& options) {
  const std::size_t n = X.rows(), u = evidence.unobserved.size();
  Moments result{Matrix(n, u), Matrix(n, u * u), Vector(evidence.observed.empty() ? 0 : n)};
  for_each_posterior(mixture, X, evidence, options, 0,
                     [&result, means = Matrix(mixture.components(), u)](
                         const RowBlock& block, Posterior& posterior) mutable {
                       for (std::size_t r = 0; r < block.count; ++r) {
                         compute_row_moments(posterior, r, means, result.mean.row(block.first + r),
                                             result.covariance.row(block.first + r));
                       }
                       if (result.log_evidence.empty()) return;
                       store_rows(block, &posterior.log_evidence(), 1, result.log_evidence.data());
                     });
  return result;
}

Matrix allocate_samples(std::int64_t samples, std::size_t numbers_per_sample) {
  constexpr double kMaxDraws = 0x1p36;
  require(samples >= 1, "n_samples must be at least 1, not {}", samples);
  require(static_cast<double>(samples) * static_cast<double>(numbers_per_sample) <= kMaxDraws,
          "n_samples is too large: {} samples of {} numbers each exceed the limit of 2^36 numbers",
          samples, numbers_per_sample);
  return {static_cast<std::size_t>(samples), numbers_per_sample};
}

Matrix draw_samples(const Mixture& mixture, MatrixView X, const Evidence& evidence,
                    const SampleOptions& options) {
  const std::size_t u = evidence.unobserved.size();
  Matrix draws = allocate_samples(options.samples, X.rows() * u);
  const std::uint64_t seed = resolve_seed(options.seed);
  const auto task = [&draws, seed, u, sampler = CategoricalSampler(), normals = Vector(u)](
                        const RowBlock& block, Posterior& posterior) mutable {
    for (std::size_t r = 0; r < block.count; ++r) {
      Random random(seed, block.first + r);
      sampler.assign(posterior.get_posteriors(), r);
      for (std::size_t s = 0; s < draws.rows(); ++s) {
        const VectorSpan y = draws.row(s).subspan((block.first + r) * u, u);
        const std::size_t component = sampler.draw(random);
        const Posterior::Noise& noise = posterior.get_noise(component, r);
        posterior.compute_conditional_mean(component, r, noise, y);
        const std::size_t observed = noise.cholesky.rows() - u;
        for (std::size_t i = 0; i < u; ++i) {
          normals[i] = random.draw_normal();
          y[i] += dot(noise.cholesky.row(observed + i).subspan(observed, i + 1), normals);
        }
      }
    }
  };
  for_each_posterior(mixture, X, evidence, options.prediction, 400 * u * draws.rows(), task);
  return draws;
}

}  // namespace

Moments predict_full_cov(const Model& model, MatrixView X, const PredictOptions& options) {
  const Mixture mixture(model, options.routing, "predict_full_cov");
  Moments result = compute_moments(mixture, X, make_empty_evidence(model), options);
  predict_into(model, X, result.mean.values(), options);  // Bit-identical to `predict`.
  return result;
}

Vector log_density(const Model& model, MatrixView X, MatrixView y, const PredictOptions& options) {
  const Mixture mixture(model, options.routing, "log_density");
  require_target_shape(model, X, y);
  require_finite("y", y, model.outputs.names);
  Evidence evidence = make_empty_evidence(model);
  evidence.observed.swap(evidence.unobserved);
  for (const std::size_t k : evidence.observed) evidence.values.push_back(y.slice_cols(k, 1));
  Vector result(X.rows());
  for_each_posterior(mixture, X, evidence, options, 0,
                     [&](const RowBlock& block, Posterior& posterior) {
                       store_rows(block, &posterior.log_evidence(), 1, result.data());
                     });
  return result;
}

Moments predict_conditional(const Model& model, MatrixView X,
                            const std::vector<Observation>& observed,
                            const PredictOptions& options) {
  const Mixture mixture(model, options.routing, "predict_conditional");
  return compute_moments(mixture, X, resolve_evidence(model, observed, X.rows()), options);
}

Matrix sample_y(const Model& model, MatrixView X, const SampleOptions& options) {
  if (model.is_classifier()) {
    Matrix draws = allocate_samples(options.samples, X.rows());
    sample_classes(model, X, resolve_seed(options.seed), options.prediction, draws);
    return draws;
  }
  const Mixture mixture(model, options.prediction.routing, "sample_y");
  return draw_samples(mixture, X, make_empty_evidence(model), options);
}

Matrix sample_y_conditional(const Model& model, MatrixView X,
                            const std::vector<Observation>& observed,
                            const SampleOptions& options) {
  const Mixture mixture(model, options.prediction.routing, "sample_y_conditional");
  return draw_samples(mixture, X, resolve_evidence(model, observed, X.rows()), options);
}

}  // namespace difftree

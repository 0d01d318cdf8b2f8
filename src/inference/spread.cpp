// The variance of each output, split by the law of total variance.

#include <cmath>

#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "inference/mixture.hpp"

namespace difftree {
namespace {

using namespace detail;

struct Variances {
  RowBlockVector aleatoric{};
  RowBlockVector routing{};
  RowBlockVector members{};
};

void add_leaf_noise(const MixtureBlock& block, std::size_t component, std::size_t output,
                    RowBlockVector& sum) {
  const Mixture& mixture = block.mixture();
  if (mixture.crisp()) {
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      sum.at[r] += mixture.variance(block.leaf(component, r), output);
    }
    return;
  }
  const double variance = mixture.variance(component, output);
  const RowBlockVector& weight = block.weights()[component];
  for (std::size_t r = 0; r < kBlockRows; ++r) sum.at[r] += weight.at[r] * variance;
}

Variances decompose_variance(const MixtureBlock& block, std::size_t output) {
  const Mixture& mixture = block.mixture();
  const std::size_t per_member = mixture.components_per_member();
  const auto add_products = kernels<InferenceKernels>().add_products;
  Variances sums;
  RowBlockVector running_mean{};
  for (std::size_t member = 0; member < mixture.members(); ++member) {
    const std::size_t first = member * per_member;
    RowBlockVector centre{};
    add_products(&block.weights()[first], &block.mean(first, output), per_member, centre);
    for (std::size_t c = first; c < first + per_member; ++c) {
      const RowBlockVector &weight = block.weights()[c], &mean = block.mean(c, output);
      for (std::size_t r = 0; r < kBlockRows; ++r) {
        sums.routing.at[r] += weight.at[r] * square(mean.at[r] - centre.at[r]);
      }
      add_leaf_noise(block, c, output, sums.aleatoric);
    }
    // Welford's update.
    const double fraction = 1.0 / static_cast<double>(member + 1);
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      const double offset = centre.at[r] - running_mean.at[r];
      running_mean.at[r] += fraction * offset;
      sums.members.at[r] += (1 - fraction) * offset * offset;
    }
  }
  for (RowBlockVector* sum : {&sums.aleatoric, &sums.routing, &sums.members}) {
    rescale(*sum, 1.0 / static_cast<double>(mixture.members()));
  }
  for (std::size_t r = 0; r < kBlockRows; ++r) {
    sums.routing.at[r] +=
        mixture.get_extrapolation_variance(output) * block.squared_distance().at[r];
  }
  return sums;
}

}  // namespace

Spread predict_spread(const Model& model, MatrixView X, bool components,
                      const PredictOptions& options) {
  const Mixture mixture(model, options.routing, "a standard deviation");
  const std::size_t m = model.output_count(), part_rows = components ? X.rows() : 0;
  Spread spread{predict(model, X, options), Matrix(X.rows(), m), Matrix(part_rows, m),
                Matrix(part_rows, m), Matrix(part_rows, m)};
  for_each_block(model, X, options, mixture.estimate_work_per_row(20 * m), [&]() -> BlockTask {
    return [&, block = MixtureBlock(mixture, MixtureBlock::Weights::plain)](
               const RowBlock& rows) mutable {
      block.evaluate(rows.x);
      for (std::size_t k = 0; k < m; ++k) {
        const auto [aleatoric, routing, members] = decompose_variance(block, k);
        for (std::size_t r = 0; r < rows.count; ++r) {
          const std::size_t i = rows.first + r;
          spread.total(i, k) = std::sqrt(aleatoric.at[r] + routing.at[r] + members.at[r]);
          if (!components) continue;
          spread.aleatoric(i, k) = std::sqrt(aleatoric.at[r]);
          spread.routing(i, k) = std::sqrt(routing.at[r]);
          spread.members(i, k) = std::sqrt(members.at[r]);
        }
      }
    };
  });
  return spread;
}

}  // namespace difftree

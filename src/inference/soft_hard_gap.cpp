#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "inference/mixture.hpp"

namespace difftree {
namespace {

using namespace detail;

double compute_mean(const Vector& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// For an output that does not vary, R^2 is 1 if the prediction is exact and 0 if not.
void score_outputs(const Matrix& predicted, MatrixView y, Vector& rmse, Vector& r2) {
  const auto rows = static_cast<double>(y.rows());
  for (std::size_t k = 0; k < y.cols(); ++k) {
    double shift = 0.0, scatter = 0.0, error = 0.0;
    for (std::size_t i = 0; i < y.rows(); ++i) shift += (y(i, k) - y(0, k)) / rows;
    for (std::size_t i = 0; i < y.rows(); ++i) {
      scatter += square(y(i, k) - y(0, k) - shift);
      error += square(y(i, k) - predicted(i, k));
    }
    rmse.push_back(std::sqrt(error / rows));
    r2.push_back(scatter > 0 ? 1 - error / scatter : static_cast<double>(error == 0));
  }
}

void compare_routing(const Model& model, MatrixView X, const PredictOptions& options,
                     SoftHardGap& gap) {
  const CrispTrees trees(model, true);
  Vector largest(X.rows()), agreeing(X.rows());
  const double fraction = 1.0 / static_cast<double>(trees.all().size());
  for_each_block(model, X, options, estimate_prediction_work(model, false), [&]() -> BlockTask {
    return [&, soft = SoftBlock(model)](const RowBlock& block) mutable {
      soft.load(block.x);
      for (std::size_t member = 0; member < trees.all().size(); ++member) {
        const AffineTree& tree = trees.all()[member];
        LeafIndexBlock leaves;
        trees.route(member, block.x, leaves);
        soft.select(member);
        const std::span weights(soft.compute_leaf_weights(),
                                model.get_soft_trees()[member].leaf_count());
        for (std::size_t r = 0; r < block.count; ++r) {
          const auto most_probable = std::ranges::max_element(
              weights, {}, [r](const RowBlockVector& line) { return line.at[r]; });
          largest[block.first + r] += fraction * most_probable->at[r];
          if (most_probable - weights.begin() == tree.leaf_ids[leaves[r]]) {
            agreeing[block.first + r] += fraction;
          }
        }
      }
    };
  });
  gap.mean_max_leaf_prob = std::min(compute_mean(largest), 1.0);
  gap.routing_agreement = std::min(compute_mean(agreeing), 1.0);
}

}  // namespace

SoftHardGap soft_hard_gap(const Model& model, MatrixView X, MatrixView y, int threads) {
  require_soft_regressor(model, "soft_hard_gap");
  require(X.rows() > 0, "X has no rows");
  const PredictOptions soft{Routing::soft, threads}, hard{Routing::hard, threads};
  SoftHardGap gap;
  gap.nll_soft = -compute_mean(log_density(model, X, y, soft));
  gap.nll_hard = -compute_mean(log_density(model, X, y, hard));
  score_outputs(predict(model, X, soft), y, gap.rmse_soft, gap.r2_soft);
  score_outputs(predict(model, X, hard), y, gap.rmse_hard, gap.r2_hard);
  gap.rmse_gap = gap.rmse_hard;
  add_scaled(gap.rmse_gap, -1.0, gap.rmse_soft);
  compare_routing(model, X, soft, gap);
  return gap;
}

}  // namespace difftree

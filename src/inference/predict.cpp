#include "difftree/predict.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "inference/classes.hpp"
#include "inference/crisp_block.hpp"
#include "inference/ensemble_prediction.hpp"
#include "inference/soft_block.hpp"
#include "models/output_link.hpp"

namespace difftree {
namespace {

using namespace detail;

BlockTask make_soft_mean_task(const Model& model, double* out) {
  return [&model, out, soft = SoftBlock(model),
          means = RowBlockVectors(model.output_count())](const RowBlock& block) mutable {
    const std::size_t members = model.get_soft_trees().size();
    std::ranges::fill(means, RowBlockVector{});
    soft.load(block.x);
    for (std::size_t member = 0; member < members; ++member) {
      soft.select(member);
      soft.add_means(means.data());
    }
    const Scaling& scaling = model.outputs.scaling;
    for (std::size_t k = 0; k < means.size(); ++k) {
      rescale(means[k], scaling.scale[k] / static_cast<double>(members), scaling.mean[k]);
    }
    store_rows(block, means.data(), means.size(), out);
  };
}

BlockTask make_crisp_mean_task(const Model& model, const CrispTrees& trees, double* out) {
  const std::size_t m = model.output_count();
  return [out, m, crisp = CrispBlock(model, trees), means = RowBlockVectors(m),
          other = RowBlockVectors(m)](const RowBlock& block) mutable {
    crisp.evaluate(0, block.x, means.data());
    // A running mean, which members that agree leave exactly as it is.
    for (std::size_t member = 1; member < crisp.members(); ++member) {
      crisp.evaluate(member, block.x, other.data());
      const double fraction = 1.0 / static_cast<double>(member + 1);
      for (std::size_t k = 0; k < m; ++k) {
        for (std::size_t r = 0; r < kBlockRows; ++r) {
          means[k].at[r] += fraction * (other[k].at[r] - means[k].at[r]);
        }
      }
    }
    store_rows(block, means.data(), m, out);
  };
}

BlockTask make_soft_jacobian_task(const Model& model, double* out) {
  const std::size_t p = model.input_count(), m = model.output_count();
  const std::size_t leaves = model.get_soft_trees().front().leaf_count();
  return [=, &model, soft = SoftBlock(model), weights = RowBlockVectors(leaves),
          weighted = RowBlockVectors(leaves),
          jacobian = RowBlockVectors(m * p)](const RowBlock& block) mutable {
    const std::size_t members = model.get_soft_trees().size();
    std::ranges::fill(jacobian, RowBlockVector{});
    soft.load(block.x);
    for (std::size_t member = 0; member < members; ++member) {
      soft.select(member);
      std::copy_n(soft.compute_leaf_weights(), leaves, weights.data());
      for (std::size_t k = 0; k < m; ++k) {
        soft.compute_leaf_means(k, weighted.data());
        for (std::size_t l = 0; l < leaves; ++l) {
          for (std::size_t r = 0; r < kBlockRows; ++r) weighted[l].at[r] *= weights[l].at[r];
        }
        soft.add_gate_gradient(weighted.data(), &jacobian[k * p]);
        soft.add_slopes(k, weights.data(), 1.0, &jacobian[k * p]);
      }
    }
    for (std::size_t k = 0; k < m; ++k) {
      const double scale = model.outputs.scaling.scale[k] / static_cast<double>(members);
      for (std::size_t j = 0; j < p; ++j) {
        rescale(jacobian[k * p + j], scale / model.inputs.scaling.scale[j]);
      }
    }
    store_rows(block, jacobian.data(), m * p, out);
  };
}

BlockTask make_crisp_jacobian_task(const Model& model, const CrispTrees& trees, double* out) {
  const std::size_t p = model.input_count(), m = model.output_count();
  return [=, &model, offsets = get_feature_offsets(model.inputs), crisp = CrispBlock(model, trees),
          means = RowBlockVectors(m), gradient = RowBlockVectors(model.inputs.feature_count()),
          jacobian = RowBlockVectors(m * p)](const RowBlock& block) mutable {
    RowBlockVector fraction;
    std::ranges::fill(fraction.at, 1.0 / static_cast<double>(crisp.members()));
    std::ranges::fill(jacobian, RowBlockVector{});
    for (std::size_t member = 0; member < crisp.members(); ++member) {
      crisp.evaluate(member, block.x, means.data());
      for (std::size_t k = 0; k < m; ++k) {
        if (model.inputs.categoricals.empty()) {
          crisp.add_gradient(member, k, fraction, &jacobian[k * p]);
          continue;
        }
        // Only a model with one member has categorical inputs.
        std::ranges::fill(gradient, RowBlockVector{});
        crisp.add_gradient(member, k, fraction, gradient.data());
        for (std::size_t j = 0; j < p; ++j) {
          if (find_categorical(model.inputs, j) == nullptr)
            jacobian[k * p + j] = gradient[offsets[j]];
        }
      }
    }
    store_rows(block, jacobian.data(), m * p, out);
  };
}

// The values of the model's function, before its link.
void predict_scores(const Model& model, MatrixView X, VectorSpan mean,
                    const PredictOptions& options) {
  const bool crisp = uses_crisp_routing(model, options.routing);
  if (model.kind == ModelKind::tree_ensemble) {
    predict_ensemble_scores(model, X, mean, options);
    return;
  }
  const CrispTrees trees(model, crisp, X.rows());
  for_each_block(model, X, options, estimate_prediction_work(model, crisp), [&] {
    if (model.is_classifier()) return make_class_index_task(model, trees, mean.data());
    return crisp ? make_crisp_mean_task(model, trees, mean.data())
                 : make_soft_mean_task(model, mean.data());
  });
}

Matrix predict_score_jacobian(const Model& model, MatrixView X, const PredictOptions& options) {
  const bool crisp = uses_crisp_routing(model, options.routing);
  if (model.kind == ModelKind::tree_ensemble) return predict_ensemble_jacobian(model, X, options);
  const CrispTrees trees(model, crisp, X.rows());
  Matrix jacobian(X.rows(), model.output_count() * model.input_count());
  for_each_block(model, X, options, 3 * estimate_prediction_work(model, crisp), [&] {
    return crisp ? make_crisp_jacobian_task(model, trees, jacobian.data())
                 : make_soft_jacobian_task(model, jacobian.data());
  });
  return jacobian;
}

}  // namespace

void predict_into(const Model& model, MatrixView X, VectorSpan mean,
                  const PredictOptions& options) {
  require(mean.size() == X.rows() * model.output_count(), "mean holds {} numbers, not {} by {}",
          mean.size(), X.rows(), model.output_count());
  predict_scores(model, X, mean, options);
  if (model.outputs.link == OutputLink::identity) return;
  for (double& value : mean) value = apply_link(model.outputs.link, value);
}

Matrix predict(const Model& model, MatrixView X, const PredictOptions& options) {
  Matrix mean(X.rows(), model.output_count());
  predict_into(model, X, mean.values(), options);
  return mean;
}

Matrix predict_jacobian(const Model& model, MatrixView X, const PredictOptions& options) {
  require_regressor(model, "predict_jacobian");
  Matrix jacobian = predict_score_jacobian(model, X, options);
  if (model.outputs.link == OutputLink::identity) return jacobian;
  const std::size_t p = model.input_count();
  Vector scores(X.rows() * model.output_count());
  predict_scores(model, X, scores, options);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    scale(jacobian.values().subspan(i * p, p), compute_link_slope(model.outputs.link, scores[i]));
  }
  return jacobian;
}

std::vector<std::int64_t> apply(const Model& model, MatrixView X, int threads) {
  if (model.kind == ModelKind::tree_ensemble) return find_ensemble_leaves(model, X, threads);
  const CrispTrees trees(model, true, X.rows());
  const std::size_t members = trees.all().size();
  if (members == 0) {
    throw WrongModelKind(
        format_string("apply needs a tree; a '{}' model has no leaves", kind_name(model.kind)));
  }
  std::vector<std::int64_t> ids(X.rows() * members);
  const BlockTask task = [&](const RowBlock& block) {
    LeafIndexBlock leaves;
    for (std::size_t member = 0; member < members; ++member) {
      const AffineTree& tree = trees.all()[member];
      trees.route(member, block.x, leaves);
      for (std::size_t r = 0; r < block.count; ++r) {
        ids[(block.first + r) * members + member] = tree.leaf_ids[leaves[r]];
      }
    }
  };
  for_each_block(model, X, {.threads = threads}, estimate_prediction_work(model, true),
                 [&] { return BlockTask(task); });
  return ids;
}

}  // namespace difftree

#include "inference/ensemble_prediction.hpp"

#include <algorithm>

#include "base/checks.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "inference/ensemble_router.hpp"
#include "models/tree_ensemble.hpp"
#include "solvers/branch_and_bound.hpp"

namespace difftree::detail {
namespace {

// A batch is long, so that a large tree stays in cache for many rows, but holds few enough values
// to stay there itself.
constexpr std::size_t kMaxBatchRowCount = 2'048;
constexpr std::size_t kMaxBatchValueCount = 65'536;

// Processes the `count` loaded rows, which start at row `first` of X.
using EnsembleBatchTask =
    std::function<void(EnsembleRouter& router, std::size_t first, std::size_t count)>;

void for_each_ensemble_batch(const Model& model, MatrixView X, const PredictOptions& options,
                             const EnsembleBatchTask& task) {
  require(X.cols() == model.input_count(), "X has {} columns, but the model has {} inputs",
          X.cols(), model.input_count());
  require_between("threads", options.threads, 0, limits::kThreads);
  const std::size_t feature_count = model.inputs.feature_count();
  const BinnedTrees binned(std::get<TreeEnsemble>(model.function), feature_count, X.rows());
  const std::size_t batch_size =
      std::clamp(kMaxBatchValueCount / feature_count / kBinnedRowMultiple * kBinnedRowMultiple,
                 kBinnedRowMultiple, kMaxBatchRowCount);
  const std::size_t batch_count = (X.rows() + batch_size - 1) / batch_size;
  Monitor monitor({batch_count > 1 ? options.threads : 1, options.on_progress});
  WorkspacePool<EnsembleRouter> routers(monitor);
  parallel_for(batch_count, monitor, [&](std::size_t batch, std::size_t worker) {
    if (worker == 0) {
      monitor.report_progress("predicting", static_cast<double>(batch) / batch_count);
    }
    EnsembleRouter& router = routers.get_workspace(worker, model, binned);
    const std::size_t first = batch * batch_size, count = std::min(batch_size, X.rows() - first);
    router.load_rows(X, first, count);
    task(router, first, count);
  });
}

}  // namespace

void predict_ensemble_scores(const Model& model, MatrixView X, VectorSpan scores,
                             const PredictOptions& options) {
  const auto& ensemble = std::get<TreeEnsemble>(model.function);
  const std::size_t m = model.output_count();
  for_each_ensemble_batch(
      model, X, options, [&](EnsembleRouter& router, std::size_t first, std::size_t count) {
        Matrix sums(m, count);
        for (std::size_t k = 0; k < m; ++k) std::ranges::fill(sums.row(k), ensemble.base_scores[k]);
        for (std::size_t index = 0; index < ensemble.trees.size(); ++index) {
          router.add_tree_values(index, sums.row(ensemble.trees[index].output).data());
        }
        for (std::size_t row = 0; row < count; ++row) {
          for (std::size_t k = 0; k < m; ++k) scores[(first + row) * m + k] = sums(k, row);
        }
      });
}

Matrix predict_ensemble_jacobian(const Model& model, MatrixView X, const PredictOptions& options) {
  const auto& ensemble = std::get<TreeEnsemble>(model.function);
  const std::size_t p = model.input_count();
  const std::vector<std::size_t> offsets = get_feature_offsets(model.inputs);
  std::vector<std::size_t> input_by_feature(offsets.back());
  for (std::size_t j = 0; j < p; ++j) input_by_feature[offsets[j]] = j;
  Matrix jacobian(X.rows(), model.output_count() * p);
  for_each_ensemble_batch(
      model, X, options, [&](EnsembleRouter& router, std::size_t first, std::size_t count) {
        for (std::size_t index = 0; index < ensemble.trees.size(); ++index) {
          const AxisAlignedTree& tree = ensemble.trees[index];
          if (tree.term_features.empty()) continue;
          const std::span<const std::int32_t> leaves = router.route_rows(index);
          for (std::size_t row = 0; row < count; ++row) {
            const TermRange terms = get_term_range(tree, leaves[row]);
            for (std::size_t term = terms.first; term < terms.last; ++term) {
              jacobian(first + row, tree.output * p + input_by_feature[tree.term_features[term]]) +=
                  tree.term_coefficients[term];
            }
          }
        }
      });
  return jacobian;
}

std::vector<std::int64_t> find_ensemble_leaves(const Model& model, MatrixView X, int threads) {
  const std::size_t tree_count = std::get<TreeEnsemble>(model.function).trees.size();
  std::vector<std::int64_t> indices(X.rows() * tree_count);
  for_each_ensemble_batch(model, X, {.threads = threads},
                          [&](EnsembleRouter& router, std::size_t first, std::size_t count) {
                            for (std::size_t index = 0; index < tree_count; ++index) {
                              const std::span<const std::int32_t> leaves = router.route_rows(index);
                              for (std::size_t row = 0; row < count; ++row) {
                                indices[(first + row) * tree_count + index] = leaves[row];
                              }
                            }
                          });
  return indices;
}

}  // namespace difftree::detail

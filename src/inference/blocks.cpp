#include "inference/blocks.hpp"

#include <algorithm>
#include <bit>

#include "base/checks.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "models/level_indices.hpp"

namespace difftree::detail {
namespace {

// About 200 microseconds: several times the cost of starting a thread.
constexpr std::size_t kWorkPerChunk = 4'000'000;

class BlockWorker {
 public:
  void run(const Model& model, MatrixView X, std::size_t first, std::size_t end,
           const std::function<BlockTask()>& make_task) {
    if (!task_) {
      task_ = make_task();
      x_.resize(X.cols());
    }
    const auto load_rows = kernels<InferenceKernels>().load_rows;
    for (; first < end; first += kBlockRows) {
      const MatrixView rows = X.slice_rows(first, std::min(kBlockRows, end - first));
      if (!load_rows(rows.data(), rows.rows(), X.cols(), X.row_stride(), X.col_stride(),
                     x_.data())) {
        require_finite("X", X, model.inputs.names);
      }
      if (model.inputs.categoricals.empty()) {
        task_({first, rows.rows(), x_.data()});
      } else {
        expand_block(model.inputs, X);
        task_({first, rows.rows(), features_.data()});
      }
    }
  }

 private:
  void expand_block(const InputSchema& inputs, MatrixView X) {
    features_.clear();
    for (std::size_t j = 0; j < x_.size(); ++j) {
      const CategoricalInput* input = find_categorical(inputs, j);
      if (input == nullptr) {
        features_.push_back(x_[j]);
        continue;
      }
      const std::size_t first = features_.size();
      features_.resize(first + input->levels.size());
      for (std::size_t r = 0; r < kBlockRows; ++r) {
        const double level = x_[j].at[r];
        if (!is_level_index(*input, level)) check_level_indices(inputs, X);
        features_[first + static_cast<std::size_t>(level)].at[r] = 1;
      }
    }
  }

  BlockTask task_;
  RowBlockVectors x_;
  RowBlockVectors features_;
};

}  // namespace

void for_each_block(const Model& model, MatrixView X, const PredictOptions& options,
                    std::size_t work_per_row, const std::function<BlockTask()>& make_task) {
  require(X.cols() == model.input_count(), "X has {} columns, but the model has {} inputs",
          X.cols(), model.input_count());
  require_between("threads", options.threads, 0, limits::kThreads);
  const std::size_t chunk_rows = kBlockRows * (1 + kWorkPerChunk / (kBlockRows * work_per_row));
  const std::size_t chunks = X.rows() / chunk_rows;
  if (chunks < 2) {
    BlockWorker().run(model, X, 0, X.rows(), make_task);
    return;
  }
  Monitor monitor({options.threads, options.on_progress});
  std::vector<BlockWorker> workers(static_cast<std::size_t>(monitor.threads()));
  parallel_for(chunks + 1, monitor, [&](std::size_t chunk, std::size_t worker) {
    if (worker == 0) monitor.report_progress("predicting", static_cast<double>(chunk) / chunks);
    workers[worker].run(model, X, chunk * chunk_rows, std::min((chunk + 1) * chunk_rows, X.rows()),
                        make_task);
  });
}

void store_rows(const RowBlock& block, const RowBlockVector* lines, std::size_t width,
                double* out) {
  out += block.first * width;
  for (std::size_t k = 0; k < width; ++k) {
    for (std::size_t r = 0; r < block.count; ++r) out[r * width + k] = lines[k].at[r];
  }
}

bool uses_crisp_routing(const Model& model, Routing routing) {
  if (routing == Routing::soft && model.get_soft_trees().empty()) {
    throw WrongModelKind(
        format_string("a '{}' model has no soft routing; leave hard unset", kind_name(model.kind)));
  }
  return routing == Routing::automatic ? model.is_crisp() : routing == Routing::hard;
}

std::size_t estimate_prediction_work(const Model& model, bool crisp) {
  // A scalar step, or a sigmoid, costs about as much as this many vectorised multiply-adds.
  constexpr std::size_t kScalarStep = 8, kSigmoid = 30;
  const std::size_t p = model.inputs.feature_count(), m = model.output_count();
  const auto walk = [&](std::size_t leaves) {
    return kScalarStep * (p + 2) * (static_cast<std::size_t>(std::bit_width(leaves)) + m);
  };
  std::size_t work = kScalarStep * (p + m);
  if (crisp && model.get_network()) {
    for (const ReluNetwork::Layer& layer : model.get_network()->hidden)
      work += layer.weights.size();
    work += model.get_network()->output.weights.size() + 4 * model.get_network()->hidden_units();
  }
  if (crisp && model.get_tree()) return work + walk(model.get_tree()->leaf_count());
  for (const SoftTree& tree : model.get_soft_trees()) {
    work += crisp ? walk(tree.leaf_count())
                  : tree.leaf_count() * (p + kSigmoid + m * p + model.outputs.classes.size());
  }
  return work;
}

void require_regressor(const Model& model, std::string_view operation) {
  if (model.is_classifier()) {
    throw WrongModelKind(format_string("{} needs a regressor, not a classifier", operation));
  }
}

void require_soft_regressor(const Model& model, std::string_view operation) {
  require_regressor(model, operation);
  if (model.get_soft_trees().empty()) {
    throw WrongModelKind(
        format_string("{} needs a soft tree or forest; a '{}' model has no predictive distribution",
                      operation, kind_name(model.kind)));
  }
}

}  // namespace difftree::detail

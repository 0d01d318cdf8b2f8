#include "inference/classes.hpp"

#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "inference/categorical_sampler.hpp"
#include "inference/soft_block.hpp"

namespace difftree {
namespace detail {
namespace {

// Class probabilities and their entropies for a block of rows.
class ClassBlock {
 public:
  ClassBlock(const Model& model, const CrispTrees& trees, bool with_entropies)
      : model_(model),
        trees_(trees),
        crisp_(!trees.all().empty()),
        with_entropies_(with_entropies),
        soft_(model),
        member_(model.outputs.classes.size()),
        probabilities_(member_.size()) {
    if (!crisp_) {
      for (const SoftTree& tree : model.get_soft_trees()) add_leaf_table(tree.leaf_logits);
    }
    for (const AffineTree& tree : trees.all()) add_leaf_table(tree.intercepts);
  }

  const RowBlockVectors& evaluate(const RowBlockVector* x) {
    const std::size_t members = model_.get_soft_trees().size();
    std::ranges::fill(probabilities_, RowBlockVector{});
    aleatoric = routing = {};
    if (!crisp_) soft_.load(x);
    for (std::size_t member = 0; member < members; ++member) {
      const RowBlockVector within = crisp_ ? select_crisp_leaves(member, x) : mix_leaves(member);
      for (std::size_t c = 0; c < member_.size(); ++c) add(probabilities_[c], member_[c]);
      if (!with_entropies_) continue;
      add(aleatoric, within);
      if (!crisp_) add(routing, compute_excess_entropy(member_, within));
    }
    const double fraction = 1.0 / static_cast<double>(members);
    for (RowBlockVector& line : probabilities_) {
      for (double& value : line.at) value = std::min(value * fraction, 1.0);
    }
    rescale(aleatoric, fraction);
    rescale(routing, fraction);
    if (with_entropies_ && members > 1) {
      RowBlockVector within_members = aleatoric;
      add(within_members, routing);
      between_members = compute_excess_entropy(probabilities_, within_members);
    }
    return probabilities_;
  }

  RowBlockVector aleatoric{};
  RowBlockVector routing{};
  RowBlockVector between_members{};

 private:
  struct LeafTable {
    Matrix probabilities;  // (leaves, classes)
    Vector entropies;      // (leaves,)
  };

  static void add(RowBlockVector& sum, const RowBlockVector& line) {
    for (std::size_t r = 0; r < kBlockRows; ++r) sum.at[r] += line.at[r];
  }

  void add_leaf_table(const Matrix& logits) {
    LeafTable& table = tables_.emplace_back(LeafTable{logits, Vector(logits.rows())});
    for (std::size_t l = 0; l < logits.rows(); ++l) {
      const VectorSpan row = table.probabilities.row(l);
      const double largest = std::ranges::max(row);
      double sum = 0.0, weighted_gap_sum = 0.0;
      for (double& value : row) {
        const double gap = largest - value;
        value = std::exp(-gap);
        sum += value;
        weighted_gap_sum += value * gap;
      }
      scale(row, 1 / sum);
      table.entropies[l] = weighted_gap_sum / sum + std::log(sum);
    }
  }

  // Both functions fill `member_` and return the mean entropy of the leaves.
  RowBlockVector mix_leaves(std::size_t member) {
    const LeafTable& table = tables_[member];
    soft_.select(member);
    const RowBlockVector* weights = soft_.compute_leaf_weights();
    kernels_.apply_affine(transpose(view_row_major(table.probabilities)), nullptr, 0, weights,
                          member_.data());
    RowBlockVector within{};
    if (with_entropies_) {
      kernels_.add_linear({table.entropies.data(), 1, 0, table.entropies.size(), 1}, weights,
                          &within);
    }
    return within;
  }

  RowBlockVector select_crisp_leaves(std::size_t member, const RowBlockVector* x) {
    const LeafTable& table = tables_[member];
    LeafIndexBlock leaves;
    trees_.route(member, x, leaves);
    RowBlockVector within;
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      for (std::size_t c = 0; c < member_.size(); ++c) {
        member_[c].at[r] = table.probabilities(leaves[r], c);
      }
      within.at[r] = table.entropies[leaves[r]];
    }
    return within;
  }

  // Entropy is concave, so only round-off could make this negative.
  RowBlockVector compute_excess_entropy(const RowBlockVectors& probabilities,
                                        const RowBlockVector& within) const {
    RowBlockVector excess;
    kernels_.compute_entropy(probabilities.data(), probabilities.size(), excess);
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      excess.at[r] = std::max(excess.at[r] - within.at[r], 0.0);
    }
    return excess;
  }

  const Model& model_;
  const CrispTrees& trees_;
  bool crisp_;
  bool with_entropies_;
  const InferenceKernels& kernels_ = kernels<InferenceKernels>();
  SoftBlock soft_;
  std::vector<LeafTable> tables_;
  RowBlockVectors member_;
  RowBlockVectors probabilities_;
};

}  // namespace

BlockTask make_class_index_task(const Model& model, const CrispTrees& trees, double* out) {
  return [out, classes = ClassBlock(model, trees, false)](const RowBlock& block) mutable {
    const RowBlockVectors& probabilities = classes.evaluate(block.x);
    for (std::size_t r = 0; r < block.count; ++r) {
      const auto most_probable = std::ranges::max_element(
          probabilities, {}, [r](const RowBlockVector& line) { return line.at[r]; });
      out[block.first + r] = static_cast<double>(most_probable - probabilities.begin());
    }
  };
}

void sample_classes(const Model& model, MatrixView X, std::uint64_t seed,
                    const PredictOptions& options, Matrix& draws) {
  const bool crisp = uses_crisp_routing(model, options.routing);
  const CrispTrees trees(model, crisp);
  const std::size_t work = estimate_prediction_work(model, crisp) + 200 * draws.rows();
  for_each_block(model, X, options, work, [&]() -> BlockTask {
    return [&, classes = ClassBlock(model, trees, false),
            sampler = CategoricalSampler()](const RowBlock& block) mutable {
      const RowBlockVectors& probabilities = classes.evaluate(block.x);
      for (std::size_t r = 0; r < block.count; ++r) {
        Random random(seed, block.first + r);
        sampler.assign(probabilities, r);
        for (std::size_t s = 0; s < draws.rows(); ++s) {
          draws(s, block.first + r) = static_cast<double>(sampler.draw(random));
        }
      }
    };
  });
}

}  // namespace detail

ClassProbabilities predict_proba(const Model& model, MatrixView X, bool components,
                                 const PredictOptions& options) {
  using namespace detail;
  if (!model.is_classifier()) throw WrongModelKind("predict_proba needs a classifier");
  const bool crisp = uses_crisp_routing(model, options.routing);
  const CrispTrees trees(model, crisp);
  const std::size_t split_rows = components ? X.rows() : 0;
  ClassProbabilities result{Matrix(X.rows(), model.outputs.classes.size()), Vector(split_rows),
                            Vector(split_rows), Vector(split_rows)};
  for_each_block(model, X, options, estimate_prediction_work(model, crisp), [&]() -> BlockTask {
    return [&, classes = ClassBlock(model, trees, components)](const RowBlock& block) mutable {
      const RowBlockVectors& probabilities = classes.evaluate(block.x);
      store_rows(block, probabilities.data(), probabilities.size(), result.probabilities.data());
      if (!components) return;
      store_rows(block, &classes.aleatoric, 1, result.aleatoric.data());
      store_rows(block, &classes.routing, 1, result.routing.data());
      store_rows(block, &classes.between_members, 1, result.members.data());
    };
  });
  return result;
}

}  // namespace difftree

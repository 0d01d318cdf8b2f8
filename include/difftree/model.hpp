#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "difftree/bounds.hpp"
#include "difftree/input_schema.hpp"
#include "difftree/matrix.hpp"
#include "difftree/model_parts.hpp"
#include "difftree/reports.hpp"
#include "difftree/tree_ensemble.hpp"

namespace difftree {

/// The fitter or importer that made a model. It determines the alternative of ModelFunction.
enum class ModelKind {
  soft_tree,          ///< SoftEnsemble of one tree, or HardenedTree.
  forest,             ///< SoftEnsemble
  classifier,         ///< SoftEnsemble of one tree, with `classes`.
  forest_classifier,  ///< SoftEnsemble, with `classes`.
  affine_tree,        ///< CrispTree, from fit_surrogate or imported.
  cart,               ///< CrispTree
  smoother,           ///< CrispTree on one input.
  hinge,              ///< ReluNetwork with one hidden layer.
  network,            ///< ReluNetwork, trained or imported.
  tree_ensemble,      ///< TreeEnsemble, imported.
};

/// Which outputs of a crisp tree have no jumps, so that round-off at a split is not called one.
struct Continuity {
  std::vector<bool> by_construction;  ///< (m,), or empty for none.
  std::optional<Box> box;             ///< Where that holds; everywhere if absent.
  bool operator==(const Continuity&) const = default;
};

/// Soft trees of equal depth, mixed with equal weights.
struct SoftEnsemble {
  std::vector<SoftTree> trees;
  /// In (0, 1]. Under soft routing, the distance of a leaf's mean from its tree's mean is
  /// multiplied by this factor.
  double disagreement_scale = 1.0;
  /// Positive, (m,), or empty for all 1. Under soft routing, column k of every leaf's Cholesky
  /// factor is multiplied by entry k. Crisp routing uses neither of these two factors.
  Vector noise_scales;
  std::vector<bool> affine_outputs;  ///< Regressors, (m,): false where the leaves are constant.
  bool operator==(const SoftEnsemble&) const = default;
};

struct CrispTree {
  AffineTree tree;
  Continuity continuity;
  bool operator==(const CrispTree&) const = default;
};

/// A network that computes some of a model's outputs.
struct PartialNetwork {
  ReluNetwork network;
  std::vector<std::int64_t> outputs;  ///< The model's output index for each of its own; ascending.
  bool operator==(const PartialNetwork&) const = default;
};

/// A soft tree together with its crisp form.
struct HardenedTree {
  SoftEnsemble soft;  ///< One tree, which gives soft routing and the predictive distribution.
  CrispTree crisp;    ///< Gives the crisp mean of the outputs that `hinges` does not compute.
  std::optional<PartialNetwork> hinges;  ///< The continuous outputs of a tree with tied splits.
  bool operator==(const HardenedTree&) const = default;
};

using ModelFunction =
    std::variant<SoftEnsemble, CrispTree, ReluNetwork, HardenedTree, TreeEnsemble>;

/// Combines one callable per alternative for std::visit, so that a missing one does not compile.
template <class... Callables>
struct Overloaded : Callables... {
  using Callables::operator()...;
};
template <class... Callables>
Overloaded(Callables...) -> Overloaded<Callables...>;

/// The map from a value s of ModelFunction to the output. Each is increasing.
enum class OutputLink {
  identity,
  exponential,    ///< exp(s)
  logistic,       ///< 1 / (1 + exp(-s))
  signed_square,  ///< s |s|
};

struct OutputSchema {
  std::vector<std::string> names;    ///< (m,); one name for a classifier.
  bool vector_target = true;         ///< Python drops the output axis. Implies m == 1.
  Scaling scaling;                   ///< Of the training rows; 0 and 1 if imported or a classifier.
  std::vector<std::string> classes;  ///< Classifiers: the labels as text, in index order.
  OutputLink link = OutputLink::identity;  ///< The same for every output.
  bool operator==(const OutputSchema&) const = default;
};

/// A fitted or imported model with p inputs and m outputs. It is a plain value: copy it, and read
/// it from any number of threads. It holds no training rows.
struct Model {
  ModelKind kind = ModelKind::soft_tree;
  InputSchema inputs;
  OutputSchema outputs;
  ModelFunction function;
  FitReport report;
  /// The log-odds that a run fails, as one output. Absent if no training run failed.
  std::optional<ReluNetwork> failure_log_odds;

  std::size_t input_count() const { return inputs.names.size(); }
  std::size_t output_count() const { return outputs.names.size(); }
  bool is_classifier() const { return !outputs.classes.empty(); }
  /// Whether `predict` evaluates a piecewise function by default.
  bool is_crisp() const;

  // The components that several alternatives of `function` have in common.

  /// Null if the model has no crisp tree.
  const AffineTree* get_tree() const;
  /// Null if the model has no network.
  const ReluNetwork* get_network() const;
  /// The outputs whose crisp mean the network computes, ascending; the tree computes the others.
  std::vector<std::int64_t> get_network_outputs() const;
  /// Of the crisp tree. Throws WrongModelKind if there is none.
  const Continuity& get_continuity() const;
  /// Empty if the model has no soft tree.
  std::span<const SoftTree> get_soft_trees() const;
  /// Throws WrongModelKind if the model has no soft tree.
  const SoftEnsemble& get_soft_ensemble() const;
  SoftEnsemble& get_soft_ensemble();

  bool operator==(const Model&) const = default;
};

/// The name that files and the command line use for a kind, such as "soft_tree".
std::string_view kind_name(ModelKind kind);
/// The name that files use for a link, such as "logistic".
std::string_view get_link_name(OutputLink link);

/// Throws InvalidInput unless the parts of `model` fit together and hold finite numbers.
void check_model(const Model& model);

/// The model file's text; docs/model-file.md describes it.
std::string model_to_json(const Model& model);
Model model_from_json(std::string_view text);
/// Replaces `path` atomically.
void save_model(const Model& model, const std::filesystem::path& path);
Model load_model(const std::filesystem::path& path);

}  // namespace difftree

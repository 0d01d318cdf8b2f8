#include "difftree/model.hpp"

#include <numeric>
#include <utility>

#include "difftree/errors.hpp"

namespace difftree {
namespace {

// Null where an alternative has no such component.
struct Components {
  const SoftEnsemble* soft = nullptr;
  const CrispTree* crisp = nullptr;
  const ReluNetwork* network = nullptr;
};

Components get_components(const ModelFunction& function) {
  return std::visit(
      Overloaded{[](const SoftEnsemble& soft) { return Components{.soft = &soft}; },
                 [](const CrispTree& crisp) { return Components{.crisp = &crisp}; },
                 [](const ReluNetwork& network) { return Components{.network = &network}; },
                 [](const HardenedTree& tree) {
                   return Components{&tree.soft, &tree.crisp,
                                     tree.hinges ? &tree.hinges->network : nullptr};
                 },
                 [](const TreeEnsemble&) { return Components{}; }},
      function);
}

}  // namespace

bool Model::is_crisp() const {
  return get_tree() != nullptr || get_network() != nullptr ||
         std::holds_alternative<TreeEnsemble>(function);
}

const AffineTree* Model::get_tree() const {
  const CrispTree* crisp = get_components(function).crisp;
  return crisp != nullptr ? &crisp->tree : nullptr;
}

const ReluNetwork* Model::get_network() const { return get_components(function).network; }

std::vector<std::int64_t> Model::get_network_outputs() const {
  using Indices = std::vector<std::int64_t>;
  return std::visit(
      Overloaded{
          [](const SoftEnsemble&) { return Indices(); }, [](const CrispTree&) { return Indices(); },
          [](const ReluNetwork& network) {
            Indices indices(network.output_count());
            std::iota(indices.begin(), indices.end(), 0);
            return indices;
          },
          [](const HardenedTree& tree) { return tree.hinges ? tree.hinges->outputs : Indices(); },
          [](const TreeEnsemble&) { return Indices(); }},
      function);
}

const Continuity& Model::get_continuity() const {
  const CrispTree* crisp = get_components(function).crisp;
  if (crisp == nullptr) throw WrongModelKind("this model has no crisp tree");
  return crisp->continuity;
}

std::span<const SoftTree> Model::get_soft_trees() const {
  const SoftEnsemble* soft = get_components(function).soft;
  return soft != nullptr ? soft->trees : std::span<const SoftTree>();
}

const SoftEnsemble& Model::get_soft_ensemble() const {
  const SoftEnsemble* soft = get_components(function).soft;
  if (soft == nullptr) throw WrongModelKind("this model has no soft tree");
  return *soft;
}

SoftEnsemble& Model::get_soft_ensemble() {
  return const_cast<SoftEnsemble&>(std::as_const(*this).get_soft_ensemble());
}

}  // namespace difftree

#include "export/formulation/model_components.hpp"

#include <variant>

#include "difftree/errors.hpp"

namespace difftree::detail {

void require_crisp(const Model& model) {
  if (model.is_crisp()) return;
  throw WrongModelKind(model.kind == ModelKind::soft_tree
                           ? "this tree is soft: call harden, or fit with hardening, to export it"
                           : "a forest or classifier cannot be exported: use a hardened regression "
                             "tree or fit_surrogate, or from_sklearn for the probability of a "
                             "binary tree classifier");
}

const ReluNetwork* find_complete_network(const Model& model) {
  using Result = const ReluNetwork*;
  return std::visit(Overloaded{[](const SoftEnsemble&) -> Result { return nullptr; },
                               [](const TreeEnsemble&) -> Result { return nullptr; },
                               [](const CrispTree&) -> Result { return nullptr; },
                               [](const ReluNetwork& network) -> Result { return &network; },
                               [&](const HardenedTree& tree) -> Result {
                                 const bool is_complete =
                                     tree.hinges &&
                                     tree.hinges->outputs.size() == model.output_count();
                                 return is_complete ? &tree.hinges->network : nullptr;
                               }},
                    model.function);
}

bool has_bands(const Model& model) {
  return std::visit(
      Overloaded{[](const SoftEnsemble&) { return false; }, [](const CrispTree&) { return false; },
                 [](const TreeEnsemble&) { return false; },
                 [](const ReluNetwork& network) { return network.is_smoothed(); },
                 [](const HardenedTree& tree) {
                   return tree.hinges && tree.hinges->network.is_smoothed();
                 }},
      model.function);
}

bool is_network_only(const Model& model) {
  return std::visit(
      Overloaded{[](const SoftEnsemble&) { return false; }, [](const CrispTree&) { return false; },
                 [](const TreeEnsemble&) { return false; }, [](const ReluNetwork&) { return true; },
                 [](const HardenedTree&) { return false; }},
      model.function);
}

}  // namespace difftree::detail

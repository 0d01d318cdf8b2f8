#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "difftree/foreign.hpp"
#include "models/conversions.hpp"

namespace difftree {

Model import_class_probability(const Model& classifier, std::size_t index) {
  if (classifier.kind != ModelKind::classifier) {
    throw WrongModelKind(
        detail::format_string("only a single tree classifier has a piecewise-constant probability, "
                              "and this model is a {}",
                              kind_name(classifier.kind)));
  }
  detail::require(index < classifier.outputs.classes.size(), "the class index {} must be below {}",
                  index, classifier.outputs.classes.size());
  AffineTree tree = detail::to_affine_tree(classifier.get_soft_trees().front(),
                                           classifier.inputs.scaling, classifier.outputs.scaling);
  Matrix probabilities(tree.leaf_count(), 1);
  for (std::size_t leaf = 0; leaf < tree.leaf_count(); ++leaf) {
    double sum = 0;
    for (const double logit : tree.intercepts.row(leaf)) {
      sum += std::exp(logit - tree.intercepts(leaf, index));
    }
    probabilities(leaf, 0) = 1 / sum;
  }
  tree.slopes = Matrix(tree.leaf_count(), classifier.input_count());
  tree.intercepts = std::move(probabilities);
  tree.covariances = {};
  Model model = detail::make_imported_model(std::move(tree));
  model.inputs = classifier.inputs;
  check_model(model);
  return model;
}

}  // namespace difftree

#include "optimization/node_cuts.hpp"

#include "problem/integer_variables.hpp"

namespace difftree::detail {

AffineConstraintView NodeCuts::store_cut(std::size_t index, std::size_t variable_count) {
  if (storage_.size() <= index) storage_.resize(index + 1);
  const TermCut& cut = cuts_[index];
  Vector& weights = storage_[index];
  weights.assign(variable_count, 0.0);
  for (std::size_t i = 0; i < cut.variables.size(); ++i) {
    weights[cut.variables[i]] += cut.coefficients[i];
  }
  return {{weights}, cut.lo, cut.hi};
}

bool NodeCuts::relax_box(const NetworkSubproblem& subproblem, Box& box,
                         std::vector<AffineConstraintView>& constraints) {
  if (!round_integer_bounds(terms_.get_problem(), box) || !terms_.propagate_ranges(box))
    return false;
  constraints = subproblem.constraints;
  constraints.insert(constraints.end(), subproblem.definitions.begin(),
                     subproblem.definitions.end());
  first_constraint_ = constraints.size();
  cuts_.clear();
  terms_.append_cuts(box, cuts_);
  if (!tangent_point_.empty()) terms_.append_tangents(box, tangent_point_, cuts_);
  for (std::size_t i = 0; i < cuts_.size(); ++i) constraints.push_back(store_cut(i, box.lo.size()));
  return true;
}

bool NodeCuts::add_violated_tangents(const Box& box, NetworkLp& program) {
  const std::size_t old_count = cuts_.size();
  terms_.append_violated_tangents(box, program.point(), cuts_);
  for (std::size_t i = old_count; i < cuts_.size(); ++i) {
    program.add_constraint(store_cut(i, box.lo.size()));
  }
  return cuts_.size() > old_count;
}

std::optional<TermSplit> NodeCuts::select_split(const NetworkSubproblem& subproblem, const Box& box,
                                                const NetworkLp& program, VectorView adjoints) {
  if (terms_.get_variables().empty()) return std::nullopt;
  // A term's weight is its adjoint without its own cuts.
  weights_.assign(adjoints.begin(), adjoints.begin() + std::ssize(box.lo));
  for (std::size_t i = 0; i < cuts_.size(); ++i) {
    weights_[cuts_[i].variables[0]] +=
        program.get_multiplier(first_constraint_ + i) * cuts_[i].coefficients[0];
  }
  return terms_.select_split(box, subproblem.box, program.point(), weights_);
}

}  // namespace difftree::detail

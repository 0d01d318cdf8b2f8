// A deletion filter: a requirement is removed if the others are still infeasible. Whole blocks are
// tried first, so a small conflict among many constraints costs few searches.

#include "optimization/conflict.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <string>

#include "base/text.hpp"
#include "optimization/active_constraints.hpp"

namespace difftree::detail {
namespace {

class ConflictFilter {
 public:
  ConflictFilter(const Model& model, const OptimizationProblem& problem,
                 const DeterministicProblem& deterministic, const SearchContext& context)
      : model_(deterministic.select_model(model)),
        problem_(deterministic.problem),
        context_(context) {
    names_ = {std::string(kDomainConstraintText),
              problem.confidence ? format_string("confidence={}", *problem.confidence) : ""};
    std::map<std::string, std::size_t> indices;
    for (std::size_t i = 0; i < problem_.constraints.size(); ++i) {
      const std::string text = get_constraint_text(problem_, i);
      const auto [entry, is_new] = indices.emplace(text, names_.size());
      if (is_new) names_.push_back(text);
      requirements_.push_back(entry->second);
      needs_confidence_.push_back(problem.confidence && i >= problem.constraints.size());
    }
    is_kept_.assign(names_.size(), true);
    is_kept_[kDomain] = !problem_.domain.is_whole_box();
    is_kept_[kConfidence] = problem.confidence.has_value();
  }

  void run(Optimum& optimum) {
    if (is_kept_[kDomain])
      optimum.feasible_outside_domain =
          try_removal(kDomain, kDomain + 1) == OptimizeStatus::optimal;
    if (is_kept_[kConfidence]) try_removal(kConfidence, kConfidence + 1);
    remove_redundant(kConfidence + 1, names_.size());
    for (std::size_t i = kConfidence + 1; i < names_.size(); ++i) {
      if (is_kept_[i]) optimum.conflict.push_back(names_[i]);
    }
    for (const std::size_t i : {kConfidence, kDomain}) {
      if (is_kept_[i]) optimum.conflict.push_back(names_[i]);
    }
  }

 private:
  static constexpr std::size_t kDomain = 0;
  static constexpr std::size_t kConfidence = 1;

  // `optimal` if the kept requirements have a feasible point, and `time_limit` if that is unknown.
  OptimizeStatus check_feasibility() const {
    OptimizationProblem problem{.variables = problem_.variables,
                                .domain = is_kept_[kDomain] ? problem_.domain : DataDomain(),
                                .indicator_groups = problem_.indicator_groups};
    for (std::size_t i = 0; i < requirements_.size(); ++i) {
      if (is_kept_[requirements_[i]] && (is_kept_[kConfidence] || !needs_confidence_[i])) {
        problem.constraints.push_back(problem_.constraints[i]);
      }
    }
    try {
      const Optimum result = solve_deterministic_problem(model_, problem, context_);
      return result.x.empty() ? result.status : OptimizeStatus::optimal;
    } catch (const InvalidInput&) {
      // A term is undefined without the removed requirement, so that one is needed.
      return OptimizeStatus::time_limit;
    }
  }

  // Removes the requirements from `begin` up to `end` if the others are infeasible.
  OptimizeStatus try_removal(std::size_t begin, std::size_t end) {
    const auto set_kept = [&](bool value) {
      for (std::size_t i = begin; i < end; ++i) is_kept_[i] = value;
    };
    set_kept(false);
    const OptimizeStatus status = check_feasibility();
    if (status != OptimizeStatus::infeasible) set_kept(true);
    return status;
  }

  void remove_redundant(std::size_t begin, std::size_t end) {
    if (begin == end || context_.deadline.is_exceeded()) return;
    if (try_removal(begin, end) == OptimizeStatus::infeasible || end - begin == 1) return;
    const std::size_t middle = begin + (end - begin) / 2;
    remove_redundant(middle, end);
    remove_redundant(begin, middle);
  }

  const Model& model_;
  const OptimizationProblem& problem_;
  const SearchContext& context_;
  std::vector<std::string>
      names_;  // Of each requirement: the domain, the confidence, then each text.
  std::vector<bool> is_kept_;
  std::vector<std::size_t> requirements_;  // Of each constraint, as is needs_confidence_.
  std::vector<bool> needs_confidence_;
};

}  // namespace

void explain_infeasibility(const Model& model, const OptimizationProblem& problem,
                           const DeterministicProblem& deterministic, const SearchContext& context,
                           Optimum& optimum) {
  ConflictFilter(model, problem, deterministic, context).run(optimum);
}

}  // namespace difftree::detail

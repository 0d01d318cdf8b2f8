#include "optimization/active_constraints.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "geometry/affine_form.hpp"
#include "geometry/slabs.hpp"
#include "optimization/confidence.hpp"
#include "optimization/local_linearization.hpp"
#include "problem/integer_variables.hpp"
#include "solvers/lp.hpp"

namespace difftree::detail {
namespace {

constexpr double kUndefinedPrice = std::numeric_limits<double>::quiet_NaN();

bool is_finite_vector(VectorView values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

// Builds the LP of the steps from the optimum that its active constraints allow.
class ActiveSetAnalyzer {
 public:
  ActiveSetAnalyzer(const Model& model, const OptimizationProblem& problem, VectorView x,
                    VectorView y)
      : model_(model),
        problem_(problem),
        x_(x),
        linear_(lift_problem(model, problem)),
        local_(linearize_problem(model, linear_, x, y)),
        steps_{Vector(x.size()), Vector(x.size())} {
    round_integer_bounds(linear_, linear_.space.box);
    for (std::size_t j = 0; j < x.size(); ++j) {
      if (problem.variables[j].type != VariableType::continuous) continue;
      const double width = get_range(linear_.space.box, j).width();
      steps_.hi[j] = width > 0 ? width : x[j] != 0 ? std::abs(x[j]) : 1.0;
      steps_.lo[j] = -steps_.hi[j];
    }
    program_.reset(steps_.lo, steps_.hi);
  }

  std::vector<ActiveConstraint> analyze() && {
    add_constraints();
    add_bounds();
    const std::size_t first_domain_row = program_.row_count();
    add_domain();
    const std::size_t domain_row_end = program_.row_count();
    for (std::size_t i = 0; i < local_.kinks.rows(); ++i)
      program_.add_at_most(local_.kinks.row(i), 0.0);
    const Vector gradient = local_.compute_gradient(linear_.objective);
    const bool has_prices = local_.has_gradients && is_finite_vector(gradient) &&
                            (linear_.maximize ? program_.maximize(gradient)
                                              : program_.minimize(gradient)) == LpStatus::optimal;
    for (std::size_t row = 0; row < row_owners_.size(); ++row) {
      active_[row_owners_[row]].shadow_price +=
          has_prices ? program_.multiplier(row) : kUndefinedPrice;
    }
    for (std::size_t row = first_domain_row; row < domain_row_end; ++row) {
      if (has_prices && program_.multiplier(row) == 0) continue;
      active_.push_back({ConstraintKind::domain, std::string(kDomainConstraintText)});
      break;
    }
    return std::move(active_);
  }

 private:
  struct ActiveSides {
    bool lower = false;
    bool upper = false;
  };

  ActiveSides find_active_sides(VectorView gradient, double value, double lo, double hi) const {
    const double range =
        is_finite_vector(gradient) ? compute_range_width(gradient, linear_.space.box) : 0.0;
    const double tolerance = kActiveTolerance * range + 1e-12 * std::abs(value);
    return {value - lo <= tolerance, hi - value <= tolerance};
  }

  void add_row(VectorView gradient, ActiveSides sides) {
    program_.add_row(gradient, sides.lower ? 0.0 : -kInfinity, sides.upper ? 0.0 : kInfinity);
  }

  // A constraint that no continuous variable affects has no shadow price.
  void add_priced_row(std::size_t owner, VectorView gradient, ActiveSides sides) {
    if (!is_finite_vector(gradient) || compute_range_width(gradient, steps_) == 0) {
      active_[owner].shadow_price = kUndefinedPrice;
      return;
    }
    row_owners_.push_back(owner);
    add_row(gradient, sides);
  }

  void add_constraints() {
    std::map<std::pair<std::string, bool>, std::size_t> owners;
    for (std::size_t i = 0; i < linear_.constraints.size(); ++i) {
      const auto& [expression, lo, hi, text] = linear_.constraints[i];
      const Vector gradient = local_.compute_gradient(expression);
      const ActiveSides sides =
          find_active_sides(gradient, expression.evaluate(local_.values), lo, hi);
      if (!sides.lower && !sides.upper) continue;
      const auto [entry, is_new] =
          owners.emplace(std::pair(get_constraint_text(problem_, i), sides.upper), active_.size());
      if (is_new && text == kFailureConstraintText) {
        active_.push_back({ConstraintKind::failure, text});
      } else if (is_new) {
        active_.push_back({ConstraintKind::constraint, entry->first.first, 0.0});
      }
      add_priced_row(entry->second, gradient, sides);
    }
  }

  void add_bounds() {
    const std::vector<std::size_t> offsets = get_feature_offsets(model_.inputs);
    Vector gradient(x_.size());
    for (std::size_t input = 0; input < model_.input_count(); ++input) {
      const std::size_t j = offsets[input];
      const auto contains_feature = [&](const IndicatorGroup& group) {
        return j >= group.first && j < group.first + group.count;
      };
      if (std::ranges::any_of(linear_.indicator_groups, contains_feature)) continue;
      const auto [lo, hi] = get_range(linear_.space.box, j);
      const double tolerance = kActiveTolerance * (hi - lo);
      const ActiveSides sides{x_[j] - lo <= tolerance, hi - x_[j] <= tolerance};
      if (!sides.lower && !sides.upper) continue;
      active_.push_back({ConstraintKind::bound,
                         format_string("{} {} {:.6g}", model_.inputs.names[input],
                                       lo == hi      ? "=="
                                       : sides.lower ? ">="
                                                     : "<=",
                                       sides.lower ? lo : hi),
                         0.0});
      gradient[j] = 1.0;
      add_priced_row(active_.size() - 1, gradient, sides);
      gradient[j] = 0.0;
    }
  }

  // Of the convex parts that contain x, uses the one with the fewest active faces.
  void add_domain() {
    std::optional<std::vector<std::pair<VectorView, ActiveSides>>> best_faces;
    for (const SlabList& part : list_convex_parts(linear_.space)) {
      std::vector<std::pair<VectorView, ActiveSides>> faces;
      const auto contains_point = [&](const Slab& slab) {
        const double value = dot(slab.normal, x_);
        const ActiveSides sides = find_active_sides(slab.normal, value, slab.lo, slab.hi);
        if (sides.lower || sides.upper) faces.emplace_back(slab.normal, sides);
        return slab.compute_violation(x_) <=
               kActiveTolerance * compute_term_magnitude(slab.normal, linear_.space.box);
      };
      if (std::ranges::all_of(part, contains_point) &&
          (!best_faces || faces.size() < best_faces->size())) {
        best_faces = std::move(faces);
      }
    }
    if (!best_faces) return;
    for (const auto& [normal, sides] : *best_faces) add_row(normal, sides);
  }

  const Model& model_;
  const OptimizationProblem& problem_;
  VectorView x_;
  LinearProblem linear_;
  LocalLinearization local_;
  Box steps_;
  LinearProgram program_;
  std::vector<ActiveConstraint> active_;
  std::vector<std::size_t> row_owners_;  // The entry of active_ for each of the first rows.
};

}  // namespace

std::string get_constraint_text(const OptimizationProblem& problem, std::size_t index) {
  const std::string& text = problem.constraints[index].expression.text;
  return text.empty() ? format_string("constraint {}", index) : text;
}

std::vector<ActiveConstraint> find_active_constraints(const Model& model,
                                                      const OptimizationProblem& problem,
                                                      VectorView x, VectorView y) {
  return ActiveSetAnalyzer(model, problem, x, y).analyze();
}

}  // namespace difftree::detail

#include "optimization/leaf_program.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

constexpr double kRelativeRoundOff = 8 * kEpsilon;
// The fraction of the objective's range in a leaf that the margins may cost.
constexpr double kMaxRelativeLoss = 2e-8;

struct Margins {
  double face_margin;  // As a fraction of Face::span.
  double tightening;   // Of the inequalities, in multiples of ConstraintRow::tolerance.
};
// Tried in order. The first keeps a solution in its leaf when printed to twelve digits; the later
// ones serve very thin leaves and feasible sets without an interior.
constexpr std::array<Margins, 7> kMarginSchedule{
    {{1e-9, 1.0}, {1e-11, 1.0}, {0.0, 1.0}, {1e-9, 0.0}, {0.0, 0.0}, {1e-9, -0.25}, {0.0, -0.25}}};

}  // namespace

void substitute_leaf(const AffineExpression& expression, double factor, const AffineTree& tree,
                     std::size_t leaf, AffineForm& result) {
  const std::size_t p = tree.input_count();
  result.slope.assign(p, 0.0);
  result.offset = 0.0;
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const std::size_t variable = expression.terms.variables[i];
    const double coefficient = factor * expression.terms.coefficients[i];
    if (variable < p) {
      result.slope[variable] += coefficient;
    } else {
      add_scaled(result.slope, coefficient, get_leaf_slope(tree, leaf, variable - p));
      result.offset += coefficient * tree.intercepts(leaf, variable - p);
    }
  }
  result.offset += factor * expression.constant;
}

LeafProgram::LeafProgram(const AffineTree& tree, const LinearProblem& problem)
    : tree_(tree),
      problem_(problem),
      paths_(tree),
      cell_(problem.space.box, compute_half_widths(problem.space.box)) {}

void LeafProgram::add_face(VectorView normal, double lo, double hi) {
  faces_.push_back({lo, hi, compute_range_width(normal, cell_.box())});
  lp_.add_row(normal, lo, hi);
}

double LeafProgram::bound_round_off(const AffineExpression& expression) const {
  const std::size_t p = tree_.input_count();
  const Box& box = cell_.box();
  double magnitude = std::abs(expression.constant);
  for (std::size_t i = 0; i < expression.term_count(); ++i) {
    const std::size_t variable = expression.terms.variables[i];
    const double variable_magnitude =
        variable < p ? std::max(std::abs(box.lo[variable]), std::abs(box.hi[variable]))
                     : compute_term_magnitude(get_leaf_slope(tree_, leaf_, variable - p), box) +
                           std::abs(tree_.intercepts(leaf_, variable - p));
    magnitude += std::abs(expression.terms.coefficients[i]) * variable_magnitude;
  }
  require(std::isfinite(magnitude), "the objective or a constraint overflows within these bounds");
  return kRelativeRoundOff * magnitude;
}

std::optional<double> LeafProgram::compute_bound(std::size_t leaf, std::span<const Slab> domain,
                                                 const Box& box) {
  leaf_ = leaf;
  const std::vector<PathStep> path = paths_.get_leaf_path(leaf);
  cell_.reset(box);  // Discards warm starts, so the result depends on this leaf alone.
  for (const auto& [split, left] : path) {
    cell_.push(tree_.normals.row(split), tree_.thresholds[split], left);
  }
  if (cell_.is_trivially_empty()) return std::nullopt;

  lp_.reset(cell_.box().lo, cell_.box().hi);
  faces_.clear();
  domain_.clear();
  for (const Slab& slab : domain) {
    if (contains_box(slab, cell_.box())) continue;
    domain_.push_back(slab);
    add_face(slab.normal, slab.lo, slab.hi);
  }
  for (const auto& [split, left] : path) {
    const double threshold = tree_.thresholds[split];
    add_face(tree_.normals.row(split), left ? -kInfinity : threshold, left ? threshold : kInfinity);
  }
  constraint_rows_.clear();
  for (const LinearConstraint& constraint : problem_.constraints) {
    substitute_leaf(constraint.expression, 1.0, tree_, leaf, row_);
    const double round_off = bound_round_off(constraint.expression);
    const double lp_tolerance =
        2 * LinearProgram::kTolerance * compute_range_width(row_.slope, cell_.box());
    constraint_rows_.push_back({row_.offset, 4 * round_off + lp_tolerance});
    lp_.add_row(row_.slope, constraint.lo - row_.offset - round_off,
                constraint.hi - row_.offset + round_off);
  }
  substitute_leaf(problem_.objective, problem_.get_sign(), tree_, leaf, objective_);
  const double round_off = bound_round_off(problem_.objective);
  if (lp_.maximize(objective_.slope) == LpStatus::infeasible) return std::nullopt;
  return max_abs(objective_.slope) == 0 ? objective_.offset
                                        : lp_.bound() + objective_.offset + round_off;
}

void LeafProgram::set_margins(double face_margin, double tightening) {
  for (std::size_t i = 0; i < faces_.size(); ++i) {
    const auto& [lo, hi, span] = faces_[i];
    const double margin = std::min(face_margin * span, std::max(hi - lo, 0.0) / 4);
    lp_.set_row_bounds(i, lo + margin, hi - margin);
  }
  for (std::size_t i = 0; i < constraint_rows_.size(); ++i) {
    const LinearConstraint& constraint = problem_.constraints[i];
    const auto& [offset, tolerance] = constraint_rows_[i];
    const bool is_equality = constraint.lo == constraint.hi;
    const double margin = is_equality && tightening > 0 ? 0.0 : tightening * tolerance;
    lp_.set_row_bounds(faces_.size() + i, constraint.lo - offset + margin,
                       constraint.hi - offset - margin);
  }
}

bool LeafProgram::is_in_domain(VectorView x) const {
  return std::ranges::all_of(domain_, [&](const Slab& slab) {
    return slab.compute_violation(x) <=
           4 * (kRelativeRoundOff * compute_term_magnitude(slab.normal, cell_.box()) +
                LinearProgram::kTolerance * compute_range_width(slab.normal, cell_.box()));
  });
}

std::optional<LeafProgram::Candidate> LeafProgram::verify_point(Vector x) const {
  if (!cell_.correct_rounding_violation(x) || !is_in_domain(x)) return std::nullopt;
  Vector values = x;  // The inputs, then the outputs.
  for (std::size_t k = 0; k < tree_.output_count(); ++k) {
    values.push_back(evaluate_leaf(tree_, leaf_, k, x));
  }
  bool is_exact = true;
  for (std::size_t i = 0; i < constraint_rows_.size(); ++i) {
    const LinearConstraint& constraint = problem_.constraints[i];
    const double value = constraint.expression.evaluate(values);
    const double violation = std::max(constraint.lo - value, value - constraint.hi);
    if (violation > constraint_rows_[i].tolerance) return std::nullopt;
    is_exact = is_exact && (violation <= 0 || constraint.lo == constraint.hi);
  }
  const double value = problem_.get_sign() * problem_.objective.evaluate(values);
  return Candidate{{std::move(x), value}, is_exact};
}

std::optional<LeafProgram::Candidate> LeafProgram::verify_centre() {
  const std::size_t depth = cell_.depth();
  for (const Slab& slab : domain_) {
    cell_.push(slab.normal, slab.hi, true);
    if (std::isfinite(slab.lo)) cell_.push(slab.normal, std::nextafter(slab.lo, -kInfinity), false);
  }
  std::optional<Ball> ball = cell_.find_largest_ball();
  cell_.truncate(depth);
  return ball ? verify_point(std::move(ball->centre)) : std::nullopt;
}

std::optional<LeafSolution> LeafProgram::find_feasible_point() {
  const double maximum = lp_.value(), bound = lp_.bound();
  double tightening_cost = 0.0;
  for (std::size_t i = 0; i < constraint_rows_.size(); ++i) {
    tightening_cost +=
        2 * std::abs(lp_.multiplier(faces_.size() + i)) * constraint_rows_[i].tolerance;
  }
  const bool has_minimum = lp_.minimize(objective_.slope) == LpStatus::optimal;
  const double max_loss = kMaxRelativeLoss * (has_minimum ? maximum - lp_.value() : 0.0) +
                          4 * bound_round_off(problem_.objective);
  const double target_value = bound + objective_.offset - max_loss;
  std::optional<LeafSolution> best;
  // Updates `best`, and returns whether the candidate is exact and reaches the target.
  const auto accept_candidate = [&](std::optional<Candidate> candidate) {
    if (!candidate) return false;
    LeafSolution& solution = candidate->solution;
    solution.attains_bound = solution.value >= target_value;
    const bool is_final = candidate->is_exact && solution.value >= target_value - tightening_cost;
    if (is_final || !best || (!best->attains_bound && solution.value > best->value)) {
      best = std::move(solution);
    }
    return is_final;
  };
  // If the objective is constant in the leaf, its centre is the point furthest from any jump.
  if (compute_range_width(objective_.slope, cell_.box()) == 0 &&
      accept_candidate(verify_centre())) {
    return best;
  }
  for (const Margins& margins : kMarginSchedule) {
    set_margins(margins.face_margin, margins.tightening);
    if (lp_.maximize(objective_.slope) == LpStatus::infeasible) continue;
    std::optional<Candidate> candidate = verify_point(to_vector(lp_.point()));
    // An inequality that holds only on the leaf's boundary is violated everywhere inside it.
    if (candidate && !candidate->is_exact && margins.face_margin == 0) continue;
    if (accept_candidate(std::move(candidate))) break;
  }
  if (!best) accept_candidate(verify_centre());
  return best;
}

}  // namespace difftree::detail

#include "optimization/ensemble/multipliers.hpp"

#include <algorithm>
#include <cmath>

#include "problem/linear_problem.hpp"

namespace difftree::detail {
namespace {

// A multiplier may price its row's range at this many times the objective's range.
constexpr double kMaxMultiplierRatio = 4'096;
constexpr int kMaxCutRoundCount = 30;

double round_up_to_power_of_two(double value) { return std::ldexp(1.0, std::ilogb(value) + 1); }

}  // namespace

Lagrangian make_lagrangian(const EnsembleStructure& structure, const AffineExpression& objective,
                           std::span<const AffineExpression> rows, VectorView multipliers,
                           const Box& box) {
  Lagrangian lagrangian{.prices = Vector(box.lo.size())};
  double magnitude = 0.0;
  const auto add_expression = [&](double factor, const AffineExpression& expression) {
    lagrangian.constant += factor * expression.constant;
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      const std::size_t j = expression.terms.variables[i];
      const double price = factor * expression.terms.coefficients[i];
      lagrangian.prices[j] += price;
      magnitude += std::abs(price) * std::max(std::abs(box.lo[j]), std::abs(box.hi[j]));
    }
  };
  add_expression(1.0, objective);
  for (std::size_t r = 0; r < rows.size(); ++r) {
    if (multipliers[r] > 0) add_expression(-multipliers[r], rows[r]);
  }
  lagrangian.constant += 16 * kEpsilon * magnitude;
  const std::size_t first_output = box.lo.size() - structure.ensemble.base_scores.size();
  for (const auto [output, sign] : structure.sides) {
    lagrangian.weights.push_back(std::max(sign * lagrangian.prices[first_output + output], 0.0));
  }
  lagrangian.prices.resize(first_output);
  return lagrangian;
}

double MultiplierProgram::get_side_value(const Cut& cut, std::size_t side) const {
  if (cut.term >= graph_->axis_bins.size()) return 0.0;
  return (*beliefs_)(side, cut.bin) + graph_->slopes(side, cut.term) * cut.value;
}

// The variables are the multipliers, the sides' weights, then the maximum of each term.
void MultiplierProgram::set_up_program(std::span<const AffineExpression> rows) {
  const Box& box = *box_;
  const std::size_t row_count = rows.size(), side_count = structure_.sides.size();
  const std::size_t axis_count = graph_->axis_bins.size();
  const std::size_t feature_count = structure_.grid.axis_indices.size();
  const std::size_t first_output = box.lo.size() - structure_.ensemble.base_scores.size();
  coefficients_ = Matrix(box.lo.size(), row_count + 1);
  Vector hi, max_prices(box.lo.size());
  costs_.clear();
  for (std::size_t r = 0; r <= row_count; ++r) {
    const AffineExpression& expression = r < row_count ? rows[r] : objective_;
    double factor = 1.0;
    if (r < row_count) {
      const ValueRange range = bound_affine_expression(expression, box);
      hi.push_back(round_up_to_power_of_two(kMaxMultiplierRatio * objective_scale_ /
                                            std::max(range.hi - range.lo, 1e-100)));
      costs_.push_back(-expression.constant);
      factor = -1.0;
    }
    for (std::size_t i = 0; i < expression.term_count(); ++i) {
      const std::size_t j = expression.terms.variables[i];
      coefficients_(j, r) += factor * expression.terms.coefficients[i];
      max_prices[j] += std::abs(expression.terms.coefficients[i]) * (r < row_count ? hi[r] : 1.0);
    }
  }
  for (std::size_t side = 0; side < side_count; ++side) {
    hi.push_back(max_prices[first_output + structure_.sides[side].output]);
    costs_.push_back(graph_->constants[side]);
  }

  Vector max_terms(axis_count + first_output - feature_count);
  for (std::size_t j = 0; j < first_output; ++j) {
    const std::size_t term =
        j < feature_count ? structure_.grid.axis_indices[j] : axis_count + j - feature_count;
    const double magnitude = std::max(std::abs(box.lo[j]), std::abs(box.hi[j]));
    max_terms[term] += max_prices[j] * magnitude;
    if (j >= feature_count || structure_.grid.axes[term].feature != j) continue;
    const auto [first, last] = graph_->axis_bins[term];
    for (std::size_t side = 0; side < side_count; ++side) {
      max_terms[term] +=
          hi[row_count + side] * (max_abs(beliefs_->row(side).subspan(first, last - first)) +
                                  std::abs(graph_->slopes(side, term)) * magnitude);
    }
  }
  Vector lo(hi.size());
  terms_.clear();
  for (std::size_t term = 0; term < max_terms.size(); ++term) {
    if (max_terms[term] == 0) continue;
    terms_.push_back(term);
    lo.push_back(-2 * max_terms[term]);
    hi.push_back(2 * max_terms[term]);
    costs_.push_back(1.0);
  }
  lp_.reset(lo, hi);
  cuts_.clear();

  // The weights of an output's sides must add up to its price.
  for (std::size_t side = 0; side < side_count;) {
    const std::size_t output = structure_.sides[side].output;
    const VectorView prices = coefficients_.row(first_output + output);
    row_.assign(prices.begin(), prices.end() - 1);
    row_.resize(row_count + side_count);
    for (; side < side_count && structure_.sides[side].output == output; ++side) {
      row_[row_count + side] = -structure_.sides[side].sign;
    }
    lp_.add_row(row_, -prices.back(), -prices.back());
  }
  first_cut_row_ = lp_.row_count();
}

MultiplierProgram::Cut MultiplierProgram::find_best_cut(std::size_t term,
                                                        const Lagrangian& lagrangian) const {
  const std::size_t axis_count = graph_->axis_bins.size();
  if (term >= axis_count) {
    const std::size_t j = structure_.grid.axis_indices.size() + term - axis_count;
    return {term, 0, j, lagrangian.prices[j] > 0 ? box_->hi[j] : box_->lo[j]};
  }
  const GridAxis& axis = structure_.grid.axes[term];
  double slope = lagrangian.prices[axis.feature], best_value = -kInfinity;
  for (std::size_t side = 0; side < lagrangian.weights.size(); ++side) {
    slope += lagrangian.weights[side] * graph_->slopes(side, term);
  }
  Cut best{term, graph_->axis_bins[term].first, axis.feature, 0.0};
  for (std::size_t bin = best.bin; bin < graph_->axis_bins[term].last; ++bin) {
    if (graph_->is_bin_eliminated[bin] != 0) continue;
    const auto [lo, hi] = get_bin_interval(axis, graph_->bins[bin], *box_);
    const Cut cut =
        axis.is_categorical()
            ? Cut{term, bin, axis.feature + axis.get_level(graph_->bins[bin].first), 1.0}
            : Cut{term, bin, axis.feature, slope > 0 ? hi : lo};
    double value = lagrangian.prices[cut.variable] * cut.value;
    for (std::size_t side = 0; side < lagrangian.weights.size(); ++side) {
      value += lagrangian.weights[side] * get_side_value(cut, side);
    }
    if (value <= best_value) continue;
    best_value = value;
    best = cut;
  }
  return best;
}

// False if the LP already has this cut.
bool MultiplierProgram::add_cut(const Cut& cut) {
  if (std::ranges::find(cuts_, cut) != cuts_.end()) return false;
  cuts_.push_back(cut);
  const VectorView prices = coefficients_.row(cut.variable);
  row_.assign(prices.begin(), prices.end() - 1);
  scale(row_, cut.value);
  for (std::size_t side = 0; side < structure_.sides.size(); ++side) {
    row_.push_back(get_side_value(cut, side));
  }
  row_.resize(row_.size() + (std::ranges::lower_bound(terms_, cut.term) - terms_.begin()));
  row_.push_back(-1.0);
  lp_.add_at_most(row_, -prices.back() * cut.value);
  return true;
}

Lagrangian MultiplierProgram::optimize_multipliers(std::span<const AffineExpression> rows,
                                                   const FactorGraph& graph,
                                                   const MessagePasser& passer, const Box& box,
                                                   const Lagrangian& start) {
  graph_ = &graph;
  beliefs_ = &passer.get_beliefs();
  box_ = &box;
  set_up_program(rows);
  multipliers_.assign(rows.size(), 0.0);
  Lagrangian lagrangian = start;
  for (int round = 0; round < kMaxCutRoundCount; ++round) {
    bool has_new_cut = false;
    for (const std::size_t term : terms_) has_new_cut |= add_cut(find_best_cut(term, lagrangian));
    if (!has_new_cut && round > 0) break;
    // Any multipliers give a valid bound, so the LP's status does not matter.
    lp_.minimize(costs_);
    std::copy_n(lp_.point().begin(), rows.size(), multipliers_.begin());
    lagrangian = make_lagrangian(structure_, objective_, rows, multipliers_, box);
    // The two sides of an output add up to at least 0, so they may share a further weight.
    for (std::size_t side = 1; side < structure_.sides.size(); ++side) {
      if (structure_.sides[side].output != structure_.sides[side - 1].output) continue;
      const double shared_weight =
          std::min(lp_.point()[rows.size() + side], lp_.point()[rows.size() + side - 1]);
      lagrangian.weights[side - 1] += shared_weight;
      lagrangian.weights[side] += shared_weight;
    }
  }
  return lagrangian;
}

Vector MultiplierProgram::compute_primal_point() const {
  Vector point(box_->lo.size() - structure_.ensemble.base_scores.size());
  for (std::size_t i = 0; i < cuts_.size(); ++i) {
    point[cuts_[i].variable] += std::abs(lp_.multiplier(first_cut_row_ + i)) * cuts_[i].value;
  }
  for (std::size_t j = 0; j < point.size(); ++j) {
    point[j] = std::clamp(point[j], box_->lo[j], box_->hi[j]);
  }
  return point;
}

}  // namespace difftree::detail

// Maximises t subject to form >= t for every form, by the primal simplex method with Bland's rule
// and the fraction-free pivots of Edmonds and Bareiss.

#include "solvers/exact_lp.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

namespace difftree::detail {
namespace {

// Variables 0 to n - 1 are u, or widths - u once flipped; n is t; the slacks follow. Row i is:
// denominator * basic[i] = rows[i] . (the non-basic variables, 1).
class Dictionary {
 public:
  Dictionary(std::vector<DyadicRow> forms, const std::vector<Dyadic>& widths, Monitor& monitor)
      : n_(widths.size()),
        widths_(widths),
        monitor_(monitor),
        rows_(std::move(forms)),
        basic_(rows_.size()),
        non_basic_(n_ + 1),
        flipped_(n_, false) {
    std::iota(non_basic_.begin(), non_basic_.end(), std::size_t{0});
    std::iota(basic_.begin(), basic_.end(), n_ + 1);
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      rows_[i].insert(rows_[i].end() - 1, Dyadic(-1.0));
      if ((rows_[i].back() - rows_[objective_row_].back()).sign() < 0) objective_row_ = i;
    }
    pivot(objective_row_, n_);
  }

  // False at the optimum.
  bool run_iteration() {
    std::optional<std::size_t> column;
    for (std::size_t j = 0; j <= n_; ++j) {
      if (rows_[objective_row_][j].sign() > 0 && (!column || non_basic_[j] < non_basic_[*column]))
        column = j;
    }
    if (!column) return false;
    const std::optional<std::size_t> row = find_blocking_row(*column);
    if (!row) {
      flip_column(*column);
      return true;
    }
    if (rows_[*row][*column].sign() > 0) flip_row(*row);
    pivot(*row, *column);
    return true;
  }

  bool is_positive() const { return rows_[objective_row_].back().sign() > 0; }

  // The vertex, moved towards the box's midpoint by a step that keeps every form positive.
  Vector compute_interior_point() const {
    const double step_fraction =
        std::min(divide_approximately(rows_[objective_row_].back(), denominator_), 1.0) /
        static_cast<double>(n_ + 1);
    std::vector<Dyadic> numerators(n_);
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (basic_[i] < n_) numerators[basic_[i]] = rows_[i].back();
    }
    Vector point;
    for (std::size_t j = 0; j < n_; ++j) {
      const Dyadic width = widths_[j] * denominator_;
      const Dyadic u = flipped_[j] ? width - numerators[j] : numerators[j];
      const Dyadic moved = u + Dyadic(step_fraction) * (width.scale_by_power_of_two(-1) - u);
      point.push_back(divide_approximately(moved, denominator_));
    }
    return point;
  }

 private:
  // None if the entering variable reaches its own upper bound first.
  std::optional<std::size_t> find_blocking_row(std::size_t column) const {
    std::optional<std::size_t> blocking;
    bool limited = non_basic_[column] < n_;
    Dyadic distance = limited ? widths_[non_basic_[column]] : Dyadic(), rate(1.0);
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const Dyadic& entry = rows_[i][column];
      const bool is_decreasing = entry.sign() < 0;
      if (i == objective_row_ || entry.sign() == 0 || (!is_decreasing && basic_[i] >= n_)) continue;
      Dyadic row_distance =
          is_decreasing ? rows_[i].back() : widths_[basic_[i]] * denominator_ - rows_[i].back();
      Dyadic row_rate = is_decreasing ? -entry : entry;
      const int order = limited ? (row_distance * rate - distance * row_rate).sign() : -1;
      if (order > 0 || (order == 0 && (!blocking || basic_[i] > basic_[*blocking]))) continue;
      blocking = i;
      limited = true;
      distance = std::move(row_distance);
      rate = std::move(row_rate);
    }
    return blocking;
  }

  void flip_column(std::size_t column) {
    const std::size_t variable = non_basic_[column];
    for (DyadicRow& row : rows_) {
      row.back() = row.back() + row[column] * widths_[variable];
      row[column] = -row[column];
    }
    flipped_[variable].flip();
  }

  void flip_row(std::size_t row) {
    for (Dyadic& entry : rows_[row]) entry = -entry;
    rows_[row].back() = rows_[row].back() + widths_[basic_[row]] * denominator_;
    flipped_[basic_[row]].flip();
  }

  // The pivot element is always negative, which the signs below rely on.
  void pivot(std::size_t row, std::size_t column) {
    const Dyadic size = -rows_[row][column];
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (i == row) continue;
      monitor_.check_cancellation();
      const Dyadic factor = rows_[i][column];
      for (std::size_t j = 0; j <= n_ + 1; ++j) {
        rows_[i][j] =
            j == column ? -factor
                        : divide_exactly(size * rows_[i][j] + factor * rows_[row][j], denominator_);
      }
    }
    rows_[row][column] = -denominator_;
    denominator_ = size;
    std::swap(basic_[row], non_basic_[column]);
  }

  std::size_t n_;
  const std::vector<Dyadic>& widths_;
  Monitor& monitor_;
  std::vector<DyadicRow> rows_;
  std::vector<std::size_t> basic_;
  std::vector<std::size_t> non_basic_;
  std::vector<bool> flipped_;
  Dyadic denominator_{1.0};
  std::size_t objective_row_ = 0;  // The row of t.
};

// Scales a form so that no term of it exceeds 1 in the box.
void equilibrate(DyadicRow& form, const std::vector<Dyadic>& widths) {
  std::optional<std::int64_t> largest;
  for (std::size_t j = 0; j < form.size(); ++j) {
    if (form[j].sign() == 0) continue;
    const std::int64_t size = form[j].get_magnitude_exponent() +
                              (j < widths.size() ? widths[j].get_magnitude_exponent() : 0);
    largest = std::max(largest.value_or(size), size);
  }
  for (Dyadic& entry : form) entry = entry.scale_by_power_of_two(-largest.value_or(0));
}

}  // namespace

ExactInterior find_exact_interior(std::vector<DyadicRow> forms, const std::vector<Dyadic>& widths,
                                  const Deadline& deadline, Monitor& monitor) {
  if (forms.empty()) {
    forms.emplace_back(widths.size() + 1);
    forms.back().back() = Dyadic(1.0);
  }
  for (DyadicRow& form : forms) equilibrate(form, widths);
  Dictionary dictionary(std::move(forms), widths, monitor);
  while (dictionary.run_iteration()) {
    if (deadline.is_exceeded()) return {ExactInterior::Status::timeout};
  }
  if (!dictionary.is_positive()) return {ExactInterior::Status::empty};
  return {ExactInterior::Status::found, dictionary.compute_interior_point()};
}

}  // namespace difftree::detail

#include "relaxation/interior.hpp"

#include <algorithm>
#include <utility>

namespace difftree::detail {

void InteriorFinder::find_centre(const Region& region, const HalfSpaces& rows) {
  const std::size_t p = network_.inputs;
  box_ = region.box;
  box_.lo.push_back(-1.0);
  box_.hi.push_back(1.0);
  ball_.reset(box_.lo, box_.hi);
  row_.resize(p + 1);
  for (std::size_t i = 0; i < rows.h.size(); ++i) {
    row_[p] = 0.0;
    for (std::size_t j = 0; j < p; ++j) {
      row_[j] = rows.G(i, j);
      row_[p] += std::abs(row_[j]) * (box_.hi[j] - box_.lo[j]) / 2;
    }
    ball_.add_at_most(row_, rows.h[i]);
  }
  std::ranges::fill(row_, 0.0);
  row_[p] = 1.0;
  radius_ = ball_.maximize(row_) == LpStatus::optimal ? ball_.value() : -1.0;
  // The box's faces are not rows of the LP. Half of the radius is used to move away from them.
  const double fraction = rows.h.empty() ? 1.0 : std::max(radius_, 0.0) / 2;
  x_.resize(p);
  for (std::size_t j = 0; j < p; ++j) {
    const double middle = box_.lo[j] + (box_.hi[j] - box_.lo[j]) / 2, vertex = ball_.point()[j];
    x_[j] = std::clamp(vertex + fraction * (middle - vertex), box_.lo[j], box_.hi[j]);
  }
}

bool InteriorFinder::has_numerical_interior() const {
  return radius_ > 1e3 * LinearProgram::kTolerance;
}

// The variables are the free inputs' offsets from their lower bounds. Rows that no split depends on
// are empty.
std::vector<DyadicRow> InteriorFinder::compute_exact_preactivations(
    const Region& region, std::span<const std::size_t> free,
    std::span<const UnitSplit> splits) const {
  const std::size_t p = network_.inputs;
  const auto is_active_unit = [&](std::size_t source) {
    return source >= p && region.preactivations.hi[source - p] > -network_.bands[source - p];
  };
  std::vector<bool> needed(network_.unit_count(), false);
  for (const UnitSplit& split : splits) needed[split.unit] = true;
  for (std::size_t unit = network_.unit_count(); unit-- > 0;) {
    const AffineFormView& preactivation = network_.preactivations[unit];
    for (std::size_t source = preactivation.first; needed[unit] && source < preactivation.end();
         ++source) {
      if (is_active_unit(source) && preactivation.weights[source - preactivation.first] != 0)
        needed[source - p] = true;
    }
  }
  std::vector<DyadicRow> forms(network_.unit_count());
  for (std::size_t unit = 0; unit < network_.unit_count(); ++unit) {
    if (!needed[unit]) continue;
    monitor_.check_cancellation();
    if (deadline_.is_exceeded()) return {};
    const AffineFormView& preactivation = network_.preactivations[unit];
    DyadicRow& form = forms[unit] = DyadicRow(free.size() + 1);
    form.back() = Dyadic(preactivation.bias);
    for (std::size_t source = preactivation.first; source < preactivation.end(); ++source) {
      const Dyadic weight(preactivation.weights[source - preactivation.first]);
      if (source < p) {
        form.back() = form.back() + weight * Dyadic(region.box.lo[source]);
        const auto position = std::ranges::lower_bound(free, source);
        if (position != free.end() && *position == source) {
          form[static_cast<std::size_t>(position - free.begin())] = weight;
        }
      } else if (weight.sign() != 0 && is_active_unit(source)) {
        for (std::size_t j = 0; j < form.size(); ++j) {
          form[j] = form[j] + weight * forms[source - p][j];
        }
      }
    }
  }
  return forms;
}

ExactInterior InteriorFinder::solve(const Region& region, std::span<const std::size_t> free,
                                    std::span<const UnitSplit> splits) const {
  const std::vector<DyadicRow> preactivations = compute_exact_preactivations(region, free, splits);
  if (preactivations.size() < network_.unit_count()) return {ExactInterior::Status::timeout};
  std::vector<DyadicRow> forms;
  for (const UnitSplit& split : splits) {
    DyadicRow form = preactivations[split.unit];
    form.back() = form.back() - Dyadic(split.threshold);
    if (!split.above) {
      if (std::ranges::all_of(form, [](const Dyadic& entry) { return entry.sign() == 0; }))
        continue;
      for (Dyadic& entry : form) entry = -entry;
    }
    forms.push_back(std::move(form));
  }
  std::vector<Dyadic> widths;
  for (const std::size_t j : free) {
    widths.push_back(Dyadic(region.box.hi[j]) - Dyadic(region.box.lo[j]));
  }
  return find_exact_interior(std::move(forms), widths, deadline_, monitor_);
}

ExactInterior::Status InteriorFinder::verify_interior_exactly(const Region& region) {
  const Box& box = region.box;
  std::vector<std::size_t> free;
  for (std::size_t j = 0; j < network_.inputs; ++j) {
    if (box.lo[j] < box.hi[j]) free.push_back(j);
  }
  // The splits with a positive multiplier in the ball LP almost always suffice to prove a region
  // empty.
  std::vector<UnitSplit> binding_splits;
  for (std::size_t i = 0; i < region.splits.size(); ++i) {
    if (ball_.multiplier(i) > 0 || i + 1 == region.splits.size()) {
      binding_splits.push_back(region.splits[i]);
    }
  }
  ExactInterior result = solve(region, free, binding_splits);
  if (result.status == ExactInterior::Status::found &&
      binding_splits.size() < region.splits.size()) {
    result = solve(region, free, region.splits);
  }
  for (std::size_t i = 0; i < result.point.size(); ++i) {
    x_[free[i]] = std::min(box.lo[free[i]] + result.point[i], box.hi[free[i]]);
  }
  return result.status;
}

bool satisfies_split_strictly(const FlatNetwork& network, const NetworkPoint& point,
                              const UnitSplit& split) {
  const double excess = point.preactivations[split.unit] - split.threshold;
  return (split.above ? excess : -excess) > point.errors[network.inputs + split.unit];
}

bool has_exact_signs(const FlatNetwork& network, const NetworkPoint& point,
                     const Deadline& deadline, Monitor& monitor) {
  std::vector<Dyadic> values(network.value_count());
  for (std::size_t j = 0; j < network.inputs; ++j) values[j] = Dyadic(point.values[j]);
  for (std::size_t unit = 0; unit < network.unit_count(); ++unit) {
    monitor.check_cancellation();
    if (deadline.is_exceeded()) return false;
    const AffineFormView& preactivation = network.preactivations[unit];
    Dyadic sum(preactivation.bias);
    for (std::size_t i = 0; i < preactivation.weights.size(); ++i) {
      const Dyadic& source = values[preactivation.first + i];
      if (source.sign() != 0) sum = sum + Dyadic(preactivation.weights[i]) * source;
    }
    const double rounded = point.preactivations[unit];
    if (sum.sign() != (rounded > 0 ? 1 : rounded < 0 ? -1 : 0)) return false;
    if (sum.sign() > 0) values[network.inputs + unit] = std::move(sum);
  }
  return true;
}

}  // namespace difftree::detail

#include "models/search_space.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"

namespace difftree::detail {
namespace {

// The largest distance by which `box` extends past `training_box`, in widths of the latter. It is
// infinite if an input has lo > hi.
double compute_max_overshoot(const Box& box, const Box& training_box) {
  double max_overshoot = 0.0;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    if (box.lo[j] > box.hi[j]) return std::numeric_limits<double>::infinity();
    const double lo = training_box.lo[j], hi = training_box.hi[j];
    const double width = hi > lo ? hi - lo : std::max(std::abs(lo), 1.0);
    max_overshoot = std::max({max_overshoot, (lo - box.lo[j]) / width, (box.hi[j] - hi) / width});
  }
  return max_overshoot;
}

// With two inputs, one (lo, hi) pair per input has the same shape as (all lo, all hi). Throws if
// the per-input reading matches the training box clearly better.
void check_bounds_layout(const Model& model, const Bounds& bounds) {
  // Nominal bounds extend slightly past the range of a sample.
  constexpr double kOvershootTolerance = 0.1;
  const Vector& lo = bounds.lo;
  const Vector& hi = bounds.hi;
  if (model.input_count() != 2 || lo.size() != 2 || hi.size() != 2 || !model.inputs.box) return;
  const Box transposed{{lo[0], hi[0]}, {lo[1], hi[1]}};
  if (compute_max_overshoot({lo, hi}, *model.inputs.box) <=
      2 * compute_max_overshoot(transposed, *model.inputs.box) + kOvershootTolerance) {
    return;
  }
  throw_invalid_input(
      "bounds is read as (lower bounds, upper bounds), that is {{{0}: ({2}, {4}), {1}: ({3}, "
      "{5})}}, but the training box suggests one (lo, hi) pair per input, that is {{{0}: ({2}, "
      "{3}), {1}: ({4}, {5})}}; pass the intended one in this form, by name",
      quote_string(model.inputs.names[0]), quote_string(model.inputs.names[1]), lo[0], lo[1], hi[0],
      hi[1]);
}

void clip_to_training_box(const Model& model, const Box& training_box, Box& box) {
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (box.lo[j] > training_box.hi[j] || box.hi[j] < training_box.lo[j]) {
      throw_invalid_input(
          "bounds for input {}, ({}, {}), do not overlap its training range, ({}, {})",
          quote_string(model.inputs.names[j]), box.lo[j], box.hi[j], training_box.lo[j],
          training_box.hi[j]);
    }
    box.lo[j] = std::max(box.lo[j], training_box.lo[j]);
    box.hi[j] = std::min(box.hi[j], training_box.hi[j]);
  }
}

HalfSpaces remove_implied_rows(const HalfSpaces& half_spaces, const Box& box) {
  HalfSpaces remaining{Matrix(0, box.lo.size()), {}};
  for (std::size_t i = 0; i < half_spaces.h.size(); ++i) {
    const VectorView normal = half_spaces.G.row(i);
    double maximum = 0.0;
    for (std::size_t j = 0; j < normal.size(); ++j) {
      maximum += normal[j] * (normal[j] > 0 ? box.hi[j] : box.lo[j]);
    }
    if (maximum <= half_spaces.h[i]) continue;
    remaining.G.append_row(normal);
    remaining.h.push_back(half_spaces.h[i]);
  }
  return remaining;
}

}  // namespace

void check_search_box(const Model& model, const Box& box) {
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (!std::isfinite(box.hi[j] - box.lo[j])) {
      throw_invalid_input("bounds for input {} must be finite, not ({}, {})",
                          quote_string(model.inputs.names[j]), box.lo[j], box.hi[j]);
    }
    if (box.lo[j] > box.hi[j]) {
      throw_invalid_input("bounds for input {} have lo > hi: ({}, {})",
                          quote_string(model.inputs.names[j]), box.lo[j], box.hi[j]);
    }
  }
}

Box resolve_box(const Model& model, const Bounds& bounds) {
  check_bounds_layout(model, bounds);
  const std::size_t p = model.input_count();
  Box box = model.inputs.box.value_or(Box{Vector(p), Vector(p)});
  std::vector<bool> is_bounded(p, model.inputs.box || (!bounds.lo.empty() && !bounds.hi.empty()));
  const auto override_side = [&](Vector& side, const Vector& values) {
    if (values.empty()) return;
    require(values.size() == 1 || values.size() == p,
            "bounds: a side has {} values, but the model has {} inputs", values.size(), p);
    side = values.size() == p ? values : Vector(p, values[0]);
  };
  override_side(box.lo, bounds.lo);
  override_side(box.hi, bounds.hi);
  for (const ColumnBound& bound : bounds.columns) {
    const std::size_t j = resolve_column(model.inputs.names, bound.input, "bounds");
    box.lo[j] = bound.lo;
    box.hi[j] = bound.hi;
    is_bounded[j] = true;
  }
  for (std::size_t j = 0; j < p; ++j) {
    if (is_bounded[j]) continue;
    throw_invalid_input("bounds are required for input {}: this model has no training box",
                        quote_string(model.inputs.names[j]));
  }
  check_search_box(model, box);
  return box;
}

Box resolve_input_box(const Model& model, const Bounds& bounds) {
  const InputSchema& inputs = model.inputs;
  if (inputs.categoricals.empty()) return resolve_box(model, bounds);
  const Box features =
      resolve_box({.inputs = expand_categories(inputs)}, expand_bounds(model, bounds));
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  Box box;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    const VectorView upper =
        VectorView(features.hi).subspan(offsets[j], offsets[j + 1] - offsets[j]);
    if (find_categorical(inputs, j) == nullptr) {
      box.lo.push_back(features.lo[offsets[j]]);
      box.hi.push_back(upper.front());
      continue;
    }
    box.lo.push_back(static_cast<double>(std::ranges::find(upper, 1.0) - upper.begin()));
    box.hi.push_back(box.lo.back() + static_cast<double>(std::ranges::count(upper, 1.0) - 1));
  }
  return box;
}

SearchSpace resolve_space(const Model& model, const Bounds& bounds, Domain domain) {
  SearchSpace space{resolve_box(model, bounds), {Matrix(0, model.input_count()), {}}, {}};
  require(domain != Domain::data || model.inputs.box.has_value(),
          "domain='data' needs training data, and this model has none");
  if (domain == Domain::box || !model.inputs.box) return space;
  const Box& training_box = *model.inputs.box;
  if (domain == Domain::data) clip_to_training_box(model, training_box, space.box);
  space.cuts = remove_implied_rows(model.inputs.domain.cuts, training_box);
  for (const HalfSpaces& region : model.inputs.domain.regions) {
    space.regions.push_back(remove_implied_rows(region, training_box));
  }
  return space;
}

}  // namespace difftree::detail

difftree::Domain difftree::domain_from_name(std::string_view name) {
  if (name == "auto") return Domain::automatic;
  if (name == "box") return Domain::box;
  if (name == "data") return Domain::data;
  detail::throw_invalid_input("domain must be 'auto', 'box' or 'data', not {}",
                              detail::quote_string(name));
}

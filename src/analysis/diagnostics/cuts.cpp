#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "analysis/diagnostics/plane_cells.hpp"
#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/diagnostics.hpp"
#include "difftree/distribution.hpp"
#include "difftree/labels.hpp"
#include "difftree/seminorms.hpp"
#include "models/search_space.hpp"

namespace difftree {
namespace {

Matrix predict_responses(const Model& model, const Matrix& X) {
  return model.is_classifier() ? predict_proba(model, X).probabilities : predict(model, X);
}

bool is_discrete_input(const Model& model, std::size_t j) {
  return find_categorical(model.inputs, j) != nullptr ||
         std::ranges::binary_search(model.inputs.integers, j);
}

bool can_vary_input(const Model& model, const Box& box, std::size_t j) {
  return box.lo[j] < box.hi[j] && find_categorical(model.inputs, j) == nullptr;
}

// The value of input j at `fraction` of its range; each discrete value gets an equal share.
double interpolate_input(const Model& model, const Box& box, std::size_t j, double fraction) {
  if (!is_discrete_input(model, j)) return std::lerp(box.lo[j], box.hi[j], fraction);
  return std::clamp(std::round(std::lerp(box.lo[j] - 0.5, box.hi[j] + 0.5, fraction)), box.lo[j],
                    box.hi[j]);
}

// `box`, which fixes every categorical input, in terms of the features.
Box encode_cut_box(const Model& model, const Box& box) {
  const auto encode = [&](const Vector& x) {
    return detail::to_vector(encode_features(model.inputs, MatrixView::one_row(x)).values());
  };
  return {encode(box.lo), encode(box.hi)};
}

// For each input, the summed absolute change of the standardised outputs when only it is resampled.
Vector estimate_input_influence(const Model& model, const Box& box) {
  constexpr std::size_t kPointCount = 64;
  const std::size_t p = model.input_count();
  detail::Random random(0);
  const auto resample_input = [&](Matrix& X, std::size_t j) {
    for (std::size_t i = 0; i < kPointCount; ++i)
      X(i, j) = interpolate_input(model, box, j, random.draw_uniform());
  };
  Matrix X(kPointCount, p);
  for (std::size_t j = 0; j < p; ++j) resample_input(X, j);
  Vector influence(p);
  Matrix before = predict_responses(model, X);
  for (std::size_t j = 0; j < p; ++j) {
    resample_input(X, j);
    Matrix after = predict_responses(model, X);
    for (std::size_t e = 0; e < after.size(); ++e) {
      const double spread = model.outputs.scaling.scale[e % model.output_count()];
      influence[j] += std::abs(after.data()[e] - before.data()[e]) / spread;
    }
    before = std::move(after);
  }
  return influence;
}

struct Cut {
  std::vector<std::size_t> inputs;
  Box box;
};

Cut resolve_cut(const Model& model, const CutOptions& options, std::size_t dimension) {
  Cut cut{{}, detail::resolve_input_box(model, options.bounds)};
  auto& [lo, hi] = cut.box;
  const auto is_available = [&](std::size_t j) {
    return can_vary_input(model, cut.box, j) && std::ranges::count(cut.inputs, j) == 0;
  };
  detail::require(options.inputs.size() <= dimension, "inputs: give at most {}, not {}", dimension,
                  options.inputs.size());
  for (const Column& column : options.inputs) {
    const std::size_t j = detail::resolve_column(model.inputs.names, column, "inputs");
    detail::require(is_available(j), "inputs: {} is constant, categorical or listed twice",
                    detail::quote_string(model.inputs.names[j]));
    cut.inputs.push_back(j);
  }
  if (cut.inputs.size() < dimension) {
    const Vector influence = estimate_input_influence(model, cut.box);
    std::vector<std::size_t> order(lo.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t j) {
      return std::pair(!is_discrete_input(model, j), influence[j]);
    });
    for (const std::size_t j : order) {
      if (cut.inputs.size() < dimension && is_available(j)) cut.inputs.push_back(j);
    }
  }
  detail::require(cut.inputs.size() == dimension,
                  "the plot requires {} numeric input(s) that vary, but the model has {}",
                  dimension, cut.inputs.size());
  const Vector& point =
      options.point.empty() && model.inputs.box ? model.inputs.scaling.mean : options.point;
  detail::require(point.empty() || point.size() == lo.size(), "point has {} entries, not {}",
                  point.size(), lo.size());
  for (std::size_t j = 0; j < lo.size(); ++j) {
    if (std::ranges::count(cut.inputs, j) > 0) continue;
    double value = point.empty() ? std::midpoint(lo[j], hi[j]) : point[j];
    if (value < lo[j] || value > hi[j]) value = std::midpoint(lo[j], hi[j]);
    lo[j] = hi[j] =
        is_discrete_input(model, j) ? std::clamp(std::round(value), lo[j], hi[j]) : value;
  }
  return cut;
}

// Appends one piece of a profile, over which the model is smooth.
void append_profile_piece(const Model& model, double from, double to, std::size_t count,
                          Profile& result) {
  const std::size_t p = model.input_count(), m = model.output_count();
  if (!result.x.empty()) {
    const Vector separator_row(m, std::numeric_limits<double>::quiet_NaN());
    result.x.push_back(separator_row[0]);
    result.values.append_row(separator_row);
    result.slopes.append_row(separator_row);
  }
  Matrix X;
  Vector x = result.box.lo;
  for (std::size_t i = 0; i < count; ++i) {
    // Excludes the end points, which may belong to the neighbouring pieces.
    x[result.input] = std::lerp(from, to, std::clamp(i / (count - 1.0), 1e-4, 1 - 1e-4));
    X.append_row(x);
    result.x.push_back(x[result.input]);
  }
  const Matrix values = predict(model, X), jacobian = predict_jacobian(model, X);
  Vector slopes(m);
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t k = 0; k < m; ++k) slopes[k] = jacobian(i, k * p + result.input);
    result.values.append_row(values.row(i));
    result.slopes.append_row(slopes);
  }
}

}  // namespace

Box resolve_cut_box(const Model& model, const Bounds& bounds) {
  return detail::resolve_input_box(model, bounds);
}

std::size_t count_cut_inputs(const Model& model, const Bounds& bounds) {
  const Box box = resolve_cut_box(model, bounds);
  std::size_t count = 0;
  for (std::size_t j = 0; j < box.lo.size(); ++j) count += can_vary_input(model, box, j) ? 1 : 0;
  return count;
}

Slice slice(const Model& model, const CutOptions& options, int resolution) {
  constexpr std::size_t kMaxCellCount = 20'000;
  detail::require_between("resolution", resolution, 1, 2'000);
  auto [inputs, box] = resolve_cut(model, options, 2);
  const std::size_t x_input = inputs[0], y_input = inputs[1],
                    size = static_cast<std::size_t>(resolution);
  Slice result{inputs, box};
  if (!is_discrete_input(model, x_input) && !is_discrete_input(model, y_input)) {
    const std::vector<std::size_t> offsets = get_feature_offsets(model.inputs);
    result.cells = detail::compute_plane_cells(model, encode_cut_box(model, box), offsets[x_input],
                                               offsets[y_input], kMaxCellCount);
  }
  Vector x = box.lo;
  for (std::size_t row = 0; row < size; ++row) {
    Matrix X;
    x[y_input] = interpolate_input(model, box, y_input, (row + 0.5) / size);
    for (std::size_t column = 0; column < size; ++column) {
      x[x_input] = interpolate_input(model, box, x_input, (column + 0.5) / size);
      X.append_row(x);
    }
    const Matrix values = MatrixView(predict_responses(model, X)).transposed().copy();
    result.fields.resize(values.rows());
    for (std::size_t k = 0; k < values.rows(); ++k) result.fields[k].append_row(values.row(k));
  }
  return result;
}

Profile profile(const Model& model, const CutOptions& options) {
  if (model.is_classifier()) throw WrongModelKind("a slope needs a regressor, not a classifier");
  auto [inputs, box] = resolve_cut(model, options, 1);
  Profile result{.input = inputs[0], .box = box, .jump_sizes = Matrix(0, model.output_count())};
  if (!model.is_crisp() || model.outputs.link != OutputLink::identity ||
      std::holds_alternative<TreeEnsemble>(model.function)) {
    append_profile_piece(model, box.lo[result.input], box.hi[result.input], 300, result);
    return result;
  }
  const Box feature_box = encode_cut_box(model, box);
  const WeakDerivative derivative =
      weak_derivative(expand_categories(model), {feature_box.lo, feature_box.hi});
  for (std::size_t piece = 0; piece + 1 < derivative.edges.size(); ++piece) {
    const bool curved = detail::max_abs(derivative.curvatures.row(piece)) > 0;
    append_profile_piece(model, derivative.edges[piece], derivative.edges[piece + 1],
                         curved ? 24 : 2, result);
    if (piece > 0 && detail::max_abs(derivative.jumps.row(piece - 1)) > 0) {
      result.jumps_at.push_back(derivative.edges[piece]);
      result.jump_sizes.append_row(derivative.jumps.row(piece - 1));
    }
  }
  return result;
}

std::string describe_held_inputs(const Model& model, const Box& box) {
  constexpr std::size_t kMaxNameCount = 4;
  std::string text;
  std::size_t fixed_count = 0;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (box.lo[j] < box.hi[j] || ++fixed_count > kMaxNameCount) continue;
    text += detail::format_string(
        "{} {} = {}", fixed_count == 1 ? "at" : ",", model.inputs.names[j],
        is_discrete_input(model, j) ? format_input_value(model.inputs, j, box.lo[j])
                                    : detail::format_string("{:.4g}", box.lo[j]));
  }
  return fixed_count > kMaxNameCount
             ? detail::format_string("{} and {} more", text, fixed_count - kMaxNameCount)
             : text;
}

}  // namespace difftree

// Works on the unit square, so that the precision is independent of the inputs' units.

#include "analysis/diagnostics/plane_cells.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "models/conversions.hpp"

namespace difftree::detail {
namespace {

using Point = std::array<double, 2>;
using Polygon = std::vector<Point>;
using PlanarForm = std::array<double, 3>;  // f[0] u + f[1] v + f[2]

PlanarForm combine_forms(VectorView weights, std::span<const PlanarForm> forms, double constant) {
  PlanarForm sum{0, 0, constant};
  for (std::size_t j = 0; j < weights.size(); ++j) add_scaled(sum, weights[j], forms[j]);
  return sum;
}

// Returns the parts where the form is at most 0, and above 0. A part without area is empty.
std::array<Polygon, 2> split_polygon(const Polygon& polygon, const PlanarForm& form) {
  const auto evaluate_form = [&](const Point& point) {
    return form[0] * point[0] + form[1] * point[1] + form[2];
  };
  const double tolerance = 1e-9 * (std::abs(form[0]) + std::abs(form[1]));
  const auto is_above = [&](const Point& point) { return evaluate_form(point) > tolerance; };
  const auto is_below = [&](const Point& point) { return evaluate_form(point) < -tolerance; };
  if (std::ranges::none_of(polygon, is_above)) return {polygon, {}};
  if (std::ranges::none_of(polygon, is_below)) return {Polygon{}, polygon};
  std::array<Polygon, 2> parts;
  for (std::size_t i = 0; i < polygon.size(); ++i) {
    const Point& from = polygon[i];
    const Point& to = polygon[(i + 1) % polygon.size()];
    parts[evaluate_form(from) > 0 ? 1 : 0].push_back(from);
    if ((evaluate_form(from) > 0) == (evaluate_form(to) > 0)) continue;
    const double fraction = evaluate_form(from) / (evaluate_form(from) - evaluate_form(to));
    for (Polygon& part : parts) {
      part.push_back({std::lerp(from[0], to[0], fraction), std::lerp(from[1], to[1], fraction)});
    }
  }
  return parts;
}

const Polygon kUnitSquare{{0, 0}, {1, 0}, {1, 1}, {0, 1}};

std::vector<Polygon> compute_tree_cells(const AffineTree& tree,
                                        const std::vector<PlanarForm>& inputs) {
  std::vector<Polygon> cells;
  std::vector<std::pair<AffineTree::Link, Polygon>> pending{{tree.root(), kUnitSquare}};
  while (!pending.empty()) {
    auto [link, polygon] = std::move(pending.back());
    pending.pop_back();
    if (polygon.empty()) continue;
    if (AffineTree::is_leaf(link)) {
      cells.push_back(std::move(polygon));
      continue;
    }
    const auto split = static_cast<std::size_t>(link);
    auto parts = split_polygon(
        polygon, combine_forms(tree.normals.row(split), inputs, -tree.thresholds[split]));
    pending.emplace_back(tree.right[split], std::move(parts[1]));
    pending.emplace_back(tree.left[split], std::move(parts[0]));
  }
  return cells;
}

// Depth first, so that all cells share one vector of unit activations. Bands are ignored.
std::vector<Polygon> compute_network_cells(const ReluNetwork& network,
                                           std::vector<PlanarForm> values,
                                           std::size_t max_cell_count) {
  struct Branch {
    std::size_t value = 0;  // Index in `values` of the unit that was branched on.
    PlanarForm form;
    Polygon polygon;
  };
  std::vector<std::pair<const ReluNetwork::Layer*, std::size_t>> units;
  for (const ReluNetwork::Layer& layer : network.hidden) {
    for (std::size_t unit = 0; unit < layer.units(); ++unit) units.emplace_back(&layer, unit);
  }
  const std::size_t p = values.size();
  std::vector<Polygon> cells;
  std::vector<Branch> pending{{p - 1, values.back(), kUnitSquare}};
  while (!pending.empty() && cells.size() <= max_cell_count) {
    Branch branch = std::move(pending.back());
    pending.pop_back();
    if (branch.polygon.empty()) continue;
    values.resize(branch.value);
    values.push_back(branch.form);
    if (values.size() == p + units.size()) {
      cells.push_back(std::move(branch.polygon));
      continue;
    }
    const auto [layer, unit] = units[values.size() - p];
    const PlanarForm preactivation =
        combine_forms(layer->weights.row(unit), std::span(values).subspan(layer->first_source),
                      layer->bias[unit]);
    auto parts = split_polygon(branch.polygon, preactivation);
    pending.push_back({values.size(), preactivation, std::move(parts[1])});
    pending.push_back({values.size(), PlanarForm{}, std::move(parts[0])});
  }
  return cells;
}

}  // namespace

std::vector<Matrix> compute_plane_cells(const Model& model, const Box& box, std::size_t x_input,
                                        std::size_t y_input, std::size_t max_cell_count) {
  std::vector<PlanarForm> inputs;
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    const double width = box.hi[j] - box.lo[j];
    inputs.push_back({j == x_input ? width : 0, j == y_input ? width : 0, box.lo[j]});
  }
  const std::vector<Polygon> polygons = std::visit(
      Overloaded{[](const TreeEnsemble&) { return std::vector<Polygon>(); },
                 [&](const SoftEnsemble& soft) {
                   if (soft.trees.size() > 1) return std::vector<Polygon>();
                   return compute_tree_cells(
                       to_affine_tree(soft.trees[0], model.inputs.scaling, model.outputs.scaling),
                       inputs);
                 },
                 [&](const CrispTree& crisp) { return compute_tree_cells(crisp.tree, inputs); },
                 [&](const ReluNetwork& network) {
                   return compute_network_cells(network, inputs, max_cell_count);
                 },
                 [&](const HardenedTree& hardened) {
                   return compute_tree_cells(hardened.crisp.tree, inputs);
                 }},
      model.function);
  if (polygons.size() > max_cell_count) return {};
  std::vector<Matrix> cells;
  for (const Polygon& polygon : polygons) {
    Matrix& corners = cells.emplace_back();
    for (const auto& [u, v] : polygon) {
      corners.append_row(Point{std::lerp(box.lo[x_input], box.hi[x_input], u),
                               std::lerp(box.lo[y_input], box.hi[y_input], v)});
    }
  }
  return cells;
}

}  // namespace difftree::detail

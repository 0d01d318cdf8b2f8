#include "geometry/discontinuities.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

constexpr double kJumpRoundOff = 32 * kEpsilon;

bool box_contains(const Box& box, VectorView x) {
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (x[j] < box.lo[j] || x[j] > box.hi[j]) return false;
  }
  return true;
}

bool is_continuous_at(const Continuity& continuity, std::size_t output, VectorView x) {
  return !continuity.by_construction.empty() && continuity.by_construction[output] &&
         (!continuity.box || box_contains(*continuity.box, x));
}

double compute_max_magnitude(const AffineForm& form, const Box& box) {
  const double top = maximize_over_box(form.slope, box) + form.offset;
  return std::max(top, compute_range_width(form.slope, box) - top);
}

// Ties are broken by split index, so that the result is independent of the thread count.
bool is_larger_jump(const Jump& a, const Jump& b) {
  return a.size > b.size || (a.size == b.size && a.split < b.split);
}

}  // namespace

AffineForm compute_jump_form(const AffineTree& tree, const FacetVisit& facet_visit,
                             std::size_t output) {
  const std::size_t left = facet_visit.facet.left, right = facet_visit.facet.right;
  AffineForm form{to_vector(get_leaf_slope(tree, right, output)),
                  tree.intercepts(right, output) - tree.intercepts(left, output)};
  add_scaled(form.slope, -1.0, get_leaf_slope(tree, left, output));
  facet_visit.plane.remove_normal_component(form);
  return form;
}

Jump find_facet_jump(AffineForm form, const FacetVisit& facet_visit) {
  const Facet& facet = facet_visit.facet;
  Jump jump{std::abs(form(facet.centre)), facet.centre, facet.split, facet.left, facet.right};
  const auto negate = [&form] {
    scale(form.slope, -1.0);
    form.offset = -form.offset;
  };
  // The maximum usually has the sign of the value at the centre; the box bound then often excludes
  // the other sign.
  if (form(facet.centre) < 0) negate();
  for (int side = 0; side < 2; ++side, negate()) {
    if (maximize_over_box(form.slope, facet_visit.shape.box()) + form.offset <= jump.size) continue;
    if (!facet_visit.shape.maximize(form.slope) || form(facet_visit.shape.point()) <= jump.size)
      continue;
    jump.size = form(facet_visit.shape.point());
    std::copy(facet_visit.shape.point().begin(), facet_visit.shape.point().end(),
              jump.point.begin());
  }
  return jump;
}

FacetMaxima compute_facet_maxima(const AffineTree& tree, const Box& box, VectorView scale,
                                 double min_radius, Monitor& monitor) {
  const std::size_t m = tree.output_count();
  // One maximum per split: skipping a facet changes the LP's warm start, so it must be independent
  // of the thread schedule.
  Matrix values(tree.split_count(), m), gradients(tree.split_count(), m);
  const auto visit = [&](const FacetVisit& facet_visit) {
    const Facet& facet = facet_visit.facet;
    for (std::size_t k = 0; k < m; ++k) {
      Vector slope_difference = to_vector(get_leaf_slope(tree, facet.right, k));
      add_scaled(slope_difference, -1.0, get_leaf_slope(tree, facet.left, k));
      gradients(facet.split, k) = std::max(gradients(facet.split, k), norm(slope_difference));
      AffineForm form = compute_jump_form(tree, facet_visit, k);
      double& largest = values(facet.split, k);
      if (compute_max_magnitude(form, facet_visit.shape.box()) <= largest) continue;
      largest = std::max(largest, find_facet_jump(std::move(form), facet_visit).size);
    }
  };
  for_each_facet(tree, enumerate_leaf_cells(tree, {box, {}}, scale, monitor), box, scale,
                 min_radius, monitor, visit);
  FacetMaxima maxima{Vector(m), Vector(m)};
  for (std::size_t split = 0; split < tree.split_count(); ++split) {
    for (std::size_t k = 0; k < m; ++k) {
      maxima.value_jump[k] = std::max(maxima.value_jump[k], values(split, k));
      maxima.gradient_jump[k] = std::max(maxima.gradient_jump[k], gradients(split, k));
    }
  }
  return maxima;
}

DiscontinuityDetector::DiscontinuityDetector(const Model& model, const Box& box,
                                             std::span<const LeafCell> cells, Monitor& monitor)
    : model_(model), may_jump_(model.output_count()) {
  const AffineTree& tree = *model.get_tree();
  for (std::size_t k = 0; k < may_jump_.size(); ++k) {
    may_jump_[k] = !is_continuous_at(model.get_continuity(), k, box.lo) ||
                   !is_continuous_at(model.get_continuity(), k, box.hi);
  }
  for (const std::int64_t k : model.get_network_outputs()) may_jump_[k] = false;
  if (!may_any_output_jump()) return;
  variation_ = Matrix(tree.leaf_count(), tree.output_count());
  if (max_abs(tree.slopes.values()) == 0) return;
  const std::vector<Box> ranges = compute_output_ranges(tree, {box, {}}, cells, monitor);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    for (std::size_t k = 0; k < tree.output_count(); ++k) {
      variation_(cells[i].leaf, k) = std::max(0.0, ranges[i].hi[k] - ranges[i].lo[k]);
    }
  }
}

bool DiscontinuityDetector::may_any_output_jump() const {
  return std::find(may_jump_.begin(), may_jump_.end(), true) != may_jump_.end();
}

double DiscontinuityDetector::compute_tolerance(std::size_t output, std::size_t left,
                                                std::size_t right, VectorView point) const {
  const AffineTree& tree = *model_.get_tree();
  double sum = 0.0;
  for (const std::size_t leaf : {left, right}) {
    const double terms = compute_term_magnitude(get_leaf_slope(tree, leaf, output), point) +
                         std::abs(tree.intercepts(leaf, output));
    sum += kRelativeTolerance * variation_(leaf, output) + kJumpRoundOff * terms;
  }
  return sum;
}

bool DiscontinuityDetector::is_jump(double size, std::size_t output, std::size_t left,
                                    std::size_t right, VectorView point) const {
  return may_jump_[output] && !is_continuous_at(model_.get_continuity(), output, point) &&
         size > compute_tolerance(output, left, right, point);
}

std::optional<Jump> DiscontinuityDetector::find_jump(const FacetVisit& facet_visit,
                                                     std::size_t output, double min_size) const {
  if (!may_jump_[output]) return std::nullopt;
  const Facet& facet = facet_visit.facet;
  AffineForm form = compute_jump_form(*model_.get_tree(), facet_visit, output);
  min_size = std::max(min_size, compute_tolerance(output, facet.left, facet.right, facet.centre));
  if (compute_max_magnitude(form, facet_visit.shape.box()) <= min_size) return std::nullopt;
  Jump jump = find_facet_jump(std::move(form), facet_visit);
  if (jump.size <= min_size || !is_jump(jump.size, output, jump.left, jump.right, jump.point)) {
    return std::nullopt;
  }
  return jump;
}

std::vector<Jump> find_largest_jumps(const Model& model, const Box& box,
                                     std::span<const LeafCell> cells, Monitor& monitor) {
  const std::size_t m = model.output_count();
  const DiscontinuityDetector detector(model, box, cells, monitor);
  if (!detector.may_any_output_jump()) return std::vector<Jump>(m);
  struct Worker {
    std::vector<Jump> largest;
    std::optional<std::size_t> split;
    Vector largest_on_split;
  };
  std::vector<Worker> workers(monitor.threads(), {std::vector<Jump>(m), std::nullopt, {}});
  const auto visit = [&](const FacetVisit& facet_visit) {
    Worker& worker = workers[facet_visit.worker];
    if (std::exchange(worker.split, facet_visit.facet.split) != facet_visit.facet.split) {
      worker.largest_on_split.assign(m, 0.0);
    }
    for (std::size_t k = 0; k < m; ++k) {
      std::optional<Jump> jump = detector.find_jump(facet_visit, k, worker.largest_on_split[k]);
      if (!jump) continue;
      worker.largest_on_split[k] = jump->size;
      if (is_larger_jump(*jump, worker.largest[k])) worker.largest[k] = std::move(*jump);
    }
  };
  for_each_facet(*model.get_tree(), cells, box, compute_half_widths(box), 0.0, monitor, visit);
  std::vector<Jump> largest(m);
  for (Worker& worker : workers) {
    for (std::size_t k = 0; k < m; ++k) {
      if (is_larger_jump(worker.largest[k], largest[k])) largest[k] = std::move(worker.largest[k]);
    }
  }
  return largest;
}

}  // namespace difftree::detail

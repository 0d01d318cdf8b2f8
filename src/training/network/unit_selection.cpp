#include "training/network/unit_selection.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/products.hpp"
#include "training/network/pass.hpp"
#include "training/network/readout.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kCandidateCount = 64;

std::vector<std::size_t> make_index_range(std::size_t count) {
  std::vector<std::size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// Draws the incoming weights of new units, from the values that the network has on one batch.
class UnitSampler {
 public:
  UnitSampler(const Net& net, std::size_t layer, const Batches& batches, Random& random)
      : net_(net), layer_(layer), pass_(net), random_(random) {
    const Batch* batch = &batches.list[random.draw_index(batches.list.size())];
    if (batch->sides == 2 || batch->rows < Lane::kCapacity) batch = batches.list.data();
    pass_.forward(*batch);
    rows_ = batch->rows;
    for (std::size_t s = 0; s < net.layers()[layer].sources; ++s) {
      stddevs_.push_back(compute_stddev({get_sources()[s].at, get_sources()[s].at + rows_}));
    }
  }

  void draw(VectorSpan weights) {
    draw_direction(weights);
    Vector preactivations(rows_);
    for (std::size_t s = 1; s < weights.size(); ++s) {
      for (std::size_t t = 0; t < rows_ && weights[s] != 0; ++t) {
        preactivations[t] += weights[s] * get_sources()[s].at[t];
      }
    }
    // The kink passes through a row, preferably one with a large error.
    const std::size_t a = random_.draw_index(rows_), b = random_.draw_index(rows_);
    const double kink = preactivations[get_squared_error(a) > get_squared_error(b) ? a : b],
                 width = compute_stddev(preactivations);
    weights[0] = -kink;
    // Either sign spans the same functions; the unit with fewer active rows is less collinear.
    const auto above = std::ranges::count_if(
        preactivations, [&](double preactivation) { return preactivation > kink; });
    const double sign = 2.0 * above > rows_ ? -1.0 : 1.0;
    if (width > 0) scale(weights, sign / width);
  }

 private:
  static double compute_stddev(const Vector& values) {
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
    double sum = 0.0;
    for (const double value : values) sum += square(value - mean);
    return std::sqrt(sum / values.size());
  }

  const Lane* get_sources() { return pass_.values() + net_.layers()[layer_].first_source; }

  double get_squared_error(std::size_t row) {
    double sum = 0.0;
    for (std::size_t k = 0; k < net_.outputs(); ++k) sum += square(pass_.errors()[k].at[row]);
    return sum;
  }

  // The direction of a trained unit or output, a dense random one, or a sparse one. The first and
  // the last find the kinks of functions of a few inputs.
  void draw_direction(VectorSpan weights) {
    const auto perturb = [&](std::size_t s) {
      if (stddevs_[s] > 1e-6) weights[s] += random_.draw_normal() / stddevs_[s];
    };
    const std::size_t kind = random_.draw_index(4);
    if (kind == 0) {
      const std::size_t from =
          layer_ + random_.draw_index(net_.skip() ? net_.depth() + 1 - layer_ : 1);
      if (const std::size_t units = net_.layers()[from].units; units > 0) {
        std::copy_n(net_.get_incoming_weights(from, random_.draw_index(units)).begin(),
                    weights.size(), weights.begin());
        if (max_abs(weights.subspan(1)) > 1e-6) return;
      }
    }
    if (kind <= 1) {
      for (std::size_t s = 1; s < weights.size(); ++s) perturb(s);
      return;
    }
    for (std::size_t terms = 1 + random_.draw_index(3); terms > 0; --terms) {
      perturb(1 + random_.draw_index(weights.size() - 1));
    }
  }

  const Net& net_;
  std::size_t layer_;
  Pass pass_;
  Random& random_;
  std::size_t rows_ = 0;
  Vector stddevs_;
};

// Replaces the moments by those of each column's residual after regression on `column`.
void project_out(Matrix& moments, std::size_t column, double floor) {
  const Vector row = to_vector(moments.row(column));
  for (std::size_t i = 0; i < row.size(); ++i) {
    add_scaled(moments.row(i), -row[i] / (std::abs(row[column]) + floor), row);
  }
}

// The increase of the linearised objective if a unit's outgoing weights become 0. Its incoming
// weights are fixed, since the linearised model would use them to undo the removal.
double estimate_removal_cost(const Net& net, std::size_t layer, std::size_t unit,
                             const Matrix& inverse_root) {
  const Net::Layer& shape = net.layers()[layer];
  std::vector<std::size_t> indices = net.list_outgoing_weights(shape.first_unit + unit);
  Vector changes(indices.size() + shape.sources);
  for (std::size_t c = 0; c < indices.size(); ++c) changes[c] = net.weights[indices[c]];
  for (std::size_t s = 0; s < shape.sources; ++s)
    indices.push_back(shape.first_weight + unit * shape.sources + s);
  const Matrix rows = MatrixView(inverse_root).copy_rows(indices);
  Matrix covariance = multiply(rows, MatrixView(rows).transposed());
  if (!cholesky(covariance)) return kInfinity;
  solve_lower(covariance, changes);
  return dot(changes, changes) / 2;
}

}  // namespace

Net add_units(const Net& net, std::size_t layer, std::size_t count, double band,
              const Batches& batches, Random& random, Monitor* monitor) {
  const bool read_by_output = net.skip() || layer + 1 == net.depth();
  const std::size_t old_count = net.layers()[layer].units;
  const std::size_t candidate_count = read_by_output ? kCandidateCount + 2 * count : count;
  std::vector<std::size_t> kept = make_index_range(old_count);
  Net wide = net.copy_with_units(layer, kept, candidate_count);
  UnitSampler sampler(net, layer, batches, random);
  for (std::size_t c = 0; c < candidate_count; ++c) {
    sampler.draw(wide.get_incoming_weights(layer, old_count + c));
    wide.bands[wide.layers()[layer].first_unit + old_count + c] = band;
  }
  if (!read_by_output) return wide;

  const std::size_t first =
      wide.layers()[layer].first_unit + old_count - wide.output_layer().first_source;
  Matrix moments = compute_value_moments(wide, batches, monitor);
  const std::size_t sources = wide.output_layer().sources;
  // Above the round-off of the moments. They also exclude cancelling units.
  Vector floors(sources);
  for (std::size_t s = 0; s < sources; ++s) floors[s] = 1e-5 * moments(s, s) + 1e-7 * moments(0, 0);
  for (std::size_t s = 0; s < sources; ++s) {
    if (s < first || s >= first + candidate_count) project_out(moments, s, floors[s]);
  }
  std::vector<std::size_t> remaining = make_index_range(candidate_count);
  const auto compute_gain = [&](std::size_t c) {
    const VectorView with_errors = moments.row(first + c).subspan(sources);
    return dot(with_errors, with_errors) /
           (std::abs(moments(first + c, first + c)) + floors[first + c]);
  };
  while (kept.size() < old_count + count) {
    const auto best = std::ranges::max_element(remaining, {}, compute_gain);
    kept.push_back(old_count + *best);
    project_out(moments, first + *best, floors[first + *best]);
    remaining.erase(best);
  }
  return wide.copy_with_units(layer, kept, 0);
}

std::vector<Removal> rank_removals(const Net& net, const Matrix& inverse_root) {
  std::vector<Removal> removals;
  for (std::size_t layer = 0; layer < net.depth(); ++layer) {
    for (std::size_t unit = 0; unit < net.layers()[layer].units; ++unit) {
      removals.push_back({layer, unit, estimate_removal_cost(net, layer, unit, inverse_root)});
    }
  }
  std::ranges::stable_sort(removals, {}, &Removal::cost);
  return removals;
}

Net remove_unit(const Net& net, const Removal& removal) {
  std::vector<std::size_t> kept = make_index_range(net.layers()[removal.layer].units);
  std::erase(kept, removal.unit);
  return net.copy_with_units(removal.layer, kept, 0);
}

}  // namespace difftree::detail

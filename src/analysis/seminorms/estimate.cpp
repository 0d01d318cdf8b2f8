// Randomised quasi-Monte Carlo. Each replicate shifts one Kronecker sequence at random, so it is
// unbiased and independent of the others, and their spread gives the standard error.

#include <algorithm>
#include <cmath>

#include "analysis/seminorms/integrals.hpp"
#include "analysis/seminorms/line_trace.hpp"
#include "base/parallel.hpp"
#include "base/random.hpp"
#include "difftree/predict.hpp"
#include "models/affine_tree.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kReplicateCount = 32;
constexpr std::size_t kMaxBatchRowCount = 512;
constexpr std::size_t kMaxBatchEntryCount = 1 << 20;

class Replicate {
 public:
  Replicate(const Model& model, const Box& box, VectorView max_jump, VectorView steps,
            Random random)
      : model_(model),
        box_(box),
        max_jump_(max_jump),
        steps_(steps),
        inputs_(list_free_inputs(box)),
        next_line_(random.draw_index(inputs_.size())),
        integrals_(model.output_count()) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) position_.push_back(random.draw_uniform());
  }

  std::vector<Integrals> compute_integrals(std::size_t points, Monitor& monitor) && {
    const std::size_t p = model_.input_count(), m = model_.output_count();
    const std::size_t batch =
        std::clamp<std::size_t>(kMaxBatchEntryCount / (m * p), 1, kMaxBatchRowCount);
    const double weight = compute_free_volume(box_) / static_cast<double>(points);
    for (std::size_t done = 0; done < points; done += batch) {
      monitor.check_cancellation();
      Matrix X(std::min(batch, points - done), p);
      for (std::size_t i = 0; i < X.rows(); ++i) generate_next_point(X.row(i));
      const Matrix jacobian = predict_jacobian(model_, X, {.threads = 1});
      for (std::size_t i = 0; i < X.rows(); ++i) {
        for (std::size_t k = 0; k < m; ++k) {
          integrals_[k].add_region(compute_partial_norm(jacobian.row(i).subspan(k * p, p), inputs_),
                                   weight);
        }
        if (max_abs(max_jump_) > 0) add_jumps_along_line(X.row(i), weight);
      }
    }
    return std::move(integrals_);
  }

 private:
  // Folding the cube makes the integrand periodic, which such sequences integrate best.
  void generate_next_point(VectorSpan x) {
    std::copy(box_.lo.begin(), box_.lo.end(), x.begin());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      position_[i] += steps_[i];
      if (position_[i] >= 1) position_[i] -= 1;
      const std::size_t j = inputs_[i];
      x[j] = std::lerp(box_.lo[j], box_.hi[j], std::abs(2 * position_[i] - 1));
    }
  }

  // Lines along input j meet a facet with unit normal n at a density of |n_j| per unit of its area,
  // and the n_j^2 add up to 1. So each crossing counts |n_j|, and the inputs are used in rotation.
  void add_jumps_along_line(VectorSpan x, double weight) {
    const AffineTree& tree = *model_.get_tree();
    const std::size_t j = inputs_[next_line_++ % inputs_.size()];
    trace_line(tree, x, j, box_.lo[j], box_.hi[j], pieces_);
    weight *= static_cast<double>(inputs_.size()) / (box_.hi[j] - box_.lo[j]);
    for (std::size_t i = 1; i < pieces_.size(); ++i) {
      const VectorView normal = tree.normals.row(pieces_[i].split);
      const double fraction = weight * std::abs(normal[j]) / compute_partial_norm(normal, inputs_);
      x[j] = pieces_[i].lo;
      for (std::size_t k = 0; k < max_jump_.size(); ++k) {
        if (max_jump_[k] == 0) continue;
        integrals_[k].variation +=
            fraction * std::abs(evaluate_leaf(tree, pieces_[i].leaf, k, x) -
                                evaluate_leaf(tree, pieces_[i - 1].leaf, k, x));
      }
    }
  }

  const Model& model_;
  const Box& box_;
  VectorView max_jump_;
  VectorView steps_;
  std::vector<std::size_t> inputs_;
  std::size_t next_line_;
  Vector position_;
  std::vector<LinePiece> pieces_;
  std::vector<Integrals> integrals_;
};

Integrals pool_replicates(const std::vector<std::vector<Integrals>>& replicates,
                          std::size_t output) {
  const auto count = static_cast<double>(replicates.size());
  Integrals all;
  for (const std::vector<Integrals>& replicate : replicates) {
    all.energy += replicate[output].energy / count;
    all.variation += replicate[output].variation / count;
    all.max_slope = std::max(all.max_slope, replicate[output].max_slope);
  }
  for (const std::vector<Integrals>& replicate : replicates) {
    all.energy_error = std::hypot(all.energy_error, replicate[output].energy - all.energy);
    all.variation_error =
        std::hypot(all.variation_error, replicate[output].variation - all.variation);
  }
  all.energy_error /= std::sqrt(count * (count - 1));
  all.variation_error /= std::sqrt(count * (count - 1));
  return all;
}

}  // namespace

Vector compute_kronecker_steps(std::size_t count) {
  std::vector<std::size_t> primes;
  for (std::size_t n = 2; primes.size() < count; ++n) {
    const auto divides = [n](std::size_t prime) { return n % prime == 0; };
    if (std::none_of(primes.begin(), primes.end(), divides)) primes.push_back(n);
  }
  Vector steps;
  for (const std::size_t prime : primes) {
    steps.push_back(std::fmod(std::sqrt(static_cast<double>(prime)), 1.0));
  }
  return steps;
}

std::vector<Integrals> estimate_integrals(const Model& model, const Box& box, VectorView max_jump,
                                          std::size_t sample_count, std::uint64_t seed,
                                          Monitor& monitor) {
  const Vector steps = compute_kronecker_steps(list_free_inputs(box).size());
  const std::size_t points = (sample_count + kReplicateCount - 1) / kReplicateCount;
  std::vector<std::vector<Integrals>> replicates(kReplicateCount);
  parallel_for(kReplicateCount, monitor, [&](std::size_t index, std::size_t) {
    monitor.report_progress("sampling", static_cast<double>(index) / kReplicateCount);
    replicates[index] = Replicate(model, box, max_jump, steps, Random(seed, index))
                            .compute_integrals(points, monitor);
  });
  std::vector<Integrals> integrals(model.output_count());
  for (std::size_t k = 0; k < integrals.size(); ++k) integrals[k] = pool_replicates(replicates, k);
  return integrals;
}

}  // namespace difftree::detail

#include "kernels/inference.hpp"

#include <numbers>

#include "kernels/targets/double_math.hpp"

namespace difftree::detail {
namespace {

// The product of two numbers above this is still normal; subnormal arithmetic is very slow.
constexpr double kNegligible = 1e-150;
constexpr double kLogNegligible = -346.0;

Doubles load(const RowBlockVector& line, std::size_t row) {
  return Doubles::load_aligned(line.at + row);
}
void store(RowBlockVector& line, std::size_t row, Doubles value) {
  value.store_aligned(line.at + row);
}

Doubles flush_to_zero(Doubles x) {
  return xsimd::select(x < Doubles(kNegligible), Doubles(0.0), x);
}

// exp(-|x|), but no less than about kNegligible.
[[gnu::always_inline]] inline Doubles compute_exp_of_negative_abs(Doubles x) {
  return compute_exp(xsimd::max(-xsimd::abs(x), Doubles(kLogNegligible)));
}

struct Gate {
  Doubles left;
  Doubles right;
};

// Both sides keep their relative accuracy, which 1 - sigmoid would not.
[[gnu::always_inline]] inline Gate evaluate_gate(Doubles logit) {
  const Doubles odds = compute_exp_of_negative_abs(logit);
  const Doubles likely = Doubles(1.0) / (Doubles(1.0) + odds), unlikely = odds * likely;
  const auto goes_right = logit > Doubles(0.0);
  return {xsimd::select(goes_right, unlikely, likely), xsimd::select(goes_right, likely, unlikely)};
}

constexpr std::size_t get_first_node_index(int level) { return (std::size_t{1} << level) - 1; }

bool load_rows(const double* X, std::size_t rows, std::size_t cols, std::ptrdiff_t row_stride,
               std::ptrdiff_t col_stride, RowBlockVector* out) {
  const auto last = static_cast<std::ptrdiff_t>(rows) - 1;
  for (std::ptrdiff_t r = 0; r < static_cast<std::ptrdiff_t>(kBlockRows); ++r) {
    const double* value = X + (r < last ? r : last) * row_stride;
    for (std::size_t j = 0; j < cols; ++j) {
      out[j].at[r] = value[static_cast<std::ptrdiff_t>(j) * col_stride];
    }
  }
  Doubles zero_if_finite(0.0);
  for (std::size_t j = 0; j < cols; ++j) {
    for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
      zero_if_finite = zero_if_finite | (load(out[j], r) * Doubles(0.0));
    }
  }
  return xsimd::all(zero_if_finite == Doubles(0.0));
}

void standardize(const RowBlockVector* x, const double* mean, const double* scale,
                 std::size_t count, RowBlockVector* z) {
  const Doubles limit(1e100);
  for (std::size_t j = 0; j < count; ++j) {
    for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
      const Doubles value = (load(x[j], r) - Doubles(mean[j])) / Doubles(scale[j]);
      store(z[j], r, xsimd::min(xsimd::max(value, -limit), limit));
    }
  }
}

// kUnits units by two vectors of rows stay in registers. `start(unit, row)` begins each sum.
template <std::size_t kUnits, class Start>
void combine_tile(const StridedWeights& weights, std::size_t first, const RowBlockVector* in,
                  const Start& start, RowBlockVector* out) {
  const std::size_t unit_stride = weights.unit_stride, source_stride = weights.source_stride;
  const double* tile_weights = weights.data + first * unit_stride;
  for (std::size_t r = 0; r < kBlockRows; r += 2 * kDoubleLanes) {
    Doubles low[kUnits], high[kUnits];
#pragma GCC unroll 4
    for (std::size_t u = 0; u < kUnits; ++u) {
      low[u] = start(first + u, r);
      high[u] = start(first + u, r + kDoubleLanes);
    }
    for (std::size_t s = 0; s < weights.sources; ++s) {
      const Doubles in_low = load(in[s], r), in_high = load(in[s], r + kDoubleLanes);
#pragma GCC unroll 4
      for (std::size_t u = 0; u < kUnits; ++u) {
        const Doubles weight(tile_weights[u * unit_stride + s * source_stride]);
        low[u] = xsimd::fma(weight, in_low, low[u]);
        high[u] = xsimd::fma(weight, in_high, high[u]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t u = 0; u < kUnits; ++u) {
      store(out[first + u], r, low[u]);
      store(out[first + u], r + kDoubleLanes, high[u]);
    }
  }
}

template <class Start>
void combine(const StridedWeights& weights, const RowBlockVector* in, const Start& start,
             RowBlockVector* out) {
  std::size_t u = 0;
  for (; u + 4 <= weights.units; u += 4) combine_tile<4>(weights, u, in, start, out);
  if (weights.units - u == 3) combine_tile<3>(weights, u, in, start, out);
  if (weights.units - u == 2) combine_tile<2>(weights, u, in, start, out);
  if (weights.units - u == 1) combine_tile<1>(weights, u, in, start, out);
}

void apply_affine(const StridedWeights& weights, const double* bias, std::size_t bias_stride,
                  const RowBlockVector* in, RowBlockVector* out) {
  const auto start = [=](std::size_t unit, std::size_t) {
    return Doubles(bias == nullptr ? 0.0 : bias[unit * bias_stride]);
  };
  combine(weights, in, start, out);
}

void add_linear(const StridedWeights& weights, const RowBlockVector* in, RowBlockVector* out) {
  const auto start = [=](std::size_t unit, std::size_t row) { return load(out[unit], row); };
  combine(weights, in, start, out);
}

void add_products(const RowBlockVector* a, const RowBlockVector* b, std::size_t count,
                  RowBlockVector& sum) {
  for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
    Doubles total = load(sum, r);
    for (std::size_t i = 0; i < count; ++i) total = xsimd::fma(load(a[i], r), load(b[i], r), total);
    store(sum, r, total);
  }
}

void apply_hinge(const RowBlockVector* preactivations, const double* bands, std::size_t count,
                 RowBlockVector* out) {
  for (std::size_t u = 0; u < count; ++u) {
    const double band = bands == nullptr ? 0.0 : bands[u];
    for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
      const Doubles h = load(preactivations[u], r);
      Doubles value = xsimd::max(h, Doubles(0.0));
      if (band > 0) {
        const Doubles rounded = (h + band) * (h + band) / (4 * band);
        value = xsimd::select(xsimd::abs(h) < Doubles(band), rounded, value);
      }
      store(out[u], r, value);
    }
  }
}

void scale_by_hinge_slope(const RowBlockVector* preactivations, const double* bands,
                          std::size_t count, RowBlockVector* values) {
  const Doubles zero(0.0), one(1.0);
  for (std::size_t u = 0; u < count; ++u) {
    const double band = bands == nullptr ? 0.0 : bands[u];
    for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
      const Doubles h = load(preactivations[u], r);
      const Doubles slope = band > 0 ? xsimd::min(xsimd::max((h + band) / (2 * band), zero), one)
                                     : xsimd::select(h > zero, one, zero);
      store(values[u], r, slope * load(values[u], r));
    }
  }
}

// No fused multiply-add, and the inputs in order: this sum defines crisp routing. Eight scalar sums
// in flight hide its latency, and are faster than gather instructions.
void dot_selected_rows(const double* matrix, std::size_t cols, const std::size_t* row_indices,
                       const RowBlockVector* x, RowBlockVector& out) {
  constexpr std::size_t kSums = 8;
  for (std::size_t first = 0; first < kBlockRows; first += kSums) {
    const double* rows[kSums];
    double sums[kSums];
#pragma GCC unroll 8
    for (std::size_t r = 0; r < kSums; ++r) {
      rows[r] = matrix + row_indices[first + r] * cols;
      sums[r] = 0.0;
    }
    for (std::size_t j = 0; j < cols; ++j) {
#pragma GCC unroll 8
      for (std::size_t r = 0; r < kSums; ++r) sums[r] += rows[r][j] * x[j].at[first + r];
    }
#pragma GCC unroll 8
    for (std::size_t r = 0; r < kSums; ++r) out.at[first + r] = sums[r];
  }
}

template <bool kAxisAligned>
void traverse_tree(const SplitsView splits, const RowBlockVector* x, std::size_t* leaves) {
  // Indexing and masks replace branches, which would be mispredicted half of the time.
  const std::int32_t* children[] = {splits.right, splits.left};
  std::int64_t links[kBlockRows];
  std::size_t nodes[kBlockRows];
  for (std::size_t r = 0; r < kBlockRows; ++r) {
    links[r] = splits.root;
    nodes[r] = 0;
  }
  // The sign bit of `all_links` is set once every row is at a leaf. Until then, those that are
  // evaluate split 0 and ignore the answer.
  for (std::int64_t all_links = splits.root; all_links >= 0;) {
    RowBlockVector sums;
    if constexpr (!kAxisAligned) dot_selected_rows(splits.normals, splits.inputs, nodes, x, sums);
    all_links = -1;
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      const std::size_t node = nodes[r];
      if constexpr (kAxisAligned) {
        sums.at[r] = splits.axes[node].weight * x[splits.axes[node].input].at[r];
      }
      const std::int64_t next = children[sums.at[r] <= splits.thresholds[node] ? 1 : 0][node];
      const std::int64_t leaf_mask = links[r] >> 63;
      const std::int64_t link = (links[r] & leaf_mask) | (next & ~leaf_mask);
      links[r] = link;
      nodes[r] = static_cast<std::size_t>(link & ~(link >> 63));
      all_links &= link;
    }
  }
  for (std::size_t r = 0; r < kBlockRows; ++r) leaves[r] = static_cast<std::size_t>(~links[r]);
}

void route(const SplitsView& splits, const RowBlockVector* x, std::size_t* leaves) {
  if (splits.axes == nullptr) {
    traverse_tree<false>(splits, x, leaves);
  } else {
    traverse_tree<true>(splits, x, leaves);
  }
}

void compute_path_probabilities(const RowBlockVector* preactivations, const double* gammas,
                                int depth, RowBlockVector* out) {
  for (double& root : out[0].at) root = 1.0;
  for (int level = 0; level < depth; ++level) {
    const Doubles gamma(gammas[level]);
    for (std::size_t i = get_first_node_index(level); i < get_first_node_index(level + 1); ++i) {
#pragma GCC unroll 2
      for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
        const Gate sides = evaluate_gate(gamma * load(preactivations[i], r));
        const Doubles parent = load(out[i], r);
        store(out[2 * i + 1], r, flush_to_zero(parent * sides.left));
        store(out[2 * i + 2], r, flush_to_zero(parent * sides.right));
      }
    }
  }
}

void compute_log_path_probabilities(const RowBlockVector* preactivations, const double* gammas,
                                    int depth, RowBlockVector* out) {
  const Doubles zero(0.0);
  out[0] = {};
  for (int level = 0; level < depth; ++level) {
    for (std::size_t i = get_first_node_index(level); i < get_first_node_index(level + 1); ++i) {
      for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
        const Doubles logit = gammas[level] * load(preactivations[i], r);
        const Doubles likely =
            load(out[i], r) - xsimd::log(1.0 + compute_exp_of_negative_abs(logit));
        store(out[2 * i + 1], r, likely - xsimd::max(logit, zero));
        store(out[2 * i + 2], r, likely + xsimd::min(logit, zero));
      }
    }
  }
}

void backpropagate_gates(const RowBlockVector* preactivations, const double* gammas, int depth,
                         RowBlockVector* sums, RowBlockVector* adjoints) {
  for (int level = depth; level-- > 0;) {
    const Doubles gamma(gammas[level]);
    for (std::size_t i = get_first_node_index(level); i < get_first_node_index(level + 1); ++i) {
      for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
        const Gate sides = evaluate_gate(gamma * load(preactivations[i], r));
        const Doubles left = load(sums[2 * i + 1], r), right = load(sums[2 * i + 2], r);
        store(sums[i], r, left + right);
        store(adjoints[i], r,
              gamma * (right * flush_to_zero(sides.left) - left * flush_to_zero(sides.right)));
      }
    }
  }
}

void softmax(const RowBlockVector* logs, std::size_t count, RowBlockVector* probabilities,
             RowBlockVector& log_sum) {
  for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
    Doubles largest = load(logs[0], r), sum(0.0);
    for (std::size_t i = 1; i < count; ++i) largest = xsimd::max(largest, load(logs[i], r));
    for (std::size_t i = 0; i < count; ++i) {
      // The comparison keeps the probabilities finite when every logarithm is minus infinity.
      const Doubles value = load(logs[i], r);
      const Doubles probability = flush_to_zero(compute_exp_of_negative_abs(
          xsimd::select(value == largest, Doubles(0.0), value - largest)));
      store(probabilities[i], r, probability);
      sum += probability;
    }
    const Doubles inverse = Doubles(1.0) / sum;
    for (std::size_t i = 0; i < count; ++i)
      store(probabilities[i], r, load(probabilities[i], r) * inverse);
    store(log_sum, r, largest + xsimd::log(sum));
  }
}

void compute_entropy(const RowBlockVector* probabilities, std::size_t count, RowBlockVector& out) {
  for (std::size_t r = 0; r < kBlockRows; r += kDoubleLanes) {
    Doubles sum(0.0);
    for (std::size_t i = 0; i < count; ++i) {
      const Doubles p = load(probabilities[i], r);
      sum -= p * xsimd::log(xsimd::max(p, Doubles(kNegligible)));
    }
    store(out, r, sum);
  }
}

// The standard normal tail beyond a, over exp(-a^2 / 2), for 0 <= a <= 38: a polynomial in
// (a - 5) / (a + 5), fitted by least squares at Chebyshev nodes, with a relative error below 1e-14.
// xsimd's erfc branches, and loses digits far out.
[[gnu::always_inline]] inline Doubles compute_scaled_tail(Doubles a) {
  static constexpr double kCoefficients[] = {
      0.769193049750063,       -0.665382502890056,     0.4953056159699497,
      -0.3135331566715205,     0.16502036617067636,    -0.06911863869856044,
      0.020795066808404747,    -0.0029933768895735453, -0.0007978695866969927,
      0.0005448999924751831,   -5.93741355195847e-05,  -4.9766812604527345e-05,
      1.6673877090921462e-05,  3.990593222888397e-06,  -2.7493111070740483e-06,
      -3.4876221155651984e-07, 4.011323267714114e-07,  4.689316237850769e-08,
      -3.787665601202709e-08,  -4.495947798101999e-09, -2.838635654573662e-09,
      -2.29849040856167e-09};
  const Doubles inverse = Doubles(1.0) / (a + 5.0), t = (a - 5.0) * inverse, t2 = t * t;
  Doubles even(kCoefficients[20]), odd(kCoefficients[21]);
#pragma GCC unroll 10
  for (int power = 18; power >= 0; power -= 2) {
    even = xsimd::fma(even, t2, Doubles(kCoefficients[power]));
    odd = xsimd::fma(odd, t2, Doubles(kCoefficients[power + 1]));
  }
  return xsimd::fma(odd, t, even) * inverse;
}

TailMass compute_tail_mass(const NormalMixtureView& mixture, double y, double side) {
  const Doubles limit(37.5), zero(0.0);  // Beyond this many standard deviations, a tail underflows.
  Doubles mass(0.0), slope(0.0), curvature(0.0);
  for (std::size_t c = 0; c < mixture.count; c += kDoubleLanes) {
    const Doubles weight = Doubles::load_unaligned(mixture.weights + c);
    const Doubles inverse_std = Doubles::load_unaligned(mixture.inverse_stds + c);
    const Doubles z = side * (y - Doubles::load_unaligned(mixture.means + c)) * inverse_std;
    const Doubles distance = xsimd::min(xsimd::abs(z), limit);
    const Doubles weighted_kernel =
        weight * xsimd::select(distance < limit, compute_exp(-0.5 * distance * distance), zero);
    const Doubles tail = weighted_kernel * compute_scaled_tail(distance);
    mass += xsimd::select(z > zero, weight - tail, tail);
    const Doubles density = weighted_kernel * inverse_std;
    slope += density;
    curvature -= density * xsimd::copysign(distance, z) * inverse_std;
  }
  constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return {xsimd::reduce_add(mass), kPeak * xsimd::reduce_add(slope),
          kPeak * xsimd::reduce_add(curvature)};
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(InferenceKernels, load_rows, standardize, apply_affine, add_linear,
                        add_products, apply_hinge, scale_by_hinge_slope, dot_selected_rows, route,
                        compute_path_probabilities, compute_log_path_probabilities,
                        backpropagate_gates, softmax, compute_entropy, compute_tail_mass)

}  // namespace difftree::detail

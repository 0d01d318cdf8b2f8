#include "kernels/crisp.hpp"

#include <type_traits>

#include "kernels/lanes.hpp"
#include "kernels/targets/simd.hpp"

namespace difftree::detail {
namespace {

Floats load(const float* values) { return Floats::load_unaligned(values); }

const float* get_input_column(const CrispColumns& data, std::size_t j) {
  return data.values + (1 + j) * data.stride;
}

const float* get_output_column(const CrispColumns& data, std::size_t k) {
  return get_input_column(data, data.inputs + k);
}

const float* get_derivative_column(const CrispColumns& data, std::size_t k, std::size_t j) {
  return get_output_column(data, data.outputs + k * data.inputs + j);
}

constexpr std::size_t kMaxUnrolledCount = 8;

// Calls body(count), with a small count as a constant. The loops over the inputs are so short that
// they cost twice as much unless they are unrolled.
template <std::size_t kCount = 1, class Body>
[[gnu::always_inline]] inline void dispatch_count(std::size_t count, const Body& body) {
  if constexpr (kCount > kMaxUnrolledCount) {
    body(count);
  } else if (count == kCount) {
    body(std::integral_constant<std::size_t, kCount>());
  } else {
    dispatch_count<kCount + 1>(count, body);
  }
}

// form[0] + the sum of form[1 + j] * columns[j * stride]
template <class Count>
[[gnu::always_inline]] inline Floats evaluate_affine(const float* form, const float* columns,
                                                     std::size_t stride, Count count) {
  const auto add_term = [&](std::size_t j, Floats sum) {
    return xsimd::fma(Floats(form[1 + j]), load(columns + j * stride), sum);
  };
  Floats value(form[0]);
  std::size_t j = 0;
  if constexpr (std::is_integral_v<Count>) {
    // A long sum is bound by the latency of its multiply-adds unless it has several chains.
    Floats second(0.0F), third(0.0F), fourth(0.0F);
    for (; j + 4 <= count; j += 4) {
      value = add_term(j, value);
      second = add_term(j + 1, second);
      third = add_term(j + 2, third);
      fourth = add_term(j + 3, fourth);
    }
    value = (value + second) + (third + fourth);
    for (; j < count; ++j) value = add_term(j, value);
  } else {
#pragma GCC unroll 8
    for (; j < Count::value; ++j) value = add_term(j, value);
  }
  return value;
}

Floats compute_right_probability(Floats t) {
  return xsimd::fma(t, xsimd::fnma(t * t, Floats(0.25F), Floats(0.75F)), Floats(0.5F));
}

void project(const CrispColumns& data, const float* plane, std::size_t rows, float* values) {
  for (std::size_t row = 0; row < rows; row += kFloatLanes) {
    evaluate_affine(plane, get_input_column(data, 0) + row, data.stride, data.inputs)
        .store_unaligned(values + row);
  }
}

// Writes the plane's value at each row of `in`. A few columns are read at a time, because the
// hardware prefetcher cannot follow dozens.
void project_many_inputs(const CrispColumns& data, const float* plane, const NodeRowSet& in,
                         float* values) {
  const std::uint32_t* blocks = in.blocks;
  const std::size_t block_count = in.count, stride = data.stride;
  for (std::size_t b = 0; b < block_count; ++b)
    Floats(plane[0]).store_unaligned(values + blocks[b]);
  for (std::size_t first = 0; first < data.inputs; first += kMaxUnrolledCount) {
    const std::size_t remaining = data.inputs - first;
    dispatch_count(remaining < kMaxUnrolledCount ? remaining : kMaxUnrolledCount, [&](auto count) {
      float form[1 + kMaxUnrolledCount] = {};
      for (std::size_t j = 0; j < count; ++j) form[1 + j] = plane[1 + first + j];
      const float* columns = get_input_column(data, first);
      float* const sums = values;
      for (std::size_t b = 0; b < block_count; ++b) {
        const std::uint32_t row = blocks[b];
        (load(sums + row) + evaluate_affine(form, columns + row, stride, count))
            .store_unaligned(sums + row);
      }
    });
  }
}

void route_rows(const CrispColumns& columns, const float* plane, const NodeRowSet& row_set,
                NodeRowSet& left_out, NodeRowSet& right_out, float* gate_values) {
  dispatch_count(columns.inputs, [&](auto inputs) {
    // Copies, because vector stores may alias anything that is read through a reference.
    const CrispColumns data = columns;
    const NodeRowSet in = row_set;
    const float* const form = plane;
    float* const gate_value_data = gate_values;
    NodeRowSet left{left_out.blocks, 0, left_out.weights},
        right{right_out.blocks, 0, right_out.weights};
    constexpr bool kHasManyInputs = std::is_integral_v<decltype(inputs)>;
    if constexpr (kHasManyInputs) project_many_inputs(data, form, in, gate_value_data);
    for (std::size_t b = 0; b < in.count; ++b) {
      const std::uint32_t row = in.blocks[b];
      const Floats value = kHasManyInputs ? load(gate_value_data + row)
                                          : evaluate_affine(form, get_input_column(data, 0) + row,
                                                            data.stride, inputs);
      const Floats t = xsimd::min(xsimd::max(value, Floats(-1.0F)), Floats(1.0F));
      const Floats weight = load(in.weights + row);
      const Floats to_right = weight * compute_right_probability(t), to_left = weight - to_right;
      t.store_unaligned(gate_value_data + row);
      to_left.store_unaligned(left.weights + row);
      to_right.store_unaligned(right.weights + row);
    }
    // A separate loop: the addresses of these stores depend on that arithmetic and would stall its
    // loads.
    for (std::size_t b = 0; b < in.count; ++b) {
      const std::uint32_t row = in.blocks[b];
      left.blocks[left.count] = row;
      right.blocks[right.count] = row;
      left.count += xsimd::any(load(left.weights + row) > Floats(0.0F)) ? 1 : 0;
      right.count += xsimd::any(load(right.weights + row) > Floats(0.0F)) ? 1 : 0;
    }
    left_out.count = left.count;
    right_out.count = right.count;
  });
}

void backpropagate_split(const CrispColumns& data, const NodeRowSet& row_set, float* gate_values,
                         const float* left_loss, const float* right_loss, float* loss,
                         std::uint32_t* scratch_blocks, double* gradient) {
  const NodeRowSet in = row_set;
  std::size_t band_block_count = 0;
  Floats total(0.0F);
  for (std::size_t b = 0; b < in.count; ++b) {
    const std::uint32_t row = in.blocks[b];
    const Floats t = load(gate_values + row), right = compute_right_probability(t);
    const Floats on_left = load(left_loss + row), on_right = load(right_loss + row);
    xsimd::fma(right, on_right, (1.0F - right) * on_left).store_unaligned(loss + row);
    const Floats derivative =
        load(in.weights + row) * (0.75F - 0.75F * t * t) * (on_right - on_left);
    derivative.store_unaligned(gate_values + row);
    total += derivative;
    scratch_blocks[band_block_count] = row;
    band_block_count += xsimd::any(derivative != Floats(0.0F)) ? 1 : 0;
  }
  gradient[0] = xsimd::reduce_add(total);
  // Four inputs at a time; the last group is padded with repeats.
  for (std::size_t first = 0; first < data.inputs; first += 4) {
    const float* x[4];
    Floats sums[4];
#pragma GCC unroll 4
    for (std::size_t j = 0; j < 4; ++j) {
      x[j] = get_input_column(data, first + j < data.inputs ? first + j : first);
      sums[j] = Floats(0.0F);
    }
    for (std::size_t b = 0; b < band_block_count; ++b) {
      const Floats derivative = load(gate_values + scratch_blocks[b]);
#pragma GCC unroll 4
      for (std::size_t j = 0; j < 4; ++j)
        sums[j] = xsimd::fma(derivative, load(x[j] + scratch_blocks[b]), sums[j]);
    }
#pragma GCC unroll 4
    for (std::size_t j = 0; j < 4; ++j) {
      if (first + j < data.inputs) gradient[1 + first + j] = xsimd::reduce_add(sums[j]);
    }
  }
}

// Records of `width` vectors, the first of which is the weight: sums of weight * [factor] * [first
// + c].
template <std::size_t kCount>
void sum_products(const float* records, std::size_t count, std::size_t width, std::size_t factor,
                  std::size_t first, double* sums) {
  Floats totals[kCount];
#pragma GCC unroll 8
  for (Floats& total : totals) total = Floats(0.0F);
  for (std::size_t b = 0; b < count; ++b, records += width * kFloatLanes) {
    const Floats weighted = load(records) * load(records + factor * kFloatLanes);
#pragma GCC unroll 8
    for (std::size_t c = 0; c < kCount; ++c) {
      totals[c] = xsimd::fma(weighted, load(records + (first + c) * kFloatLanes), totals[c]);
    }
  }
#pragma GCC unroll 8
  for (std::size_t c = 0; c < kCount; ++c) sums[c] = xsimd::reduce_add(totals[c]);
}

void sum_row(const float* records, std::size_t count, std::size_t width, std::size_t factor,
             std::size_t first, std::size_t entries, double* sums) {
  constexpr decltype(&sum_products<1>) kBySize[] = {sum_products<1>, sum_products<2>,
                                                    sum_products<3>, sum_products<4>,
                                                    sum_products<5>, sum_products<6>};
  for (std::size_t done = 0; done < entries; done += 6) {
    const std::size_t size = entries - done < 6 ? entries - done : 6;
    kBySize[size - 1](records, count, width, factor, first + done, sums + done);
  }
}

void add_derivative_moments(const CrispColumns& data, const NodeRowSet& in, std::size_t k,
                            const float* model, double* sums) {
  for (std::size_t j = 0; j < data.slopes; ++j) {
    const float* derivative = get_derivative_column(data, k, j);
    Floats sum(0.0F), squares(0.0F);
    for (std::size_t b = 0; b < in.count; ++b) {
      const Floats residual = load(derivative + in.blocks[b]) - model[1 + j];
      const Floats weighted = residual * load(in.weights + in.blocks[b]);
      sum += weighted;
      squares = xsimd::fma(weighted, residual, squares);
    }
    sums[1 + j] += data.jacobian_weight * xsimd::reduce_add(sum);
    sums[1 + data.slopes] += data.jacobian_weight * xsimd::reduce_add(squares);
  }
}

template <class Count>
void compute_moments_unrolled(Count slopes, const CrispColumns& columns, const NodeRowSet& row_set,
                              const float* center, const float* model, float* scratch,
                              double* sums) {
  const CrispColumns data = columns;
  const NodeRowSet in = row_set;
  const std::size_t f = slopes, m = data.outputs, width = 2 + f + m;
  Floats squared_weights(0.0F);
  for (std::size_t b = 0; b < in.count; ++b) {
    const std::uint32_t row = in.blocks[b];
    float* record = scratch + b * width * kFloatLanes;
    const Floats weight = load(in.weights + row);
    squared_weights = xsimd::fma(weight, weight, squared_weights);
    weight.store_unaligned(record);
    Floats(1.0F).store_unaligned(record + kFloatLanes);
#pragma GCC unroll 8
    for (std::size_t j = 0; j < f; ++j) {
      (load(get_input_column(data, j) + row) - center[j])
          .store_unaligned(record + (2 + j) * kFloatLanes);
    }
    for (std::size_t k = 0; k < m; ++k) {
      const Floats fitted =
          evaluate_affine(model + k * (1 + f), record + 2 * kFloatLanes, kFloatLanes, slopes);
      (load(get_output_column(data, k) + row) - fitted)
          .store_unaligned(record + (2 + f + k) * kFloatLanes);
    }
  }
  for (std::size_t i = 0; i <= f; ++i) {
    sum_row(scratch, in.count, width, 1 + i, 1, i + 1, sums + i * (2 + f));
  }
  sums[1] = xsimd::reduce_add(squared_weights);
  for (std::size_t k = 0; k < m; ++k) {
    double* row = sums + (1 + f + k) * (2 + f);
    sum_row(scratch, in.count, width, 2 + f + k, 1, 1 + f, row);
    sum_products<1>(scratch, in.count, width, 2 + f + k, 2 + f + k, row + 1 + f);
  }
}

// Writes sqrt(weight) * [1, x - center, -y] for `count` blocks, and zeros up to `length` rows.
// Returns the sum of the squared weights.
float load_weighted_rows(const CrispColumns& data, const NodeRowSet& in, std::size_t length,
                         const float* center, Lane* lanes) {
  const std::size_t f = data.slopes, count = in.count;
  const std::uint32_t* blocks = in.blocks;
  const float* root_weights = lanes[0].at;
  Floats squared_weights(0.0F);
  for (std::size_t b = 0; b < count; ++b) {
    const Floats weight = load(in.weights + blocks[b]);
    squared_weights = xsimd::fma(weight, weight, squared_weights);
    xsimd::sqrt(xsimd::max(weight, Floats(0.0F))).store_unaligned(lanes[0].at + b * kFloatLanes);
  }
  for (std::size_t c = 0; c < f + data.outputs; ++c) {
    const float* column = c < f ? get_input_column(data, c) : get_output_column(data, c - f);
    const Floats sign(c < f ? 1.0F : -1.0F), offset(c < f ? -center[c] : 0.0F);
    float* out = lanes[1 + c].at;
    for (std::size_t b = 0; b < count; ++b) {
      (xsimd::fma(load(column + blocks[b]), sign, offset) * load(root_weights + b * kFloatLanes))
          .store_unaligned(out + b * kFloatLanes);
    }
  }
  for (std::size_t row = count * kFloatLanes; row < length; row += kFloatLanes) {
    for (std::size_t c = 0; c <= f + data.outputs; ++c) {
      Floats(0.0F).store_unaligned(lanes[c].at + row);
    }
  }
  return xsimd::reduce_add(squared_weights);
}

// With many terms the products dominate, so they are summed in register tiles, over chunks of rows
// that stay in the first-level cache.
void compute_moments_in_tiles(const CrispColumns& data, const NodeRowSet& row_set,
                              const float* center, const float* model, float* scratch,
                              double* sums) {
  constexpr std::size_t kChunkBlocks = Lane::kCapacity / kFloatLanes, kStripRows = 4;
  const LaneKernels& products = LaneKernels::on<kTarget>();
  const std::size_t d = 1 + data.slopes, m = data.outputs, size = (d + m) * (d + 1);
  Lane *terms = reinterpret_cast<Lane*>(scratch), *residuals = terms + d;
  float* totals = reinterpret_cast<float*>(residuals + m);
  for (std::size_t i = 0; i < size; ++i) totals[i] = 0;
  double squared_weights = 0;
  for (std::size_t first = 0; first < row_set.count; first += kChunkBlocks) {
    const std::size_t remaining = row_set.count - first;
    const NodeRowSet chunk{row_set.blocks + first,
                           remaining < kChunkBlocks ? remaining : kChunkBlocks, row_set.weights};
    const std::size_t length =
        (chunk.count * kFloatLanes + Lane::kStep - 1) / Lane::kStep * Lane::kStep;
    squared_weights += load_weighted_rows(data, chunk, length, center, terms);
    products.combine(model, d, 1, terms, d, residuals, m, length, true);
    for (std::size_t i = 0; i < d + m; i += kStripRows) {
      const std::size_t end = i + kStripRows < d + m ? i + kStripRows : d + m;
      products.add_products(terms + i, end - i, terms, end < d ? end : d, length,
                            totals + i * (d + 1), d + 1);
    }
    for (std::size_t k = 0; k < m; ++k) {
      products.add_products(residuals + k, 1, residuals + k, 1, length,
                            totals + (d + k) * (d + 1) + d, 0);
    }
  }
  // The lanes held the negated residuals.
  for (std::size_t i = 0; i < d + m; ++i) {
    const float sign = i < d ? 1.0F : -1.0F;
    for (std::size_t j = 0; j < d; ++j) sums[i * (d + 1) + j] = sign * totals[i * (d + 1) + j];
    sums[i * (d + 1) + d] = totals[i * (d + 1) + d];
  }
  sums[1] = squared_weights;
}

bool has_many_moments(const CrispColumns& data) {
  return data.slopes > kMaxUnrolledCount || data.outputs > kMaxUnrolledCount;
}

std::size_t compute_scratch_size(const CrispColumns& data) {
  const std::size_t width = 2 + data.slopes + data.outputs;
  return width *
         (has_many_moments(data) ? sizeof(Lane) / sizeof(float) + 2 + data.slopes : data.stride);
}

void compute_moments(const CrispColumns& columns, const NodeRowSet& row_set, const float* center,
                     const float* model, float* scratch, double* sums) {
  const std::size_t d = 1 + columns.slopes;
  if (has_many_moments(columns)) {
    compute_moments_in_tiles(columns, row_set, center, model, scratch, sums);
  } else {
    dispatch_count(columns.slopes, [&](auto f) {
      compute_moments_unrolled(f, columns, row_set, center, model, scratch, sums);
    });
  }
  for (std::size_t k = 0; k < columns.outputs && columns.jacobian_weight > 0; ++k) {
    if (columns.affine[k] == 0) continue;
    add_derivative_moments(columns, row_set, k, model + k * d, sums + (d + k) * (d + 1));
  }
}

template <class Count>
void compute_row_losses_unrolled(Count f, const CrispColumns& columns, const NodeRowSet& row_set,
                                 const float* model, float* loss) {
  const CrispColumns data = columns;
  const NodeRowSet in = row_set;
  for (std::size_t b = 0; b < in.count; ++b) {
    const std::uint32_t row = in.blocks[b];
    Floats total(0.0F);
    for (std::size_t k = 0; k < data.outputs; ++k) {
      const float* form = model + k * (1 + f);
      const Floats residual =
          load(get_output_column(data, k) + row) -
          evaluate_affine(form, get_input_column(data, 0) + row, data.stride, f);
      total = xsimd::fma(residual, residual, total);
      if (data.jacobian_weight == 0 || data.affine[k] == 0) continue;
      for (std::size_t j = 0; j < data.slopes; ++j) {
        const Floats slope_residual = load(get_derivative_column(data, k, j) + row) - form[1 + j];
        total = xsimd::fma(slope_residual * data.jacobian_weight, slope_residual, total);
      }
    }
    total.store_unaligned(loss + row);
  }
}

void compute_row_losses(const CrispColumns& columns, const NodeRowSet& row_set, const float* model,
                        float* loss) {
  dispatch_count(columns.slopes,
                 [&](auto f) { compute_row_losses_unrolled(f, columns, row_set, model, loss); });
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(CrispKernels, kFloatLanes, project, route_rows, backpropagate_split,
                        compute_scratch_size, compute_moments, compute_row_losses)

}  // namespace difftree::detail

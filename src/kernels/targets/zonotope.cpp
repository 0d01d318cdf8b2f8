#include "kernels/zonotope.hpp"

#include "kernels/targets/block_rows.hpp"
#include "kernels/targets/float_math.hpp"

namespace difftree::detail {
namespace {

template <std::size_t kRows, std::size_t kVectors>
void combine_tile(const double* weights, const double* const* sources, std::size_t source_count,
                  double* const* results, std::size_t column, Doubles* radii) {
  Doubles sums[kRows * kVectors];
#pragma GCC unroll 16
  for (Doubles& sum : sums) sum = Doubles(0.0);
  for (std::size_t s = 0; s < source_count; ++s) {
    Doubles values[kVectors];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kVectors; ++v) {
      values[v] = in_register(Doubles::load_aligned(sources[s] + column + v * kDoubleLanes));
    }
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kRows; ++r) {
      const Doubles weight(weights[r * source_count + s]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v) {
        sums[r * kVectors + v] = xsimd::fma(weight, values[v], sums[r * kVectors + v]);
      }
    }
  }
#pragma GCC unroll 16
  for (std::size_t e = 0; e < kRows * kVectors; ++e) {
    sums[e].store_aligned(results[e / kVectors] + column + e % kVectors * kDoubleLanes);
    radii[e / kVectors] += xsimd::abs(sums[e]);
  }
}

template <std::size_t kRows>
void combine_strip(const double* weights, const double* const* sources, std::size_t source_count,
                   double* const* results, std::size_t length, double* radii) {
  Doubles sums[kRows];
  for (Doubles& sum : sums) sum = Doubles(0.0);
  std::size_t column = 0;
  for (; column + 3 * kDoubleLanes <= length; column += 3 * kDoubleLanes) {
    combine_tile<kRows, 3>(weights, sources, source_count, results, column, sums);
  }
  if (column + 2 * kDoubleLanes == length) {
    combine_tile<kRows, 2>(weights, sources, source_count, results, column, sums);
  } else if (column < length) {
    combine_tile<kRows, 1>(weights, sources, source_count, results, column, sums);
  }
  for (std::size_t r = 0; r < kRows; ++r) radii[r] = xsimd::reduce_add(sums[r]);
}

void combine_rows(const double* weights, const double* const* sources, std::size_t source_count,
                  double* const* results, std::size_t result_count, std::size_t length,
                  double* radii) {
  std::size_t r = 0;
  for (; r + 4 <= result_count; r += 4) {
    combine_strip<4>(weights + r * source_count, sources, source_count, results + r, length,
                     radii + r);
  }
  for (; r < result_count; ++r) {
    combine_strip<1>(weights + r * source_count, sources, source_count, results + r, length,
                     radii + r);
  }
}

void narrow_row(ScaledForm form, std::size_t length, float* row) {
  using NarrowVector [[gnu::vector_size(kDoubleLanes * sizeof(float))]] = float;
  for (std::size_t i = 0; i < length; i += kDoubleLanes) {
    const Doubles scaled = Doubles::load_aligned(form.coefficients + i) * form.factor;
    const auto narrowed = __builtin_convertvector(scaled.data, NarrowVector);
    __builtin_memcpy(row + i, &narrowed, sizeof(narrowed));
  }
}

Floats sum_absolute_values(const Floats* values, std::size_t count) {
  Floats even(0.0F), odd(0.0F);
  for (std::size_t i = 1; i < count; i += 2) {
    even += xsimd::abs(values[i - 1]);
    odd += xsimd::abs(values[i]);
  }
  return count % 2 == 0 ? even + odd : even + odd + xsimd::abs(values[count - 1]);
}

// Back-substitutes the forms in the table's lanes, and returns the constants that this adds.
//
// A variable with coefficient c < 0 may add m * z to the form, for any multiplier m from
// c * (1 - slope) to -c * slope. The bound is the constant plus the 1-norm of the coefficients.
// Each multiplier is one clipped Newton step on that bound, with the absolute values smoothed as in
// the Huber loss. The constants below affect only how tight the bound is.
Floats back_substitute_lanes(const ZonotopeView& zonotope, Floats* table) {
  constexpr float kHuberWidth = 1.25F;    // Relative to the mean absolute coefficient.
  constexpr float kNegativeWidth = 1.2F;  // Relative to that.
  constexpr float kStepSize = 1.4F;
  const Floats zero(0.0F);
  Floats bound = zero;
  // A block's multiples are added in the pass that evaluates the block before it.
  Floats multipliers[kUnitBlockSize] = {zero, zero, zero, zero};
  Floats width = zero;
  const UnitBlock* const last_block = zonotope.blocks + zonotope.block_count - 1;
  const UnitBlock* pending = last_block;
  for (std::size_t index = zonotope.block_count; index-- > 0;) {
    const UnitBlock& block = zonotope.blocks[index];
    const BlockRows rows(zonotope, block), pending_rows(zonotope, *pending);
    const std::size_t source_count = block.source_count, pending_count = pending->source_count;
    const float norm_per_width = static_cast<float>(source_count) / kHuberWidth;
    if (&block == last_block || source_count != pending_count) {
      width = sum_absolute_values(table, source_count) * (1 / norm_per_width);
    }
    const Floats negative_width = width * -kNegativeWidth;
    Floats derivatives[kUnitBlockSize] = {zero, zero, zero, zero};  // Times `width`.
#pragma GCC unroll 2
    for (std::size_t i = 0; i < source_count; ++i) {
      const Floats coefficient = pending_rows.add_column(multipliers, i, table[i]);
      table[i] = coefficient;
      rows.add_products(xsimd::min(xsimd::max(coefficient, negative_width), width), i, derivatives);
    }
    for (std::size_t i = source_count; i < pending_count; ++i) {
      table[i] = pending_rows.add_column(multipliers, i, table[i]);
    }
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
      multipliers[r] = zero;
      if (r >= block.count) continue;
      const UnstableUnit& unit = zonotope.units[block.first + r];
      const Floats negative_part = xsimd::min(table[block.first + r], zero);
      const Floats step = xsimd::fma(width, Floats(unit.offset), derivatives[r]) *
                          (-kStepSize * norm_per_width / (unit.radius * unit.radius));
      multipliers[r] = xsimd::min(xsimd::max(step, negative_part * (1 - unit.slope)),
                                  negative_part * -unit.slope);
      bound = xsimd::fma(multipliers[r], Floats(unit.centre), bound);
      bound = xsimd::fma(xsimd::abs(multipliers[r]), Floats(unit.round_off), bound);
    }
    pending = &block;
  }
  const BlockRows pending_rows(zonotope, *pending);
  for (std::size_t i = 0; i < pending->source_count; ++i) {
    table[i] = pending_rows.add_column(multipliers, i, table[i]);
  }
  return bound;
}

// Stores the vertex bounds of constant + the table's forms, and returns their maxima.
Floats evaluate_vertices(const ZonotopeView& zonotope, Floats constant, Floats* table,
                         float* vertex_bounds) {
  constexpr std::size_t kTileSize = kFloatLanes < 8 ? 8 : kFloatLanes;
  const Floats zero(0.0F);
  const std::size_t variable_count = zonotope.variable_count, vertex_count = zonotope.vertex_count;
  for (std::size_t j = zonotope.vertex_input_count; j < zonotope.input_count; ++j) {
    constant += xsimd::abs(table[j]);
    table[j] = zero;
  }
  for (std::size_t i = zonotope.input_count; i < variable_count; ++i) {
    constant -= xsimd::min(zero, table[i]);
    table[i] = xsimd::max(zero, table[i]);
  }
  Floats maximum(-__builtin_inff());
  for (std::size_t first = 0; first < vertex_count; first += kTileSize) {
    Floats sums[kTileSize];
#pragma GCC unroll 16
    for (Floats& sum : sums) sum = constant;
    const float* values = zonotope.vertex_values + first;
    for (std::size_t i = 0; i < variable_count; ++i, values += vertex_count) {
      const Floats coefficient = in_register(table[i]);
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kTileSize; ++v) {
        sums[v] = xsimd::fma(coefficient, Floats(values[v]), sums[v]);
      }
    }
    Floats tile[kTileSize];
#pragma GCC unroll 16
    for (std::size_t v = 0; v < kTileSize; ++v) {
      maximum = xsimd::max(maximum, sums[v]);
      tile[v] = sums[v];
    }
    for (std::size_t v = 0; v < kTileSize; v += kFloatLanes) {
      transpose_tile(tile + v);
      for (std::size_t lane = 0; lane < kFloatLanes; ++lane) {
        tile[v + lane].store_aligned(vertex_bounds + lane * vertex_count + first + v);
      }
    }
  }
  return maximum;
}

void maximize_forms(const ZonotopeView& zonotope, const ScaledForm* forms, std::size_t count,
                    const FormBounds& bounds) {
  const FlushSubnormals flush;
  auto* table = reinterpret_cast<Floats*>(zonotope.table);
  const std::size_t variable_count = zonotope.variable_count, input_count = zonotope.input_count;
  for (std::size_t first = 0; first < count; first += kFloatLanes) {
    const std::size_t lane_count = count - first < kFloatLanes ? count - first : kFloatLanes;
    // Square tiles of the forms' rows are transposed into the table.
    for (std::size_t i = 0; i < variable_count; i += kFloatLanes) {
      for (std::size_t lane = 0; lane < kFloatLanes; ++lane) {
        const ScaledForm form = forms[first + (lane < lane_count ? lane : 0)];
        narrow_row({form.coefficients + i, form.factor}, kFloatLanes,
                   zonotope.table + (i + lane) * kFloatLanes);
      }
      transpose_tile(table + i);
    }
    const Floats constant =
        zonotope.block_count > 0 ? back_substitute_lanes(zonotope, table) : Floats(0.0F);
    for (std::size_t lane = 0; bounds.slopes != nullptr && lane < lane_count; ++lane) {
      for (std::size_t j = 0; j < input_count; ++j) {
        bounds.slopes[(first + lane) * input_count + j] = table[j].data[lane];
      }
    }
    // The product is NaN after an overflow, which the minima and maxima could hide.
    const Floats overflow_flag = (constant + sum_absolute_values(table, variable_count)) * 0.0F;
    const Floats maximum = evaluate_vertices(zonotope, constant, table,
                                             bounds.vertex_bounds + first * zonotope.vertex_count);
    (maximum + overflow_flag).store_unaligned(bounds.maxima + first);
  }
}

void add_absolute_rows(const ZonotopeView& zonotope, const UnitBlock& block, const float* factors,
                       float* sums) {
  const BlockRows rows(zonotope, block);
  Floats multipliers[kUnitBlockSize];
#pragma GCC unroll 4
  for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
    multipliers[r] = Floats(r < block.count ? factors[r] : 0.0F);
  }
  for (std::size_t i = 0; i < block.source_count; i += kFloatLanes) {
    Floats sum = Floats::load_aligned(sums + i);
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
      const Floats row = Floats::load_aligned(rows.rows[r] + i);
      sum = xsimd::fma(multipliers[r], xsimd::abs(row), sum);
    }
    sum.store_aligned(sums + i);
  }
}

void compute_gradients(const ZonotopeView& zonotope, const float* seeds, float* points) {
  const FlushSubnormals flush;
  const Floats zero(0.0F);
  auto* values = reinterpret_cast<Floats*>(zonotope.table);  // Later the adjoints.
  Floats* slopes = values + zonotope.variable_count;
  for (std::size_t first = 0; first < kMaxLanes; first += kFloatLanes) {
    for (std::size_t j = 0; j < zonotope.input_count; ++j) {
      values[j] = Floats::load_unaligned(points + j * kMaxLanes + first);
    }
    for (std::size_t index = 0; index < zonotope.block_count; ++index) {
      const UnitBlock block = zonotope.blocks[index];
      const BlockRows rows(zonotope, block);
      Floats sums[kUnitBlockSize] = {zero, zero, zero, zero};
      for (std::size_t i = 0; i < block.source_count; ++i) rows.add_products(values[i], i, sums);
#pragma GCC unroll 4
      for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
        if (r >= block.count) continue;
        const UnstableUnit& unit = zonotope.units[block.first + r];
        const Floats preactivation = sums[r] + unit.centre;
        slopes[block.first + r] =
            xsimd::select(preactivation > zero, Floats(1 - unit.slope), Floats(-unit.slope));
        values[block.first + r] = slopes[block.first + r] * preactivation - 1.0F;
      }
    }
    for (std::size_t i = 0; i < zonotope.variable_count; ++i) values[i] = Floats(seeds[i]);
    for (std::size_t index = zonotope.block_count; index-- > 0;) {
      const UnitBlock block = zonotope.blocks[index];
      const BlockRows rows(zonotope, block);
      Floats multipliers[kUnitBlockSize];
#pragma GCC unroll 4
      for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
        multipliers[r] = r < block.count ? values[block.first + r] * slopes[block.first + r] : zero;
      }
      for (std::size_t i = 0; i < block.source_count; ++i) {
        values[i] = rows.add_column(multipliers, i, values[i]);
      }
    }
    for (std::size_t j = 0; j < zonotope.input_count; ++j) {
      values[j].store_unaligned(points + j * kMaxLanes + first);
    }
  }
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(ZonotopeKernels, combine_rows, narrow_row, maximize_forms,
                        add_absolute_rows, compute_gradients)

}  // namespace difftree::detail

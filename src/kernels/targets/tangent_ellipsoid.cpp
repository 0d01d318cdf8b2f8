#include "kernels/tangent_ellipsoid.hpp"

#include "kernels/targets/block_rows.hpp"
#include "kernels/targets/float_math.hpp"

namespace difftree::detail {
namespace {

// Added to the form's diagonal. Its margin exceeds the error of flushing subnormal terms to 0.
constexpr float kMinDiagonal = 1e-28F;
constexpr std::size_t kSampleVectors = kMaxLanes / kFloatLanes;

// The rows [begin, end) of a matrix.
struct RowRange {
  const float* begin;
  const float* end;
};

template <std::size_t kRows, std::size_t kVectors>
void add_gram_tile(RowRange factors, std::size_t stride, std::size_t first_row, std::size_t column,
                   float* form) {
  float* tile = form + first_row * stride + column;
  Floats sums[kRows * kVectors];
#pragma GCC unroll 16
  for (std::size_t e = 0; e < kRows * kVectors; ++e) {
    sums[e] = Floats::load_aligned(tile + e / kVectors * stride + e % kVectors * kFloatLanes);
  }
  for (const float* factor = factors.begin; factor != factors.end; factor += stride) {
    Floats values[kVectors];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kVectors; ++v) {
      values[v] = in_register(Floats::load_aligned(factor + column + v * kFloatLanes));
    }
#pragma GCC unroll 4
    for (std::size_t r = 0; r < kRows; ++r) {
      const Floats weight(factor[first_row + r]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v) {
        sums[r * kVectors + v] = xsimd::fma(weight, values[v], sums[r * kVectors + v]);
      }
    }
  }
#pragma GCC unroll 16
  for (std::size_t e = 0; e < kRows * kVectors; ++e) {
    sums[e].store_aligned(tile + e / kVectors * stride + e % kVectors * kFloatLanes);
  }
}

// Adds the Gram matrix of `factors` to kRows rows of `form`, in at least `length` columns.
template <std::size_t kRows>
void add_gram_rows(RowRange factors, std::size_t stride, std::size_t first_row, std::size_t length,
                   float* form) {
  std::size_t column = 0;
  for (; column + 2 * kFloatLanes < length; column += 3 * kFloatLanes) {
    add_gram_tile<kRows, 3>(factors, stride, first_row, column, form);
  }
  if (column + kFloatLanes < length) {
    add_gram_tile<kRows, 2>(factors, stride, first_row, column, form);
  } else if (column < length) {
    add_gram_tile<kRows, 1>(factors, stride, first_row, column, form);
  }
}

// The rows [begin, end) of the Gram matrix, up to column `end`. It overwrites a few later rows.
void compute_gram_rows(RowRange factors, std::size_t stride, std::size_t begin, std::size_t end,
                       float* form) {
  for (std::size_t first = begin; first < end; first += kUnitBlockSize) {
    for (std::size_t i = 0; i < end; i += kFloatLanes) {
#pragma GCC unroll 4
      for (std::size_t r = 0; r < kUnitBlockSize; ++r) {
        Floats(0.0F).store_aligned(form + (first + r) * stride + i);
      }
    }
    add_gram_rows<kUnitBlockSize>(factors, stride, first, end, form);
  }
}

void scale_row(const float* row, float factor, std::size_t length, float* result) {
  for (std::size_t i = 0; i < length; i += kFloatLanes) {
    (Floats::load_aligned(row + i) * factor).store_aligned(result + i);
  }
}

class UnitElimination {
 public:
  UnitElimination(const ZonotopeView& zonotope, const TangentEllipsoid& ellipsoid)
      : zonotope_(zonotope),
        ellipsoid_(ellipsoid),
        stride_(zonotope.stride),
        form_(ellipsoid.form),
        next_factor_(ellipsoid.factors + ellipsoid.output_count * stride_),
        tangents_(reinterpret_cast<Floats*>(zonotope.table)),
        preactivation_tangents_(tangents_ + kSampleVectors * zonotope.variable_count),
        tangent_norms_(ellipsoid.workspace),
        scales_(tangent_norms_ + stride_),
        multipliers_(scales_ + stride_) {}

  void run() {
    propagate_samples();
    std::size_t end = zonotope_.variable_count;
    for (std::size_t index = zonotope_.block_count; index-- > 0;) {
      const std::size_t begin = zonotope_.blocks[index].source_count;
      if (begin == end) continue;
      compute_form_rows(begin, end);
      choose_multipliers(begin, end);
      eliminate_layer(begin, end);
      end = begin;
    }
    compute_form_rows(0, end);
  }

 private:
  // Multiplies the block's rows by the samples' tangents, in the first `length` variables.
  void multiply_tangents(const BlockRows& rows, std::size_t length,
                         Floats (&sums)[kSampleVectors][kUnitBlockSize]) const {
    for (std::size_t v = 0; v < kSampleVectors; ++v) {
      const Floats zero(0.0F);
      Floats products[kUnitBlockSize] = {zero, zero, zero, zero};
      for (std::size_t i = 0; i < length; ++i) {
        rows.add_products(tangents_[i * kSampleVectors + v], i, products);
      }
#pragma GCC unroll 4
      for (std::size_t r = 0; r < kUnitBlockSize; ++r) sums[v][r] = products[r];
    }
  }

  static float compute_sample_norm(const Floats (&sums)[kSampleVectors][kUnitBlockSize],
                                   std::size_t r) {
    Floats sum(0.0F);
    for (std::size_t v = 0; v < kSampleVectors; ++v) sum = xsimd::fma(sums[v][r], sums[v][r], sum);
    return __builtin_sqrtf(xsimd::reduce_add(sum));
  }

  void propagate_samples() {
    constexpr float kMinTangentNorm = 1e-6F;
    const auto* samples = reinterpret_cast<const Floats*>(ellipsoid_.samples);
    for (std::size_t e = 0; e < zonotope_.input_count * kSampleVectors; ++e) {
      tangents_[e] = samples[e];
    }
    for (std::size_t index = 0; index < zonotope_.block_count; ++index) {
      const UnitBlock block = zonotope_.blocks[index];
      Floats sums[kSampleVectors][kUnitBlockSize];
      multiply_tangents(BlockRows(zonotope_, block), block.source_count, sums);
      for (std::size_t r = 0; r < block.count; ++r) {
        const std::size_t unit = block.first + r;
        tangent_norms_[unit] = compute_sample_norm(sums, r) + kMinTangentNorm;
        for (std::size_t v = 0; v < kSampleVectors; ++v) {
          const std::size_t e = unit * kSampleVectors + v;
          preactivation_tangents_[e] = sums[v][r];
          tangents_[e] = (samples[e] - zonotope_.units[unit].slope) * sums[v][r];
        }
      }
    }
  }

  void compute_form_rows(std::size_t begin, std::size_t end) {
    compute_gram_rows({ellipsoid_.factors, next_factor_}, stride_, begin, end, form_);
    for (std::size_t row = begin; row < end; ++row) form_[row * stride_ + row] += kMinDiagonal;
  }

  // For the layer's block B of the form: scales[u] = the sum over v of B(u, v)^2 * weights[v].
  void sum_weighted_squares(std::size_t begin, std::size_t end, const float* weights) {
    for (std::size_t column = begin; column < end; column += kFloatLanes) {
      Floats sum(0.0F);
      for (std::size_t row = begin; row < end; ++row) {
        const Floats entry = Floats::load_unaligned(form_ + row * stride_ + column);
        sum = xsimd::fma(entry * weights[row], entry, sum);
      }
      sum.store_unaligned(scales_ + column);
    }
  }

  // Sets scales_ so that S B S, for S = diag(scales_), is balanced against the tangents.
  void balance_block(std::size_t begin, std::size_t end) {
    float* weights = multipliers_;
    for (std::size_t unit = begin; unit < end; ++unit) {
      const float adjoint_norm = __builtin_sqrtf(form_[unit * stride_ + unit]);
      const float slope = zonotope_.units[unit].slope;
      weights[unit] = tangent_norms_[unit] / adjoint_norm;
      ellipsoid_.sensitivities[unit] = adjoint_norm * tangent_norms_[unit] * slope * (1 - slope);
    }
    sum_weighted_squares(begin, end, weights);
    for (std::size_t unit = begin; unit < end; ++unit) {
      scales_[unit] =
          __builtin_sqrtf(tangent_norms_[unit] / __builtin_sqrtf(scales_[unit] + kMinDiagonal));
    }
    Floats(0.0F).store_unaligned(scales_ + end);
  }

  // The Schatten 4-norm of S B S, which is a close upper bound on its largest eigenvalue. The
  // unused factors serve as its workspace.
  float bound_block_eigenvalue(std::size_t begin, std::size_t end) {
    const Floats zero(0.0F);
    const std::size_t count = end - begin;
    float* block = next_factor_;
    float* square = block + count * stride_;
    float trace = 0;  // Dividing by it prevents overflow.
    for (std::size_t unit = begin; unit < end; ++unit) {
      trace += form_[unit * stride_ + unit] * scales_[unit] * scales_[unit];
    }
    for (std::size_t row = 0; row < count; ++row) {
      const float* entries = form_ + (begin + row) * stride_ + begin;
      const float row_scale = scales_[begin + row] / trace;
      for (std::size_t i = 0; i < count; i += kFloatLanes) {
        const Floats scale = Floats::load_unaligned(scales_ + begin + i);
        xsimd::select(scale > zero, Floats::load_unaligned(entries + i) * scale * row_scale, zero)
            .store_aligned(block + row * stride_ + i);
      }
    }
    compute_gram_rows({block, square}, stride_, 0, count, square);
    Floats sum = zero;
    for (std::size_t row = 0; row < count; ++row) {
      for (std::size_t i = 0; i < count; i += kFloatLanes) {
        const Floats entry = Floats::load_aligned(square + row * stride_ + i);
        sum = xsimd::fma(entry, entry, sum);
      }
    }
    return trace * __builtin_sqrtf(__builtin_sqrtf(xsimd::reduce_add(sum)));
  }

  // A multiplier has two terms. The first makes the layer's block of the form negative definite,
  // and the second is optimal for the samples if that block is negligible.
  void choose_multipliers(std::size_t begin, std::size_t end) {
    constexpr float kDefinitenessFactor = 1.01F;
    balance_block(begin, end);
    const float eigenvalue = kDefinitenessFactor * bound_block_eigenvalue(begin, end);
    for (std::size_t unit = begin; unit < end; ++unit) {
      for (std::size_t e = unit * kSampleVectors; e < (unit + 1) * kSampleVectors; ++e) {
        tangents_[e] = preactivation_tangents_[e] * (0.5F - zonotope_.units[unit].slope);
      }
    }
    for (std::size_t first = begin; first < end; first += kUnitBlockSize) {
      const std::size_t count = end - first < kUnitBlockSize ? end - first : kUnitBlockSize;
      Floats sums[kSampleVectors][kUnitBlockSize];
      multiply_tangents(BlockRows(form_ + first * stride_, stride_, count), end, sums);
      for (std::size_t r = 0; r < count; ++r) {
        const std::size_t unit = first + r;
        multipliers_[unit] = eigenvalue / (scales_[unit] * scales_[unit]) +
                             2 * compute_sample_norm(sums, r) / tangent_norms_[unit];
      }
    }
  }

  // Adds the unit's term to its row of the form. Its part in the earlier variables is a factor.
  void add_unit_term(std::size_t unit, std::size_t source_count) {
    const float slope = zonotope_.units[unit].slope;
    const float multiplier = multipliers_[unit] * (1 + ellipsoid_.margin);
    const float* coefficients = zonotope_.coefficients + unit * stride_;
    float* row = form_ + unit * stride_;
    for (std::size_t i = 0; i < source_count; i += kFloatLanes) {
      xsimd::fma(Floats::load_aligned(coefficients + i), Floats(multiplier * (0.5F - slope)),
                 Floats::load_aligned(row + i))
          .store_aligned(row + i);
    }
    row[unit] -= multipliers_[unit];
    scale_row(coefficients, __builtin_sqrtf(multiplier * slope * (1 - slope)), source_count,
              next_factor_);
    next_factor_ += stride_;
  }

  void eliminate_layer(std::size_t begin, std::size_t end) {
    for (std::size_t unit = begin; unit < end; ++unit) add_unit_term(unit, begin);
    const float* layer_factors = next_factor_;
    for (std::size_t block_end = end; block_end > begin;) {
      // Only the first block, which needs no update, may be incomplete.
      const std::size_t first = block_end - 1 - (block_end - 1 - begin) % kUnitBlockSize;
      const float* block_factors = next_factor_;
      if (block_end < end) {
        add_gram_rows<kUnitBlockSize>({layer_factors, block_factors}, stride_, first, block_end,
                                      form_);
      }
      for (std::size_t unit = block_end; unit-- > first;) {
        add_gram_rows<1>({block_factors, next_factor_}, stride_, unit, unit + 1, form_);
        const float* row = form_ + unit * stride_;
        scale_row(row, 1 / __builtin_sqrtf(-row[unit]), unit, next_factor_);
        next_factor_ += stride_;
      }
      block_end = first;
    }
  }

  const ZonotopeView& zonotope_;
  const TangentEllipsoid& ellipsoid_;
  std::size_t stride_;
  float* form_;
  float* next_factor_;
  Floats* tangents_;  // (variables, kSampleVectors)
  Floats* preactivation_tangents_;
  // One for each variable.
  float* tangent_norms_;  // Of the preactivation, over the samples.
  float* scales_;
  float* multipliers_;
};

void eliminate_units(const ZonotopeView& zonotope, const TangentEllipsoid& ellipsoid) {
  const FlushSubnormals flush;
  UnitElimination(zonotope, ellipsoid).run();
}

}  // namespace

DIFFTREE_EXPORT_KERNELS(TangentEllipsoidKernels, eliminate_units)

}  // namespace difftree::detail

#pragma once

// Included only by the sources in this directory, which are compiled once per instruction set.
//
// Everything in them belongs in an anonymous namespace, and they must not instantiate containers
// or other out-of-line templates: the linker keeps one copy of those for the whole program, and it
// might keep the AVX-512 one. Kernels therefore take pointers and counts, and do not allocate.

#include <cstddef>
#include <xsimd/xsimd.hpp>

#include "kernels/dispatch.hpp"

namespace difftree::detail {
namespace {

constexpr Target kTarget = Target::DIFFTREE_TARGET;

using Floats = xsimd::batch<float>;
using Doubles = xsimd::batch<double>;
constexpr std::size_t kFloatLanes = Floats::size;
constexpr std::size_t kDoubleLanes = Doubles::size;

/// The columns in a tile of sums with four rows. With its operands it fits the 32 or 16 registers.
constexpr std::size_t kTileColumns = kTarget == Target::avx512 || kTarget == Target::neon ? 4 : 3;

/// Keeps a loaded vector in its register. With 16 registers g++ would load it again for each use,
/// and a tile's loads would outnumber its multiply-adds.
template <class Batch>
[[gnu::always_inline]] inline Batch in_register(Batch vector) {
#if defined(__x86_64__)
  if constexpr (kTarget != Target::avx512) asm("" : "+x"(vector.data));
#endif
  return vector;
}

}  // namespace
}  // namespace difftree::detail

/// Defines this target's Table::on() from the kernels, listed in the order of Table's fields.
#define DIFFTREE_EXPORT_KERNELS(Table, ...) \
  constexpr Table k##Table{__VA_ARGS__};    \
  template <Target>                         \
  const Table& Table::on() {                \
    return k##Table;                        \
  }                                         \
  template const Table& Table::on<kTarget>();

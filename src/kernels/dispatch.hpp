#pragma once

// Choosing an instruction set at run time.
//
// A family of kernels is a struct of function pointers, declared in kernels/NAME.hpp with
//     template <Target> static const Table& on();
// Its source, kernels/targets/NAME.cpp, is compiled once per target and ends with
// DIFFTREE_EXPORT_KERNELS (see targets/simd.hpp). Callers write kernels<Table>().function(...).

#include <string_view>
#include <vector>

namespace difftree::detail {

enum class Target { sse2, avx2, avx512, neon };

/// Every target's vector width, in floats or doubles, divides this.
inline constexpr std::size_t kMaxLanes = 16;

std::string_view get_target_name(Target target);
/// What this processor can run, best first.
std::vector<Target> list_supported_targets();
Target get_active_target();
/// For tests and benchmarks. No other thread may be inside the library.
void set_active_target(Target target);

template <class Table>
const Table& kernels() {
#if defined(__x86_64__)
  switch (get_active_target()) {
    case Target::avx512:
      return Table::template on<Target::avx512>();
    case Target::avx2:
      return Table::template on<Target::avx2>();
    default:
      return Table::template on<Target::sse2>();
  }
#else
  return Table::template on<Target::neon>();
#endif
}

}  // namespace difftree::detail

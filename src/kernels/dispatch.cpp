#include "kernels/dispatch.hpp"

#include <array>
#include <cstdlib>
#include <string>

#include "base/text.hpp"
#include "difftree/control.hpp"

namespace difftree::detail {
namespace {

Target select_initial_target() {
  const std::vector<Target> supported = list_supported_targets();
  const char* requested = std::getenv("DIFFTREE_TARGET");
  if (requested == nullptr || *requested == '\0') return supported.front();
  std::vector<std::string> names;
  for (const Target target : supported) {
    if (get_target_name(target) == requested) return target;
    names.emplace_back(get_target_name(target));
  }
  throw_invalid_input("DIFFTREE_TARGET is {}, but this processor runs only {}",
                      quote_string(requested), quote_list(names));
}

Target& get_target_storage() {
  static Target target = select_initial_target();
  return target;
}

}  // namespace

std::string_view get_target_name(Target target) {
  constexpr std::array<std::string_view, 4> kNames{"sse2", "avx2", "avx512", "neon"};
  return kNames[static_cast<std::size_t>(target)];
}

std::vector<Target> list_supported_targets() {
#if defined(__x86_64__)
  std::vector<Target> targets;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl")) {
      targets.push_back(Target::avx512);
    }
    targets.push_back(Target::avx2);
  }
  targets.push_back(Target::sse2);
  return targets;
#else
  return {Target::neon};
#endif
}

Target get_active_target() { return get_target_storage(); }

void set_active_target(Target target) { get_target_storage() = target; }

}  // namespace difftree::detail

std::string difftree::instruction_set() {
  return std::string(detail::get_target_name(detail::get_active_target()));
}

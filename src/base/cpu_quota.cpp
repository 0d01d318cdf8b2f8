#include "base/cpu_quota.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace difftree::detail {
namespace {

// "max" under v2 and -1 under v1 mean that there is no quota.
std::optional<long> read_group_quota(const std::filesystem::path& directory) {
  long quota = 0, period = 0;
  if (std::ifstream limits(directory / "cpu.max"); limits) {
    limits >> quota >> period;
  } else {
    std::ifstream(directory / "cpu.cfs_quota_us") >> quota;
    std::ifstream(directory / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota - 1) / period + 1;
}

}  // namespace

std::optional<long> read_cpu_quota(const std::filesystem::path& cgroup_root,
                                   const std::filesystem::path& membership_file) {
  std::optional<long> min_quota;
  std::ifstream membership(membership_file);
  // Each line is ID:CONTROLLERS:PATH. Under v2 the list of controllers is empty.
  for (std::string id, controllers, path; std::getline(membership, id, ':') &&
                                          std::getline(membership, controllers, ':') &&
                                          std::getline(membership, path);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount_point = is_v2 ? cgroup_root : cgroup_root / "cpu";
    // In a container the mount point is the group itself, so the walk includes it.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = read_group_quota(mount_point / group)) {
        min_quota = std::min(*quota, min_quota.value_or(*quota));
      }
      if (group.empty()) break;
    }
  }
  return min_quota;
}

}  // namespace difftree::detail

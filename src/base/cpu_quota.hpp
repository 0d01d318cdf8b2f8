#pragma once

#include <filesystem>
#include <optional>

namespace difftree::detail {

/// Returns the CPU quota of a process's control group, rounded up to whole CPUs as in joblib, or
/// nothing if it is unlimited. It is the minimum over the group and its ancestors, under cgroup v1
/// and v2. `membership_file` has the format of /proc/self/cgroup.
std::optional<long> read_cpu_quota(const std::filesystem::path& cgroup_root,
                                   const std::filesystem::path& membership_file);

}  // namespace difftree::detail

#pragma once

#include <cstddef>
#include <functional>

#include "base/monitor.hpp"

namespace difftree::detail {

/// `worker` is below the thread count and the task count, and no two concurrent tasks of a loop
/// share it.
using ParallelTask = std::function<void(std::size_t index, std::size_t worker)>;

/// Runs task(0) ... task(count - 1), scheduled in index order on the monitor's threads, including
/// the calling thread, and checks for cancellation between tasks and while waiting. Starting a
/// thread costs about 30 microseconds, and each later loop of that monitor a few. A nested loop
/// runs on the idle threads of the outer one. If tasks throw, the remaining tasks are cancelled and
/// the exception of the lowest index is rethrown.
void parallel_for(std::size_t count, Monitor& monitor, const ParallelTask& task);

}  // namespace difftree::detail

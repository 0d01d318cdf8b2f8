#include "base/monitor.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/checks.hpp"
#include "base/cpu_quota.hpp"
#include "base/text.hpp"
#include "base/thread_team.hpp"
#include "base/vectors.hpp"
#include "difftree/limits.hpp"

namespace difftree::detail {
namespace {

int count_allowed_cpus() {
#ifdef __linux__
  cpu_set_t affinity_mask;
  if (sched_getaffinity(0, sizeof(affinity_mask), &affinity_mask) == 0)
    return CPU_COUNT(&affinity_mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

int resolve_threads(int threads) {
  require_between("threads", threads, 0, limits::kThreads);
  if (threads > 0) return threads;
  long cpu_count = std::clamp(count_allowed_cpus(), 1, limits::kThreads);
  static const auto kQuota = read_cpu_quota("/sys/fs/cgroup", "/proc/self/cgroup");
  cpu_count = std::min(cpu_count, kQuota.value_or(cpu_count));
  // joblib and Dask set this in their workers to avoid oversubscription.
  if (const char* thread_limit = std::getenv("OMP_NUM_THREADS")) {
    const long value = std::strtol(thread_limit, nullptr, 10);
    if (value > 0) cpu_count = std::min(cpu_count, value);
  }
  return static_cast<int>(cpu_count);
}

Monitor::Monitor(Control control)
    : control_(std::move(control)), threads_(resolve_threads(control_.threads)) {
  if (threads_ > 1) team_ = std::make_shared<ThreadTeam>(threads_);
}

void Monitor::check_cancellation() {
  if (control_.on_progress && std::this_thread::get_id() == owner_ && !stopped_) {
    const auto now = std::chrono::steady_clock::now();
    if (now >= next_callback_) {
      next_callback_ = now + std::chrono::milliseconds(50);
      stopped_ = !control_.on_progress(latest_);
    }
  }
  if (stopped_.load(std::memory_order_relaxed)) throw Interrupted();
}

void Monitor::report_progress(std::string_view stage, double fraction) {
  if (std::this_thread::get_id() == owner_) latest_ = {stage, std::clamp(fraction, 0.0, 1.0)};
  check_cancellation();
}

Deadline::Deadline(std::optional<double> seconds) : seconds_(seconds.value_or(kInfinity)) {
  require(seconds_ >= 0, "time_limit must be a number of seconds >= 0, not {}", seconds_);
}

double Deadline::elapsed_seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace difftree::detail

#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace difftree {

struct Progress {
  std::string_view stage;
  double fraction = 0.0;  ///< Of this stage, in [0, 1].
};

/// Execution settings of a long-running call. They never change the result of a call that finishes.
struct Control {
  /// 0 means the CPU count of the affinity mask, capped by the cgroup's CPU quota and by
  /// OMP_NUM_THREADS.
  int threads = 0;
  /// Called on the calling thread, at most about 20 times a second. Returning false makes the call
  /// throw Interrupted.
  std::function<bool(const Progress&)> on_progress;
};

/// Draws progress on standard error, once a call has run long enough to need it, and clears the
/// line when destroyed. Draws nothing unless standard error is a terminal.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(const Progress& progress);
  void clear();

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool drawn_ = false;
};

/// The library's version, such as "0.1.0".
std::string version();

/// The instruction set that the kernels use: "avx512", "avx2", "sse2" or "neon". It is the best
/// that the processor has, unless the environment variable DIFFTREE_TARGET names another.
std::string instruction_set();

}  // namespace difftree

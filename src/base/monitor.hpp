#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>

#include "difftree/control.hpp"

namespace difftree::detail {

class ThreadTeam;

/// Returns `threads` if it is positive, else the usable CPU count (see Control::threads).
int resolve_threads(int threads);

/// The threads, progress and cancellation state of one call. It is thread-safe; only the
/// thread that constructed it runs the progress callback.
class Monitor {
 public:
  explicit Monitor(Control control = {});

  int threads() const { return threads_; }
  /// Requires more than one thread.
  ThreadTeam& get_team() const { return *team_; }
  /// Throws Interrupted if the callback returned false. It reads the clock, so call it about every
  /// millisecond of work, not for every row.
  void check_cancellation();
  /// Records progress, then calls check_cancellation(). `stage` must outlive the monitor, as a
  /// literal does.
  void report_progress(std::string_view stage, double fraction);

 private:
  Control control_;
  int threads_;
  std::shared_ptr<ThreadTeam> team_;
  std::thread::id owner_ = std::this_thread::get_id();
  Progress latest_;
  std::chrono::steady_clock::time_point next_callback_;
  std::atomic<bool> stopped_ = false;
};

/// A limit on wall-clock time.
class Deadline {
 public:
  /// No limit if `seconds` is absent or infinite; a negative or NaN one is an error.
  explicit Deadline(std::optional<double> seconds = std::nullopt);

  double elapsed_seconds() const;
  bool is_exceeded() const { return elapsed_seconds() >= seconds_; }
  double remaining_seconds() const { return seconds_ - elapsed_seconds(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double seconds_;
};

}  // namespace difftree::detail

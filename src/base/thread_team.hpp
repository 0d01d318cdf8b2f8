#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "base/parallel.hpp"

namespace difftree::detail {

/// The worker threads of one Monitor. They start on demand and are joined by the destructor, so no
/// thread outlives a public call, which keeps fork() safe.
class ThreadTeam {
 public:
  /// `thread_count` includes the thread that calls run_loop().
  explicit ThreadTeam(std::size_t thread_count) : thread_count_(thread_count) {}
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam();

  /// The team whose task the calling thread is running, or null.
  static ThreadTeam* get_current();

  /// As parallel_for.
  void run_loop(std::size_t count, Monitor& monitor, const ParallelTask& task);

  struct Loop;

 private:
  void open_loop(Loop& loop);
  void close_loop(Loop& loop);
  /// Runs tasks of the oldest open loop that is nested in `ancestor`, or of any if that is null.
  /// If there is none, waits for a change since `version`, with a timeout if `ancestor` is given.
  void assist_or_wait(const Loop* ancestor, std::uint64_t version);
  void wait_for_change(std::uint64_t version, bool has_timeout);
  void signal_change();

  std::size_t thread_count_;
  std::mutex mutex_;  // Guards `open_loops_`, their worker counts and `threads_`.
  std::vector<Loop*> open_loops_;
  std::condition_variable changed_;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<int> blocked_thread_count_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace difftree::detail

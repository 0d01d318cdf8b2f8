#include "base/thread_team.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <system_error>
#include <utility>

namespace difftree::detail {
namespace {

// Waking a blocked thread takes as long as a short loop, so an idle one polls for this long first.
constexpr std::chrono::microseconds kSpinDuration(500);
constexpr std::chrono::milliseconds kCancellationPollInterval(20);

thread_local const ThreadTeam::Loop* current_loop = nullptr;

}  // namespace

struct ThreadTeam::Loop {
  ThreadTeam& team;
  std::size_t count;
  Monitor& monitor;
  const ParallelTask& task;
  const Loop* parent = current_loop;
  std::size_t max_worker_count = std::min<std::size_t>(count, monitor.threads());
  std::size_t joined_worker_count = 1;
  std::atomic<std::size_t> active_assistant_count = 0;
  std::atomic<std::size_t> next_index = 0;
  std::mutex error_mutex;
  std::exception_ptr error;
  std::size_t error_index = 0;

  bool is_nested_in(const Loop* ancestor) const {
    return parent == ancestor || (parent != nullptr && parent->is_nested_in(ancestor));
  }

  void run_tasks(std::size_t worker) {
    const Loop* previous = std::exchange(current_loop, this);
    for (std::size_t index = next_index++; index < count; index = next_index++) {
      capture_exception(index, [&] {
        monitor.check_cancellation();
        task(index, worker);
      });
    }
    current_loop = previous;
  }

  template <class Action>
  void capture_exception(std::size_t index, const Action& action) {
    try {
      action();
    } catch (...) {
      next_index = count;
      const std::scoped_lock lock(error_mutex);
      if (!error || index < error_index) {
        error = std::current_exception();
        error_index = index;
      }
    }
  }
};

ThreadTeam::~ThreadTeam() {
  is_stopping_ = true;
  signal_change();
  for (std::thread& thread : threads_) thread.join();
}

ThreadTeam* ThreadTeam::get_current() {
  return current_loop != nullptr ? &current_loop->team : nullptr;
}

void ThreadTeam::run_loop(std::size_t count, Monitor& monitor, const ParallelTask& task) {
  Loop loop{*this, count, monitor, task};
  open_loop(loop);
  loop.run_tasks(0);
  close_loop(loop);
  for (std::uint64_t version = version_; loop.active_assistant_count > 0; version = version_) {
    assist_or_wait(&loop, version);
    // Only this thread can run the user's callback.
    loop.capture_exception(count, [&] { monitor.check_cancellation(); });
  }
  if (loop.error) std::rethrow_exception(loop.error);
}

void ThreadTeam::open_loop(Loop& loop) {
  {
    const std::scoped_lock lock(mutex_);
    std::size_t useful_count = loop.max_worker_count - 1;
    for (const Loop* open : open_loops_) useful_count += open->max_worker_count - 1;
    try {
      while (threads_.size() < std::min(useful_count, thread_count_ - 1)) {
        threads_.emplace_back([this] {
          for (std::uint64_t version = version_; !is_stopping_; version = version_)
            assist_or_wait(nullptr, version);
        });
      }
    } catch (const std::system_error&) {
      thread_count_ = threads_.size() + 1;  // Thread creation failed; the others run all tasks.
    }
    open_loops_.push_back(&loop);
  }
  signal_change();
}

void ThreadTeam::close_loop(Loop& loop) {
  const std::scoped_lock lock(mutex_);
  std::erase(open_loops_, &loop);
}

void ThreadTeam::assist_or_wait(const Loop* ancestor, std::uint64_t version) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(open_loops_, [&](const Loop* loop) {
    return loop->next_index < loop->count && loop->joined_worker_count < loop->max_worker_count &&
           loop->is_nested_in(ancestor);
  });
  if (found == open_loops_.end()) {
    lock.unlock();
    wait_for_change(version, ancestor != nullptr);
    return;
  }
  Loop& loop = **found;
  const std::size_t worker = loop.joined_worker_count++;
  ++loop.active_assistant_count;
  lock.unlock();
  loop.run_tasks(worker);
  --loop.active_assistant_count;  // From here on, `loop` may be destroyed.
  signal_change();
}

void ThreadTeam::wait_for_change(std::uint64_t version, bool has_timeout) {
  const auto has_changed = [&] { return version_ != version; };
  const auto spin_end = std::chrono::steady_clock::now() + kSpinDuration;
  while (std::chrono::steady_clock::now() < spin_end) {
    if (has_changed()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++blocked_thread_count_;
  if (has_timeout) {
    changed_.wait_for(lock, kCancellationPollInterval, has_changed);
  } else {
    changed_.wait(lock, has_changed);
  }
  --blocked_thread_count_;
}

void ThreadTeam::signal_change() {
  ++version_;
  if (blocked_thread_count_ == 0) return;
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
}

}  // namespace difftree::detail

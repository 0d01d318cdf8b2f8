#include <array>
#include <atomic>
#include <filesystem>
#include <map>
#include <thread>

#include "base/cpu_quota.hpp"
#include "base/parallel.hpp"
#include "difftree/atomic_file.hpp"
#include "support/temporary_directory.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

TEST(ParallelFor, RunsEveryTaskOnceEvenWhenNested) {
  std::vector<std::atomic<int>> run_counts(200);
  detail::Monitor monitor({.threads = 4});
  detail::parallel_for(20, monitor, [&](std::size_t outer, std::size_t worker) {
    EXPECT_LT(worker, 4U);
    detail::parallel_for(10, monitor,
                         [&](std::size_t inner, std::size_t) { ++run_counts[10 * outer + inner]; });
  });
  for (const auto& count : run_counts) EXPECT_EQ(count, 1);
}

TEST(ParallelFor, IdleThreadsJoinNestedLoop) {
  detail::Monitor monitor({.threads = 3});
  std::array<std::atomic<int>, 3> run_counts{};
  std::atomic<int> started_count = 0;
  detail::parallel_for(2, monitor, [&](std::size_t outer, std::size_t) {
    if (outer > 0) return;
    // No task can end before all three have started, each on its own thread.
    detail::parallel_for(3, monitor, [&](std::size_t, std::size_t worker) {
      ++run_counts.at(worker);
      ++started_count;
      while (started_count < 3) std::this_thread::yield();
    });
  });
  for (const auto& count : run_counts) EXPECT_EQ(count, 1);
}

TEST(ParallelFor, RethrowsExceptionOfLowestIndex) {
  const auto task = [](std::size_t index, std::size_t) {
    if (index >= 7) throw InvalidInput("task " + std::to_string(index));
  };
  detail::Monitor monitor({.threads = 3});
  EXPECT_TRUE(throws_invalid_input([&] { detail::parallel_for(50, monitor, task); }, "task 7"));
}

TEST(ParallelFor, CancelsWorkersWhenCallbackReturnsFalse) {
  const auto caller = std::this_thread::get_id();
  int call_count = 0;
  detail::Monitor monitor({3, [&](const Progress&) {
                             EXPECT_EQ(std::this_thread::get_id(), caller);
                             return ++call_count < 2;
                           }});
  const auto loop_until_cancelled = [&](std::size_t, std::size_t) {
    for (;; std::this_thread::yield()) monitor.check_cancellation();
  };
  EXPECT_THROW(detail::parallel_for(3, monitor, loop_until_cancelled), Interrupted);
}

TEST(Random, NormalDrawsMatchStandardNormalMoments) {
  detail::Random random(1);
  constexpr int kDrawCount = 40000;
  double first = 0, second = 0, fourth = 0;
  for (int i = 0; i < kDrawCount; ++i) {
    const double z = random.draw_normal();
    first += z / kDrawCount;
    second += z * z / kDrawCount;
    fourth += z * z * z * z / kDrawCount;
  }
  EXPECT_NEAR(first, 0, 0.02);
  EXPECT_NEAR(second, 1, 0.03);
  EXPECT_NEAR(fourth, 3, 0.2);
}

// Reads the quota from a mock cgroup hierarchy with these files.
std::optional<long> read_mock_quota(const std::string& membership,
                                    const std::map<std::string, std::string>& files) {
  const TemporaryDirectory directory;
  write_file_atomically(directory.path() / "membership", membership);
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((directory.path() / name).parent_path());
    write_file_atomically(directory.path() / name, content);
  }
  return detail::read_cpu_quota(directory.path(), directory.path() / "membership");
}

TEST(CpuQuota, RoundsCgroupV2QuotaUp) {
  EXPECT_EQ(read_mock_quota("0::/\n", {{"cpu.max", "200000 100000\n"}}), 2);
  EXPECT_EQ(read_mock_quota("0::/\n", {{"cpu.max", "250000 100000\n"}}), 3);
  EXPECT_EQ(read_mock_quota("0::/\n", {{"cpu.max", "10000 100000\n"}}), 1);
  EXPECT_EQ(read_mock_quota("0::/\n", {{"cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(read_mock_quota("0::/\n", {}), std::nullopt);
}

TEST(CpuQuota, TakesMinimumOverAncestorGroups) {
  EXPECT_EQ(read_mock_quota("0::/pod/job\n", {{"pod/cpu.max", "400000 100000\n"},
                                              {"pod/job/cpu.max", "800000 100000\n"},
                                              {"other/cpu.max", "100000 100000\n"}}),
            4);
}

TEST(CpuQuota, ReadsCgroupV1Files) {
  const auto read_v1_quota = [](const std::string& quota) {
    return read_mock_quota(
        "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n",
        {{"cpu/cpu.cfs_quota_us", quota}, {"cpu/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(read_v1_quota("150000\n"), 2);
  EXPECT_EQ(read_v1_quota("-1\n"), std::nullopt);
}

}  // namespace
}  // namespace difftree::testing

#include "base/parallel.hpp"

#include "base/thread_team.hpp"

namespace difftree::detail {

void parallel_for(std::size_t count, Monitor& monitor, const ParallelTask& task) {
  if (count > 1 && monitor.threads() > 1) {
    ThreadTeam* outer_team = ThreadTeam::get_current();
    (outer_team != nullptr ? *outer_team : monitor.get_team()).run_loop(count, monitor, task);
    return;
  }
  for (std::size_t index = 0; index < count; ++index) {
    monitor.check_cancellation();
    task(index, 0);
  }
}

}  // namespace difftree::detail

#include "difftree/control.hpp"

#include <unistd.h>

#include <cstdio>

#include "base/text.hpp"

namespace difftree {

void ProgressBar::show(const Progress& progress) {
  constexpr std::size_t kWidth = 30;
  if (std::chrono::steady_clock::now() - start_ < std::chrono::milliseconds(300)) return;
  if (isatty(STDERR_FILENO) == 0) return;
  const std::string filled_part(static_cast<std::size_t>(progress.fraction * kWidth), '#');
  const std::string line = detail::format_string("\r[{:.<{}}] {:3.0f}% {}\x1b[K", filled_part,
                                                 kWidth, 100 * progress.fraction, progress.stage);
  std::fputs(line.c_str(), stderr);
  drawn_ = true;
}

void ProgressBar::clear() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

std::string version() { return DIFFTREE_VERSION; }

}  // namespace difftree

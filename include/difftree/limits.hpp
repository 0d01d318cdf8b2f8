#pragma once

// Input that exceeds these limits is rejected before any work is done.

#include <cstddef>

namespace difftree::limits {

inline constexpr int kSoftDepth = 12;
inline constexpr std::size_t kCrispDepth = 2'000;
inline constexpr std::size_t kInputs = 2'000;
inline constexpr std::size_t kLevels = 1'000;  ///< Of one categorical input.
inline constexpr std::size_t kOutputs = 256;
inline constexpr std::size_t kClasses = 1'000;
inline constexpr std::size_t kForestMembers = 10'000;
inline constexpr std::size_t kHiddenUnits = 100'000;
/// Parameters in one model. It keeps every fitted model within kModelFileBytes.
inline constexpr std::size_t kParameters = 20'000'000;
inline constexpr std::size_t kModelFileBytes = std::size_t{512} << 20;
inline constexpr int kJsonNesting = 32;
inline constexpr std::size_t kTableColumns = 100'000;
inline constexpr std::size_t kTableRecordBytes = std::size_t{8} << 20;
inline constexpr int kThreads = 1'024;

}  // namespace difftree::limits

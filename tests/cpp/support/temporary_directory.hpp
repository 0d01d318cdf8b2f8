#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/random.hpp"

namespace difftree::testing {

/// An empty directory that the destructor removes with its content.
class TemporaryDirectory {
 public:
  TemporaryDirectory() { std::filesystem::create_directory(path_); }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() /
                                ("difftree-" + std::to_string(detail::resolve_seed(std::nullopt)));
};

}  // namespace difftree::testing

#pragma once

#include <filesystem>
#include <string_view>

#include "simulation/run_file.hpp"

namespace difftree::detail {

/// A file of runs that is open for appending, and locked against other RunLogs.
class RunLog {
 public:
  /// Creates the file if it does not exist.
  RunLog(std::filesystem::path path, InputSchema inputs);

  RunTable load_runs() const { return extract_runs(file_, inputs_); }
  /// Writes the last row of `runs` to the disk. If that needs a new column, the file is replaced
  /// atomically.
  void append_last_run(const RunTable& runs);

 private:
  class LockedFile {
   public:
    explicit LockedFile(const std::filesystem::path& path);
    LockedFile(const LockedFile&) = delete;
    LockedFile& operator=(const LockedFile&) = delete;
    ~LockedFile();

    /// Whether `path` still names this file, and not one that an editor has put in its place.
    bool is_at_path(const std::filesystem::path& path) const;
    void append_text(std::string_view text, const std::filesystem::path& path) const;

   private:
    int descriptor_;
  };

  void open_file();
  std::size_t find_or_add_column(const std::string& name);

  std::filesystem::path path_;
  InputSchema inputs_;
  std::optional<LockedFile> locked_file_;
  RunFile file_;
  bool is_appendable_ = false;  // The text on the disk has the header of file_, and whole lines.
};

}  // namespace difftree::detail

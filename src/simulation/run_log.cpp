#include "simulation/run_log.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/atomic_file.hpp"
#include "io/files.hpp"

namespace difftree::detail {

// A POSIX record lock would be released whenever this process closes the file elsewhere.
RunLog::LockedFile::LockedFile(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw_file_error("open", path);
  // Some network file systems have no locks, which is no reason to refuse them.
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(descriptor_);
    throw FileError(
        format_string("another optimization is appending to {}", quote_string(path.string())),
        EWOULDBLOCK);
  }
}

// Forked workers share the lock, and may outlive this object.
RunLog::LockedFile::~LockedFile() {
  ::flock(descriptor_, LOCK_UN);
  ::close(descriptor_);
}

bool RunLog::LockedFile::is_at_path(const std::filesystem::path& path) const {
  struct stat opened{}, named{};
  return ::fstat(descriptor_, &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void RunLog::LockedFile::append_text(std::string_view text,
                                     const std::filesystem::path& path) const {
  const off_t size = ::lseek(descriptor_, 0, SEEK_END);
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor_, text.data(), text.size());
    if (written < 0 && errno != EINTR) {
      // Removes the partial row, whose truncated last number would be read as a value.
      const int write_error = errno;
      if (::ftruncate(descriptor_, size) == 0) errno = write_error;
      throw_file_error("write", path);
    }
    if (written > 0) text.remove_prefix(static_cast<std::size_t>(written));
  }
  if (::fsync(descriptor_) != 0) throw_file_error("write", path);
}

RunLog::RunLog(std::filesystem::path path, InputSchema inputs)
    : path_(std::move(path)), inputs_(std::move(inputs)) {
  require(
      path_ != "-" && (!std::filesystem::exists(path_) || std::filesystem::is_regular_file(path_)),
      "the table of runs must be a regular file, got {}", quote_string(path_.string()));
  // The simulator may change the working directory.
  file_.description = quote_string(path_.string());
  path_ = std::filesystem::absolute(path_);
  open_file();
}

void RunLog::open_file() {
  locked_file_.emplace(path_);
  const std::string text = read_file(path_, kMaxRunFileBytes);
  file_ = parse_run_file(text, inputs_, file_.description);
  is_appendable_ = !file_.rows.empty() && text.ends_with('\n');
}

// The reason stays in the last column, so that a partly written row has too few cells.
std::size_t RunLog::find_or_add_column(const std::string& name) {
  const auto found = std::ranges::find(file_.names, name);
  if (found != file_.names.end()) return found - file_.names.begin();
  const auto index = std::ssize(file_.names) - (file_.names.back() == kFailureReasonColumn ? 1 : 0);
  file_.names.insert(file_.names.begin() + index, name);
  for (RunFile::Row& row : file_.rows) {
    if (!row.cells.empty()) row.cells.emplace(row.cells.begin() + index);
  }
  is_appendable_ = false;
  return index;
}

void RunLog::append_last_run(const RunTable& runs) {
  if (!locked_file_ || !locked_file_->is_at_path(path_)) {
    if (std::filesystem::exists(path_)) {
      open_file();
    } else {
      is_appendable_ = false;
    }
  }
  if (file_.decimal_mark == 0) file_.decimal_mark = '.';
  const std::size_t last = runs.size() - 1;
  std::vector<std::string> input_columns;
  for (const std::string& name : inputs_.names) {
    const std::optional<std::size_t> column = find_name(file_.names, name);
    input_columns.push_back(column ? file_.names[*column] : name);
  }
  file_.rows.push_back({.cells = std::vector<std::string>(file_.names.size())});
  const auto set_cell = [&](const std::string& name, std::string cell) {
    const std::size_t column = find_or_add_column(name);
    file_.rows.back().cells[column] = std::move(cell);
  };
  for (std::size_t j = 0; j < input_columns.size(); ++j) {
    set_cell(input_columns[j], format_input_cell(file_, inputs_, j, runs.X(last, j)));
  }
  for (std::size_t k = 0; k < runs.output_names.size(); ++k) {
    set_cell(runs.output_names[k], format_number_cell(file_, runs.y(last, k)));
  }
  set_cell(std::string(kFailureReasonColumn), runs.failure_reasons[last]);
  // After a failed write, the next call replaces the file.
  if (std::exchange(is_appendable_, false)) {
    locked_file_->append_text(format_run_line(file_, file_.rows.back().cells), path_);
  } else {
    write_file_atomically(path_, format_run_file(file_));
    locked_file_.emplace(path_);
  }
  is_appendable_ = true;
}

}  // namespace difftree::detail

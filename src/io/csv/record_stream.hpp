#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/csv/records.hpp"
#include "io/encoding.hpp"
#include "io/files.hpp"

namespace difftree::detail {

/// Reads the records of a file one at a time, in bounded memory.
class RecordStream {
 public:
  /// An empty `encoding` means UTF-8.
  RecordStream(const std::filesystem::path& path, const std::string& encoding);

  /// Returns the unread text, with at least `line_count` lines unless the end of the file or the
  /// record size limit comes first.
  std::string_view peek_lines(std::size_t line_count);
  /// Whether the end of the file is in the buffer.
  bool is_at_end() const { return at_end_; }

  /// Returns false at the end of the file. The cells are valid until the next call.
  bool read_record(const RecordFormat& format, Record& record);
  /// The line on which the last record starts, from 1.
  std::size_t line_number() const { return line_number_; }
  /// For messages: the quoted path, or "standard input".
  const std::string& file_name() const { return file_name_; }

 private:
  std::string_view get_unread_text() const { return std::string_view(buffer_).substr(offset_); }
  void refill_buffer();

  InputFile file_;
  std::string file_name_;
  std::optional<Utf8Converter> converter_;
  std::string block_;   // The bytes of one read() call.
  std::string buffer_;  // UTF-8 text, unread from offset_.
  std::size_t offset_ = 0;
  bool at_end_ = false;
  std::size_t line_number_ = 0;
  std::size_t next_line_number_ = 1;
};

}  // namespace difftree::detail

#include "io/csv/record_stream.hpp"

#include <utility>

#include "base/text.hpp"
#include "difftree/limits.hpp"

namespace difftree::detail {

RecordStream::RecordStream(const std::filesystem::path& path, const std::string& encoding)
    : file_(path),
      file_name_(path == "-" ? "standard input" : format_string("'{}'", path.string())),
      block_(std::size_t{1} << 16, '\0') {
  if (!encoding.empty()) converter_.emplace(encoding);
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (peek_lines(1).starts_with(kByteOrderMark)) offset_ = kByteOrderMark.size();
}

void RecordStream::refill_buffer() {
  buffer_.erase(0, std::exchange(offset_, 0));
  // An incomplete record is parsed again after each refill; geometric growth keeps that linear.
  const std::size_t target_size = buffer_.size() + buffer_.size() / 2 + 1;
  while (!at_end_ && buffer_.size() < target_size) {
    const std::string_view bytes(block_.data(), file_.read(block_.data(), block_.size()));
    at_end_ = bytes.empty();
    if (!converter_) {
      buffer_ += bytes;
    } else if (!converter_->convert_bytes(bytes, buffer_)) {
      throw_invalid_input("{}, line {}: the bytes are not valid in the given --encoding",
                          file_name_, next_line_number_ + count_line_breaks(buffer_));
    }
  }
}

std::string_view RecordStream::peek_lines(std::size_t line_count) {
  while (!at_end_ && get_unread_text().size() <= limits::kTableRecordBytes &&
         count_line_breaks(get_unread_text()) < line_count) {
    refill_buffer();
  }
  return get_unread_text();
}

bool RecordStream::read_record(const RecordFormat& format, Record& record) {
  line_number_ = next_line_number_;
  for (;; refill_buffer()) {
    const std::string_view text = get_unread_text();
    if (at_end_ && text.empty()) return false;
    const std::size_t length = parse_record(text, format, at_end_, record);
    require((length > 0 ? length : text.size()) <= limits::kTableRecordBytes,
            "{}, line {}: the row is longer than the limit of {} MiB, or a quote is never closed",
            file_name_, line_number_, limits::kTableRecordBytes >> 20);
    require(record.cells.size() <= limits::kTableColumns,
            "{}, line {}: there are more cells than the limit of {}", file_name_, line_number_,
            limits::kTableColumns);
    if (length > 0) {
      offset_ += length;
      next_line_number_ += record.line_count;
      return true;
    }
    require(!at_end_, "{}, line {}: a quote is opened and never closed", file_name_, line_number_);
  }
}

}  // namespace difftree::detail

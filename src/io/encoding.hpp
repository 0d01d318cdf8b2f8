#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

namespace difftree::detail {

bool is_valid_utf8(std::string_view text);

/// Converts a byte stream to UTF-8 with iconv.
class Utf8Converter {
 public:
  /// Throws InvalidInput if iconv does not support `encoding`.
  explicit Utf8Converter(const std::string& encoding);
  Utf8Converter(const Utf8Converter&) = delete;
  Utf8Converter& operator=(const Utf8Converter&) = delete;
  ~Utf8Converter();

  /// Appends the conversion of `bytes` to `output`, and buffers an incomplete trailing sequence for
  /// the next call. Empty `bytes` end the stream. Returns false at an invalid sequence.
  [[nodiscard]] bool convert_bytes(std::string_view bytes, std::string& output);

 private:
  iconv_t descriptor_;
  std::string pending_bytes_;
};

}  // namespace difftree::detail

#include "io/encoding.hpp"

#include <cerrno>
#include <cstdint>

#include "base/text.hpp"
#include "io/json.hpp"

namespace difftree::detail {

// The JSON serializer is the validator, because it is what rejects such text in a model file.
bool is_valid_utf8(std::string_view text) try {
  dump_json(std::string(text));
  return true;
} catch (const InvalidInput&) {
  return false;
}

Utf8Converter::Utf8Converter(const std::string& encoding)
    : descriptor_(iconv_open("UTF-8", encoding.c_str())) {
  require(reinterpret_cast<std::intptr_t>(descriptor_) != -1,
          "--encoding {} is not supported; `iconv --list` prints the valid names",
          quote_string(encoding));
}

Utf8Converter::~Utf8Converter() { iconv_close(descriptor_); }

bool Utf8Converter::convert_bytes(std::string_view bytes, std::string& output) {
  constexpr std::size_t kMaxBytesPerInputByte = 12;  // TSCII: one byte to four 3-byte characters.
  pending_bytes_ += bytes;
  const std::size_t offset = output.size();
  std::size_t input_size = pending_bytes_.size();
  std::size_t capacity = kMaxBytesPerInputByte * (input_size + 1);
  output.resize(offset + capacity);
  char* input = pending_bytes_.data();
  char* destination = output.data() + offset;
  // A null input flushes the character that a stateful encoding has buffered.
  const std::size_t status =
      iconv(descriptor_, bytes.empty() ? nullptr : &input, &input_size, &destination, &capacity);
  const bool is_valid = status != static_cast<std::size_t>(-1) || errno == EINVAL;
  output.resize(output.size() - capacity);
  pending_bytes_.erase(0, pending_bytes_.size() - input_size);
  return bytes.empty() ? pending_bytes_.empty() : is_valid;
}

}  // namespace difftree::detail

#include "importers/ubjson.hpp"

#include <bit>
#include <cstdint>

#include "base/text.hpp"
#include "difftree/limits.hpp"

namespace difftree::detail {
namespace {

class UbjsonParser {
 public:
  explicit UbjsonParser(std::string_view bytes) : bytes_(bytes) {}

  Json read_value(int depth) { return read_payload(read_bytes(1).front(), depth); }

 private:
  std::string_view read_bytes(std::size_t count) {
    require(count <= bytes_.size() - offset_, "the UBJSON is cut off after {} bytes",
            bytes_.size());
    offset_ += count;
    return bytes_.substr(offset_ - count, count);
  }

  bool skip_marker(char marker) {
    const bool is_next = offset_ < bytes_.size() && bytes_[offset_] == marker;
    offset_ += is_next ? 1 : 0;
    return is_next;
  }

  template <class Unsigned>
  Unsigned read_big_endian() {
    std::uint64_t bits = 0;
    for (const char byte : read_bytes(sizeof(Unsigned))) {
      bits = bits << 8 | static_cast<unsigned char>(byte);
    }
    return static_cast<Unsigned>(bits);
  }

  std::int64_t read_integer(char marker) {
    switch (marker) {
      case 'U':
        return read_big_endian<std::uint8_t>();
      case 'i':
        return (read_big_endian<std::uint8_t>() ^ 0x80) - 0x80;
      case 'I':
        return static_cast<std::int16_t>(read_big_endian<std::uint16_t>());
      case 'l':
        return static_cast<std::int32_t>(read_big_endian<std::uint32_t>());
      case 'L':
        return static_cast<std::int64_t>(read_big_endian<std::uint64_t>());
      default:
        throw_invalid_input("the UBJSON has an invalid type marker before byte {}", offset_);
    }
  }

  std::size_t read_length() { return static_cast<std::size_t>(read_integer(read_bytes(1)[0])); }

  std::string read_string() { return std::string(read_bytes(read_length())); }

  Json read_array(int depth) {
    Json array = Json::array();
    const char type = skip_marker('$') ? read_bytes(1).front() : '\0';
    require(type != 'Z' && type != 'T' && type != 'F',
            "the UBJSON has an array of elements without a payload at byte {}", offset_);
    if (!skip_marker('#')) {
      while (!skip_marker(']')) array.push_back(read_value(depth));
      return array;
    }
    for (std::size_t count = read_length(); count > 0; --count) {
      array.push_back(type != '\0' ? read_payload(type, depth) : read_value(depth));
    }
    return array;
  }

  Json read_object(int depth) {
    Json object = Json::object();
    while (!skip_marker('}')) {
      const std::string key = read_string();
      object[key] = read_value(depth);
    }
    return object;
  }

  Json read_payload(char marker, int depth) {
    require(depth <= limits::kJsonNesting, "the UBJSON is nested deeper than the limit of {}",
            limits::kJsonNesting);
    switch (marker) {
      case 'Z':
        return nullptr;
      case 'T':
      case 'F':
        return marker == 'T';
      case 'd':
        return std::bit_cast<float>(read_big_endian<std::uint32_t>());
      case 'D':
        return std::bit_cast<double>(read_big_endian<std::uint64_t>());
      case 'S':
        return read_string();
      case '[':
        return read_array(depth + 1);
      case '{':
        return read_object(depth + 1);
      default:
        return read_integer(marker);
    }
  }

  std::string_view bytes_;
  std::size_t offset_ = 0;
};

}  // namespace

Json parse_ubjson(std::string_view bytes) { return UbjsonParser(bytes).read_value(0); }

}  // namespace difftree::detail

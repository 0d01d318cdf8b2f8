#include "io/json.hpp"

#include <cmath>

#include "base/text.hpp"
#include "difftree/limits.hpp"

namespace difftree::detail {
namespace {

// A separate pass, because the parser's callback hook takes quadratic time on long arrays.
void check_nesting(std::string_view text, std::string_view description) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      require(++depth <= limits::kJsonNesting, "{} is nested deeper than the limit of {}",
              description, limits::kJsonNesting);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view description) {
  require(!trim_whitespace(text).empty(), "{} is empty", description);
  check_nesting(text, description);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    require(error.byte <= text.size(), "{} is cut off: the JSON is incomplete after {} bytes",
            description, text.size());
    throw_invalid_input("{} is not valid JSON: syntax error at byte {}", description, error.byte);
  } catch (const Json::out_of_range&) {
    throw_invalid_input("{} contains a number too large for double precision", description);
  }
}

std::string dump_json(const OrderedJson& value, int indent) {
  try {
    return value.dump(indent);
  } catch (const Json::type_error&) {
    throw_invalid_input("a column name or label is not valid UTF-8");
  }
}

OrderedJson encode_json_number(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

}  // namespace difftree::detail

#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace difftree::detail {

/// Objects keep their keys in the order written.
using OrderedJson = nlohmann::ordered_json;
using Json = nlohmann::json;

/// Throws InvalidInput, starting with `description`, if the text is cut off, malformed or nested
/// too deep.
Json parse_json(std::string_view text, std::string_view description);

/// Compact for a negative `indent`. Throws InvalidInput for text that is not UTF-8.
std::string dump_json(const OrderedJson& value, int indent = -1);

/// JSON has no such numbers, so infinities and NaN become the strings "inf", "-inf" and "nan".
OrderedJson encode_json_number(double value);

}  // namespace difftree::detail

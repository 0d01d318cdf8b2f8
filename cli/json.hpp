#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

namespace difftree::cli {

using OrderedJson = nlohmann::ordered_json;

/// Compact for a negative `indent`. Bytes that are not UTF-8 become U+FFFD.
inline std::string dump_json(const OrderedJson& value, int indent = -1) {
  return value.dump(indent, ' ', false, OrderedJson::error_handler_t::replace);
}

/// JSON cannot represent non-finite numbers, so they become the strings "inf", "-inf" and "nan".
inline OrderedJson encode_json_number(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

}  // namespace difftree::cli

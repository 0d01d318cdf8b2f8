#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/limits.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "io/model_file/migrations.hpp"
#include "io/model_file/model_fields.hpp"

namespace difftree {
namespace {

using detail::Json;
using detail::require;

std::optional<double> parse_number(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (json == "inf") return detail::kInfinity;
  if (json == "-inf") return -detail::kInfinity;
  if (json == "nan") return std::numeric_limits<double>::quiet_NaN();
  return std::nullopt;
}

// Each overload fills `value` from `json`, which stands under `key`.
struct Decoder {
  static void decode(const Json& json, std::string_view key, double& value) {
    const auto number = parse_number(json);
    require(number.has_value(), "'{}' must hold numbers", key);
    value = *number;
  }

  static void decode(const Json& json, std::string_view key, bool& value) {
    require(json.is_boolean(), "'{}' must hold true or false", key);
    value = json.get<bool>();
  }

  template <std::integral Integer>
  static void decode(const Json& json, std::string_view key, Integer& value) {
    const bool fits =
        json.is_number_unsigned()
            ? std::in_range<Integer>(json.get<std::uint64_t>())
            : json.is_number_integer() && std::in_range<Integer>(json.get<std::int64_t>());
    require(fits, "'{}' must hold integers within range", key);
    value = json.get<Integer>();
  }

  static void decode(const Json& json, std::string_view key, std::string& value) {
    require(json.is_string(), "'{}' must hold text", key);
    value = json.get<std::string>();
  }

  static void decode(const Json& json, std::string_view key, ModelKind& value) {
    const auto name = decode_as<std::string>(json, key);
    for (int kind = 0; kind <= static_cast<int>(ModelKind::tree_ensemble); ++kind) {
      value = static_cast<ModelKind>(kind);
      if (kind_name(value) == name) return;
    }
    detail::throw_invalid_input("{} is not a kind of model", detail::quote_string(name));
  }

  static void decode(const Json& json, std::string_view key, OutputLink& value) {
    const auto name = decode_as<std::string>(json, key);
    for (int link = 0; link <= static_cast<int>(OutputLink::signed_square); ++link) {
      value = static_cast<OutputLink>(link);
      if (get_link_name(value) == name) return;
    }
    detail::throw_invalid_input("{} is not a link function", detail::quote_string(name));
  }

  static void decode(const Json& json, std::string_view key, Label& value) {
    if (json.is_boolean()) {
      value = json.get<bool>();
    } else if (json.is_number_integer()) {
      value = decode_as<std::int64_t>(json, key);
    } else if (json.is_number()) {
      value = json.get<double>();
    } else {
      value = decode_as<std::string>(json, key);
    }
  }

  static void decode(const Json& json, std::string_view key, Matrix& value) {
    const auto rows = decode_as<std::uint32_t>(get_member(json, key, "rows"), key);
    const auto cols = decode_as<std::uint32_t>(get_member(json, key, "cols"), key);
    require(cols > 0 || rows <= limits::kHiddenUnits, "'{}' has rows but no columns", key);
    value = Matrix(rows, cols, decode_as<Vector>(get_member(json, key, "values"), key));
  }

  static void decode(const Json& json, std::string_view key, Settings& value) {
    require(json.is_object(), "'{}' must be an object", key);
    for (const auto& [name, item] : json.items()) value[name] = decode_setting(item, key);
  }

  template <class T>
  static void decode(const Json& json, std::string_view key, std::optional<T>& value) {
    if (!json.is_null()) value = decode_as<T>(json, key);
  }

  template <class T>
  static void decode(const Json& json, std::string_view key, std::vector<T>& values) {
    require(json.is_array(), "'{}' must be a list", key);
    for (const Json& item : json) values.push_back(decode_as<T>(item, key));
  }

  template <class Record>
    requires std::is_class_v<Record>
  static void decode(const Json& json, std::string_view key, Record& record) {
    detail::visit_fields(record, [&](const char* name, auto& value) {
      decode(get_member(json, key, name), name, value);
    });
  }

  template <class T>
  static T decode_as(const Json& json, std::string_view key) {
    T value{};
    decode(json, key, value);
    return value;
  }

  static const Json& get_member(const Json& json, std::string_view key, const char* name) {
    require(json.is_object() && json.contains(name), "'{}' lacks the key '{}'", key, name);
    return json[name];
  }

  static Setting decode_setting(const Json& json, std::string_view key) {
    if (json.is_null()) return std::monostate{};
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_integer()) return decode_as<std::int64_t>(json, key);
    if (const auto number = parse_number(json)) return *number;
    if (!json.is_array()) return decode_as<std::string>(json, key);
    if (std::ranges::all_of(json, &Json::is_number_integer)) {
      return decode_as<std::vector<std::int64_t>>(json, key);
    }
    if (std::ranges::all_of(json, &Json::is_string)) {
      return decode_as<std::vector<std::string>>(json, key);
    }
    return decode_as<Vector>(json, key);
  }
};

Model parse_model(std::string_view text, const std::string& what) {
  require(text.size() <= limits::kModelFileBytes, "{} is larger than the limit of {} MiB", what,
          limits::kModelFileBytes >> 20);
  Json file = detail::parse_json(text, what);
  require(file.contains("format") && file["format"] == std::string(detail::kModelFormatName),
          "{} is not a difftree model: it lacks \"format\": \"{}\"", what,
          detail::kModelFormatName);
  require(file.contains("version") && file["version"].is_number_unsigned() && file["version"] != 0,
          "{} does not state its format version", what);
  require(file["version"] <= detail::kModelFormatVersion,
          "{} has format version {}, from a later release; this difftree reads up to version {}",
          what, file["version"].get<std::uint64_t>(), detail::kModelFormatVersion);
  if (file["version"] == 1) detail::migrate_from_format_1(file);
  try {
    auto model = Decoder::decode_as<Model>(file, "the model");
    model.function =
        detail::make_model_function(Decoder::decode_as<detail::FunctionRecord>(file, "the model"));
    check_model(model);
    return model;
  } catch (const InvalidInput& error) {
    detail::throw_invalid_input("{} is damaged: {}", what, error.what());
  }
}

}  // namespace

Model model_from_json(std::string_view text) { return parse_model(text, "the model file"); }

Model load_model(const std::filesystem::path& path) {
  return parse_model(detail::read_file(path, limits::kModelFileBytes),
                     detail::format_string("the model file '{}'", path.string()));
}

}  // namespace difftree

#include <cmath>

#include "base/text.hpp"
#include "difftree/atomic_file.hpp"
#include "difftree/limits.hpp"
#include "io/json.hpp"
#include "io/model_file/model_fields.hpp"

namespace difftree {
namespace {

using detail::OrderedJson;

struct Encoder {
  static OrderedJson encode(double value) { return detail::encode_json_number(value); }
  static OrderedJson encode(std::integral auto value) { return value; }
  static OrderedJson encode(const std::string& value) { return value; }
  static OrderedJson encode(ModelKind kind) { return std::string(kind_name(kind)); }
  static OrderedJson encode(OutputLink link) { return std::string(get_link_name(link)); }
  static OrderedJson encode(const Label& label) {
    return std::visit([](const auto& value) { return OrderedJson(value); }, label);
  }
  static OrderedJson encode(std::monostate) { return nullptr; }

  static OrderedJson encode(const Matrix& matrix) {
    return {{"rows", matrix.rows()}, {"cols", matrix.cols()}, {"values", list(matrix.values())}};
  }

  static OrderedJson encode(const Settings& settings) {
    OrderedJson object = OrderedJson::object();
    for (const auto& [name, setting] : settings) {
      object[name] = std::visit([](const auto& value) { return encode(value); }, setting);
    }
    return object;
  }

  template <class T>
  static OrderedJson encode(const std::optional<T>& value) {
    return value ? encode(*value) : OrderedJson();
  }

  template <class T>
  static OrderedJson encode(const std::vector<T>& values) {
    return list(values);
  }

  template <class Record>
    requires std::is_class_v<Record>
  static OrderedJson encode(const Record& record) {
    OrderedJson object = OrderedJson::object();
    add_fields(record, object);
    return object;
  }

  static void add_fields(const auto& record, OrderedJson& object) {
    detail::visit_fields(record,
                         [&](const char* key, const auto& value) { object[key] = encode(value); });
  }

  template <class Range>
  static OrderedJson list(const Range& values) {
    OrderedJson array = OrderedJson::array();
    for (const typename Range::value_type& value : values) array.push_back(encode(value));
    return array;
  }
};

}  // namespace

std::string model_to_json(const Model& model) {
  check_model(model);
  OrderedJson file{{"format", detail::kModelFormatName}, {"version", detail::kModelFormatVersion}};
  Encoder::add_fields(model, file);
  Encoder::add_fields(detail::make_function_record(model), file);
  std::string text = detail::dump_json(file) + '\n';
  detail::require(text.size() <= limits::kModelFileBytes,
                  "the model needs a file larger than the limit of {} MiB",
                  limits::kModelFileBytes >> 20);
  return text;
}

void save_model(const Model& model, const std::filesystem::path& path) {
  write_file_atomically(path, model_to_json(model));
}

}  // namespace difftree

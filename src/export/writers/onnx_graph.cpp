#include "export/writers/onnx_graph.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace difftree::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "raw_data is little-endian");

constexpr std::int64_t kOnnxIrVersion = 8;
constexpr std::int64_t kOnnxOpset = 17;
constexpr std::int64_t kOnnxMlOpset = 2;
constexpr std::string_view kOnnxMlDomain = "ai.onnx.ml";
constexpr std::size_t kMaxProtobufBytes = (std::size_t{1} << 31) - 1;

std::string encode_varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>((value & 0x7f) | 0x80);
  return bytes + static_cast<char>(value);
}

std::string encode_integer_field(std::uint64_t field, std::int64_t value) {
  return encode_varint(field << 3) + encode_varint(static_cast<std::uint64_t>(value));
}

// A string or a nested message.
std::string encode_bytes_field(std::uint64_t field, std::string_view bytes) {
  return (encode_varint(field << 3 | 2) + encode_varint(bytes.size())).append(bytes);
}

std::string encode_value_info(std::string_view name, OnnxType type, std::size_t column_count) {
  const std::string shape =
      encode_bytes_field(1, encode_bytes_field(2, "rows")) +
      encode_bytes_field(1, encode_integer_field(1, static_cast<std::int64_t>(column_count)));
  const std::string tensor_type =
      encode_integer_field(1, static_cast<std::int64_t>(type)) + encode_bytes_field(2, shape);
  return encode_bytes_field(1, name) + encode_bytes_field(2, encode_bytes_field(1, tensor_type));
}

// Field 20 is the AttributeType.
std::string encode_attribute(const OnnxAttribute& attribute) {
  std::string bytes = encode_bytes_field(1, attribute.name);
  std::visit(Overloaded{[&](std::int64_t value) {
                          bytes += encode_integer_field(3, value) + encode_integer_field(20, 2);
                        },
                        [&](const std::vector<std::int64_t>& values) {
                          for (const auto value : values) bytes += encode_integer_field(8, value);
                          bytes += encode_integer_field(20, 7);
                        },
                        [&](const std::vector<std::string>& values) {
                          for (const auto& value : values) bytes += encode_bytes_field(9, value);
                          bytes += encode_integer_field(20, 8);
                        }},
             attribute.value);
  return bytes;
}

}  // namespace

std::string OnnxGraphWriter::add_input(std::string name, OnnxType type, std::size_t column_count) {
  graph_ += encode_bytes_field(11, encode_value_info(name, type, column_count));
  return input_names_.emplace_back(std::move(name));
}

void OnnxGraphWriter::add_output(const std::string& tensor, const std::string& name,
                                 std::size_t column_count) {
  append_node("Identity", {tensor}, name, {});
  graph_ += encode_bytes_field(12, encode_value_info(name, OnnxType::float64, column_count));
}

std::string OnnxGraphWriter::make_tensor_name() {
  std::string name;
  do {
    name = format_string("tensor.{}", tensor_count_++);
  } while (std::ranges::find(input_names_, name) != input_names_.end());
  return name;
}

std::string OnnxGraphWriter::add_initializer(OnnxType type, const Shape& shape,
                                             std::span<const std::byte> data) {
  std::string name = make_tensor_name(), tensor;
  for (const std::size_t size : shape) {
    tensor += encode_integer_field(1, static_cast<std::int64_t>(size));
  }
  tensor += encode_integer_field(2, static_cast<std::int64_t>(type)) + encode_bytes_field(8, name);
  tensor += encode_bytes_field(9, {reinterpret_cast<const char*>(data.data()), data.size()});
  graph_ += encode_bytes_field(5, tensor);
  return name;
}

std::string OnnxGraphWriter::add_reals(VectorView values, const Shape& shape) {
  return add_initializer(OnnxType::float64, shape, std::as_bytes(values));
}

std::string OnnxGraphWriter::add_integers(const std::vector<std::int64_t>& values,
                                          const Shape& shape) {
  return add_initializer(OnnxType::int64, shape, std::as_bytes(std::span(values)));
}

void OnnxGraphWriter::append_node(std::string_view operation,
                                  const std::vector<std::string>& inputs, const std::string& output,
                                  const std::vector<OnnxAttribute>& attributes) {
  std::string node;
  for (const std::string& input : inputs) node += encode_bytes_field(1, input);
  node += encode_bytes_field(2, output) + encode_bytes_field(4, operation);
  for (const OnnxAttribute& attribute : attributes) {
    node += encode_bytes_field(5, encode_attribute(attribute));
  }
  if (operation == "LabelEncoder") {
    node += encode_bytes_field(7, kOnnxMlDomain);
    uses_ml_domain_ = true;
  }
  graph_ += encode_bytes_field(1, node);
}

std::string OnnxGraphWriter::add_node(std::string_view operation,
                                      const std::vector<std::string>& inputs,
                                      const std::vector<OnnxAttribute>& attributes) {
  std::string output = make_tensor_name();
  append_node(operation, inputs, output, attributes);
  return output;
}

void OnnxGraphWriter::add_metadata(std::string_view key, std::string_view value) {
  metadata_ += encode_bytes_field(14, encode_bytes_field(1, key) + encode_bytes_field(2, value));
}

std::string OnnxGraphWriter::finish() && {
  graph_ += encode_bytes_field(2, "surrogate");
  std::string bytes =
      encode_integer_field(1, kOnnxIrVersion) + encode_bytes_field(2, "difftree") +
      encode_bytes_field(3, version()) + encode_bytes_field(7, graph_) +
      encode_bytes_field(8, encode_bytes_field(1, "") + encode_integer_field(2, kOnnxOpset));
  if (uses_ml_domain_) {
    bytes += encode_bytes_field(
        8, encode_bytes_field(1, kOnnxMlDomain) + encode_integer_field(2, kOnnxMlOpset));
  }
  bytes += metadata_;
  require(bytes.size() <= kMaxProtobufBytes, "the ONNX file would have {} bytes; its limit is {}",
          bytes.size(), kMaxProtobufBytes);
  return bytes;
}

}  // namespace difftree::detail

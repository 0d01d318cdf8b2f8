#pragma once

// Encodes an ONNX graph in the protocol buffer wire format. The field numbers are those of
// onnx.proto.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::detail {

/// TensorProto.DataType
enum class OnnxType : std::int64_t { int64 = 7, string = 8, boolean = 9, float64 = 11 };

struct OnnxAttribute {
  std::string name;
  std::variant<std::int64_t, std::vector<std::int64_t>, std::vector<std::string>> value;
};

/// Each function that adds a tensor returns its name.
class OnnxGraphWriter {
 public:
  using Shape = std::vector<std::size_t>;

  /// An input or output has the shape (rows, column_count), for any number of rows.
  std::string add_input(std::string name, OnnxType type, std::size_t column_count);
  void add_output(const std::string& tensor, const std::string& name, std::size_t column_count);

  std::string add_reals(VectorView values, const Shape& shape);
  std::string add_reals(VectorView values) { return add_reals(values, {values.size()}); }
  std::string add_scalar(double value) { return add_reals(Vector{value}, {}); }
  std::string add_matrix(const Matrix& values) {
    return add_reals(values.values(), {values.rows(), values.cols()});
  }
  std::string add_integers(const std::vector<std::int64_t>& values, const Shape& shape);
  std::string add_integers(const std::vector<std::int64_t>& values) {
    return add_integers(values, {values.size()});
  }

  /// A node with one output. LabelEncoder is taken from the ai.onnx.ml domain.
  std::string add_node(std::string_view operation, const std::vector<std::string>& inputs,
                       const std::vector<OnnxAttribute>& attributes = {});
  void add_metadata(std::string_view key, std::string_view value);

  /// The serialised ModelProto.
  std::string finish() &&;

 private:
  std::string make_tensor_name();
  std::string add_initializer(OnnxType type, const Shape& shape, std::span<const std::byte> data);
  void append_node(std::string_view operation, const std::vector<std::string>& inputs,
                   const std::string& output, const std::vector<OnnxAttribute>& attributes);

  std::string graph_;
  std::string metadata_;
  std::vector<std::string> input_names_;
  std::size_t tensor_count_ = 0;
  bool uses_ml_domain_ = false;
};

}  // namespace difftree::detail

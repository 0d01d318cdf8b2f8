#pragma once

// Builds models from those of other libraries. An importer traverses the source model and passes
// its arrays to these functions, which do the arithmetic.

#include <cstdint>
#include <string>
#include <vector>

#include "difftree/model.hpp"

namespace difftree {

/// One operation with a constant on every column, as scalers apply them.
struct ColumnStep {
  enum class Kind { add, subtract, multiply, divide, at_least, at_most };
  Kind kind = Kind::add;
  Vector constants;  ///< One for all columns, or one per column.
};

/// The column names and output shape of an imported model.
struct ForeignColumns {
  std::vector<std::string> input_names;  ///< Optional; x0, x1, ... otherwise.
  bool vector_target = true;             ///< As in Dataset.
  /// Ascending by index. The source model then takes the features (see features.hpp).
  std::vector<CategoricalInput> categoricals;
  OutputLink link = OutputLink::identity;
};

/// Traces a computation step by step. Consecutive affine steps merge into one layer, and a value
/// that is used again later becomes a skip connection.
class NetworkBuilder {
 public:
  /// A vector of intermediate values, each affine in the inputs and in the hidden units so far.
  /// It belongs to the builder that created it.
  class Values {
   public:
    std::size_t size() const { return forms_.size(); }

   private:
    friend NetworkBuilder;
    struct Term {
      std::size_t source;
      double weight;
    };
    struct Form {
      std::vector<Term> terms;  // At most one for each source.
      double constant = 0.0;
    };
    std::vector<Form> forms_;
  };

  explicit NetworkBuilder(std::size_t inputs);

  Values inputs() const;
  static Values constants(VectorView numbers);
  /// The entries at `indices`, which may repeat.
  static Values select(const Values& values, const std::vector<std::size_t>& indices);
  static Values concatenate(const std::vector<Values>& parts);
  /// a + factor * b
  static Values add(const Values& a, const Values& b, double factor = 1.0);
  /// values W, for W of shape (fan_in, fan_out).
  static Values multiply(const Values& values, MatrixView weights);
  /// `at_least` and `at_most` add a hidden layer.
  Values apply(Values values, const ColumnStep& step);
  /// (values - mean) / sqrt(variance + epsilon), as batch normalisation does.
  Values normalize(const Values& values, VectorView mean, VectorView variance, double epsilon);
  /// Adds a hidden layer. Each entry is multiplied by `negative_slope` where it is negative.
  Values relu(const Values& values, double negative_slope = 0.0);

  /// A model without a training box whose outputs are `outputs`.
  Model finish(const Values& outputs, const ForeignColumns& columns = {}) const;

 private:
  static Values make_source_values(std::size_t first, std::size_t count);
  ReluNetwork::Layer make_layer(const Values& values) const;

  ReluNetwork network_;
  std::vector<std::size_t> layer_starts_{0};  // Of the inputs, then of each hidden layer.
  std::size_t source_count_;
  std::size_t parameter_count_ = 0;
};

/// An axis-aligned tree with constant leaves, in scikit-learn's layout. Node 0 is the root, and a
/// row goes left iff its input, rounded to float32, is at most the threshold.
struct Float32Tree {
  std::size_t input_count = 0;
  std::vector<std::int64_t> left;     ///< (nodes,): a later node, or -1 at a leaf.
  std::vector<std::int64_t> right;    ///< (nodes,)
  std::vector<std::int64_t> feature;  ///< (nodes,)
  Vector threshold;                   ///< (nodes,)
  Matrix value;                       ///< (nodes, m)
};

/// The model of `input_steps`, then `tree`, then `output_steps`. Each threshold becomes the largest
/// double that still goes left, so every input reaches the same leaf as it did. Input steps must
/// be increasing. Splits and leaves keep their node numbers as ids.
Model import_float32_tree(const Float32Tree& tree, const std::vector<ColumnStep>& input_steps = {},
                          const std::vector<ColumnStep>& output_steps = {},
                          const ForeignColumns& columns = {});

/// A tree whose one output is the probability that a soft tree classifier gives the class `index`
/// under crisp routing. It keeps the classifier's box and data domain.
Model import_class_probability(const Model& classifier, std::size_t index);

}  // namespace difftree

#pragma once

// The representation of a ReLU network during training.

#include <vector>

#include "base/random.hpp"
#include "difftree/model_parts.hpp"

namespace difftree::detail {

/// The network's values form one array: the constant 1, the inputs, then the units of each layer,
/// the outputs last. A layer reads a contiguous range of that array that starts with a constant 1.
/// With skip connections the range is everything before the layer's own units; without them,
/// another 1 precedes each layer's units, and the next layer's range starts there.
class Net {
 public:
  struct Layer {
    std::size_t units = 0;
    std::size_t first_source = 0;  ///< In the list of values.
    std::size_t sources = 0;
    std::size_t first_unit = 0;    ///< In the list of values.
    std::size_t first_weight = 0;  ///< Of its (units, sources) block in `weights`.
  };

  /// All weights are 0. With skip connections a hidden layer may be empty.
  Net(std::size_t inputs, const std::vector<std::size_t>& widths, std::size_t outputs, bool skip);

  std::size_t inputs() const { return inputs_; }
  std::size_t outputs() const { return layers_.back().units; }
  bool skip() const { return skip_; }
  /// The hidden layers, then the linear output layer.
  const std::vector<Layer>& layers() const { return layers_; }
  const Layer& output_layer() const { return layers_.back(); }
  std::size_t depth() const { return layers_.size() - 1; }
  std::vector<std::size_t> widths() const;
  std::size_t hidden_unit_count() const;
  std::size_t value_count() const { return output_layer().first_unit + outputs(); }

  VectorSpan get_incoming_weights(std::size_t layer, std::size_t unit);
  VectorView get_incoming_weights(std::size_t layer, std::size_t unit) const;
  /// The indices in `weights` of the weights that read `value`.
  std::vector<std::size_t> list_outgoing_weights(std::size_t value) const;

  /// A copy in which hidden layer `layer` has the listed units, followed by `added` new ones whose
  /// weights are 0.
  Net copy_with_units(std::size_t layer, const std::vector<std::size_t>& kept,
                      std::size_t added) const;
  /// A copy with this many outputs, whose weights are 0.
  Net copy_with_outputs(std::size_t outputs) const;
  /// Multiplies a unit's incoming weights and band by factor > 0 and divides its outgoing weights
  /// by it, which preserves the function.
  void rescale_unit(std::size_t layer, std::size_t unit, double factor);
  /// He's initialisation: normal weights of variance 2 / fan-in, and no biases.
  void randomize(Random& random);

  /// Omits empty layers.
  ReluNetwork to_network() const;

  Vector weights;
  Vector bands;  ///< For each value; 0 except for smoothed hidden units.

 private:
  std::size_t inputs_;
  bool skip_;
  std::vector<Layer> layers_;
};

/// The number of weights that such a network has, as a real number so that it cannot overflow.
double count_weights(std::size_t inputs, const std::vector<std::size_t>& widths,
                     std::size_t outputs, bool skip);

}  // namespace difftree::detail

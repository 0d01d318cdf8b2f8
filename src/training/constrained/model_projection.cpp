#include "training/constrained/model_projection.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "difftree/predict.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "models/conversions.hpp"
#include "models/relu_network.hpp"
#include "training/constrained/tree_projection.hpp"

namespace difftree::detail {
namespace {

// A sample of this size describes the distribution of the rows.
constexpr std::size_t kMaxProjectionRowCount = 16'384;
// Single precision resolves no smaller mean squared error.
constexpr double kMinReferenceError = 1e-10;

// The scaling under which to_user_units converts to standardised units.
Scaling invert_scaling(Scaling scaling) {
  for (std::size_t j = 0; j < scaling.mean.size(); ++j) {
    scaling.mean[j] /= -scaling.scale[j];
    scaling.scale[j] = 1 / scaling.scale[j];
  }
  return scaling;
}

Matrix select_input_columns(const Matrix& weights, std::span<const std::size_t> inputs) {
  return MatrixView(MatrixView(weights).transposed().copy_rows(inputs)).transposed().copy();
}

}  // namespace

Net convert_to_net(const ReluNetwork& network, std::span<const std::size_t> inputs) {
  std::vector<std::size_t> widths;
  widths.reserve(network.hidden.size());
  for (const ReluNetwork::Layer& layer : network.hidden) widths.push_back(layer.units());
  Net net(inputs.size(), widths, network.output_count(), true);
  for (std::size_t l = 0; l <= widths.size(); ++l) {
    const ReluNetwork::Layer& layer = l < widths.size() ? network.hidden[l] : network.output;
    Vector full(layer.first_source + layer.weights.cols());
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      std::ranges::copy(layer.weights.row(unit),
                        VectorSpan(full).subspan(layer.first_source).begin());
      const VectorSpan weights = net.get_incoming_weights(l, unit);
      weights[0] = layer.bias[unit];
      for (std::size_t c = 0; c < inputs.size(); ++c) weights[1 + c] = full[inputs[c]];
      std::ranges::copy(VectorView(full).subspan(network.input_count),
                        weights.subspan(1 + inputs.size()).begin());
      net.bands[net.layers()[l].first_unit + unit] = get_band(layer, unit);
    }
  }
  return net;
}

void project_model(Model& model, ValidationErrors& validation, const Dataset& data,
                   const FitConstraints& constraints, const ClampPlan& plan,
                   ProjectionOptions options, Monitor& monitor) {
  RowIndices indices = list_weighted_rows(data.X.rows(), data.weights);
  Random(options.seed).shuffle(indices);
  indices.resize(std::min(indices.size(), kMaxProjectionRowCount));
  const ScaledRows rows = standardize_rows(data, model, indices);
  const ScaledConstraints scaled = constraints.standardize(plan.remaining, model);
  const std::vector<std::size_t> varying = find_varying_inputs(model);
  const Scaling inputs = invert_scaling(model.inputs.scaling);
  const Scaling outputs = invert_scaling(model.outputs.scaling);
  const Model unconstrained = model;

  if (auto* crisp = std::get_if<CrispTree>(&model.function)) {
    AffineTree tree = to_user_units(crisp->tree, inputs, outputs);
    tree.normals = select_input_columns(tree.normals, varying);
    tree.slopes = select_input_columns(tree.slopes, varying);
    project_tree(tree, rows, scaled, {}, monitor);
    crisp->tree = unscale(std::move(tree), model);
  } else {
    auto& network = std::get<ReluNetwork>(model.function);
    Vector errors = model.report.held_out ? model.report.held_out->rmse
                                          : compute_training_rmse(data, predict(model, data.X));
    for (std::size_t k = 0; k < errors.size(); ++k) errors[k] *= outputs.scale[k];
    if (!scaled.list.empty()) {
      options.reference_error = dot(errors, errors) + kMinReferenceError;
      const Net net =
          project_network(convert_to_net(to_user_units(network, inputs, outputs), varying), rows,
                          scaled, options, monitor);
      network = unscale(net.to_network(), model);
    }
    append_clamps(network, plan.clamps, constraints.space(), monitor);
  }

  if (validation.rows.empty()) return;
  const Matrix X = data.X.copy_rows(validation.rows);
  add_scaled(validation.errors.values(), 1.0, predict(unconstrained, X).values());
  add_scaled(validation.errors.values(), -1.0, predict(model, X).values());
  model.report.held_out = summarize_held_out(validation.errors, validation.unit);
}

void constrain_network(Model& model, ValidationErrors& validation, const Dataset& data,
                       const FitConstraints& constraints, const ProjectionOptions& options,
                       Monitor& monitor) {
  Vector unconstrained_rmse = compute_training_rmse(data, predict(model, data.X));
  project_model(model, validation, data, constraints, {{}, constraints.list()}, options, monitor);
  constraints.certify(model, data, std::move(unconstrained_rmse), monitor);
}

}  // namespace difftree::detail

#include "training/network/hinge_form.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kMaxRefitRows = std::size_t{1} << 16;

// Hinges on fixed hyperplanes with one output. The parameters are an angle for each hinge, whose
// sine maps to the range of the log half-width, followed by the output layer.
class BandProblem final : public LeastSquares {
 public:
  BandProblem(const Net& net, BandRange range, NetworkObjective& objective)
      : net_(net),
        objective_(objective),
        hinges_(net.hidden_unit_count()),
        log_center_(std::log(range.lo * range.hi) / 2),
        log_half_range_(std::log(range.hi / range.lo) / 2) {}

  // Just inside the range, since the sine is flat at its ends.
  Vector get_initial_parameters() const {
    Vector x;
    for (std::size_t d = 0; d < hinges_; ++d) {
      const double position =
          log_half_range_ > 0 ? (-std::log(get_normal_length(d)) - log_center_) / log_half_range_
                              : 0.0;
      x.push_back(std::asin(std::clamp(position, -0.999, 0.999)));
    }
    const VectorView outputs = net_.get_incoming_weights(1, 0);
    x.insert(x.end(), outputs.begin(), outputs.end());
    return x;
  }

  Vector to_weights(VectorView x) const {
    Net net = net_;
    for (std::size_t d = 0; d < hinges_; ++d) {
      scale(net.get_incoming_weights(0, d),
            std::exp(-log_center_ - log_half_range_ * std::sin(x[d])) / get_normal_length(d));
    }
    std::ranges::copy(x.subspan(hinges_), net.get_incoming_weights(1, 0).begin());
    return net.weights;
  }

  double evaluate(VectorView x, VectorSpan gradient) override {
    const Vector weights = to_weights(x);
    Vector full(weights.size());
    const double cost = objective_.evaluate(weights, full);
    apply_chain_rule(x, weights, full, gradient);
    return cost;
  }

  Matrix compute_curvature(VectorView x) override {
    const Vector weights = to_weights(x);
    Matrix full = objective_.compute_curvature(weights), half(weights.size(), x.size()),
           result(x.size(), x.size());
    for (std::size_t i = 0; i < weights.size(); ++i) {
      for (std::size_t j = i + 1; j < weights.size(); ++j) full(i, j) = full(j, i);
      apply_chain_rule(x, weights, full.row(i), half.row(i));
    }
    const Matrix columns = MatrixView(half).transposed().copy();
    for (std::size_t i = 0; i < x.size(); ++i)
      apply_chain_rule(x, weights, columns.row(i), result.row(i));
    return result;
  }

 private:
  double get_normal_length(std::size_t d) const {
    return norm(net_.get_incoming_weights(0, d).subspan(1)) + 1e-100;
  }

  // The chain rule, from derivatives by the network's weights to those by the parameters.
  void apply_chain_rule(VectorView x, VectorView weights, VectorView full,
                        VectorSpan result) const {
    const std::size_t sources = 1 + net_.inputs();
    for (std::size_t d = 0; d < hinges_; ++d) {
      result[d] = -log_half_range_ * std::cos(x[d]) *
                  dot(weights.subspan(d * sources, sources), full.subspan(d * sources));
    }
    std::ranges::copy(full.subspan(hinges_ * sources), result.subspan(hinges_).begin());
  }

  const Net& net_;
  NetworkObjective& objective_;
  std::size_t hinges_;
  double log_center_;
  double log_half_range_;
};

Batches select_output(Batches batches, std::size_t output) {
  for (Batch& batch : batches.list) batch.targets = {batch.targets[output]};
  batches.outputs = 1;
  return batches;
}

Net refit_output(const Net& net, const Batches& batches, const NetFitOptions& options,
                 Monitor& monitor) {
  Trainer trainer(batches, options.trainer, monitor);
  // The update of the decay cannot leave an interpolating fit, so it must not start at one.
  const bool can_interpolate = batches.count_equations() <= net.output_layer().sources;
  TrainingState state{net.copy_with_outputs(1), can_interpolate ? 1.0 : 1e-6};
  const auto& range = options.trainer.learned_bands;
  for (int round = 0; round < 3; ++round) {
    trainer.fit_output_layer(state);
    if (uses_adam(options, net.inputs(), 1)) continue;
    trainer.update_score(state);
    if (!range) continue;
    NetworkObjective objective(state.net, batches, trainer.make_penalty(state), monitor);
    BandProblem problem(state.net, *range, objective);
    Vector x = problem.get_initial_parameters();
    minimize_levenberg_marquardt(problem, x, {.iterations = 8, .tolerance = 1e-3});
    state.net.weights = problem.to_weights(x);
  }
  trainer.fit_output_layer(state);
  return std::move(state.net);
}

}  // namespace

Net make_hinge_net(const Matrix& W, VectorView b, std::size_t outputs,
                   const std::optional<BandRange>& bands, double half_width) {
  Net net(W.cols(), {W.rows()}, outputs, true);
  for (std::size_t d = 0; d < W.rows(); ++d) {
    const VectorSpan weights = net.get_incoming_weights(0, d);
    weights[0] = b[d];
    std::ranges::copy(W.row(d), weights.begin() + 1);
    const double unit = bands ? std::clamp(half_width, bands->lo, bands->hi) : 1.0;
    scale(weights, 1 / (unit * norm(W.row(d))));
    if (bands) net.bands[1 + W.cols() + d] = 1.0;
  }
  return net;
}

HingeForm to_hinge_form(const Net& net, const std::optional<BandRange>& bands) {
  const std::size_t q = net.inputs(), hinges = net.hidden_unit_count(), m = net.outputs();
  HingeForm form{std::vector<std::int64_t>(m), Matrix(hinges, q), Vector(hinges),
                 bands ? Matrix(hinges, m) : Matrix(),
                 MatrixView(net.get_incoming_weights(net.depth(), 0).data(), m, 1 + q + hinges)
                     .transposed()
                     .copy()};
  std::iota(form.outputs.begin(), form.outputs.end(), 0);
  for (std::size_t d = 0; d < hinges; ++d) {
    const VectorView weights = net.get_incoming_weights(0, d);
    const double length = norm(weights.subspan(1)) + 1e-100;
    form.b[d] = weights[0] / length;
    add_scaled(form.W.row(d), 1 / length, weights.subspan(1));
    scale(form.coef.row(1 + q + d), length);
    if (bands) std::ranges::fill(form.eps.row(d), std::clamp(1 / length, bands->lo, bands->hi));
  }
  return form;
}

HingeForm refit_hinge_form(const Net& net, const ScaledRows& rows, const NetFitOptions& options,
                           Monitor& monitor) {
  const auto& bands = options.trainer.learned_bands;
  HingeForm form = to_hinge_form(net, bands);
  const Batches batches = make_batches(rows, options.jacobian_weight, 0, kMaxRefitRows);
  parallel_for(net.outputs(), monitor, [&](std::size_t k, std::size_t) {
    const HingeForm own =
        to_hinge_form(refit_output(net, select_output(batches, k), options, monitor), bands);
    for (std::size_t r = 0; r < own.coef.rows(); ++r) form.coef(r, k) = own.coef(r, 0);
    for (std::size_t d = 0; d < own.eps.rows(); ++d) form.eps(d, k) = own.eps(d, 0);
  });
  return form;
}

}  // namespace difftree::detail

#include "training/constrained/constrained_trainer.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kernels/products.hpp"
#include "linalg/products.hpp"
#include "solvers/constrained_least_squares.hpp"
#include "solvers/lbfgs.hpp"
#include "training/constrained/affine_correction.hpp"
#include "training/network/net_fitter.hpp"
#include "training/network/readout.hpp"

namespace difftree::detail {
namespace {

// Of the mean squared error; its root changes by half as much.
constexpr double kNegligibleErrorChange = 0.04;
// Covers the round-off of single-precision moments, as a fraction of the diagonal.
constexpr double kMomentRidge = 1e-6;
// The weight decay determines the weights that the samples do not, and tightens the searches'
// bounds.
constexpr double kDecayPerReferenceError = 3;
constexpr int kQuasiNewtonStepCount = 8;
constexpr int kFirstOrderEvaluationCount = 40;
// The square root of a coefficient of 0 has no gradient, so training starts from at least this.
constexpr double kMinConvexCoefficient = 1e-4;

// The least-squares objective plus penalty * excess^2 / 2 for each violated cut, as a function
// of the parameters.
class PenalizedObjective final : public LeastSquares {
 public:
  PenalizedObjective(const Net& net, const UnitStructure& structure, NetworkObjective& objective,
                     ConvexParameterization& parameterization, std::span<const NetworkCut> cuts,
                     double penalty)
      : net_(net),
        structure_(structure),
        objective_(objective),
        parameterization_(parameterization),
        cuts_(cuts),
        penalty_(penalty) {}

  double evaluate(VectorView x, VectorSpan gradient) override {
    const double cost = evaluate_weights(x, gradient);
    parameterization_.transform_gradient(gradient);
    return cost;
  }

  Matrix compute_curvature(VectorView x) override {
    const std::size_t count = x.size();
    Vector gradient(count);
    evaluate_weights(x, gradient);
    Matrix curvature = objective_.compute_curvature(net_.weights), jacobian;
    CutEvaluator evaluator(net_);
    for (const NetworkCut& cut : cuts_) {
      if (evaluator.evaluate_cut(cut) <= -ConstrainedLeastSquares::kTolerance * 1e3) continue;
      Vector row(count);
      evaluator.add_gradient(cut, std::sqrt(penalty_), row);
      jacobian.append_row(row);
    }
    if (!jacobian.empty()) {
      const Matrix columns = MatrixView(jacobian).transposed().copy();
      const std::size_t length = columns.cols();
      kernels<ProductKernels>().add_row_products(columns.data(), length, count, columns.data(),
                                                 length, count, length, true, curvature.data(),
                                                 count);
    }
    structure_.project_curvature(net_, curvature);
    parameterization_.transform_curvature(curvature, std::move(gradient));
    return curvature;
  }

 private:
  // The gradient is with respect to the weights.
  double evaluate_weights(VectorView x, VectorSpan gradient) {
    net_.weights = parameterization_.compute_weights(x);
    structure_.project_weights(net_, net_.weights);
    double cost = objective_.evaluate(net_.weights, gradient);
    CutEvaluator evaluator(net_);
    for (const NetworkCut& cut : cuts_) {
      const double excess = evaluator.evaluate_cut(cut);
      if (excess <= 0) continue;
      cost += penalty_ * square(excess) / 2;
      evaluator.add_gradient(cut, penalty_ * excess, gradient);
    }
    structure_.project_weights(net_, gradient);
    return cost;
  }

  Net net_;
  const UnitStructure& structure_;
  NetworkObjective& objective_;
  ConvexParameterization& parameterization_;
  std::span<const NetworkCut> cuts_;
  double penalty_;
};

// weights . (output layer * features), in the unknowns of `outputs`.
AffineExpression express_output_sum(VectorView weights, std::span<const std::size_t> outputs,
                                    VectorView features, double constant) {
  AffineExpression sum{{}, constant};
  for (std::size_t c = 0; c < outputs.size(); ++c) {
    for (std::size_t s = 0; weights[outputs[c]] != 0 && s < features.size(); ++s) {
      if (features[s] == 0) continue;
      sum.add_term(c * features.size() + s, weights[outputs[c]] * features[s]);
    }
  }
  return sum;
}

}  // namespace

ConstrainedTrainer::ConstrainedTrainer(const ScaledRows& samples, double reference_error,
                                       const ScaledConstraints& constraints, Monitor& monitor)
    : samples_(samples),
      reference_error_(reference_error),
      constraints_(constraints),
      parts_(partition_by_outputs(constraints.list)),
      monitor_(monitor) {
  limit_sample_count(samples.size());
}

void ConstrainedTrainer::limit_sample_count(std::size_t max_count) {
  const std::size_t count = std::min(max_count, samples_.size());
  batches_ = make_batches(samples_, 0.0, 0, count);
  sample_count_ = static_cast<double>(count);
}

double ConstrainedTrainer::compute_loss(const Net& net) const {
  return compute_squared_error(net, batches_) / sample_count_;
}

double ConstrainedTrainer::compute_negligible_change(double loss) const {
  return kNegligibleErrorChange * (reference_error_ + loss);
}

double ConstrainedTrainer::compute_relative_loss(double loss) const {
  return loss / (reference_error_ + loss);
}

double ConstrainedTrainer::train_weights(Net& net, const UnitStructure& structure,
                                         std::vector<NetworkCut> cuts, double penalty,
                                         int iteration_count) {
  std::ranges::move(structure.list_cuts(net, true), std::back_inserter(cuts));
  ConvexParameterization parameterization = structure.make_parameterization(net);
  const Penalty decay{Vector(net.weights.size(), kDecayPerReferenceError * reference_error_ + 1e-9),
                      {}};
  NetworkObjective objective(net, batches_, decay, monitor_);
  PenalizedObjective penalized(net, structure, objective, parameterization, cuts,
                               penalty * sample_count_);
  Vector x = parameterization.compute_parameters(net.weights, kMinConvexCoefficient);
  double cost = 0.0;
  if (static_cast<double>(x.size()) > kMaxSecondOrderWeights) {
    cost =
        minimize_lbfgs(
            [&](VectorView at, VectorSpan gradient) { return penalized.evaluate(at, gradient); }, x,
            {.max_evaluations = iteration_count * kFirstOrderEvaluationCount, .first_step = 1e-2})
            .value;
  } else {
    const LevenbergMarquardtSummary summary =
        minimize_levenberg_marquardt(penalized, x,
                                     {.iterations = iteration_count,
                                      .extra_steps = kQuasiNewtonStepCount,
                                      .tolerance = 1e-3,
                                      .damping = damping_});
    damping_ = std::clamp(summary.damping, 1e-9, 1e-2);
    cost = summary.cost;
  }
  net.weights = parameterization.compute_weights(x);
  structure.project_weights(net, net.weights);
  return 2 * cost / sample_count_;
}

ConstrainedTrainer::OutputEquations ConstrainedTrainer::compute_output_equations(
    const Net& net) const {
  const std::size_t sources = net.output_layer().sources;
  Matrix moments = compute_value_moments(net, batches_);
  scale(moments.values(), 1 / sample_count_);
  const MatrixView columns = MatrixView(moments).slice_cols(0, sources);
  OutputEquations equations{columns.slice_rows(0, sources).copy(),
                            columns.slice_rows(sources, net.outputs()).copy()};
  for (std::size_t s = 0; s < sources; ++s) {
    equations.gram(s, s) += kMomentRidge * (equations.gram(s, s) + 1e-2);
  }
  return equations;
}

bool ConstrainedTrainer::fit_output_layer(Net& net, const UnitStructure& structure,
                                          std::vector<NetworkCut> cuts) const {
  std::ranges::move(structure.list_cuts(net, false), std::back_inserter(cuts));
  const OutputEquations equations = compute_output_equations(net);
  const std::size_t sources = equations.gram.rows();
  std::vector<CoupledOutputs> parts = parts_;
  for (std::size_t k = 0; k < net.outputs(); ++k) {
    const auto has_output = [k](const CoupledOutputs& part) {
      return std::ranges::count(part.outputs, k) > 0;
    };
    if (std::ranges::none_of(parts_, has_output)) parts.push_back({{k}, {}, {}});
  }
  CutEvaluator evaluator(net);
  // The unknowns are the changes of the weights.
  for (const CoupledOutputs& part : parts) {
    check_coefficient_count(part.outputs.size() * sources, part, constraints_.texts);
    ConstrainedLeastSquares solver(part.outputs.size() * sources);
    Matrix blocks;
    Vector weights, right_side;
    for (std::size_t u = 0; u < part.outputs.size() * sources; ++u) {
      const std::size_t k = part.outputs[u / sources], s = u % sources;
      blocks.append_row(equations.gram.row(s));
      weights.push_back(net.get_incoming_weights(net.depth(), k)[s]);
      right_side.push_back(-equations.gradients(k, s));
    }
    for (const ShapeConstraint& constraint : part.constraints) {
      for (std::size_t s = 0; is_value_equality(constraint) && s < sources; ++s) {
        Vector feature(sources);
        feature[s] = 1.0;
        AffineExpression equality =
            express_output_sum(constraint.outputs, part.outputs, feature,
                               s == 0              ? -constraint.limit
                               : s <= net.inputs() ? constraint.inputs[s - 1]
                                                   : 0.0);
        equality.constant = equality.evaluate(weights);
        if (!solver.add_equalities({&equality, 1})) return false;
      }
    }
    solver.factorize(std::move(blocks));
    solver.set_right_side(right_side);
    for (const NetworkCut& cut : cuts) {
      const Vector& outputs = cut.constraint->outputs;
      if (std::ranges::all_of(part.outputs, [&](std::size_t k) { return outputs[k] == 0; }))
        continue;
      const double excess = evaluator.evaluate_cut(cut);
      solver.add_inequality(
          express_output_sum(outputs, part.outputs, evaluator.features(), excess));
    }
    if (!solver.solve(monitor_)) return false;
    for (std::size_t u = 0; u < weights.size(); ++u) {
      const std::size_t w =
          net.output_layer().first_weight + part.outputs[u / sources] * sources + u % sources;
      net.weights[w] = weights[u] + solver.solution()[u];
    }
  }
  structure.clip_weights(net);
  return true;
}

std::optional<Net> ConstrainedTrainer::correct_outputs(Net net, VectorView excesses) const {
  const OutputEquations equations = compute_output_equations(net);
  const std::size_t sources = equations.gram.rows(), d = 1 + net.inputs();
  for (const CoupledOutputs& part : parts_) {
    Vector own_excesses;
    for (const std::size_t index : part.indices) own_excesses.push_back(excesses[index]);
    if (max_abs(own_excesses) == 0) continue;
    const std::size_t count = 1 + part.outputs.size() * d;
    Matrix gram(count, count);
    Vector right_side(count);
    for (std::size_t c = 0; c < part.outputs.size(); ++c) {
      const std::size_t k = part.outputs[c];
      const VectorView weights = net.get_incoming_weights(net.depth(), k);
      right_side[0] -= dot(weights, equations.gradients.row(k));
      for (std::size_t s = 0; s < sources; ++s) {
        const double product = dot(equations.gram.row(s), weights);
        gram(0, 0) += weights[s] * product;
        if (s >= d) continue;
        const std::size_t u = 1 + c * d + s;
        gram(0, u) = gram(u, 0) = product;
        std::ranges::copy(equations.gram.row(s).first(d), &gram(u, 1 + c * d));
        right_side[u] = -equations.gradients(k, s);
      }
    }
    gram(0, 0) += kMomentRidge * (gram(0, 0) + 1);
    const std::optional<Vector> correction = solve_affine_correction(
        part, own_excesses, constraints_.space, std::move(gram), right_side, monitor_);
    if (!correction) return std::nullopt;
    // A factor at round-off would leave units with the wrong sign.
    const double factor = 1 + (*correction)[0];
    for (std::size_t c = 0; c < part.outputs.size(); ++c) {
      const VectorSpan weights = net.get_incoming_weights(net.depth(), part.outputs[c]);
      scale(weights, std::max(factor, 0.0));
      add_scaled(weights.first(d), 1.0, VectorView(*correction).subspan(1 + c * d));
    }
  }
  return net;
}

}  // namespace difftree::detail

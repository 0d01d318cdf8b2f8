#include "sequential_design/problem_model.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "sequential_design/response_fitting.hpp"

namespace difftree::detail {
namespace {

// Whether it has one occurrence of an output, no input, and only the four arithmetic operations.
bool is_arithmetic_in_one_output(const Expression& expression) {
  const auto count_nodes = [&](Operation operation) {
    return std::ranges::count(expression.nodes, operation, &ExpressionNode::operation);
  };
  return count_nodes(Operation::output) == 1 && count_nodes(Operation::input) == 0 &&
         std::ranges::all_of(expression.nodes, [](const ExpressionNode& node) {
           return node.operation <= Operation::divide;
         });
}

}  // namespace

Box extend_box(Box box, const DesignProblem& problem, std::span<const std::size_t> runs) {
  for (const std::size_t run : runs) {
    for (std::size_t j = 0; j < box.lo.size(); ++j) {
      box.lo[j] = std::min(box.lo[j], problem.points[run][j]);
      box.hi[j] = std::max(box.hi[j], problem.points[run][j]);
    }
  }
  return box;
}

ProblemModel::ProblemModel(const DesignProblem& problem, std::span<const std::size_t> runs,
                           const Box& box, Monitor& monitor)
    : problem_(problem), responses_(problem.runs.output_names.size()) {
  if (problem.objective) objective_ = make_criterion_model(*problem.objective, runs);
  for (const Criterion& constraint : problem.output_constraints) {
    constraints_.push_back(make_criterion_model(constraint, runs));
  }
  const Box extended = extend_box(box, problem, runs);
  for (const std::size_t output : problem.modelled_outputs)
    fit_response(output, runs, extended, monitor);
  for (CriterionModel& model : constraints_) {
    if (model.slope == 0) continue;
    model.latent_bound =
        responses_[model.criterion->outputs[0]]->transform().apply(-model.offset / model.slope);
  }
  Points points;
  std::vector<bool> is_failed;
  for (const std::size_t run : runs) {
    points.push_back(problem.points[run]);
    is_failed.push_back(problem.is_failed[run]);
  }
  if (std::ranges::count(is_failed, true) > 0) {
    classifier_ = fit_failure_classifier(problem.space, points, is_failed, extended, monitor);
  }
}

ProblemModel::CriterionModel ProblemModel::make_criterion_model(
    const Criterion& criterion, std::span<const std::size_t> runs) const {
  CriterionModel model{&criterion};
  if (is_arithmetic_in_one_output(criterion.expression)) {
    // A quotient by the output has different slopes at 0 and 1.
    const std::size_t p = problem_.space.size(), k = criterion.outputs[0];
    Vector y(responses_.size()), gradient(p + y.size());
    const double value =
        problem_.space.evaluate(criterion.expression, problem_.points[0], y, gradient);
    const double slope = gradient[p + k];
    y[k] = 1.0;
    problem_.space.evaluate(criterion.expression, problem_.points[0], y, gradient);
    if (slope == gradient[p + k] && std::isfinite(value + slope)) {
      model.slope = criterion.sign * slope;
      model.offset = criterion.sign * (value - criterion.bound);
      if (slope != 0) return model;
    }
  }
  Vector values;
  for (const std::size_t run : runs) {
    if (!problem_.is_failed[run]) values.push_back(problem_.evaluate_criterion(criterion, run));
  }
  const double median = compute_upper_median(values);
  for (double& value : values) value = std::abs(value - median);
  for (const double spread : {std::abs(median), max_abs(values), compute_upper_median(values)}) {
    if (spread > 0) model.scale = spread;
  }
  return model;
}

void ProblemModel::fit_response(std::size_t output, std::span<const std::size_t> runs,
                                const Box& box, Monitor& monitor) {
  ResponseData data{.box = box, .allows_output_transform = problem_.objective.has_value()};
  Points unobserved;
  for (const std::size_t run : runs) {
    const double value = problem_.runs.y(run, output);
    (std::isfinite(value) ? data.points : unobserved).push_back(problem_.points[run]);
    if (std::isfinite(value)) data.values.push_back(value);
  }
  if (data.values.empty()) return;
  for (const CriterionModel& model : constraints_) {
    const auto is_violated = [&](double y) { return model.slope * y + model.offset > 0; };
    if (model.slope != 0 && model.criterion->outputs[0] == output &&
        std::ranges::all_of(data.values, is_violated)) {
      data.targets.push_back(-model.offset / model.slope);
    }
  }
  responses_[output] = fit_response_model(problem_.space, data, monitor);
  // Otherwise the variance where runs fail would attract further runs forever.
  responses_[output]->add_pending_points(unobserved);
}

const ResponseModel* ProblemModel::find_response(std::size_t output) const {
  return responses_[output] ? &*responses_[output] : nullptr;
}

void ProblemModel::add_pending_points(const Points& points) {
  for (std::optional<ResponseModel>& response : responses_) {
    if (response) response->add_pending_points(points);
  }
}

void ProblemModel::predict_constraint(std::size_t index, VectorView point, bool with_gradients,
                                      NormalEstimate& estimate) const {
  if (index == constraints_.size()) return classifier_->predict(point, with_gradients, estimate);
  predict_criterion(constraints_[index], point, with_gradients, estimate);
}

void ProblemModel::predict_objective(VectorView point, bool with_gradients,
                                     NormalEstimate& estimate) const {
  predict_criterion(objective_, point, with_gradients, estimate);
}

double ProblemModel::decode_objective(double value) const {
  if (objective_.slope == 0) return value * objective_.scale;
  double slope = 0.0;
  const OutputTransform& transform = responses_[objective_.criterion->outputs[0]]->transform();
  return objective_.slope * transform.invert(objective_.slope > 0 ? value : -value, slope) +
         objective_.offset;
}

double ProblemModel::compute_objective_noise() const {
  double noise = 0.0;
  for (const std::size_t output : objective_.criterion->outputs) {
    noise = std::max(noise, responses_[output]->compute_noise_stddev());
  }
  return noise;
}

void ProblemModel::predict_criterion(const CriterionModel& model, VectorView point,
                                     bool with_gradients, NormalEstimate& estimate) const {
  if (model.slope == 0) return linearize_criterion(model, point, estimate);
  responses_[model.criterion->outputs[0]]->predict(point, with_gradients, estimate);
  estimate.mean -= model.latent_bound;
  if (model.slope > 0) return;
  estimate.mean = -estimate.mean;
  if (with_gradients) scale(estimate.mean_gradient, -1.0);
}

void ProblemModel::linearize_criterion(const CriterionModel& model, VectorView point,
                                       NormalEstimate& estimate) const {
  const Criterion& criterion = *model.criterion;
  const std::size_t p = point.size(), count = criterion.outputs.size();
  std::vector<NormalEstimate> latents(count);
  for (std::size_t a = 0; a < count; ++a)
    responses_[criterion.outputs[a]]->predict(point, true, latents[a]);
  Vector y(responses_.size()), slopes(count), partials(p + y.size());
  const double factor = criterion.sign / model.scale;
  // The criterion with latent value `moved` shifted by `shift` standard deviations. Adds `weight`
  // times its gradient to `gradient`.
  const auto evaluate_shifted = [&](std::size_t moved, double shift, double weight,
                                    Vector& gradient) {
    for (std::size_t a = 0; a < count; ++a) {
      const double latent = latents[a].mean + (a == moved ? shift * latents[a].stddev : 0.0);
      y[criterion.outputs[a]] =
          responses_[criterion.outputs[a]]->transform().invert(latent, slopes[a]);
    }
    const double value = problem_.space.evaluate(criterion.expression, point, y, partials);
    if (!std::isfinite(value)) return value;
    add_scaled(gradient, weight * factor, partials);
    for (std::size_t a = 0; a < count; ++a) {
      const double slope = weight * factor * partials[p + criterion.outputs[a]] * slopes[a];
      add_scaled(gradient, slope, latents[a].mean_gradient);
      if (a == moved) add_scaled(gradient, slope * shift, latents[a].stddev_gradient);
    }
    return factor * (value - criterion.bound);
  };
  estimate.mean_gradient.assign(p, 0.0);
  estimate.stddev_gradient.assign(p, 0.0);
  estimate.mean = evaluate_shifted(count, 0.0, 1.0, estimate.mean_gradient);
  double variance = 1e-12;
  for (std::size_t a = 0; a < count; ++a) {
    Vector gradient(p);
    const double deviation =
        (evaluate_shifted(a, 1.0, 0.5, gradient) - evaluate_shifted(a, -1.0, -0.5, gradient)) / 2;
    if (!std::isfinite(deviation)) continue;
    variance += square(deviation);
    add_scaled(estimate.stddev_gradient, deviation, gradient);
  }
  estimate.stddev = std::sqrt(variance);
  scale(estimate.stddev_gradient, 1 / estimate.stddev);
}

}  // namespace difftree::detail

#include "training/constrained/target_samples.hpp"

#include <algorithm>
#include <utility>

#include "training/constrained/network_cuts.hpp"
#include "training/distillation/synthetic_samples.hpp"

namespace difftree::detail {
namespace {

constexpr double kTargetSamplesPerWeight = 6;
// A convex network is grown from scratch, so it would overfit fewer.
constexpr double kConvexSamplesPerWeight = 14;
// As in DistillationOptions.
constexpr double kTargetUniformFraction = 0.05;
// Labels from the teacher let training also undo errors of copying it. If those exceed this
// fraction of the reference error, the samples are too few to improve on the copy.
constexpr double kMaxRelativeCopyError = 0.25;

class NetTeacher final : public SmoothRegressor {
 public:
  explicit NetTeacher(const Net& net) : net_(net) {}

  Matrix predict(const Matrix& X, Monitor& /*monitor*/) const override {
    CutEvaluator evaluator(net_);
    Matrix y(X.rows(), net_.outputs());
    for (std::size_t i = 0; i < X.rows(); ++i) {
      evaluator.evaluate_point(X.row(i));
      for (std::size_t k = 0; k < y.cols(); ++k) {
        y(i, k) = dot(net_.get_incoming_weights(net_.depth(), k), evaluator.features());
      }
    }
    return y;
  }

 private:
  const Net& net_;
};

}  // namespace

ScaledRows draw_target_samples(const Net& net, const ScaledRows& rows,
                               const ScaledConstraints& constraints,
                               const ProjectionOptions& options, Random& random, Monitor& monitor) {
  const bool has_curvature =
      std::ranges::count(constraints.list, ShapeKind::curvature, &ShapeConstraint::kind) > 0;
  const NetTeacher network(net);
  const double count = std::clamp(
      has_curvature ? kConvexSamplesPerWeight * count_weights(net.inputs(), options.widths, 1, true)
                    : kTargetSamplesPerWeight * net.weights.size(),
      2'048.0, 16'384.0);
  ScaledRows samples = build_distillation_dataset(rows, network,
                                                  {.sample_count = static_cast<std::size_t>(count),
                                                   .uniform_fraction = kTargetUniformFraction,
                                                   .jitter_fraction = 1.0,
                                                   .appends_real_rows = rows.size() < count},
                                                  random, monitor);
  // The real rows are relabelled too.
  samples.y = network.predict(samples.X, monitor);
  if (options.teacher != nullptr) {
    Matrix labels = options.teacher->predict(samples.X, monitor);
    Vector differences = to_vector(labels.values());
    add_scaled(differences, -1.0, samples.y.values());
    const double copy_error = dot(differences, differences) / samples.size();
    if (has_curvature || copy_error <= kMaxRelativeCopyError * options.reference_error)
      samples.y = std::move(labels);
  }
  for (const ShapeConstraint& equality : orthonormalize_equalities(constraints.list)) {
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const double excess = dot(equality.outputs, samples.y.row(i)) +
                            dot(equality.inputs, samples.X.row(i)) - equality.limit;
      add_scaled(samples.y.row(i), -excess, equality.outputs);
    }
  }
  return samples;
}

}  // namespace difftree::detail

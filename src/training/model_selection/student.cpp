#include "training/model_selection/student.hpp"

#include <algorithm>

#include "base/vectors.hpp"
#include "training/distillation/synthetic_samples.hpp"

namespace difftree::detail {
namespace {

// The held-out error minus the noise is a small difference of estimates, so it has this lower bound
// as a fraction of the held-out mean squared error.
constexpr double kMinReducibleFraction = 0.05;

}  // namespace

bool DistillationPolicy::is_applicable(const NetFitOptions& student, const ScaledRows& rows) const {
  const std::size_t q = rows.X.cols(), n = rows.size();
  return !student.growth.widths.empty() && q > 0 && q <= max_input_count && n >= 4 &&
         n <= max_row_count;
}

FittedFunction fit_student(const SmoothRegressor& teacher, TeacherError error,
                           const ScaledRows& rows, CandidateSpec student,
                           const DistillationPolicy& policy, Monitor& monitor) {
  auto& options = std::get<NetFitOptions>(student.options);
  const std::size_t input_count =
      student.subspace.empty() ? rows.X.cols() : student.subspace.rows();
  const double held_out_variance = square(error.held_out_rmse);
  options.trainer.target_error =
      std::max(held_out_variance - error.noise_variance, kMinReducibleFraction * held_out_variance);
  options.growth.sufficient_score =
      std::max(square(policy.sufficient_copy_error) * held_out_variance,
               square(policy.sufficient_reducible_copy_error) * options.trainer.target_error);
  const double weight_count =
      count_weights(input_count, options.growth.widths, 1, options.growth.skip);
  const DistillationOptions sampling{
      .sample_count = static_cast<std::size_t>(
          std::clamp(policy.samples_per_weight * weight_count, 2'048.0, 49'152.0)),
      .uniform_fraction = policy.uniform_fraction,
      .jitter_fraction = policy.jitter_fraction,
      .tail_length = policy.tail_length,
      .appends_real_rows = false};
  Random random(options.seed, 0x7eac);
  const ScaledRows samples = build_distillation_dataset(rows, teacher, sampling, random, monitor);
  return fit_candidate(student, samples, false, monitor);
}

}  // namespace difftree::detail

#pragma once

// Fits a network to samples of a teacher.

#include <optional>

#include "training/distillation/gaussian_process.hpp"
#include "training/model_selection/model_candidate.hpp"

namespace difftree::detail {

struct DistillationPolicy {
  /// The Gaussian process reads a few thousand rows and has one length scale per input, so it
  /// cannot compete beyond these sizes.
  std::size_t max_row_count = 20'000;
  std::size_t max_input_count = 64;
  /// With this many rows for each parameter of the kernel, the folds share the kernel of all rows.
  /// That lowers their errors by less than holding out the rows raises them.
  std::size_t rows_per_shared_parameter = 20;
  /// Enough noise-free samples to determine the student.
  double samples_per_weight = 14.0;
  /// As in DistillationOptions; without it a student is unconstrained between a grid's levels.
  double uniform_fraction = 0.25;
  double jitter_fraction = 0.25;  ///< As in DistillationOptions.
  /// As in DistillationOptions; without it a student is unconstrained just outside a few rows.
  double tail_length = 4.0;
  /// Growth stops at this fraction of the teacher's error, which saves binaries and time.
  double sufficient_copy_error = 0.1;
  /// The same for the part of the teacher's error that is not noise.
  double sufficient_reducible_copy_error = 0.2;
  /// The kernel of the Gaussian process; by default it is fitted to the rows.
  std::optional<KernelParameters> kernel;

  bool is_applicable(const NetFitOptions& student, const ScaledRows& rows) const;
};

struct TeacherError {
  double held_out_rmse = 0.0;
  double noise_variance = 0.0;  ///< The estimated part of its square that no model can remove.
};

/// The samples are distributed like `rows`. `student` must be a network.
FittedFunction fit_student(const SmoothRegressor& teacher, TeacherError error,
                           const ScaledRows& rows, CandidateSpec student,
                           const DistillationPolicy& policy, Monitor& monitor);

}  // namespace difftree::detail

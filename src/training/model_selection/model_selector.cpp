#include "training/model_selection/model_selector.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"
#include "difftree/errors.hpp"
#include "training/distillation/synthetic_samples.hpp"
#include "training/distillation/warped_process.hpp"
#include "training/model_selection/fold_data.hpp"
#include "training/model_selection/stacking.hpp"
#include "training/network/active_subspace.hpp"

namespace difftree::detail {
namespace {

struct Evaluation {
  CandidateSpec candidate;
  Matrix errors;                                         // Truth minus prediction.
  std::vector<std::optional<FittedFunction>> functions;  // For each fold, once fitted.
  double score = kInfinity;  // On all folds if it is complete, and otherwise on the first.
  bool is_thorough = false;
  bool is_student = false;        // Its only function has been fitted to all rows.
  double rank_score = kInfinity;  // What selection compares; infinite unless it is complete.
  std::optional<CandidateSpec> full_candidate;  // If `candidate` is only a pilot for this one.

  bool is_complete() const {
    return std::ranges::all_of(functions, &std::optional<FittedFunction>::has_value);
  }
  std::size_t count_binaries() const { return count_function_binaries(*functions[0]); }
};

Dataset drop_unused_gradients(Dataset data, const SelectionOptions& options) {
  if (options.jacobian_weight == 0) data.dydx = {};
  return data;
}

bool is_affine_candidate(const CandidateSpec& candidate) {
  const auto* options = std::get_if<NetFitOptions>(&candidate.options);
  return options != nullptr && options->growth.widths.empty();
}

class ModelSelector {
 public:
  ModelSelector(const Dataset& data, const SelectionOptions& options, Model& model,
                Monitor& monitor)
      : data_(drop_unused_gradients(data, options)),
        options_(options),
        main_candidate_(options.candidates.front()),
        model_(model),
        monitor_(monitor),
        plan_(plan_validation(data, options.validation_fraction, options.seed)),
        rows_(prepare_training_rows(data_, model, plan_.rows, plan_.has_replicates)),
        folds_(data_, model, plan_.folds, plan_.has_replicates) {}

  SelectionResult run() {
    if (folds_.size() == 0)
      return {fit_candidate(options_.candidates.front(), rows_, false, monitor_), {}};
    for (const CandidateSpec& candidate : options_.candidates)
      replace_tree_by_pilot(add_evaluation(candidate));
    evaluate_first_fold();
    expand_pilots(compute_contender_limit());
    complete_contenders(compute_contender_limit());
    monitor_.report_progress("comparing", 0.5);
    // A student of a far better teacher is at least as accurate as a network fitted to the rows.
    const bool is_teacher_dominant =
        evaluations_.size() > 1 && options_.dominance_ratio * teacher_score_ < get_min_score();
    if (!is_teacher_dominant) evaluate_main_networks();
    monitor_.report_progress("refining", 0.0);
    add_student();
    monitor_.report_progress("refining", 0.7);
    expand_pilots(options_.pilot_leaf_ratio * get_min_score());
    // A small student can be far less accurate than the teacher that ruled these out.
    complete_contenders(options_.thorough_fit_ratio * get_min_score());
    if (folds_.size() == 1) refit_contenders();
    monitor_.report_progress("refining", 0.9);

    const Evaluation& selected = select_evaluation();
    for (const Evaluation& evaluation : evaluations_) {
      if (!evaluation.functions[0]) continue;
      model_.report.candidates.push_back({evaluation.candidate.name,
                                          static_cast<std::int64_t>(evaluation.count_binaries()),
                                          evaluation.score, &evaluation == &selected});
    }
    SelectionResult result{fit_all_rows(selected)};
    model_.report.findings.reached_time_limit = options_.deadline.is_exceeded();
    if (selected.is_student) result.teacher = stack_;
    result.validation = measure_errors(selected);
    model_.report.held_out = summarize_held_out(result.validation.errors, result.validation.unit);
    return result;
  }

 private:
  Evaluation& add_evaluation(CandidateSpec candidate) {
    Evaluation& evaluation = evaluations_.emplace_back(std::move(candidate), folds_.validation.y);
    evaluation.functions.resize(folds_.size());
    return evaluation;
  }

  // A large tree is costly, and rarely wins on a smooth function.
  void replace_tree_by_pilot(Evaluation& evaluation) const {
    auto* tree = std::get_if<CrispTreeOptions>(&evaluation.candidate.options);
    if (tree == nullptr || folds_.size() > 1) return;
    const std::size_t leaf_count = tree->max_leaves / options_.pilot_leaf_ratio;
    if (leaf_count < options_.min_pilot_leaf_count) return;
    evaluation.full_candidate = evaluation.candidate;
    tree->max_leaves = leaf_count;
    tree->effort /= options_.pilot_leaf_ratio;
  }

  void expand_pilots(double max_score) {
    for (Evaluation& pilot : evaluations_) {
      if (!pilot.full_candidate || pilot.score > max_score) continue;
      Evaluation full{*pilot.full_candidate, folds_.validation.y, {std::nullopt}};
      evaluate_remaining_folds({&full});
      if (full.functions[0]) pilot = std::move(full);
    }
  }

  const Evaluation& get_best_evaluation() const {
    return *std::ranges::min_element(evaluations_, {}, &Evaluation::rank_score);
  }
  double get_min_score() const { return get_best_evaluation().score; }
  bool has_many_rows() const { return rows_.size() >= options_.large_row_count; }

  // Runs `task` with a monitor that abandons it at the deadline.
  template <class Task>
  void run_until_deadline(const Task& task) const {
    Monitor limited({monitor_.threads(), [&](const Progress&) {
                       monitor_.check_cancellation();
                       return !options_.deadline.is_exceeded();
                     }});
    try {
      limited.check_cancellation();
      task(limited);
    } catch (const Interrupted&) {
      monitor_.check_cancellation();
    }
  }

  FittedFunction validate_candidate(const CandidateSpec& candidate, const FoldData& folds,
                                    std::size_t fold, bool quick, Matrix& errors,
                                    Monitor& monitor) const {
    FittedFunction function = fit_candidate(candidate, folds.training[fold], quick, monitor);
    folds.subtract_predictions(fold, predict_function(function, folds.copy_validation_inputs(fold)),
                               errors);
    return function;
  }

  // The deadline abandons the fit, with two exceptions: the affine model is the fallback, and on a
  // single split a network that is cut short is a valid candidate.
  void evaluate_fold(Evaluation& evaluation, std::size_t fold) const {
    CandidateSpec candidate = evaluation.candidate;
    const auto validate = [&](Monitor& monitor) {
      evaluation.functions[fold] = validate_candidate(
          candidate, folds_, fold, !evaluation.is_thorough, evaluation.errors, monitor);
    };
    auto* network = std::get_if<NetFitOptions>(&candidate.options);
    if (is_affine_candidate(candidate)) {
      validate(monitor_);
    } else if (network == nullptr || folds_.size() > 1) {
      run_until_deadline(validate);
    } else if (!options_.deadline.is_exceeded()) {
      network->trainer.deadline = options_.deadline;
      validate(monitor_);
    }
  }

  void update_score(Evaluation& evaluation) const {
    if (!evaluation.functions[0]) return;
    evaluation.score = evaluation.is_complete() ? folds_.score(evaluation.errors)
                                                : folds_.score_first_fold(evaluation.errors);
    if (evaluation.is_complete()) evaluation.rank_score = evaluation.score;
  }

  void evaluate_remaining_folds(const std::vector<Evaluation*>& evaluations) {
    parallel_for(evaluations.size() * folds_.size(), monitor_, [&](std::size_t task, std::size_t) {
      Evaluation& evaluation = *evaluations[task / folds_.size()];
      const std::size_t fold = task % folds_.size();
      if (!evaluation.functions[fold]) evaluate_fold(evaluation, fold);
    });
    for (Evaluation* evaluation : evaluations) update_score(*evaluation);
  }

  // Without a `kernel`, one is fitted to the fold. If the fit fails, the fold's errors become NaN.
  std::optional<WarpedProcess> validate_teacher(const std::optional<WarpedKernel>& kernel,
                                                const FoldData& folds, std::size_t fold,
                                                Matrix& errors, Monitor& monitor) const {
    const ScaledRows& rows = folds.training[fold];
    std::optional<WarpedProcess> teacher =
        WarpedProcess::fit(rows, kernel ? *kernel : fit_warped_kernel(rows, monitor), monitor);
    const Matrix X = folds.copy_validation_inputs(fold);
    folds.subtract_predictions(
        fold,
        teacher ? teacher->predict(X, monitor) : Matrix(X.rows(), errors.cols(), std::nan("")),
        errors);
    return teacher;
  }

  void evaluate_teacher(Monitor& monitor) {
    const DistillationPolicy& policy = options_.distillation;
    const WarpedKernel kernel =
        policy.kernel ? WarpedKernel{*policy.kernel} : fit_warped_kernel(rows_, monitor);
    const bool is_kernel_shared =
        rows_.size() >= policy.rows_per_shared_parameter * (rows_.X.cols() + 2);
    teacher_errors_ = folds_.validation.y;
    std::optional<WarpedProcess> teacher;
    for (std::size_t fold = 0; fold < folds_.size(); ++fold) {
      teacher = validate_teacher(is_kernel_shared ? std::optional(kernel) : std::nullopt, folds_,
                                 fold, teacher_errors_, monitor);
    }
    if (!has_many_rows()) teacher = WarpedProcess::fit(rows_, kernel, monitor);
    const double score = folds_.score(teacher_errors_);
    if (teacher && std::isfinite(score)) {
      teacher_ = std::move(teacher);
      teacher_score_ = score;
    } else {
      model_.report.candidate_failures.push_back(
          evaluations_[0].candidate.name +
          " distilled: the covariance matrix of the Gaussian process is not positive definite");
    }
  }

  // The teacher, and every candidate but the first, which is the slowest.
  void evaluate_first_fold() {
    const std::size_t count = evaluations_.size();
    const auto* student = std::get_if<NetFitOptions>(&evaluations_[0].candidate.options);
    std::atomic<std::size_t> finished_count = 0;
    parallel_for(count, monitor_, [&](std::size_t task, std::size_t) {
      monitor_.report_progress("comparing", 0.4 * finished_count / count);
      // The teacher comes second, so that a short time limit still gives a nonlinear model.
      if (task != std::min<std::size_t>(1, count - 1)) {
        Evaluation& evaluation = evaluations_[std::max<std::size_t>(task, 1)];
        evaluate_fold(evaluation, 0);
        update_score(evaluation);
      } else if (student != nullptr && options_.distillation.is_applicable(*student, rows_)) {
        run_until_deadline([&](Monitor& monitor) { evaluate_teacher(monitor); });
      }
      ++finished_count;
    });
  }

  // The score on the first fold above which a candidate is ruled out.
  double compute_contender_limit() const {
    double reference = teacher_ ? folds_.score_first_fold(teacher_errors_) : kInfinity;
    for (const Evaluation& evaluation : evaluations_) {
      if (evaluation.functions[0])
        reference = std::min(reference, folds_.score_first_fold(evaluation.errors));
    }
    return reference * (1.2 + 6 / std::sqrt(folds_.offsets[1]));
  }

  void complete_contenders(double max_score) {
    std::vector<Evaluation*> contenders;
    for (Evaluation& evaluation : evaluations_) {
      if (evaluation.is_complete() || !evaluation.functions[0]) continue;
      if (evaluation.score <= max_score || is_affine_candidate(evaluation.candidate))
        contenders.push_back(&evaluation);
    }
    evaluate_remaining_folds(contenders);
  }

  // Returns whether it is so accurate that a network on all inputs is not worth fitting.
  bool evaluate_projected_network() {
    if (!options_.projected_network || folds_.size() > 1) return false;
    const auto get_pilot_score = [](const Evaluation& evaluation) {
      const auto& function = evaluation.functions[0];
      return function && std::holds_alternative<Net>(*function) ? evaluation.score : kInfinity;
    };
    const Evaluation& pilot = *std::ranges::min_element(evaluations_, {}, get_pilot_score);
    const double pilot_score = pilot.score;
    if (pilot.count_binaries() == 0 || pilot_score < options_.negligible_error) return false;
    Matrix subspace = find_active_subspace(std::get<Net>(*pilot.functions[0]), folds_.training[0].X,
                                           square(pilot_score));
    if (subspace.empty()) return false;
    Evaluation& projected =
        add_evaluation({"projected network", *options_.projected_network, std::move(subspace)});
    projected.is_thorough = true;
    evaluate_remaining_folds({&projected});
    const auto& full = std::get<NetFitOptions>(main_candidate_.options).growth;
    const bool is_full_smaller =
        full.count_units() < options_.projected_network->growth.count_units();
    const bool is_dominant =
        (is_full_smaller ? 1.0 : options_.dominance_ratio) * projected.score < pilot_score;
    if (!is_dominant && projected.score >= std::min(pilot_score, teacher_score_)) return false;
    main_candidate_ = projected.candidate;
    main_candidate_.subspace =
        recover_subspace(std::get<Net>(*projected.functions[0]), main_candidate_.subspace.rows());
    return is_dominant;
  }

  void evaluate_main_networks() {
    if (evaluate_projected_network()) return;
    evaluations_[0].is_thorough =
        has_many_rows() && folds_.size() == 1 && get_min_score() > options_.negligible_error;
    evaluate_remaining_folds({evaluations_.data()});
  }

  // Distils the first candidate from an average of the teacher and the cross-validated candidates.
  void add_student() {
    if (!teacher_ || get_min_score() < options_.negligible_error) return;
    std::vector<const Evaluation*> members;
    std::vector<const Matrix*> member_errors{&teacher_errors_};
    for (const Evaluation& evaluation : evaluations_) {
      if (!evaluation.is_complete() || is_affine_candidate(evaluation.candidate)) continue;
      members.push_back(&evaluation);
      member_errors.push_back(&evaluation.errors);
    }
    const Vector weights = fit_stacking_weights(member_errors, folds_.validation.weights);
    stack_ =
        std::make_shared<StackedRegressor>(std::make_shared<WarpedProcess>(*teacher_), weights[0]);
    StackedRegressor& stack = *stack_;
    Matrix errors(teacher_errors_.rows(), teacher_errors_.cols());
    for (std::size_t a = 0; a < weights.size(); ++a) {
      add_scaled(errors.values(), weights[a], member_errors[a]->values());
      for (std::size_t fold = 0; a > 0 && fold < folds_.size(); ++fold)
        stack.add_function(*members[a - 1]->functions[fold], weights[a] / folds_.size());
    }
    const auto heaviest = std::ranges::max_element(weights) - weights.begin();
    if (heaviest > 0) main_stack_member_ = members[heaviest - 1]->candidate;

    CandidateSpec candidate = main_candidate_;
    candidate.name += " distilled";
    auto& student = std::get<NetFitOptions>(candidate.options);
    student.trainer.deadline = options_.deadline;
    const double stack_score = folds_.score(errors);
    // A network that is limited by its size cannot gain from an average that it dominates.
    const Evaluation& best = get_best_evaluation();
    const bool is_limited_by_size = std::holds_alternative<Net>(*best.functions[0]) &&
                                    best.count_binaries() >= student.growth.count_units();
    const bool is_stack_better = options_.tie_ratio * stack_score < best.score;
    if (teacher_score_ >= best.score && (!is_stack_better || is_limited_by_size)) return;
    if (options_.deadline.is_exceeded()) return;

    const double noise_variance = teacher_->estimate_noise_variance();
    const ScaledRows& rows = has_many_rows() ? folds_.training[0] : rows_;
    FittedFunction function = fit_student(stack, {stack_score, noise_variance}, rows, candidate,
                                          options_.distillation, monitor_);
    // A student's error is its teacher's plus its own in copying the teacher.
    // That is measured at new points, because at its own rows the teacher reproduces some noise.
    Random random(options_.seed, 0x1e7e1);
    const auto sample_copy_errors = [&](DistillationOptions sampling) {
      sampling.sample_count = errors.rows();
      const Matrix X = draw_sample_points(folds_.validation, sampling, random);
      Matrix differences = stack.predict(X, monitor_);
      add_scaled(differences.values(), -1.0, predict_function(function, X).values());
      return differences;
    };
    off_level_copy_errors_ = sample_copy_errors({.uniform_fraction = 1.0});
    add_scaled(errors.values(), 1.0, sample_copy_errors({.jitter_fraction = 1.0}).values());
    Evaluation evaluation{std::move(candidate), std::move(errors), {std::move(function)}};
    evaluation.is_thorough = evaluation.is_student = true;
    update_score(evaluation);
    evaluation.rank_score = std::clamp(
        stack_score, evaluation.score / options_.student_preference_ratio, evaluation.score);
    evaluations_.push_back(std::move(evaluation));
  }

  // Gives a thorough fit to the candidates that it could make the best.
  void refit_contenders() {
    const Evaluation& last = evaluations_.back();
    const double max_score = std::min(options_.thorough_fit_ratio * get_min_score(),
                                      last.is_student ? last.score : kInfinity);
    parallel_for(evaluations_.size(), monitor_, [&](std::size_t index, std::size_t) {
      Evaluation& quick = evaluations_[index];
      if (quick.is_thorough || quick.score > max_score || quick.score < options_.negligible_error ||
          !has_thorough_fit(quick.candidate, rows_)) {
        return;
      }
      Evaluation thorough{quick.candidate, folds_.validation.y, {std::nullopt}, kInfinity, true};
      evaluate_fold(thorough, 0);
      update_score(thorough);
      if (thorough.score < quick.score) quick = std::move(thorough);
    });
  }

  const Evaluation& select_evaluation() const {
    const Evaluation& best = get_best_evaluation();
    const double max_tied_score =
        (best.is_student ? options_.student_tie_ratio : options_.tie_ratio) * best.rank_score +
        options_.negligible_error;
    return *std::ranges::min_element(evaluations_, {}, [&](const Evaluation& evaluation) {
      const bool is_tied = evaluation.rank_score <= max_tied_score;
      return is_tied ? std::pair(evaluation.count_binaries(), evaluation.rank_score)
                     : std::pair(SIZE_MAX, kInfinity);
    });
  }

  // After the deadline, this is the fit to the training rows of the first fold.
  FittedFunction fit_all_rows(const Evaluation& selected) const {
    FittedFunction function = *selected.functions[0];
    if (selected.is_student) return function;
    CandidateSpec candidate = selected.candidate;
    if (auto* network = std::get_if<NetFitOptions>(&candidate.options);
        network && folds_.size() > 1) {
      // A long search cannot recover what few rows leave undetermined, and would find units that
      // fit their noise. The size stays in proportion to the rows of the validated fits.
      network->search_work *= std::min(1.0, rows_.size() / options_.full_search_row_count);
      std::size_t unit_count = 0;
      for (const auto& fitted : selected.functions)
        unit_count = std::max(unit_count, count_function_binaries(*fitted));
      network->growth.max_unit_count = unit_count * folds_.size() / (folds_.size() - 1);
    }
    run_until_deadline([&](Monitor& monitor) {
      function = folds_.size() > 1 ? fit_candidate(candidate, rows_, false, monitor)
                                   : polish_candidate(candidate, function, rows_, monitor);
    });
    return function;
  }

  // The errors on the folds, or those between factor levels if they are larger. A student's
  // teacher is represented there by the member with the largest weight.
  ValidationErrors measure_errors(const Evaluation& selected) const {
    ValidationErrors result{folds_.validation_rows, selected.errors, folds_.unit};
    const FoldData levels(data_, model_, split_by_factor_level(data_.X, plan_.rows),
                          plan_.has_replicates);
    if (levels.size() > 0) {
      const auto candidate = selected.is_student ? main_stack_member_ : selected.candidate;
      Matrix errors = levels.validation.y;
      parallel_for(levels.size(), monitor_, [&](std::size_t fold, std::size_t) {
        if (candidate) {
          validate_candidate(*candidate, levels, fold, true, errors, monitor_);
        } else {
          validate_teacher(std::nullopt, levels, fold, errors, monitor_);
        }
      });
      for (std::size_t e = 0; selected.is_student && e < errors.size(); ++e)
        errors.data()[e] += off_level_copy_errors_.data()[e % off_level_copy_errors_.size()];
      result = select_larger_errors(std::move(result),
                                    {levels.validation_rows, std::move(errors), levels.unit});
    }
    for (std::size_t e = 0; e < result.errors.size(); ++e) {
      result.errors.data()[e] *= model_.outputs.scaling.scale[e % result.errors.cols()];
    }
    return result;
  }

  Dataset data_;
  const SelectionOptions& options_;
  CandidateSpec
      main_candidate_;  // The first candidate, or the projected network if that replaces it.
  Model& model_;
  Monitor& monitor_;
  ValidationPlan plan_;
  ScaledRows rows_;
  FoldData folds_;
  std::vector<Evaluation> evaluations_;  // The candidates in order; a student is last.
  std::optional<WarpedProcess> teacher_;
  std::shared_ptr<StackedRegressor> stack_;
  Matrix teacher_errors_;
  double teacher_score_ = kInfinity;
  std::optional<CandidateSpec> main_stack_member_;  // Absent if it is the teacher.
  Matrix off_level_copy_errors_;
};

}  // namespace

SelectionResult select_model(const Dataset& data, const SelectionOptions& options, Model& model,
                             Monitor& monitor) {
  return ModelSelector(data, options, model, monitor).run();
}

}  // namespace difftree::detail

#include "training/constrained/constrained_surrogate.hpp"

#include <algorithm>
#include <utility>

#include "difftree/predict.hpp"
#include "geometry/data_domain/box_coordinates.hpp"
#include "training/constrained/model_projection.hpp"
#include "training/data/standardization.hpp"
#include "training/log_outputs/log_transform.hpp"
#include "training/uncertainty/uncertainty.hpp"

namespace difftree::detail {
namespace {

// At most one binary in this many is reserved for clamps.
constexpr std::size_t kBinariesPerClamp = 4;
// A convex network with more units has too many weights for second-order training.
constexpr std::size_t kMaxConvexUnitCount = 56;
constexpr std::size_t kConvexLayerCount = 8;
// Limits on the size of a tree's constrained least squares.
constexpr std::size_t kMaxTreeCoefficientCount = 1'024;
constexpr double kMaxTreeLevelCombinations = 64;
// If constraints raise a tree's held-out error by more than this ratio, networks are tried too.
constexpr double kMaxTreeErrorRatio = 1.1;

std::vector<std::size_t> list_convex_widths(std::size_t budget) {
  const std::size_t units = std::min(budget, kMaxConvexUnitCount);
  const std::size_t layers = std::min(kConvexLayerCount, (units + 1) / 2);
  std::vector<std::size_t> widths(layers);
  for (std::size_t unit = 0; unit < units; ++unit) ++widths[unit % layers];
  return widths;
}

class ConstrainedSurrogateFitter {
 public:
  ConstrainedSurrogateFitter(const Dataset& data, std::span<const std::string> texts,
                             std::uint64_t seed, const Deadline& deadline,
                             const CandidateSelector& select_candidate, Monitor& monitor)
      : data_(data),
        seed_(seed),
        deadline_(deadline),
        select_candidate_(select_candidate),
        monitor_(monitor),
        constraints_(create_model(ModelKind::network, data), data.indicator_groups, texts,
                     monitor) {}

  Model fit(std::size_t budget) const {
    std::optional<Model> log_model = fit_on_log_scale(budget);
    Model model = log_model ? std::move(*log_model)
                            : fit_rows(data_, constraints_.list(), {}, budget, budget).model;
    constraints_.certify(model, data_, model.report.constraints->unconstrained_rmse, monitor_);
    return model;
  }

 private:
  bool is_tree_applicable(std::size_t budget) const {
    const std::vector<ShapeConstraint>& list = constraints_.list();
    return !forbids_jumps(list) &&
           constraints_.space().count_combinations() <= kMaxTreeLevelCombinations &&
           std::ranges::all_of(partition_by_outputs(list), [&](const CoupledOutputs& coupled) {
             return coupled.outputs.size() * budget * (1 + data_.X.cols()) <=
                    kMaxTreeCoefficientCount;
           });
  }

  // Only a bound that the rows obey, or a sign of a slope, passes through the exponential.
  bool allows_log_scale(std::size_t output) const {
    const RowIndices rows = list_weighted_rows(data_.X.rows(), data_.weights);
    return std::ranges::all_of(constraints_.list(), [&](const ShapeConstraint& constraint) {
      const double weight = constraint.outputs[output];
      if (weight == 0) return true;
      if (list_nonzero_indices(constraint.outputs).size() > 1) return false;
      if (constraint.kind == ShapeKind::slope) return constraint.limit == 0;
      return constraint.kind == ShapeKind::value && max_abs(constraint.inputs) == 0 &&
             std::ranges::all_of(rows, [&](std::size_t row) {
               return weight * data_.y(row, output) <= constraint.limit;
             });
    });
  }

  std::optional<Model> fit_on_log_scale(std::size_t budget) const {
    std::vector<LogTransform> transforms = choose_log_transforms(data_);
    std::erase_if(transforms, [&](const LogTransform& transform) {
      return !allows_log_scale(transform.output_index);
    });
    const auto find_transform = [&](const ShapeConstraint& constraint) {
      return std::ranges::find_if(transforms, [&](const LogTransform& transform) {
        return constraint.outputs[transform.output_index] != 0;
      });
    };
    std::vector<OutputClamp> clamps;
    for (const ShapeConstraint& constraint : constraints_.list()) {
      if (constraint.kind == ShapeKind::value && find_transform(constraint) != transforms.end()) {
        clamps.push_back({constraint, constraint.outputs});
      }
    }
    if (clamps.size() > budget / kBinariesPerClamp) return std::nullopt;
    const auto fit_logarithms = [&](const Dataset& log_data, std::size_t unit_count) {
      std::vector<ShapeConstraint> list;
      for (ShapeConstraint constraint : constraints_.list()) {
        if (const auto transform = find_transform(constraint); transform != transforms.end()) {
          if (constraint.kind == ShapeKind::value) continue;
          scale(constraint.outputs, transform->sign);
        }
        list.push_back(std::move(constraint));
      }
      return fit_rows(log_data, list, transforms, unit_count, budget - clamps.size());
    };
    std::optional<Model> model =
        fit_log_outputs(data_, transforms, budget - clamps.size(), fit_logarithms);
    if (model) {
      append_clamps(std::get<ReluNetwork>(model->function), clamps, constraints_.space(), monitor_);
    }
    return model;
  }

  // `rows` is the data under `transforms`, and `list` holds the constraints on it. `total_budget`
  // is `budget` plus the units of the exponentials.
  ValidatedModel fit_rows(const Dataset& rows, const std::vector<ShapeConstraint>& list,
                          const std::vector<LogTransform>& transforms, std::size_t budget,
                          std::size_t total_budget) const {
    const ClampPlan plan = plan_clamps(list, budget / kBinariesPerClamp);
    const std::size_t unit_count = budget - plan.clamps.size();
    const auto get_error = [](const ValidatedModel& fit) {
      return compute_mean_rmse(fit.validation.errors, {}, fit.model.outputs.scaling.scale);
    };
    const auto impose = [&](ValidatedModel fit) {
      Model& model = fit.model;
      const Matrix predictions =
          transforms.empty()
              ? predict(model, rows.X)
              : predict_log_outputs(fit, rows, transforms, total_budget - plan.clamps.size());
      project_model(model, fit.validation, rows, constraints_,
                    model.get_tree() != nullptr ? ClampPlan{{}, list} : plan,
                    {.widths = list_convex_widths(unit_count),
                     .teacher = fit.teacher.get(),
                     .deadline = deadline_,
                     .seed = seed_},
                    monitor_);
      model.report.constraints = {.unconstrained_rmse = compute_training_rmse(data_, predictions)};
      for (Candidate& candidate : model.report.candidates) {
        if (!candidate.chosen) continue;
        candidate.error = get_error(fit);
        if (model.get_network() == nullptr) continue;
        candidate.binaries = static_cast<std::int64_t>(model.get_network()->hidden_units());
      }
      return fit;
    };
    const ValidatedModel selected =
        select_candidate_(rows, unit_count, transforms.empty() && is_tree_applicable(unit_count));
    ValidatedModel fit = impose(selected);
    if (fit.model.get_tree() != nullptr && !deadline_.is_exceeded() &&
        get_error(fit) > kMaxTreeErrorRatio * get_error(selected)) {
      ValidatedModel network = impose(select_candidate_(rows, unit_count, false));
      if (get_error(network) < get_error(fit)) fit = std::move(network);
    }
    estimate_uncertainty(fit.model, rows, fit.validation, monitor_);
    return fit;
  }

  const Dataset& data_;
  std::uint64_t seed_;
  const Deadline& deadline_;
  const CandidateSelector& select_candidate_;
  Monitor& monitor_;
  FitConstraints constraints_;
};

}  // namespace

Model fit_constrained_surrogate(const Dataset& data, std::span<const std::string> texts,
                                std::size_t budget, std::uint64_t seed, const Deadline& deadline,
                                const CandidateSelector& select_candidate, Monitor& monitor) {
  return ConstrainedSurrogateFitter(data, texts, seed, deadline, select_candidate, monitor)
      .fit(budget);
}

}  // namespace difftree::detail

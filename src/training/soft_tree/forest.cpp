#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/checks.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/limits.hpp"
#include "difftree/predict.hpp"
#include "training/data/metrics.hpp"
#include "training/data/settings.hpp"
#include "training/data/standardization.hpp"
#include "training/screening/outliers.hpp"
#include "training/soft_tree/fit_tree.hpp"
#include "training/soft_tree/options.hpp"

namespace difftree {
namespace detail {
namespace {

// At least this many members share validation rows, on which their mixture is calibrated.
constexpr std::size_t kGroupSize = 3;
constexpr MemberRefitOptions kRefit;

// Truth minus prediction on the group's rows, (rows, m).
Matrix compute_validation_errors(const ValidationGroup& group, const Dataset& data) {
  Matrix errors = data.y.copy_rows(group.rows);
  add_scaled(errors.values(), -1.0,
             predict(group.model, data.X.copy_rows(group.rows), {.threads = 1}).values());
  return errors;
}

// A row that several groups hold out counts once.
std::optional<HeldOut> measure_forest_held_out(std::span<const ValidationGroup> groups,
                                               const Dataset& data, std::string_view unit) {
  Matrix errors;
  std::vector<bool> is_counted(data.X.rows());
  for (const ValidationGroup& group : groups) {
    const Matrix group_errors = compute_validation_errors(group, data);
    for (std::size_t i = 0; i < group.rows.size(); ++i) {
      if (!is_counted[group.rows[i]]) errors.append_row(group_errors.row(i));
      is_counted[group.rows[i]] = true;
    }
  }
  return summarize_held_out(errors, unit);
}

ModelKind get_forest_kind(const std::vector<std::string>& classes) {
  return classes.empty() ? ModelKind::forest : ModelKind::forest_classifier;
}

int compute_member_depth(const ForestOptions& options, std::size_t rows, std::size_t classes) {
  const auto min_leaf_count = std::max<std::int64_t>(8, 2 * classes);
  int depth = options.depth;
  for (std::int64_t leaves = std::int64_t{1} << depth; leaves / 2 >= min_leaf_count; leaves /= 2) {
    if (static_cast<std::int64_t>(rows) < options.min_rows_per_leaf * leaves) --depth;
  }
  return depth;
}

class ForestFitter {
 public:
  ForestFitter(ModelKind kind, const Dataset& data, const std::vector<std::string>& classes,
               const ForestOptions& options)
      : data_(data),
        members_(options.n_estimators),
        member_options_(options),
        seed_(resolve_seed(options.random_state)),
        splitter_(validate(data, options), options.validation_fraction, seed_) {
    const RowSplit split = splitter_.split();
    unit_ = split.unit;
    member_options_.depth = compute_member_depth(options, split.training.size(), classes.size());
    model_ = start_soft_model(kind, data, classes, member_options_, members_);
    record_options(options, model_);
    model_.report.settings["calibration_lr"] =
        get_calibration_rate(options, model_.is_classifier());
    model_.report.findings.seed = seed_;
  }

  SoftTree fit_member(std::size_t index, Monitor& monitor, const ProgressHook& progress) const {
    Random random(seed_, index + 1);
    RowSplit split = make_group_split(get_group_index(index));
    random.shuffle(split.training);
    const auto fit = [&](const SoftTreeOptions& options, const TrainingOptions& training) {
      return fit_tree(data_, model_, options, training, split, random, monitor, progress);
    };
    const ValidationGroup first =
        fit(member_options_, model_.is_classifier() ? TrainingOptions{} : kForestMemberTraining);
    const SoftTree& tree = first.model.get_soft_trees().front();
    if (tree.log_alpha < kRefit.min_log_alpha) return tree;
    // Rows that are noisy enough to overfit need fewer steps and smaller batches.
    SoftTreeOptions shorter = member_options_;
    shorter.min_steps_per_epoch /= 2;
    shorter.batch_size = (shorter.batch_size + 1) / 2;
    const ValidationGroup second = fit(shorter, {});
    const Vector weights = compute_row_weights(data_, split.validation);
    const auto compute_rmse = [&](const ValidationGroup& group) {
      return compute_mean_rmse(compute_validation_errors(group, data_), weights,
                               model_.outputs.scaling.scale);
    };
    return compute_rmse(second) < kRefit.max_rmse_ratio * compute_rmse(first)
               ? second.model.get_soft_trees().front()
               : tree;
  }

  Model make_model(std::vector<SoftTree> trees) const {
    Model model = model_;
    model.get_soft_ensemble().trees = std::move(trees);
    return model;
  }

  Model assemble(std::vector<SoftTree> trees, Monitor& monitor) const {
    Model model = make_model(std::move(trees));
    std::vector<ValidationGroup> groups;
    for (std::size_t g = 0; g < group_count(); ++g)
      groups.push_back({model_, make_group_split(g).validation});
    for (std::size_t index = 0; index < members_; ++index) {
      groups[get_group_index(index)].model.get_soft_ensemble().trees.push_back(
          model.get_soft_trees()[index]);
    }
    calibrate_mixture(model, groups, data_, member_options_, monitor);
    if (!model.is_classifier())
      model.report.held_out = measure_forest_held_out(groups, data_, unit_);
    return model;
  }

 private:
  static const Dataset& validate(const Dataset& data, const ForestOptions& options) {
    require_between("n_estimators", options.n_estimators, 1, limits::kForestMembers);
    require_between("min_rows_per_leaf", options.min_rows_per_leaf, 0, kMaxSteps);
    check_options(options);
    check_dataset(data);
    return data;
  }

  std::size_t group_count() const { return std::max<std::size_t>(members_ / kGroupSize, 1); }
  std::size_t get_group_index(std::size_t index) const { return index % group_count(); }

  RowSplit make_group_split(std::size_t group) const {
    RowSplit split = splitter_.split(group, group_count());
    move_rare_classes_to_training(data_, model_, split);
    return split;
  }

  const Dataset& data_;
  std::size_t members_;
  SoftTreeOptions member_options_;
  std::uint64_t seed_;
  HoldoutSplitter splitter_;
  std::string_view unit_;
  Model model_;
};

Model fit_members(ModelKind kind, const Dataset& data, const std::vector<std::string>& classes,
                  const ForestOptions& options, const Control& control) {
  Monitor monitor(control);
  const ForestFitter fit(kind, data, classes, options);
  std::vector<SoftTree> trees(options.n_estimators);
  std::atomic<std::size_t> finished = 0;
  parallel_for(trees.size(), monitor, [&](std::size_t index, std::size_t) {
    trees[index] = fit.fit_member(index, monitor, [&](double) {
      monitor.report_progress("training", static_cast<double>(finished) / trees.size());
    });
    ++finished;
  });
  return fit.assemble(std::move(trees), monitor);
}

void require_seed(const ForestOptions& options) {
  require(options.random_state.has_value(),
          "random_state must be set for members that are fitted one at a time");
}

}  // namespace
}  // namespace detail

Model fit_forest(const Dataset& data, const ForestOptions& options, const Control& control) {
  if (data.exclude_outliers) {
    return detail::fit_without_outliers(
        data, control, [&](const Dataset& rows) { return fit_forest(rows, options, control); });
  }
  return detail::fit_members(ModelKind::forest, data, {}, options, control);
}

Model fit_forest_classifier(const Dataset& data, const std::vector<std::string>& classes,
                            const ForestOptions& options, const Control& control) {
  return detail::fit_members(ModelKind::forest_classifier, data, classes, options, control);
}

Model fit_forest_member(const Dataset& data, const std::vector<std::string>& classes,
                        const ForestOptions& options, int index, const Control& control) {
  if (data.exclude_outliers && classes.empty()) {
    return detail::fit_without_outliers(data, control, [&](const Dataset& rows) {
      return fit_forest_member(rows, classes, options, index, control);
    });
  }
  detail::require_seed(options);
  detail::Monitor monitor(control);
  const detail::ForestFitter fit(detail::get_forest_kind(classes), data, classes, options);
  detail::require_between("index", index, 0, options.n_estimators - 1);
  Model member = fit.make_model({fit.fit_member(
      index, monitor, [&](double progress) { monitor.report_progress("training", progress); })});
  member.report.findings.member_index = std::int64_t{index};
  return member;
}

Model assemble_forest(const Dataset& data, const std::vector<Model>& members,
                      const ForestOptions& options, const Control& control) {
  if (data.exclude_outliers && !members.empty() && !members.front().is_classifier()) {
    return detail::fit_without_outliers(data, control, [&](const Dataset& rows) {
      return assemble_forest(rows, members, options, control);
    });
  }
  detail::require_seed(options);
  detail::require(!members.empty() && std::ssize(members) == options.n_estimators,
                  "members has {} models, but n_estimators is {}", members.size(),
                  options.n_estimators);
  detail::Monitor monitor(control);
  const std::vector<std::string>& classes = members.front().outputs.classes;
  const detail::ForestFitter fit(detail::get_forest_kind(classes), data, classes, options);
  std::vector<SoftTree> trees;
  for (const Model& member : members) {
    check_model(member);
    Model expected = fit.make_model(member.get_soft_ensemble().trees);
    expected.report.findings.outliers = member.report.findings.outliers;
    expected.report.findings.outlier_row_count = member.report.findings.outlier_row_count;
    expected.report.findings.member_index = static_cast<std::int64_t>(trees.size());
    detail::require(member.get_soft_trees().size() == 1 && member == expected,
                    "members[{0}] is not member {0} of a forest with this data and these options",
                    trees.size());
    trees.push_back(member.get_soft_trees().front());
  }
  return fit.assemble(std::move(trees), monitor);
}

}  // namespace difftree

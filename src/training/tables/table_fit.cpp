#include "training/tables/table_fit.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "difftree/features.hpp"
#include "models/level_indices.hpp"
#include "training/data/standardization.hpp"
#include "training/screening/outliers.hpp"
#include "training/tables/input_encoding.hpp"
#include "training/tables/input_types.hpp"
#include "training/tables/level_embedding.hpp"
#include "training/tables/missing_outputs.hpp"
#include "training/tables/table_domain.hpp"

namespace difftree::detail {
namespace {

// In a level with fewer rows, an unusual output may be the level's own effect.
constexpr std::size_t kMinScreenedLevelRowCount = 8;

void remove_outliers_of_rare_levels(const InputSchema& inputs, const Dataset& rows, MatrixView X,
                                    std::vector<Outlier>& outliers) {
  for (const CategoricalInput& input : inputs.categoricals) {
    const auto get_level = [&](std::size_t row) {
      return static_cast<std::size_t>(X(row, input.index));
    };
    std::vector<std::size_t> row_counts(input.levels.size());
    for (const std::size_t row : list_weighted_rows(X.rows(), rows.weights)) {
      ++row_counts[get_level(row)];
    }
    std::erase_if(outliers, [&](const Outlier& outlier) {
      return outlier.reason != "sentinel" &&
             row_counts[get_level(outlier.row)] < kMinScreenedLevelRowCount;
    });
  }
}

// Screens each group of outputs on the rows that have it.
std::vector<Outlier> find_table_outliers(const Dataset& data, const InputSchema& inputs,
                                         const MissingOutputs& outputs, const Control& control) {
  const InputEncoding encoding(inputs, data.X, compute_level_medians(inputs, data));
  std::vector<Outlier> outliers;
  for (std::size_t group = 0; group < outputs.group_count(); ++group) {
    const OutputGroup selected = outputs.select_group(group, encoding.apply(outputs.get_dataset()));
    const Dataset rows = selected.get_dataset();
    std::vector<Outlier> found = find_outliers(rows, control);
    std::erase_if(found, [&](const Outlier& outlier) {
      return encoding.is_level_column(outlier.column) ||
             std::ranges::find(outliers, outlier) != outliers.end();
    });
    remove_outliers_of_rare_levels(inputs, rows, data.X, found);
    outliers.insert(outliers.end(), found.begin(), found.end());
  }
  std::ranges::stable_sort(outliers, {}, &Outlier::row);
  return outliers;
}

// `data` has the missing outputs, and a weight of 0 for each outlier.
Model fit_screened_table(const Dataset& data, const Control& control, const NumericFitter& fit) {
  const InputSchema inputs = resolve_input_types(data);
  MissingOutputs outputs(data);
  Monitor monitor(control);
  const LevelEmbeddings embeddings = fit_level_embeddings(inputs, data, monitor);
  const InputEncoding encoding(inputs, data.X, embeddings.coordinates);

  outputs.impute(encoding.apply(outputs.get_dataset()),
                 [&](const Dataset& rows) { return fit(rows, FitPurpose::imputation); });
  const Dataset rows = encoding.apply(outputs.get_dataset());
  Model model = fit(rows, FitPurpose::result);
  outputs.correct_held_out_errors(rows, model);
  for (std::size_t k = 0; k < embeddings.error_factors.size() && model.report.held_out; ++k) {
    model.report.held_out->rmse[k] *= embeddings.error_factors[k];
    for (double& error : model.report.held_out->absolute_errors.row(k)) {
      error *= embeddings.error_factors[k];
    }
  }
  const bool has_domain = encoding.restore_inputs(model);
  complete_table_domain(model, data.X, list_weighted_rows(data.X.rows(), rows.weights),
                        outputs.failed_rows(), has_domain, monitor);
  model.report.findings.failed_row_count = std::ssize(outputs.failed_rows());
  return model;
}

}  // namespace

Model fit_table(const Dataset& data, const Control& control, const NumericFitter& fit) {
  Dataset screened = data;
  screened.exclude_outliers = false;
  std::vector<Outlier> outliers;
  {
    const MissingOutputs outputs(data);
    const InputSchema inputs = resolve_input_types(data);
    check_level_indices(inputs, data.X);
    if (!inputs.categoricals.empty() && !data.dydx.empty()) {
      throw_invalid_input("dydx requires numeric inputs, but the input {} is categorical",
                          quote_string(inputs.names[inputs.categoricals.front().index]));
    }
    if (data.exclude_outliers) outliers = find_table_outliers(data, inputs, outputs, control);
  }
  return fit_remaining_rows(screened, std::move(outliers), [&](const Dataset& rows) {
    return fit_screened_table(rows, control, fit);
  });
}

}  // namespace difftree::detail

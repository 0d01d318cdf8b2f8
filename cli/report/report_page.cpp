#include "report/report_page.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>

#include "difftree/domain.hpp"
#include "difftree/features.hpp"
#include "report/decision_section.hpp"
#include "report/html.hpp"
#include "report/model_sections.hpp"
#include "report/report_charts.hpp"
#include "report/summary.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

// An imported model has no training box, so the bounding box of `X` is used.
Bounds complete_bounds(const Model& model, MatrixView X, Bounds bounds) {
  if (model.inputs.box || !bounds.lo.empty()) return bounds;
  bounds.lo.assign(X.cols(), std::numeric_limits<double>::infinity());
  bounds.hi.assign(X.cols(), -std::numeric_limits<double>::infinity());
  for (std::size_t i = 0; i < X.rows(); ++i) {
    for (std::size_t j = 0; j < X.cols(); ++j) {
      bounds.lo[j] = std::min(bounds.lo[j], X(i, j));
      bounds.hi[j] = std::max(bounds.hi[j], X(i, j));
    }
  }
  return bounds;
}

std::string render_introduction(const Model& model, const Dataset& data,
                                const ReportOptions& options) {
  std::string text = format_string("The model is {}. It is checked here on the {} rows of {}",
                                   describe_model(model), data.X.rows(), options.data_name);
  if (model.inputs.box) {
    text += format_string(", {} of which lie outside the domain of its training data",
                          std::ranges::count(in_domain(model, data.X), 0));
    if (model.failure_log_odds) text += ", failed runs included";
  }
  return render_element("h1", "Report on " + options.model_name) + render_element("p", text + '.');
}

// The mean of each numeric input, and the most frequent level of each categorical one.
Vector compute_typical_inputs(const Model& model, MatrixView X) {
  const Matrix features = encode_features(model.inputs, X);
  Vector means(features.cols());
  for (std::size_t e = 0; e < features.size(); ++e) {
    means[e % means.size()] += features.data()[e] / features.rows();
  }
  return decode_features(model.inputs, means);
}

// Replaces by NaN the outputs of the rows that hold a cell that the fit excluded, and counts them.
// Another table does not match, since both the row index and the value must agree.
std::size_t mask_outliers(const Model& model, const Table& table, Matrix& y) {
  std::vector<std::string> names = model.inputs.names;
  names.insert(names.end(), model.outputs.names.begin(), model.outputs.names.end());
  std::set<std::size_t> rows;
  for (const Outlier& outlier : model.report.findings.outliers) {
    const auto row = static_cast<std::size_t>(outlier.row);
    const auto column =
        static_cast<std::size_t>(std::ranges::find(names, outlier.column) - names.begin());
    if (row < y.rows() && column < names.size() && table.values(row, column) == outlier.value) {
      std::ranges::fill(y.row(row), std::numeric_limits<double>::quiet_NaN());
      rows.insert(row);
    }
  }
  return rows.size();
}

// The 2-D slice and 1-D profile, each present if the box has enough free inputs.
struct CrossSections {
  std::optional<Slice> plane;
  std::optional<Profile> line;

  CrossSections(const Model& model, CutOptions options) {
    const std::size_t free_input_count = count_cut_inputs(model, options.bounds);
    if (free_input_count > 1 || options.inputs.size() > 1) {
      plane = slice(model, options);
      options.inputs = {static_cast<std::int64_t>(plane->inputs[0])};
    }
    if (free_input_count > 0 && !model.is_classifier()) line = profile(model, options);
  }

  std::string format_caption(const Model& model) const {
    std::string text;
    const auto append_location = [&](std::string_view subject, const Box& box) {
      const std::string location = describe_held_inputs(model, box);
      if (!location.empty()) text += format_string("{} drawn {}. ", subject, location);
    };
    if (plane) append_location("The maps are", plane->box);
    if (line) append_location("The curves are", line->box);
    if (plane && !plane->cells.empty()) {
      text += model.is_crisp() ? "Thin lines bound the model's pieces. "
                               : "Thin lines mark where a gate's probability is 0.5. ";
    }
    return text;
  }
};

std::string render_classifier_sections(const Model& model, const Dataset& data,
                                       const CrossSections& cross_sections, int threads) {
  constexpr std::size_t kMaxMapCount = 30;
  std::vector<Chart> charts{
      make_calibration_chart(model, calibration(model, data.X, data.y, threads), 0)};
  for (std::size_t k = 0;
       cross_sections.plane && k < std::min(kMaxMapCount, model.outputs.classes.size()); ++k) {
    charts.push_back(make_slice_chart(model, *cross_sections.plane, k));
  }
  return render_element("h2", model.outputs.names[0]) +
         render_element("p", cross_sections.format_caption(model)) + render_charts(charts);
}

std::string render_output_sections(const Model& model, const Dataset& data, const Parity& accuracy,
                                   const CrossSections& cross_sections, int threads) {
  const bool has_intervals = model.report.held_out || !model.get_soft_trees().empty();
  const Calibration coverage =
      has_intervals ? calibration(model, data.X, data.y, threads) : Calibration{};
  std::string html = render_element("h2", "Output by output");
  html += render_element(
      "p", cross_sections.format_caption(model) +
               (coverage.claimed.empty()
                    ? "The model has no prediction intervals to check."
                    : "Calibration below the diagonal means that the intervals are too narrow."));
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    std::vector<Chart> charts{make_parity_chart(model, accuracy, data.y, k),
                              make_residual_chart(model, accuracy, k)};
    if (!coverage.claimed.empty()) charts.push_back(make_calibration_chart(model, coverage, k));
    if (cross_sections.plane) charts.push_back(make_slice_chart(model, *cross_sections.plane, k));
    if (cross_sections.line) {
      charts.push_back(make_value_chart(model, *cross_sections.line, k));
      charts.push_back(make_slope_chart(model, *cross_sections.line, k));
    }
    html += render_element("h3", model.outputs.names[k]) + render_charts(charts);
  }
  return html;
}

std::string render_regressor_sections(const Model& model, const Table& table,
                                      const CrossSections& cross_sections,
                                      const ReportOptions& options) {
  const int threads = options.control.threads;
  Dataset screened = table.dataset();
  Matrix y = screened.y.copy();
  const std::size_t excluded_row_count = mask_outliers(model, table, y);
  screened.y = y;
  const Parity accuracy = parity(model, screened.X, y, threads);
  std::string html = render_ranking_section(model, options);
  html += render_accuracy_section(model, accuracy, excluded_row_count);
  html += render_failure_section(model, table.dataset(), options);
  html += render_constraint_section(model);
  html += render_certificate_section(model, options);
  return html + render_output_sections(model, screened, accuracy, cross_sections, threads);
}

}  // namespace

std::string render_report_page(const Model& model, const Table& table, ReportOptions options) {
  const Dataset data = table.dataset();
  options.cut.bounds = complete_bounds(model, data.X, options.cut.bounds);
  options.decision.problem.bounds = options.cut.bounds;
  const DecisionSection decision = render_decision_section(model, table, options);
  options.cut.point = decision.x.empty() ? compute_typical_inputs(model, data.X) : decision.x;
  const CrossSections cross_sections(model, options.cut);
  return render_document(
      "difftree report on " + options.model_name,
      render_introduction(model, data, options) + decision.html +
          (model.is_classifier()
               ? render_classifier_sections(model, data, cross_sections, options.control.threads)
               : render_regressor_sections(model, table, cross_sections, options)));
}

}  // namespace difftree::cli

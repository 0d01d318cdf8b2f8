#pragma once

// The sections of the report that describe a regressor as a whole.

#include <string>

#include "report/report_page.hpp"

namespace difftree::cli {

/// The inputs by their total Sobol index, for each output.
std::string render_ranking_section(const Model& model, const ReportOptions& options);

/// `excluded_row_count` is the number of outliers that `parity` does not include.
std::string render_accuracy_section(const Model& model, const Parity& parity,
                                    std::size_t excluded_row_count);

/// Empty if the model has no failure model.
std::string render_failure_section(const Model& model, const Dataset& data,
                                   const ReportOptions& options);

/// Empty if the fit had no constraints.
std::string render_constraint_section(const Model& model);

std::string render_certificate_section(const Model& model, const ReportOptions& options);

}  // namespace difftree::cli

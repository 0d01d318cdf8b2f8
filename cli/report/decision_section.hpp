#pragma once

#include <string>

#include "report/report_page.hpp"

namespace difftree::cli {

struct DecisionSection {
  std::string html;  ///< Empty if the report has no objective.
  Vector x;          ///< The optimum's inputs; empty if there is no single optimum.
};

/// Solves the report's problem, and renders the optimum with its intervals and nearest runs, or the
/// Pareto front.
DecisionSection render_decision_section(const Model& model, const Table& table,
                                        const ReportOptions& options);

}  // namespace difftree::cli

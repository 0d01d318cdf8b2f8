#pragma once

#include <optional>
#include <string>

#include "difftree/control.hpp"
#include "difftree/diagnostics.hpp"
#include "difftree/pareto.hpp"
#include "difftree/table.hpp"

namespace difftree::cli {

struct ReportOptions {
  std::string model_name;
  std::string data_name;
  CutOptions cut;  ///< Its bounds also apply to the certificate and the ranking of inputs.
  /// With one objective the page leads with the optimum, and with several with the Pareto front.
  ParetoOptions decision;
  double time_limit = 0.0;  ///< Seconds, for the certificate.
  Control control;
};

/// Renders self-contained HTML without scripts. `table` has the model's columns in its order.
std::string render_report_page(const Model& model, const Table& table, ReportOptions options);

}  // namespace difftree::cli

#include "difftree/study.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/sobolev_study/blocks.hpp"
#include "base/text.hpp"
#include "difftree/fit_network.hpp"

namespace difftree {
namespace {

using namespace detail;

// With a narrower range, the knots and perturbations would be lost in the round-off of a column.
constexpr double kMinRelativeRange = 1e-11;

void select_complete_rows(const StudyData& input_data, Study& study) {
  const std::size_t n = input_data.x.size();
  require(input_data.y.size() == n, "y has {} values, but x has {}", input_data.y.size(), n);
  require(input_data.dates.empty() || input_data.dates.size() == n,
          "dates has {} values, but x has {}", input_data.dates.size(), n);
  require(input_data.lines.empty() || input_data.lines.size() == n,
          "lines has {} values, but x has {}", input_data.lines.size(), n);
  StudyData& complete_data = study.data = {
      .x_name = input_data.x_name, .y_name = input_data.y_name, .notes = input_data.notes};
  for (std::size_t i = 0; i < n; ++i) {
    require(!std::isinf(input_data.x[i]) && !std::isinf(input_data.y[i]),
            "{} is infinite at row {}", std::isinf(input_data.x[i]) ? "x" : "y", i);
    if (std::isnan(input_data.x[i]) || std::isnan(input_data.y[i])) {
      study.skipped_rows.push_back(input_data.lines.empty() ? static_cast<std::int64_t>(i)
                                                            : input_data.lines[i]);
      continue;
    }
    complete_data.x.push_back(input_data.x[i]);
    complete_data.y.push_back(input_data.y[i]);
    if (!input_data.dates.empty()) complete_data.dates.push_back(input_data.dates[i]);
    if (!input_data.lines.empty()) complete_data.lines.push_back(input_data.lines[i]);
  }
  require(complete_data.x.size() >= 2,
          "the study needs at least 2 rows with both {} and {}; {} of {} have both",
          quote_string(input_data.x_name), quote_string(input_data.y_name), complete_data.x.size(),
          n);
}

void require_variation(const std::string& name, const Vector& values) {
  const auto [lo, hi] = std::ranges::minmax(values);
  require(hi - lo > kMinRelativeRange * std::max(-lo, hi),
          "column {} must vary for the study, but it runs from {} to {}", quote_string(name), lo,
          hi);
}

// Formats ascending numbers as "3, 7-9, 12".
std::string format_ranges(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += format_string("{}{}", first > 0 ? ", " : "", numbers[first]);
    if (last > first) text += format_string("-{}", numbers[last]);
  }
  return text;
}

Model train_network(const StudyData& data, std::uint64_t seed, const Control& control) {
  return fit_relu_network(make_dataset(data),
                          {.hidden = {8, 8, 8},
                           .skip = false,
                           .solver = NetworkSolver::gradient_descent,
                           .validation_fraction = 0.0,
                           .random_state = seed},
                          control);
}

StudyBlock run_forecast_block(const Study& study, const NetworkAnalysis& network) {
  const StudyData& data = study.data;
  StudyBlock block{"forecast", format_string("a ReLU network (1-8-8-8-1) forecasts {} from {}",
                                             quote_string(data.y_name), quote_string(data.x_name))};
  std::string rows = format_string("{} rows", data.x.size());
  if (!data.dates.empty()) {
    rows += format_string(", from {} to {}", quote_string(data.dates.front()),
                          quote_string(data.dates.back()));
  }
  add_observation(block, rows);
  if (const std::size_t skipped = study.skipped_rows.size(); skipped > 0) {
    add_observation(block,
                    format_string("left out for a missing value: {} row{}, at {}{} {}", skipped,
                                  skipped > 1 ? "s" : "", data.lines.empty() ? "position" : "line",
                                  skipped > 1 ? "s" : "", format_ranges(study.skipped_rows)));
  }
  const auto [minimum, maximum] = std::ranges::minmax(network.derivative.slopes.values());
  const std::size_t kinks = network.derivative.breakpoints().size();
  add_observation(
      block, kinks == 0 ? format_string("the map is linear, with slope {:.4g}", minimum)
                        : format_string("the map is not linear: it has {} kink{}, and slopes from "
                                        "{:.4g} to {:.4g}",
                                        kinks, kinks > 1 ? "s" : "", minimum, maximum));
  const double error = compute_mean_squared_error(study.network, data);
  const double rate = study.network.report.findings.learning_rate.value();
  add_observation(block,
                  format_string("gradient descent at rate {:g} left a mean squared error of {:.6g}",
                                rate, error));
  block.figures = {{"interval", Vector{network.range.lo, network.range.hi}},
                   {"kinks", static_cast<std::int64_t>(kinks)},
                   {"slope_range", Vector{minimum, maximum}},
                   {"learning_rate", rate},
                   {"mse", error}};
  return block;
}

}  // namespace

Study run_study(const StudyData& data, const StudyOptions& options, const Control& control) {
  Study study;
  select_complete_rows(data, study);
  require_variation(data.x_name, study.data.x);
  require_variation(data.y_name, study.data.y);
  study.network = train_network(study.data, options.seed, control);
  const StudyRange range(study.data.x);
  const NetworkAnalysis network(study.network, range, control);
  study.lipschitz = network.compute_max_slope();
  study.network_curve = network.compute_curve();
  Random random(options.seed, 0x50b0);
  study.blocks = {run_forecast_block(study, network),
                  run_weak_derivative_block(network),
                  run_lipschitz_block(network, random),
                  run_local_linear_block(network, random),
                  run_spectral_block(network),
                  run_jump_block(study, range, control),
                  run_smoother_block(study, range, control),
                  run_transition_block(),
                  run_graph_block()};
  return study;
}

}  // namespace difftree

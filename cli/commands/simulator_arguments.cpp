#include "commands/simulator_arguments.hpp"

#include <charconv>
#include <cmath>
#include <filesystem>

#include "difftree/atomic_file.hpp"
#include "difftree/table.hpp"
#include "report/runs_page.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

std::optional<double> parse_input_limit(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('+')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  double value = 0.0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A label that is written as an integer stays one in JSON.
Label parse_level_label(const std::string& text) {
  std::int64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return std::to_string(value) == text ? Label(value) : Label(text);
}

SimulatorInput parse_simulator_input(const std::string& text) {
  const auto require_syntax = [&](bool condition) {
    require(condition,
            "--input {}: expected NAME=LO:HI, NAME=LO..HI or NAME=LO..HI:STEP for integers, or "
            "NAME=LABEL,LABEL",
            quote_string(text));
  };
  const std::size_t equals = text.find('=');
  require_syntax(equals != std::string::npos && equals + 1 < text.size());
  SimulatorInput input{text.substr(0, equals)};
  const std::string values = text.substr(equals + 1);
  const std::size_t dots = values.find(".."), colon = values.find(':');
  if (values.find_first_of(",\"") != std::string::npos ||
      (dots == std::string::npos && colon == std::string::npos && !parse_input_limit(values))) {
    require_syntax(values.find(',') != std::string::npos ||
                   values.find_first_not_of("0123456789.-") != std::string::npos);
    const bool is_numeric_range =
        std::min(dots, colon) != std::string::npos &&
        values.find_first_not_of("0123456789+-.,:eE ") == std::string::npos;
    require(!is_numeric_range,
            "--input {}: write a range with decimal points, such as 0.5:1.5, or double-quote each "
            "label",
            quote_string(text));
    for (const std::string& label : parse_csv_row(values))
      input.levels.push_back(parse_level_label(label));
    return input;
  }
  const bool is_integer = dots < colon;
  const std::size_t lo_end = std::min(dots, colon);
  const std::optional<double> lo = parse_input_limit(values.substr(0, lo_end));
  std::optional<double> hi = lo, step = is_integer ? 1.0 : 0.0;
  if (is_integer) {
    hi = parse_input_limit(values.substr(0, colon).substr(dots + 2));
    if (colon != std::string::npos) step = parse_input_limit(values.substr(colon + 1));
    require_syntax(step && *step >= 1 && *step <= 1e12 && *step == std::round(*step));
  } else if (colon != std::string::npos) {
    hi = parse_input_limit(values.substr(colon + 1));
  }
  require_syntax(lo && hi);
  return {input.name, *lo, *hi, static_cast<std::int64_t>(*step)};
}

}  // namespace

std::vector<Argument> SimulatorArguments::list_arguments() {
  return {
      {"--input", &inputs, "NAME=VALUES",
       "An input: T=310:390 is real, stages=1..3 integer, and fluid=R134a,R290 categorical. Repeat "
       "it for each input",
       true},
      {"--maximize,--maximise", &maximize, "EXPRESSION",
       "An output, or an expression such as 'heat / power'. With no objective, the runs are those "
       "that improve a surrogate most"},
      {"--minimize,--minimise", &minimize, "EXPRESSION",
       "The same, to be made as small as possible"},
      {"--subject-to", &constraints, "CONSTRAINT",
       "A comparison of inputs and outputs, such as 'a + b == 1'. May be repeated"},
      {"--seed", &seed, "N", "Selects the random choices; 0 by default"},
      {"--report", &report_path, "FILE",
       "Also write an HTML page with the convergence chart and the best run"},
  };
}

SimulatorProblem SimulatorArguments::parse_problem() const {
  require(maximize.empty() || minimize.empty(), "give --maximize or --minimize, not both");
  SimulatorProblem problem{.constraints = constraints};
  for (const std::string& text : inputs) problem.inputs.push_back(parse_simulator_input(text));
  if (!maximize.empty()) problem.maximize = maximize;
  if (!minimize.empty()) problem.minimize = minimize;
  return problem;
}

std::uint64_t SimulatorArguments::get_seed() const {
  require(seed.value_or(0) >= 0, "--seed must be >= 0, got {}", seed.value_or(0));
  return static_cast<std::uint64_t>(seed.value_or(0));
}

void SimulatorArguments::check_report_path(const std::string& runs_path) const {
  if (report_path.empty()) return;
  require(!maximize.empty() || !minimize.empty(), "--report requires --maximize or --minimize");
  namespace fs = std::filesystem;
  require(runs_path.empty() || fs::weakly_canonical(fs::absolute(report_path)) !=
                                   fs::weakly_canonical(fs::absolute(runs_path)),
          "--report would overwrite the table of runs {}", quote_string(runs_path));
  const AtomicFile uncommitted(report_path);  // Fails now, not after the runs.
}

void SimulatorArguments::write_report(const SimulatorProblem& problem, const RunTable& runs) const {
  if (!report_path.empty()) write_file_atomically(report_path, render_runs_page(problem, runs));
}

}  // namespace difftree::cli

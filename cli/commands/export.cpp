#include "difftree/export.hpp"

#include <cctype>
#include <filesystem>
#include <memory>
#include <system_error>

#include "arguments.hpp"
#include "command.hpp"
#include "commands/problem_arguments.hpp"
#include "console.hpp"
#include "difftree/atomic_file.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct ExportArguments {
  std::string model;
  std::string output;
  std::string format;
  ProblemArguments problem;
  std::optional<std::int64_t> segments;
  std::optional<double> margin;
  bool objsense = false;
  std::string name;
  int threads = 0;
};

std::string resolve_format(const ExportArguments& arguments) {
  if (!arguments.format.empty()) return arguments.format;
  std::string extension = std::filesystem::path(arguments.output).extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (extension == ".hpp") return "h";
  require(extension == ".lp" || extension == ".mps" || extension == ".h" || extension == ".json" ||
              extension == ".onnx",
          "--output {} must end in .lp, .mps, .h, .onnx or .json, or else give --format",
          quote_string(arguments.output));
  return extension.substr(1);
}

// Rejects an option that `format` would ignore.
void check_options_apply(const ExportArguments& arguments, const OptimizeOptions& problem,
                         std::string_view format) {
  const auto reject_if = [&](bool is_set, std::string_view option) {
    require(!is_set, "{} does not apply to a .{} file", option, format);
  };
  reject_if(arguments.objsense && format != "mps", "--objsense");
  reject_if(!arguments.name.empty() && format != "h", "--name");
  if (format == "lp" || format == "mps") return;
  reject_if(problem.maximize || problem.minimize, "an objective");
  reject_if(!problem.constraints.empty(), "--subject-to");
  reject_if(problem.confidence.has_value(), "--confidence");
  reject_if(!problem.integer.empty(), "--integer");
  reject_if(problem.domain == Domain::data, "--domain data");
  reject_if(arguments.segments.has_value(), "--segments");
  reject_if(arguments.margin.has_value(), "--margin");
  reject_if(!problem.bounds.empty() && format != "json", "--bound");
}

std::string write_program(const Model& model, const ExportArguments& arguments,
                          const OptimizeOptions& problem, std::string_view format) {
  const ProgramOptions options{problem, arguments.segments, arguments.margin, arguments.objsense};
  Program program = format == "lp"
                        ? to_lp(model, options, make_terminal_control(arguments.threads))
                        : to_mps(model, options, make_terminal_control(arguments.threads));
  for (const std::string& warning : program.warnings) print_warning(warning);
  if (program.domain_binary_count > 0) {
    print_message(format_string("The program has {} binaries, of which {} state the data domain.",
                                program.binary_count, program.domain_binary_count));
  }
  return std::move(program.text);
}

std::string write_spec(const Model& model, const Bounds& bounds, int threads) {
  LeafOptions options;
  options.bounds = bounds;
  Spec spec = to_spec(model, options, make_terminal_control(threads));
  for (const std::string& warning : spec.warnings) print_warning(warning);
  return std::move(spec.text) + "\n";
}

ExitCode run_export(const ExportArguments& arguments) {
  const std::string format = resolve_format(arguments);
  std::error_code ignored_error;
  require(!std::filesystem::equivalent(arguments.model, arguments.output, ignored_error),
          "--output is the model file itself, which the export would replace");
  const Model model = load_model(arguments.model);
  const OptimizeOptions problem = arguments.problem.options(model);
  check_options_apply(arguments, problem, format);
  std::string text;
  if (format == "h") {
    text = to_c(model, arguments.name.empty() ? c_name_for(arguments.output) : arguments.name);
  } else if (format == "onnx") {
    text = to_onnx(model);
  } else if (format == "json") {
    text = write_spec(model, problem.bounds, arguments.threads);
  } else {
    text = write_program(model, arguments, problem, format);
  }
  if (arguments.output == "-") {
    print_result(text);
  } else {
    write_file_atomically(arguments.output, text);
  }
  return ExitCode::success;
}

Command make_export_command() {
  const auto values = std::make_shared<ExportArguments>();
  std::vector<Argument> arguments{
      make_model_argument(values->model),
      {"-o,--output", &values->output, "FILE",
       "A .lp or .mps program, a .h C header, .onnx, or a .json spec; - for standard output", true},
      {"--format",
       &values->format,
       "FORMAT",
       "In place of the file's extension",
       false,
       {"lp", "mps", "h", "onnx", "json"}}};
  for (Argument& argument : values->problem.arguments()) arguments.push_back(std::move(argument));
  arguments.insert(
      arguments.end(),
      {{"--segments", &values->segments, "K", "For a C1 model: linear segments per band"},
       {"--margin", &values->margin, "FRACTION",
        "Gap at every split, as a fraction of the box; by default only jumps have one"},
       {"--objsense", &values->objsense, "",
        "Mark a maximum in MPS with OBJSENSE, which CBC ignores and GLPK rejects"},
       {"--name", &values->name, "NAME", "The prefix of the C functions; by default the file's"},
       make_threads_argument(values->threads)});
  return {"export", "Write a model as an LP or MPS program, a C header, ONNX or a jax-ldt spec",
          "difftree export model.json -o model.lp --maximize H2 --subject-to 'N2 <= 0.34'",
          std::move(arguments), [values] { return run_export(*values); }};
}

const Registration kExport(make_export_command);

}  // namespace
}  // namespace difftree::cli

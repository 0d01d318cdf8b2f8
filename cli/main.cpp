#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <exception>
#include <new>

#include "command.hpp"
#include "console.hpp"
#include "difftree/errors.hpp"

namespace difftree::cli {
namespace {

std::vector<Command (*)()>& get_command_factories() {
  static std::vector<Command (*)()> factories;
  return factories;
}

std::vector<Command> create_commands() {
  static constexpr auto kOrder = std::to_array<std::string_view>(
      {"fit", "predict", "optimize", "pareto", "suggest", "run", "certify", "verify", "import",
       "export", "report", "sobolev"});
  std::vector<Command> commands;
  for (const auto make : get_command_factories()) commands.push_back(make());
  std::ranges::sort(commands, {},
                    [](const Command& command) { return std::ranges::find(kOrder, command.name); });
  return commands;
}

void add_argument(CLI::App& app, const Argument& argument) {
  CLI::Option* option = std::visit(
      [&]<class T>(T* value) {
        if constexpr (std::is_same_v<T, bool>) {
          return app.add_flag(argument.names, *value, argument.help);
        } else {
          auto* added = app.add_option(argument.names, *value, argument.help);
          if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
            added->capture_default_str();
          }
          return added->type_name(argument.placeholder)->allow_extra_args(false);
        }
      },
      argument.value);
  option->required(argument.required);
  if (!argument.choices.empty()) option->check(CLI::IsMember(argument.choices));
}

ExitCode run_command_line(int argc, char** argv) {
  CLI::App app("Surrogate models that you can optimise over and trust.", "difftree");
  app.set_version_flag("--version", "difftree " + version());
  app.footer("Exit codes: 0 done, 1 failure, 2 bad input, 3 infeasible, 4 time limit.");
  app.get_formatter()->enable_footer_formatting(false);
  app.require_subcommand(0, 1);
  const std::vector<Command> commands = create_commands();
  for (const Command& command : commands) {
    CLI::App* subcommand = app.add_subcommand(command.name, command.summary);
    subcommand->footer("Example:\n  " + command.example);
    // Declaring the options of every command would take a third of the start-up time.
    subcommand->preparse_callback([subcommand, &command](std::size_t) {
      for (const Argument& argument : command.arguments) add_argument(*subcommand, argument);
    });
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitCode::success : ExitCode::bad_input;
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    const ExitCode code = command.run();
    flush_results();
    return code;
  }
  print_message(app.help());
  return ExitCode::bad_input;
}

int report_failure(ExitCode code, const char* message) {
  print_message(std::string("difftree: error: ") + message);
  return static_cast<int>(code);
}

}  // namespace

Registration::Registration(Command (*make)()) { get_command_factories().push_back(make); }

}  // namespace difftree::cli

int main(int argc, char** argv) {
  using namespace difftree::cli;
  try {
    return static_cast<int>(run_command_line(argc, argv));
  } catch (const difftree::InvalidInput& error) {
    return report_failure(ExitCode::bad_input, error.what());
  } catch (const difftree::FileError& error) {
    return report_failure(ExitCode::bad_input, error.what());
  } catch (const std::bad_alloc&) {
    return report_failure(ExitCode::failure, "out of memory");
  } catch (const std::exception& error) {
    return report_failure(ExitCode::failure, error.what());
  }
}

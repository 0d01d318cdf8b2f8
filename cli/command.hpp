#pragma once

// The description of a subcommand. Only main.cpp includes CLI11, which is slow to compile.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace difftree::cli {

enum class ExitCode { success = 0, failure = 1, bad_input = 2, infeasible = 3, time_limit = 4 };

struct Argument {
  /// "-o,--output" for an option, or a bare word for a positional argument.
  std::string names;
  /// Stores the default and receives the parsed value. A bool is a flag; a vector may be repeated.
  std::variant<bool*, int*, double*, std::string*, std::optional<std::int64_t>*,
               std::optional<double>*, std::vector<std::string>*>
      value;
  std::string placeholder;  ///< Such as "FILE".
  std::string help;
  bool required = false;
  std::vector<std::string> choices;  ///< If any, a string must be one of these.
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Argument> arguments;
  /// Owns, through a shared_ptr, the values that `arguments` point to.
  std::function<ExitCode()> run;
};

/// A file in commands/ adds its command with `const Registration kName(make_command);`.
struct Registration {
  explicit Registration(Command (*make)());
};

}  // namespace difftree::cli

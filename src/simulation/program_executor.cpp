#include <sys/wait.h>

#include <algorithm>
#include <limits>
#include <list>
#include <utility>

#include "base/checks.hpp"
#include "base/monitor.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"
#include "difftree/simulator.hpp"
#include "io/json.hpp"
#include "simulation/child_process.hpp"

namespace difftree {
namespace detail {
namespace {

// Python's json module and printf write non-finite numbers as words, which JSON does not have.
std::string replace_non_finite_words(std::string_view text) {
  const std::string lower = to_lower_case(text);
  std::string result;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    for (const std::string_view word : {"-infinity", "infinity", "-inf", "inf", "-nan", "nan"}) {
      if (is_in_string || !std::string_view(lower).substr(i).starts_with(word)) continue;
      result += "null";
      i += word.size();
    }
    if (i == text.size()) break;
    result += text[i];
    if (text[i] == '"') is_in_string = !is_in_string;
    if (text[i] == '\\' && i + 1 < text.size()) result += text[++i];
  }
  return result;
}

// Bytes that are not UTF-8 are replaced, so that the table of runs stays readable.
std::string get_last_output_line(std::string_view text) {
  text = trim_whitespace(text);
  const std::string line(text.substr(text.rfind('\n') + 1));
  return Json::parse(Json(line).dump(-1, ' ', false, Json::error_handler_t::replace))
      .get<std::string>();
}

// The JSON object or null with which `text` starts; empty if there is none.
std::optional<RunResult> parse_leading_object(std::string_view text) {
  for (const std::string_view candidate :
       {text, text.substr(0, text.rfind('}') + 1), text.substr(0, text.find('\n')),
        text.substr(0, text.find("\n}") + 2)}) {
    const OrderedJson json =
        OrderedJson::parse(replace_non_finite_words(candidate), nullptr, false);
    if (json.is_null()) return RunResult();
    if (!json.is_object()) continue;
    RunResult result;
    for (const auto& [name, value] : json.items()) {
      if (value.is_number()) result.outputs.emplace_back(name, value.get<double>());
      if (value.is_boolean()) result.outputs.emplace_back(name, value.get<bool>() ? 1.0 : 0.0);
      if (value.is_null())
        result.outputs.emplace_back(name, std::numeric_limits<double>::quiet_NaN());
    }
    if (result.outputs.empty() && !json.empty())
      result.error = "the JSON object has no number: " + get_last_output_line(candidate);
    return result;
  }
  return std::nullopt;
}

// Among log lines, the outputs are the last object that starts a line and is not only text.
RunResult parse_program_output(std::string_view output) {
  const std::string_view text = trim_whitespace(output);
  if (text.empty()) return {.error = "the standard output is empty"};
  if (const OrderedJson json = OrderedJson::parse(replace_non_finite_words(text), nullptr, false);
      json.is_object()) {
    return parse_leading_object(text).value_or(RunResult());
  }
  std::optional<RunResult> last_error;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t start = rest.rfind("\n{") + 1;
    std::optional<RunResult> result = parse_leading_object(rest.substr(start));
    if (result && result->error.empty()) return std::move(*result);
    if (!last_error) last_error = std::move(result);
    rest = rest.substr(0, start);
  }
  return last_error.value_or(RunResult{.error = "the standard output is not a JSON object: " +
                                                get_last_output_line(text)});
}

RunResult interpret_program_exit(const ChildProcess& process, int status) {
  if (status == 0) return parse_program_output(process.standard_output());
  const std::string cause = WIFSIGNALED(status)
                                ? format_string("terminated by signal {}", WTERMSIG(status))
                                : format_string("exit status {}", WEXITSTATUS(status));
  std::string message = get_last_output_line(process.standard_error());
  if (message.empty()) message = get_last_output_line(process.standard_output());
  return {.error = message.empty() ? cause : cause + ": " + message};
}

class ProgramExecutor final : public RunExecutor {
 public:
  ProgramExecutor(InputSchema inputs, std::vector<std::string> command,
                  std::optional<double> timeout)
      : inputs_(std::move(inputs)), command_(std::move(command)), timeout_(timeout) {
    require(!command_.empty(), "the command to run is empty");
    if (timeout_) require_positive("timeout", *timeout_);
  }

  void start_run(std::size_t id, const Vector& x) override {
    std::vector<std::string> arguments;
    for (const std::string& pattern : command_) arguments.push_back(substitute_inputs(pattern, x));
    runs_.emplace_back(id, std::move(arguments), timeout_);
  }

  std::optional<FinishedRun> wait_for_run(std::chrono::milliseconds timeout) override {
    if (std::optional<FinishedRun> finished = collect_run()) return finished;
    std::vector<pollfd> requests;
    for (const ProgramRun& run : runs_) {
      // A program that has closed both streams is about to exit.
      if (!run.process.append_poll_requests(requests))
        timeout = std::min(timeout, std::chrono::milliseconds(1));
    }
    ::poll(requests.data(), requests.size(), static_cast<int>(timeout.count()));
    return collect_run();
  }

 private:
  struct ProgramRun {
    ProgramRun(std::size_t run_id, std::vector<std::string> arguments,
               std::optional<double> timeout)
        : id(run_id), process(std::move(arguments)), deadline(timeout) {}

    std::size_t id;
    ChildProcess process;
    Deadline deadline;
  };

  // One pass, so that braces in a label are not substituted again. Other braces stay as they are.
  std::string substitute_inputs(std::string_view pattern, const Vector& x) const {
    std::string argument;
    while (!pattern.empty()) {
      const auto name = std::ranges::find_if(inputs_.names, [&](const std::string& candidate) {
        return pattern[0] == '{' && pattern.starts_with('{' + candidate + '}');
      });
      const auto j = static_cast<std::size_t>(name - inputs_.names.begin());
      argument += j < x.size() ? format_input_value(inputs_, j, x[j]) : std::string(1, pattern[0]);
      pattern.remove_prefix(j < x.size() ? name->size() + 2 : 1);
    }
    return argument;
  }

  std::optional<FinishedRun> collect_run() {
    for (auto run = runs_.begin(); run != runs_.end(); ++run) {
      const std::optional<int> status = run->process.poll_exit_status();
      if (!status && !run->deadline.is_exceeded()) continue;
      FinishedRun finished{
          run->id, status ? interpret_program_exit(run->process, *status)
                          : RunResult{.error = format_string("timeout after {} s", *timeout_)}};
      runs_.erase(run);
      return finished;
    }
    return std::nullopt;
  }

  InputSchema inputs_;
  std::vector<std::string> command_;
  std::optional<double> timeout_;
  std::list<ProgramRun> runs_;
};

}  // namespace
}  // namespace detail

std::unique_ptr<RunExecutor> make_program_executor(const std::vector<SimulatorInput>& inputs,
                                                   std::vector<std::string> command,
                                                   std::optional<double> timeout) {
  for (const SimulatorInput& input : inputs) {
    const std::string placeholder = '{' + input.name + '}';
    const bool is_passed = std::ranges::any_of(command, [&](const std::string& argument) {
      return argument.find(placeholder) != std::string::npos;
    });
    const bool is_fixed = input.levels.empty() ? input.lo == input.hi : input.levels.size() == 1;
    detail::require(is_passed || is_fixed,
                    "the command does not contain {}, so the program cannot receive that input",
                    quote_string(placeholder));
  }
  return std::make_unique<detail::ProgramExecutor>(make_input_schema(inputs), std::move(command),
                                                   timeout);
}

}  // namespace difftree

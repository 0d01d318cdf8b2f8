#include "difftree/verify.hpp"

#include <memory>

#include "arguments.hpp"
#include "console.hpp"
#include "json_labels.hpp"

namespace difftree::cli {
namespace {

struct VerifyArguments {
  std::string model;
  std::vector<std::string> constraints;
  std::vector<std::string> bounds;
  double time_limit = 60.0;
  bool json = false;
  int threads = 0;
};

OrderedJson encode_verification(const Model& model, const Verification& verification) {
  const auto encode_point = [&](VectorView x) {
    OrderedJson point;
    for (std::size_t j = 0; j < x.size(); ++j) {
      point[model.inputs.names[j]] = encode_json_input(model.inputs, j, x[j]);
    }
    return point;
  };
  OrderedJson result;
  result["status"] = std::string(status_name(verification.status));
  result["constraint"] =
      verification.constraint.empty() ? OrderedJson() : OrderedJson(verification.constraint);
  result["counterexample"] = encode_point(verification.counterexample);
  result["points"] = OrderedJson::array();
  for (std::size_t i = 0; i < verification.points.rows(); ++i) {
    result["points"].push_back(encode_point(verification.points.row(i)));
  }
  result["violation"] = encode_json_number(verification.violation);
  return result;
}

ExitCode run_verify(const VerifyArguments& arguments) {
  const Model model = load_model(arguments.model);
  const Verification verification =
      verify_constraints(model, arguments.constraints,
                         {parse_bounds(arguments.bounds, model), arguments.time_limit,
                          make_terminal_control(arguments.threads)});
  print_result(arguments.json ? dump_json(encode_verification(model, verification)) + "\n"
                              : describe(model, verification));
  if (verification.status == VerifyStatus::holds) return ExitCode::success;
  return verification.status == VerifyStatus::violated ? ExitCode::infeasible
                                                       : ExitCode::time_limit;
}

Command make_verify_command() {
  const auto arguments = std::make_shared<VerifyArguments>();
  return {"verify",
          "Prove that a model obeys constraints, or find where it does not",
          "difftree verify model.json --require 'B >= 0' --require 'dB/dfeed >= 0'",
          {make_model_argument(arguments->model),
           {"--require", &arguments->constraints, "CONSTRAINT",
            "A bound, slope or curvature; by default those of the fit"},
           make_bound_argument(arguments->bounds),
           {"--time-limit", &arguments->time_limit, "SECONDS", "When to give up undecided"},
           make_json_argument(arguments->json),
           make_threads_argument(arguments->threads)},
          [arguments] { return run_verify(*arguments); }};
}

const Registration kVerify(make_verify_command);

}  // namespace
}  // namespace difftree::cli

#include "difftree/certify.hpp"

#include <cmath>
#include <memory>

#include "arguments.hpp"
#include "console.hpp"
#include "json_labels.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct CertifyArguments {
  std::string model;
  std::vector<std::string> bounds;
  std::string norm = "2";
  double time_limit = 60.0;
  double input_error = 1.0;
  bool json = false;
  int threads = 0;
};

OrderedJson encode_by_name(const std::vector<std::string>& names, VectorView values) {
  OrderedJson object = OrderedJson::object();
  for (std::size_t i = 0; i < names.size(); ++i) object[names[i]] = encode_json_number(values[i]);
  return object;
}

OrderedJson encode_point(const InputSchema& inputs, VectorView x) {
  OrderedJson object = OrderedJson::object();
  for (std::size_t j = 0; j < x.size(); ++j)
    object[inputs.names[j]] = encode_json_input(inputs, j, x[j]);
  return object;
}

OrderedJson encode_certificate(const Model& model, const Certificate& certificate,
                               const std::string& statement) {
  OrderedJson jump_at = OrderedJson::object();
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    if (!(certificate.max_jump[k] > 0)) continue;
    jump_at[model.outputs.names[k]] = encode_point(model.inputs, certificate.jump_at.row(k));
  }
  OrderedJson result;
  result["norm"] = std::string(norm_name(certificate.norm));
  result["lipschitz_lower"] = encode_json_number(certificate.lipschitz_lower);
  result["lipschitz_upper"] = encode_json_number(certificate.lipschitz_upper);
  result["exact"] = certificate.exact;
  result["timed_out"] = certificate.timed_out;
  result["witness"] = encode_point(model.inputs, certificate.witness);
  result["max_jump"] = encode_by_name(model.outputs.names, certificate.max_jump);
  result["jump_at"] = jump_at;
  result["slope_between_jumps"] = encode_json_number(certificate.slope_between_jumps);
  result["spectral_bound"] =
      certificate.spectral_bound ? encode_json_number(*certificate.spectral_bound) : nullptr;
  result["statement"] = statement.substr(0, statement.size() - 1);
  return result;
}

ExitCode run_certify(const CertifyArguments& arguments) {
  require(std::isfinite(arguments.input_error) && arguments.input_error > 0,
          "--input-error must be a positive number, not {}", arguments.input_error);
  const Model model = load_model(arguments.model);
  const Certificate certificate =
      certify(model, {parse_bounds(arguments.bounds, model), norm_from_name(arguments.norm),
                      arguments.time_limit, make_terminal_control(arguments.threads)});
  const std::string statement = describe(model, certificate, arguments.input_error);
  print_result(arguments.json ? dump_json(encode_certificate(model, certificate, statement)) + "\n"
                              : statement);
  return certificate.timed_out ? ExitCode::time_limit : ExitCode::success;
}

Command make_certify_command() {
  const auto arguments = std::make_shared<CertifyArguments>();
  return {
      "certify",
      "Prove how far errors in the inputs can move the outputs",
      "difftree certify model.json --norm inf --input-error 0.5",
      {make_model_argument(arguments->model),
       make_bound_argument(arguments->bounds),
       {"--norm",
        &arguments->norm,
        "NORM",
        "The norm of both inputs and outputs",
        false,
        {"1", "2", "inf"}},
       {"--input-error", &arguments->input_error, "SIZE", "The input error whose effect is stated"},
       {"--time-limit", &arguments->time_limit, "SECONDS", "Both bounds hold when it is reached"},
       make_json_argument(arguments->json),
       make_threads_argument(arguments->threads)},
      [arguments] { return run_certify(*arguments); }};
}

const Registration kCertify(make_certify_command);

}  // namespace
}  // namespace difftree::cli

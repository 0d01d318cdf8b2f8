#pragma once

// A crisp model as text for other programs. docs/embedding.md lists the formats.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/geometry.hpp"
#include "difftree/model.hpp"
#include "difftree/optimize.hpp"

namespace difftree {

/// How a model is written as a program.
struct ProgramFormat {
  std::optional<std::int64_t> segments;  ///< As in FormulationOptions.
  std::optional<double> margin;          ///< As in FormulationOptions.
  /// MPS only. CBC ignores an OBJSENSE section and GLPK rejects it, so unless this is set a maximum
  /// is written as the minimum of the negated objective.
  bool objsense = false;
};

/// A problem stated as text, and the fields of ProgramFormat.
struct ProgramOptions {
  /// The optional objective, and the constraints, bounds and domain.
  OptimizeOptions problem;
  std::optional<std::int64_t> segments;
  std::optional<double> margin;
  bool objsense = false;
};

/// A mixed-integer linear program.
struct Program {
  /// A variable on [0, 1] that replaces a column of extreme range: origin + unit * variable.
  struct Rescaled {
    std::string name;
    double origin = 0.0;
    double unit = 1.0;
  };

  std::string text;
  /// The name in `text` of each feature (see features.hpp): a categorical input has one binary per
  /// level.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;   ///< (m,)
  std::vector<std::size_t> integers;       ///< The features that are kept whole, ascending.
  OutputLink link = OutputLink::identity;  ///< Maps those variables to the model's outputs.
  std::vector<Rescaled> rescaled;
  /// The objective in `text` is objective_factor * (the requested one - objective_offset). The
  /// factor is negative for a negated maximum. Its magnitude is 1 and the offset 0 unless solvers'
  /// default gaps would not resolve the objective.
  double objective_factor = 1.0;
  double objective_offset = 0.0;
  /// A link or an outer monotone function was removed from the requested objective.
  bool is_objective_transformed = false;
  std::size_t binary_count = 0;
  std::size_t domain_binary_count = 0;  ///< Those that state the data domain.
  std::vector<std::string> warnings;
};

/// Writes CPLEX LP format.
Program to_lp(const Model& model, const ProgramOptions& options = {}, const Control& control = {});
Program to_lp(const Model& model, const OptimizationProblem& problem, const ProgramFormat& format,
              const Control& control = {});
/// Writes free MPS format.
Program to_mps(const Model& model, const ProgramOptions& options = {}, const Control& control = {});
Program to_mps(const Model& model, const OptimizationProblem& problem, const ProgramFormat& format,
               const Control& control = {});

inline constexpr int kSpecVersion = 1;

struct Spec {
  std::string text;                   ///< JSON, indented by 2.
  std::vector<std::string> warnings;  ///< As in LeafPolytopes.
};

/// The tree in jax-ldt's layout. A split with no remaining leaf on one side is replaced by its
/// other child.
Spec to_spec(const Model& model, const LeafOptions& options = {}, const Control& control = {});

/// A header for C99 or C++ that includes nothing and defines NAME_predict, NAME_jacobian and, if
/// the model has a training box, NAME_in_domain.
std::string to_c(const Model& model, std::string_view name);
/// Derives a valid `name` for to_c from the stem of `path`.
std::string c_name_for(const std::filesystem::path& path);

/// The bytes of an ONNX file that computes `predict` in double precision, with standard operators.
std::string to_onnx(const Model& model);

}  // namespace difftree

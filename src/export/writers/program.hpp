#pragma once

// A Formulation with the user's objective and constraints and named variables and rows: the input
// of the LP and MPS writers.

#include <string>
#include <vector>

#include "difftree/export.hpp"
#include "difftree/formulation.hpp"

namespace difftree::detail {

struct NamedProgram {
  struct Variable {
    std::string name;
    double lo = 0.0;
    double hi = 0.0;
    VariableType type = VariableType::continuous;
  };

  std::vector<std::string> comments;  ///< Lines without control characters.
  bool maximize = false;
  LinearTerms objective;            ///< Never empty, like the terms of each row.
  std::vector<Variable> variables;  ///< Each appears in a row or the objective.
  std::vector<Formulation::Row> rows;
  std::vector<std::string> row_names;
};

std::string format_lp(const NamedProgram& program);
std::string format_mps(const NamedProgram& program);

}  // namespace difftree::detail

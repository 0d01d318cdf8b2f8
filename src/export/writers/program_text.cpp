// The LP and MPS formats, restricted to the subset that HiGHS, CBC and GLPK all read.

#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"
#include "export/writers/program.hpp"

namespace difftree::detail {
namespace {

enum class Sense { equal, at_most, at_least };

std::pair<Sense, double> get_right_side(const Formulation::Row& row) {
  if (row.lo == row.hi) return {Sense::equal, row.hi};
  return row.lo == -kInfinity ? std::pair(Sense::at_most, row.hi)
                              : std::pair(Sense::at_least, row.lo);
}

// Adding 0 turns -0 into 0.
void append_value(std::string& text, double value) { append_number(text, value + 0.0); }

void append_comments(std::string& text, std::string_view prefix, const NamedProgram& program) {
  for (const std::string& comment : program.comments)
    text += format_string("{} {}\n", prefix, comment);
}

void append_lp_terms(std::string& text, std::string_view name, const LinearTerms& terms,
                     const NamedProgram& program) {
  constexpr std::size_t kMaxLineLength = 70;
  std::size_t line_start = text.size();
  text.append(" ").append(name).append(":");
  for (std::size_t i = 0; i < terms.variables.size(); ++i) {
    if (text.size() - line_start > kMaxLineLength) {
      line_start = text.size();
      text += "\n  ";
    }
    text += terms.coefficients[i] < 0 ? " - " : " + ";
    append_value(text, std::abs(terms.coefficients[i]));
    text.append(" ").append(program.variables[terms.variables[i]].name);
  }
}

void append_lp_bounds(std::string& text, const NamedProgram::Variable& variable) {
  if (variable.lo == -kInfinity) {
    text += format_string(" {} free\n", variable.name);
  } else if (variable.lo == variable.hi) {
    text += format_string(" {} = {}\n", variable.name, variable.lo + 0.0);
  } else if (variable.hi == kInfinity) {
    text += format_string(" {} >= {}\n", variable.name, variable.lo + 0.0);
  } else {
    text += format_string(" {} <= {} <= {}\n", variable.lo + 0.0, variable.name, variable.hi + 0.0);
  }
}

void append_mps_entry(std::string& text, std::string_view first, std::string_view second,
                      double value) {
  text.append(" ").append(first).append(" ").append(second).append(" ");
  append_value(text, value);
  text += '\n';
}

void append_mps_columns(std::string& text, const NamedProgram& program) {
  std::vector<std::vector<std::pair<std::string_view, double>>> columns(program.variables.size());
  const auto scatter = [&](std::string_view row, const LinearTerms& terms) {
    for (std::size_t i = 0; i < terms.variables.size(); ++i) {
      columns[terms.variables[i]].emplace_back(row, terms.coefficients[i]);
    }
  };
  scatter("objective", program.objective);
  for (std::size_t i = 0; i < program.rows.size(); ++i) {
    scatter(program.row_names[i], program.rows[i].terms);
  }
  for (const bool is_integer : {false, true}) {
    if (is_integer) text += " binaries.begin 'MARKER' 'INTORG'\n";
    for (std::size_t j = 0; j < columns.size(); ++j) {
      if ((program.variables[j].type != VariableType::continuous) != is_integer) continue;
      for (const auto& [row, value] : columns[j]) {
        append_mps_entry(text, program.variables[j].name, row, value);
      }
    }
  }
  text += " binaries.end 'MARKER' 'INTEND'\n";
}

void append_mps_bounds(std::string& text, const NamedProgram::Variable& variable) {
  if (variable.lo == -kInfinity) {
    text += format_string(" FR bounds.0 {}\n", variable.name);
  } else if (variable.lo == variable.hi) {
    append_mps_entry(text, "FX bounds.0", variable.name, variable.lo);
  } else {
    if (variable.lo != 0) append_mps_entry(text, "LO bounds.0", variable.name, variable.lo);
    if (variable.hi < kInfinity) append_mps_entry(text, "UP bounds.0", variable.name, variable.hi);
  }
}

}  // namespace

std::string format_lp(const NamedProgram& program) {
  std::string text;
  append_comments(text, "\\", program);
  text += program.maximize ? "Maximize\n" : "Minimize\n";
  append_lp_terms(text, "objective", program.objective, program);
  text += "\nSubject To\n";
  for (std::size_t i = 0; i < program.rows.size(); ++i) {
    append_lp_terms(text, program.row_names[i], program.rows[i].terms, program);
    const auto [sense, side] = get_right_side(program.rows[i]);
    text += sense == Sense::equal ? " = " : sense == Sense::at_most ? " <= " : " >= ";
    append_value(text, side);
    text += '\n';
  }
  text += "Bounds\n";
  std::string binaries, integers;
  for (const NamedProgram::Variable& variable : program.variables) {
    if (variable.type == VariableType::integer) integers += format_string(" {}\n", variable.name);
    if (variable.type == VariableType::binary) {
      binaries += format_string(" {}\n", variable.name);
    } else {
      append_lp_bounds(text, variable);
    }
  }
  if (!binaries.empty()) text += "Binaries\n" + binaries;
  if (!integers.empty()) text += "Generals\n" + integers;
  return text + "End\n";
}

std::string format_mps(const NamedProgram& program) {
  std::string text;
  append_comments(text, "*", program);
  text += "NAME surrogate FREE\n";  // Without the last word, CBC reads fixed columns.
  if (program.maximize) text += "OBJSENSE\n    MAX\n";
  text += "ROWS\n N objective\n";
  for (std::size_t i = 0; i < program.rows.size(); ++i) {
    const Sense sense = get_right_side(program.rows[i]).first;
    text += sense == Sense::equal ? " E " : sense == Sense::at_most ? " L " : " G ";
    text.append(program.row_names[i]).append("\n");
  }
  text += "COLUMNS\n";
  append_mps_columns(text, program);
  text += "RHS\n";
  for (std::size_t i = 0; i < program.rows.size(); ++i) {
    const double side = get_right_side(program.rows[i]).second;
    if (side != 0) append_mps_entry(text, "sides.0", program.row_names[i], side);
  }
  text += "BOUNDS\n";
  for (const NamedProgram::Variable& variable : program.variables) {
    append_mps_bounds(text, variable);
  }
  return text + "ENDATA\n";
}

}  // namespace difftree::detail

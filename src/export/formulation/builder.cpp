#include "export/formulation/builder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "base/vectors.hpp"

namespace difftree {
namespace {

// HiGHS drops matrix entries up to this magnitude.
constexpr double kMinMatrixEntry = 1e-9;
// A presolve fixes a variable whose bounds are within its tolerance of each other.
constexpr double kMinBoundedWidth = 1e-4;
constexpr double kMaxBoundedWidthWithoutBinaries = 1e5;
// Outside these widths, CBC and GLPK return wrong solutions if a row links the column to its copy.
constexpr double kMinLinkedWidth = 1e-7;
constexpr double kMaxLinkedWidth = 2e10;
// Farther from 0, in widths, relative tolerances (SCIP) and printed digits (CBC) lose the range.
constexpr double kMaxRelativeOffset = 1e4;
// Outside these widths, the user's own rows cannot be written with entries that solvers accept.
constexpr double kMinColumnWidth = 1e-15;
constexpr double kMaxColumnWidth = 1e15;
constexpr double kMinResolvedWidth = 1e-5;
// A range up to this fraction of the column's magnitude is round-off around a constant.
constexpr double kNegligibleRelativeWidth = 1e-9;

double compute_column_magnitude(const Formulation::ColumnScale& column) {
  return std::max(std::abs(column.lo), std::abs(column.hi));
}

bool has_significant_width(const Formulation::ColumnScale& column) {
  return column.hi - column.lo > kNegligibleRelativeWidth * compute_column_magnitude(column);
}

bool has_extreme_width(const Formulation::ColumnScale& column) {
  return column.unit < kMinLinkedWidth || column.unit > kMaxLinkedWidth;
}

}  // namespace

bool Formulation::ColumnScale::is_extreme() const {
  return has_extreme_width(*this) || std::abs(origin) > kMaxRelativeOffset * unit;
}

bool Formulation::ColumnScale::is_below_tolerance() const {
  return hi - lo < kMinResolvedWidth && has_significant_width(*this);
}

}  // namespace difftree

namespace difftree::detail {

void add_entry(AffineExpression& row, double factor, const NormalizedVariable& normalized) {
  const double coefficient = factor / normalized.unit;
  if (std::abs(coefficient) <= kMinMatrixEntry) return;
  row.add_term(normalized.variable, coefficient);
  row.constant -= coefficient * normalized.origin;
}

bool is_well_scaled(double lo, double hi) {
  const double width = hi - lo;
  return width >= 1e-2 && width <= 1e3 && std::max(-lo, hi) <= 1e3 * width;
}

UnitForm::UnitForm(VectorView a, double offset, const Box& box)
    : slopes(a.size()), constant(offset) {
  for (std::size_t j = 0; j < a.size(); ++j) {
    slopes[j] = a[j] * (box.hi[j] - box.lo[j]);
    constant += static_cast<long double>(a[j]) * box.lo[j];
  }
}

bool append_unit_row(VectorView a, double limit, const Box& box, HalfSpaces& rows) {
  UnitForm form(a, -limit, box);
  const double max_slope = max_abs(form.slopes);
  if (max_slope == 0) return false;
  for (double& slope : form.slopes) slope /= max_slope;
  rows.G.append_row(form.slopes);
  rows.h.push_back(static_cast<double>(-form.constant / max_slope));
  return true;
}

HalfSpaces to_unit_coordinates(const HalfSpaces& rows, const Box& box) {
  HalfSpaces unit_rows;
  for (std::size_t i = 0; i < rows.h.size(); ++i) {
    append_unit_row(rows.G.row(i), rows.h[i], box, unit_rows);
  }
  return unit_rows;
}

FormulationBuilder::FormulationBuilder(const Model& model, Box box,
                                       const FormulationOptions& options)
    : model_(model), options_(options), box_(std::move(box)) {
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    add_variable(Role::input, static_cast<std::int64_t>(j), -kInfinity, kInfinity);
  }
  for (const std::size_t j : model.inputs.integers) {
    const bool is_binary = box_.lo[j] == 0 && box_.hi[j] == 1;
    result_.variables[j].type = is_binary ? VariableType::binary : VariableType::integer;
  }
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    add_variable(Role::output, static_cast<std::int64_t>(k), -kInfinity, kInfinity);
  }
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    inputs_.push_back(add_column(box_.lo[j], box_.hi[j], box_.lo[j] == box_.hi[j], 0.0));
  }
}

NormalizedVariable FormulationBuilder::add_column(double lo, double hi, bool is_constant,
                                                  double padding) {
  const std::size_t index = result_.columns.size(), p = model_.input_count();
  const bool is_input = index < p;
  const std::string description = format_string(
      "{} {}", is_input ? "input" : "output",
      quote_string(is_input ? model_.inputs.names[index] : model_.outputs.names[index - p]));
  const double unit = is_constant ? 1.0 : hi - lo;
  require(unit >= kMinColumnWidth && std::max({unit, -lo, hi}) <= kMaxColumnWidth,
          "{} ranges over ({}, {}), which solvers cannot resolve; rescale that column", description,
          lo, hi);
  if (!is_local() && (is_constant || is_well_scaled(lo, hi))) {
    result_.variables[index].lo = lo;
    result_.variables[index].hi = hi;
    result_.columns.push_back({lo, hi, index, 0.0, 1.0});
    return {index, lo, unit};
  }
  const std::size_t copy =
      add_variable(is_input ? Role::scaled_input : Role::scaled_output,
                   result_.variables[index].label, -padding / unit, (hi - lo + padding) / unit);
  Formulation::ColumnScale column{lo, hi, copy, lo, unit};
  const bool is_integer = is_input && is_input_integer(index);
  // A GDP transformation splits the link row into two inequalities. A presolve then fixes a column
  // that is below its tolerance, which makes the disjunct infeasible.
  const bool fails_in_disjunct = is_local() && column.is_below_tolerance();
  column.is_substituted =
      (is_input ? options_.substitute_extreme_inputs : options_.substitute_extreme_outputs) &&
      (column.is_extreme() || fails_in_disjunct) && !is_integer;
  result_.columns.push_back(column);
  if (column.is_substituted) return {copy};

  require(!fails_in_disjunct && !(has_extreme_width(column) && has_significant_width(column)),
          "{} varies by {:.2g}, which solvers cannot resolve in a variable{}: rescale that column, "
          "or omit {} so that the block defines it as an expression",
          description, hi - lo, fails_in_disjunct ? " inside a Disjunct" : "",
          is_input ? "x" : "y");
  if (!is_local() && (is_integer || (unit >= kMinBoundedWidth && !column.is_extreme()))) {
    result_.variables[index].lo = lo - padding;
    result_.variables[index].hi = hi + padding;
  }
  add_link_row(index);
  return {copy};
}

// The two entries have a geometric mean of 1, unless the right side would then lose precision.
void FormulationBuilder::add_link_row(std::size_t column) {
  const Formulation::ColumnScale& range = result_.columns[column];
  const double factor =
      std::min(1 / std::sqrt(range.unit), std::max(1.0, 1e6 / compute_column_magnitude(range)));
  AffineExpression link;
  add_entry(link, factor, NormalizedVariable{column, range.origin, 1.0});
  add_entry(link, -factor * range.unit, range.scaled);
  add_row(Purpose::link, std::move(link), 0, 0);
}

void FormulationBuilder::add_output(double lo, double hi, bool bound_variable) {
  const std::size_t column = result_.columns.size();
  const double magnitude = std::max(std::abs(lo), std::abs(hi));
  const double round_off = 4 * kEpsilon * magnitude;
  // The range of a fit to a constant column consists of round-off.
  const double noise = std::max(16 * round_off, std::min(1e-10 * magnitude, kMinMatrixEntry));
  outputs_.push_back(add_column(lo, hi, hi - lo <= noise, round_off));
  if (!bound_variable) {
    result_.variables[column].lo = -kInfinity;
    result_.variables[column].hi = kInfinity;
  }
}

std::size_t FormulationBuilder::add_failure_column(double lo, double hi) {
  const std::size_t variable = add_variable(Role::failure, 0, 0, 1);
  result_.failure_column = Formulation::ColumnScale{lo, hi, variable, lo, hi - lo};
  return variable;
}

std::size_t FormulationBuilder::add_variable(Role role, std::int64_t label, double lo, double hi,
                                             VariableType type) {
  result_.variables.push_back({role, label, lo + 0.0, hi, type});
  return result_.variables.size() - 1;
}

Formulation::Row& FormulationBuilder::add_row(Purpose purpose, AffineExpression expression,
                                              double lo, double hi, std::int64_t leaf) {
  result_.rows.push_back({purpose, leaf, std::move(expression.terms), lo - expression.constant,
                          hi - expression.constant});
  return result_.rows.back();
}

AffineExpression FormulationBuilder::make_input_expression(VectorView slopes) const {
  AffineExpression expression;
  for (std::size_t j = 0; j < inputs_.size(); ++j) add_entry(expression, slopes[j], inputs_[j]);
  return expression;
}

void FormulationBuilder::add_input_rows(Purpose purpose, const HalfSpaces& rows,
                                        std::int64_t leaf) {
  for (std::size_t i = 0; i < rows.h.size(); ++i) {
    add_row(purpose, make_input_expression(rows.G.row(i)), -kInfinity, rows.h[i], leaf);
  }
}

void FormulationBuilder::add_smooth_unit(std::size_t variable, AffineExpression preactivation,
                                         double band, double range) {
  result_.smooth_units.push_back(
      {variable, std::move(preactivation.terms), preactivation.constant, band, range});
}

void FormulationBuilder::add_domain_product(std::size_t first_variable,
                                            std::size_t second_variable) {
  result_.domain_products.emplace_back(first_variable, second_variable);
}

void FormulationBuilder::add_warning(std::string message) {
  result_.warnings.push_back(std::move(message));
}

// Form::smooth has no equality among inputs, which would leave a flowsheet with fixed inputs with a
// negative count of degrees of freedom.
void FormulationBuilder::add_level_rows(Form form) {
  for (const auto& [first, count] : get_indicator_groups()) {
    AffineExpression sum;
    for (std::size_t j = first; j < first + count; ++j) sum.add_term(j, 1);
    if (form == Form::smooth) add_row(Purpose::level, sum, -kInfinity, 1);
    add_row(Purpose::level, std::move(sum), 1, form == Form::smooth ? kInfinity : 1);
  }
}

// Solvers return no value for a variable that is in no row.
void FormulationBuilder::reference_every_input() {
  std::vector<bool> is_referenced(result_.variables.size(), false);
  const auto mark_referenced = [&](const LinearTerms& terms) {
    for (const std::size_t variable : terms.variables) is_referenced[variable] = true;
  };
  for (const Formulation::Row& row : result_.rows) mark_referenced(row.terms);
  for (const Formulation::SmoothUnit& unit : result_.smooth_units) mark_referenced(unit.terms);
  for (std::size_t j = 0; j < inputs_.size(); ++j) {
    const std::size_t variable = result_.columns[j].scaled;
    if (is_referenced[variable]) continue;
    add_row(Purpose::link, {{{variable}, {1.0}}, 0.0}, result_.variables[variable].lo, kInfinity);
  }
}

// In a program without binaries, CBC's presolve eliminates the copy of a bounded wide input, and
// then rounds the input's small cost to 0. The bounds of the copy are sufficient.
void FormulationBuilder::remove_bounds_of_wide_inputs() {
  for (std::size_t j = 0; j < inputs_.size(); ++j) {
    if (result_.columns[j].unit <= kMaxBoundedWidthWithoutBinaries || is_input_integer(j)) continue;
    result_.variables[j].lo = -kInfinity;
    result_.variables[j].hi = kInfinity;
  }
}

Formulation FormulationBuilder::finish(Form form) && {
  add_level_rows(form);
  reference_every_input();
  if ((form == Form::tree || form == Form::pwl || form == Form::epigraph) &&
      result_.count_binaries() == 0) {
    remove_bounds_of_wide_inputs();
  }
  result_.form = form;
  return std::move(result_);
}

}  // namespace difftree::detail

#pragma once

// Assembles a Formulation from rows that are written in normalized variables. "Unit coordinates"
// are the inputs u in [0, 1]^p with x = box.lo + (box.hi - box.lo) u.

#include <string>
#include <vector>

#include "difftree/formulation.hpp"

namespace difftree::detail {

/// (variable - origin) / unit, which ranges over approximately [0, 1].
struct NormalizedVariable {
  std::size_t variable = 0;
  double origin = 0.0;
  double unit = 1.0;
};

/// Adds factor * normalized, unless the coefficient is so small that solvers would drop it. Add
/// each variable at most once.
void add_entry(AffineExpression& row, double factor, const NormalizedVariable& normalized);
inline void add_entry(AffineExpression& row, double factor, std::size_t variable) {
  add_entry(row, factor, NormalizedVariable{variable});
}

/// Whether a variable with range [lo, hi] suits solvers' absolute tolerances without rescaling.
bool is_well_scaled(double lo, double hi);

/// a . x + offset as slopes . u + constant, in unit coordinates. The constant has extended
/// precision because its terms cancel when the box is far from 0.
struct UnitForm {
  UnitForm(VectorView a, double offset, const Box& box);

  Vector slopes;
  long double constant;
};

/// Appends a . x <= limit in unit coordinates, with a largest coefficient of 1. Returns false, and
/// appends nothing, if a . x is constant over the box.
bool append_unit_row(VectorView a, double limit, const Box& box, HalfSpaces& rows);
/// Applies append_unit_row to each of `rows`.
HalfSpaces to_unit_coordinates(const HalfSpaces& rows, const Box& box);

class FormulationBuilder {
 public:
  using Role = Formulation::Role;
  using Purpose = Formulation::Purpose;

  /// Keeps references to `model` and `options`.
  FormulationBuilder(const Model& model, Box box, const FormulationOptions& options);

  bool is_local() const { return options_.local; }
  const Box& box() const { return box_; }
  /// Unit coordinate j.
  const NormalizedVariable& input(std::size_t j) const { return inputs_[j]; }
  bool is_input_extreme(std::size_t j) const { return result_.columns[j].is_extreme(); }
  bool is_input_integer(std::size_t j) const {
    return result_.variables[j].type != VariableType::continuous;
  }
  const std::vector<IndicatorGroup>& get_indicator_groups() const {
    return model_.inputs.indicator_groups;
  }

  /// Call once for each output, in order, with a range that contains all its values.
  void add_output(double lo, double hi, bool bound_variable);
  /// Output k as a fraction of that range.
  const NormalizedVariable& output(std::size_t k) const { return outputs_[k]; }
  /// Output k equals get_output_origin(k) + get_output_width(k) * output(k).
  double get_output_origin(std::size_t k) const { return result_.columns[inputs_.size() + k].lo; }
  double get_output_width(std::size_t k) const {
    return result_.columns[inputs_.size() + k].unit * outputs_[k].unit;
  }

  /// Returns the index of a variable that is (the failure log-odds - lo) / (hi - lo).
  std::size_t add_failure_column(double lo, double hi);

  std::size_t add_variable(Role role, std::int64_t label, double lo, double hi,
                           VariableType type = VariableType::continuous);
  /// Adds lo <= expression <= hi. The reference is valid until the next row is added.
  Formulation::Row& add_row(Purpose purpose, AffineExpression expression, double lo, double hi,
                            std::int64_t leaf = -1);
  /// slopes . u, in unit coordinates.
  AffineExpression make_input_expression(VectorView slopes) const;
  /// Adds `rows`, which are in unit coordinates.
  void add_input_rows(Purpose purpose, const HalfSpaces& rows, std::int64_t leaf = -1);
  void add_smooth_unit(std::size_t variable, AffineExpression preactivation, double band,
                       double range);
  void add_domain_product(std::size_t first_variable, std::size_t second_variable);
  void add_warning(std::string message);

  Formulation finish(Form form) &&;

 private:
  NormalizedVariable add_column(double lo, double hi, bool is_constant, double padding);
  void add_link_row(std::size_t column);
  void add_level_rows(Form form);
  void reference_every_input();
  void remove_bounds_of_wide_inputs();

  const Model& model_;
  const FormulationOptions& options_;
  Box box_;
  std::vector<NormalizedVariable> inputs_;
  std::vector<NormalizedVariable> outputs_;
  Formulation result_;
};

}  // namespace difftree::detail

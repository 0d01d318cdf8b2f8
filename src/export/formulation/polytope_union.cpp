#include "export/formulation/polytope_union.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "export/formulation/local_coordinates.hpp"

namespace difftree::detail {

PolytopeUnion::PolytopeUnion(const UnionNames& names, std::size_t output_count,
                             FormulationBuilder& builder)
    : names_(names),
      builder_(builder),
      inputs_(builder.box().lo.size()),
      outputs_(output_count),
      free_widths_(inputs_.size()) {}

void PolytopeUnion::add_polytope(std::size_t indicator, const CellShape& shape,
                                 const std::vector<UnitForm>& outputs,
                                 const std::vector<bool>& code) {
  indicators_.push_back(indicator);
  codes_.push_back(code);
  const LocalCoordinates local = compute_local_coordinates(shape, outputs, builder_.box());
  std::vector<std::size_t> variables{indicator};
  for (const double bound : local.upper_bounds) variables.push_back(add_coordinate(bound));
  const auto add_form = [&](AffineExpression& expression, VectorView form) {
    for (std::size_t i = 0; i < form.size(); ++i) add_entry(expression, form[i], variables[i]);
  };
  for (std::size_t i = 0; i < local.faces.rows(); ++i) {
    AffineExpression face;
    add_form(face, local.faces.row(i));
    if (face.terms.variables.empty()) continue;
    builder_.add_row(names_.face_row, std::move(face), -kInfinity, 0);
  }
  for (std::size_t j = 0; j < inputs_.size(); ++j) {
    add_form(inputs_[j], local.inputs.row(j));
    add_entry(free_widths_[j], local.free_widths[j], indicator);
  }
  for (std::size_t k = 0; k < outputs_.size(); ++k) add_form(outputs_[k], local.outputs.row(k));
}

void PolytopeUnion::add_selection_rows() {
  AffineExpression indicator_sum;
  for (const std::size_t indicator : indicators_) add_entry(indicator_sum, 1, indicator);
  builder_.add_row(names_.selection_row, std::move(indicator_sum), 1, 1);
  std::size_t level_count = 0;
  for (const std::vector<bool>& code : codes_) level_count = std::max(level_count, code.size());
  for (std::size_t level = 0; level < level_count; ++level) {
    // The bit is the sum over the codes that have it set, and 1 minus the sum over the others.
    AffineExpression set_sum, complement{{}, 1.0};
    for (std::size_t i = 0; i < indicators_.size(); ++i) {
      if (level < codes_[i].size() && codes_[i][level]) {
        add_entry(set_sum, 1, indicators_[i]);
      } else {
        add_entry(complement, -1, indicators_[i]);
      }
    }
    // With the longer row, SCIP 10's presolve can return a fractional bit for three polytopes.
    AffineExpression& row = complement.term_count() < set_sum.term_count() ? complement : set_sum;
    const auto label = static_cast<std::int64_t>(level);
    add_entry(row, -1, builder_.add_variable(names_.bit, label, 0, 1, VariableType::binary));
    builder_.add_row(names_.bit_row, std::move(row), 0, 0);
  }
}

void PolytopeUnion::finish() && {
  add_selection_rows();
  for (std::size_t j = 0; j < inputs_.size(); ++j) {
    if (builder_.box().lo[j] == builder_.box().hi[j]) continue;
    // Polytopes that only bound an input, such as CART's leaves, use one common coordinate for it.
    if (!free_widths_[j].terms.variables.empty()) {
      const std::size_t coordinate = add_coordinate(1);
      add_entry(inputs_[j], 1, coordinate);
      add_entry(free_widths_[j], -1, coordinate);
      builder_.add_row(names_.face_row, std::move(free_widths_[j]), 0, kInfinity);
    }
    add_entry(inputs_[j], -1, builder_.input(j));
    builder_.add_row(names_.input_row, std::move(inputs_[j]), 0, 0);
  }
  for (std::size_t k = 0; k < outputs_.size(); ++k) {
    add_entry(outputs_[k], -1, builder_.output(k));
    builder_.add_row(Formulation::Purpose::output, std::move(outputs_[k]), 0, 0);
  }
}

// The rows imply the upper bound. Stating it slows HiGHS, but a GDP transformation requires it.
std::size_t PolytopeUnion::add_coordinate(double upper_bound) {
  return builder_.add_variable(names_.coordinate, coordinate_count_++, 0,
                               builder_.is_local() ? upper_bound : kInfinity);
}

bool is_empty(const CellShape& shape) {
  const auto has_finite_sides = [](const Box& box) {
    return std::isfinite(max_abs(box.lo)) && std::isfinite(max_abs(box.hi));
  };
  return !has_finite_sides(shape.output_range) || !has_finite_sides(shape.extent);
}

}  // namespace difftree::detail

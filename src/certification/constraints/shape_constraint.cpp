#include "certification/constraints/shape_constraint.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "difftree/verify.hpp"
#include "problem/expression_parser.hpp"
#include "problem/linear_problem.hpp"

namespace difftree::detail {
namespace {

constexpr double kProportionalityTolerance = 1e-14;

// The parser accepts any text as a name, so each derivative in a constraint becomes an output.
class ShapeParser {
 public:
  ShapeParser(const Model& model, std::string_view text, std::size_t source)
      : text_(text), source_(source), p_(model.input_count()), m_(model.output_count()) {
    schema_.inputs.names = model.inputs.names;
    schema_.outputs.names = model.outputs.names;
    is_indicator_.resize(p_);
    for (const auto [first, count] : model.inputs.indicator_groups) {
      for (std::size_t j = first; j < first + count; ++j) is_indicator_[j] = true;
    }
  }

  void append_constraints(std::vector<ShapeConstraint>& constraints) {
    if (const auto curvature = parse_curvature()) return constraints.push_back(*curvature);
    add_derivative_names();
    for (const LinearConstraint& row : convert_to_rows(text_)) {
      ShapeConstraint upper = convert_expression(row.expression);
      ShapeConstraint lower = upper;
      upper.limit = row.hi;
      lower.limit = -row.lo;
      scale(lower.outputs, -1.0);
      if (lower.kind == ShapeKind::value) scale(lower.inputs, -1.0);
      if (std::isfinite(lower.limit)) constraints.push_back(std::move(lower));
      if (std::isfinite(upper.limit)) constraints.push_back(std::move(upper));
    }
  }

 private:
  [[noreturn]] void throw_error(std::string_view reason) const {
    throw_invalid_input("constraint {}: {}", quote_string(text_), reason);
  }

  std::vector<LinearConstraint> convert_to_rows(std::string_view text) const {
    OptimizationProblem problem;
    problem.variables.resize(p_);
    try {
      problem.constraints = parse_constraint(schema_, text);
    } catch (const InvalidInput& error) {
      if (text.find("/d") == std::string_view::npos) throw;
      throw_invalid_input("{}. A slope is written dOUTPUT/dINPUT, for a numeric input",
                          error.what());
    }
    return to_linear_problem(schema_, problem).constraints;
  }

  std::optional<ShapeConstraint> parse_curvature() const {
    const std::string_view text = trim_whitespace(text_);
    const std::size_t open = text.find('(');
    const std::string keyword = to_lower_case(trim_whitespace(text.substr(0, open)));
    if (open == std::string_view::npos || (keyword != "convex" && keyword != "concave")) {
      return std::nullopt;
    }
    if (!text.ends_with(')')) throw_error(format_string("expected {}(OUTPUT) alone", keyword));
    const std::string operand(text.substr(open + 1, text.size() - open - 2));
    OptimizationProblem problem;
    problem.variables.resize(p_);
    problem.objective = parse_objective(schema_, operand, keyword);
    ShapeConstraint constraint = convert_expression(to_linear_problem(schema_, problem).objective);
    constraint.kind = ShapeKind::curvature;
    std::ranges::fill(constraint.inputs, 0.0);
    if (keyword == "concave") scale(constraint.outputs, -1.0);
    return constraint;
  }

  void add_derivative_names() {
    const std::string text = to_lower_case(text_);
    // Each spelling of "d" + name that occurs in the text, with the name's index.
    const auto find_differentials = [&](const std::vector<std::string>& names) {
      std::vector<std::pair<std::string, std::size_t>> found;
      for (std::size_t index = 0; index < names.size(); ++index) {
        const std::string_view name = trim_whitespace(names[index]);
        for (const std::string& spelling :
             {format_string("d{}", name), format_string("d({})", name),
              format_string("d'{}'", name), format_string("d\"{}\"", name)}) {
          if (text.find(to_lower_case(spelling)) != std::string::npos) {
            found.emplace_back(spelling, index);
          }
        }
      }
      return found;
    };
    const auto denominators = find_differentials(schema_.inputs.names);
    std::vector<std::string>& names = schema_.outputs.names;
    for (const auto& [numerator, k] : find_differentials(names)) {
      for (const auto& [denominator, j] : denominators) {
        for (const char* separator : {"/", " / ", " /", "/ "}) {
          std::string name = format_string("{}{}{}", numerator, separator, denominator);
          const bool is_column =
              std::ranges::count(names, name) + std::ranges::count(schema_.inputs.names, name) > 0;
          if (is_column || is_indicator_[j] ||
              text.find(to_lower_case(name)) == std::string::npos) {
            continue;
          }
          names.push_back(std::move(name));
          derivatives_.emplace_back(k, j);
        }
      }
    }
  }

  ShapeConstraint convert_expression(const AffineExpression& expression) const {
    ShapeConstraint constraint{.outputs = Vector(m_), .inputs = Vector(p_), .source = source_};
    Matrix slopes;
    for (std::size_t t = 0; t < expression.term_count(); ++t) {
      const std::size_t variable = expression.terms.variables[t];
      const double coefficient = expression.terms.coefficients[t];
      if (variable < p_) {
        constraint.inputs[variable] = coefficient;
      } else if (variable < p_ + m_) {
        constraint.outputs[variable - p_] = coefficient;
      } else {
        if (slopes.empty()) slopes = Matrix(m_, p_);
        const auto [k, j] = derivatives_[variable - p_ - m_];
        slopes(k, j) += coefficient;
      }
    }
    if (!slopes.empty()) factorize_slopes(slopes, constraint);
    if (max_abs(constraint.outputs) == 0) {
      throw_error("it names no output; a constraint on inputs alone belongs in optimize");
    }
    return constraint;
  }

  // Writes the coefficients (m, p) of the Jacobian as outputs * inputs^T.
  void factorize_slopes(const Matrix& slopes, ShapeConstraint& constraint) const {
    if (max_abs(constraint.inputs) + max_abs(constraint.outputs) > 0) {
      throw_error("a slope can be compared only with numbers and other slopes");
    }
    constraint.kind = ShapeKind::slope;
    const std::vector<std::size_t> entries = list_nonzero_indices(slopes.values());
    if (entries.empty()) return;
    const std::size_t row = entries[0] / p_, column = entries[0] % p_;
    for (std::size_t k = 0; k < m_; ++k) constraint.outputs[k] = slopes(k, column);
    for (std::size_t j = 0; j < p_; ++j)
      constraint.inputs[j] = slopes(row, j) / slopes(row, column);
    for (std::size_t e = 0; e < slopes.size(); ++e) {
      const double product = constraint.outputs[e / p_] * constraint.inputs[e % p_];
      if (std::abs(product - slopes.data()[e]) > kProportionalityTolerance * std::abs(product)) {
        throw_error("its slopes must be those of one sum of outputs along one direction");
      }
    }
  }

  Model schema_;
  std::string_view text_;
  std::size_t source_;
  std::size_t p_;
  std::size_t m_;
  std::vector<bool> is_indicator_;
  std::vector<std::pair<std::size_t, std::size_t>> derivatives_;  // (output, input)
};

bool are_opposite_sides(const ShapeConstraint& a, const ShapeConstraint& b) {
  if (a.kind != b.kind || a.kind == ShapeKind::curvature) return false;
  const double factor = -max_abs(b.outputs) / max_abs(a.outputs);
  const auto is_multiple = [](VectorView u, VectorView v, double ratio) {
    return std::ranges::equal(u, v, [&](double x, double y) {
      return std::abs(ratio * x - y) <= kProportionalityTolerance * std::abs(y);
    });
  };
  return is_multiple({&a.limit, 1}, {&b.limit, 1}, factor) &&
         is_multiple(a.outputs, b.outputs, factor) &&
         is_multiple(a.inputs, b.inputs, a.kind == ShapeKind::value ? factor : 1.0);
}

}  // namespace

std::vector<ShapeConstraint> parse_shape_constraints(const Model& model,
                                                     std::span<const std::string> texts) {
  require(texts.size() <= limits::kShapeConstraints, "there are {} constraints; the limit is {}",
          texts.size(), limits::kShapeConstraints);
  std::vector<ShapeConstraint> constraints;
  for (std::size_t source = 0; source < texts.size(); ++source) {
    ShapeParser(model, texts[source], source).append_constraints(constraints);
  }
  for (std::size_t a = 0; a < constraints.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      if (!are_opposite_sides(constraints[a], constraints[b])) continue;
      constraints[a].is_equality = constraints[b].is_equality = true;
    }
  }
  return constraints;
}

std::vector<std::size_t> list_nonzero_indices(VectorView values) {
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (values[index] != 0) indices.push_back(index);
  }
  return indices;
}

std::string quote_constraints(std::span<const ShapeConstraint> constraints,
                              std::span<const std::string> texts) {
  std::set<std::size_t> sources;
  for (const ShapeConstraint& constraint : constraints) sources.insert(constraint.source);
  std::vector<std::string> selected;
  selected.reserve(sources.size());
  for (const std::size_t source : sources) selected.push_back(texts[source]);
  return quote_list(selected);
}

}  // namespace difftree::detail

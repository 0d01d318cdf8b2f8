// A private binding of the LP solver, which the tests and benchmarks compare with HiGHS.

#include <nanobind/stl/tuple.h>

#include "base/text.hpp"
#include "binding.hpp"
#include "solvers/lp.hpp"

namespace difftree::python {
namespace {

using detail::LinearProgram;
using detail::LpStatus;

void add_rows(LinearProgram& program, const Matrix& A, const Vector& lo, const Vector& hi) {
  detail::require(
      A.cols() == program.variable_count() && lo.size() == A.rows() && hi.size() == A.rows(),
      "A must have one column per variable, and lo and hi one entry per row of A");
  for (std::size_t i = 0; i < A.rows(); ++i) program.add_row(A.row(i), lo[i], hi[i]);
}

// For each row of C: the status, then the value, the bound and the point.
auto maximize_each(LinearProgram& program, const Matrix& C) {
  detail::require(C.cols() == program.variable_count(), "C must have one column per variable");
  std::vector<std::string> statuses;
  Vector values, bounds;
  Matrix points;
  for (std::size_t i = 0; i < C.rows(); ++i) {
    const LpStatus status = program.maximize(C.row(i));
    statuses.emplace_back(status == LpStatus::optimal      ? "optimal"
                          : status == LpStatus::infeasible ? "infeasible"
                                                           : "stalled");
    values.push_back(program.value());
    bounds.push_back(program.bound());
    points.append_row(program.point());
  }
  return std::tuple(statuses, values, bounds, points);
}

void bind_linear_program(nb::module_& module) {
  nb::class_<LinearProgram>(module, "LinearProgram")
      .def("__init__",
           [](LinearProgram* self, const Vector& lo, const Vector& hi) {
             detail::require(lo.size() == hi.size(), "lo and hi differ in length");
             new (self) LinearProgram(lo, hi);
           })
      .def("add_rows", add_rows)
      .def("truncate_rows", &LinearProgram::truncate_rows)
      .def("maximize_each", maximize_each);
}

const Registration kLinearProgram(bind_linear_program);

}  // namespace
}  // namespace difftree::python

#include "certification/lipschitz/link_slope.hpp"

#include <algorithm>
#include <utility>

#include "difftree/predict.hpp"
#include "models/output_link.hpp"
#include "optimization/model_search.hpp"

namespace difftree::detail {

Optimum maximize_signed_score(const Model& model, std::size_t output, double sign, const Box& box,
                              double min_value, const Deadline& deadline, Monitor& monitor) {
  LinearProblem problem{.maximize = true,
                        .space = {box},
                        .indicator_groups = model.inputs.indicator_groups,
                        .output_count = model.output_count()};
  for (const auto [first, count] : problem.indicator_groups) {
    for (std::size_t j = first; j < first + count; ++j) problem.integers.push_back(j);
  }
  problem.objective.add_term(box.lo.size() + output, sign);
  if (min_value > -kInfinity) problem.constraints.push_back({problem.objective, min_value});
  return search_model(model, std::move(problem), deadline, monitor);
}

// Each link is steepest at an end of the scores' range, or at 0.
double bound_link_slope(const Model& model, const Box& box, const Deadline& deadline,
                        Monitor& monitor) {
  const OutputLink link = model.outputs.link;
  if (link == OutputLink::identity) return 1.0;
  double slope = 0.0;
  for (std::size_t k = 0; k < model.output_count(); ++k) {
    const double lo =
        -maximize_signed_score(model, k, -1, box, -kInfinity, deadline, monitor).bound;
    const double hi = maximize_signed_score(model, k, 1, box, -kInfinity, deadline, monitor).bound;
    for (const double score : {lo, hi, std::max(lo, std::min(0.0, hi))}) {
      slope = std::max(slope, compute_link_slope(link, score));
    }
  }
  return slope;
}

double compute_slope_at_point(const Model& model, VectorView x, const Box& box, Norm norm) {
  const std::size_t p = model.input_count();
  Matrix jacobian(model.output_count(), p,
                  to_vector(predict_jacobian(model, MatrixView::one_row(x)).values()));
  for (std::size_t i = 0; i < jacobian.size(); ++i) {
    if (box.lo[i % p] == box.hi[i % p]) jacobian.data()[i] = 0.0;
  }
  return compute_operator_norm(jacobian, norm);
}

}  // namespace difftree::detail

#include "difftree/distribution.hpp"

#include <nanobind/stl/tuple.h>

#include "difftree/inverse_design.hpp"
#include "prediction.hpp"

namespace difftree::python {
namespace {

using Hard = std::optional<bool>;
using Seed = std::optional<std::uint64_t>;

// Binds function(model, X, hard, threads, more...).
template <class Function, class... Names>
void bind_query(nb::module_& module, const char* name, Function function, Names... more) {
  module.def(name, function, "model"_a, "X"_a, "hard"_a.none(), "threads"_a, more..., ReleaseGil());
}

void bind_marginals(nb::module_& module) {
  bind_query(
      module, "predict_spread",
      [](const Model& model, MatrixView X, Hard hard, int threads, bool components) {
        Spread spread = predict_spread(model, X, components, make_predict_options(hard, threads));
        return std::tuple(std::move(spread.mean), std::move(spread.total),
                          std::move(spread.aleatoric), std::move(spread.routing),
                          std::move(spread.members));
      },
      "components"_a);
  bind_query(
      module, "cdf",
      [](const Model& model, MatrixView X, Hard hard, int threads, MatrixView y) {
        return cdf(model, X, y, make_predict_options(hard, threads));
      },
      "y"_a);
  bind_query(
      module, "predict_quantile",
      [](const Model& model, MatrixView X, Hard hard, int threads, const Vector& levels) {
        return predict_quantile(model, X, levels, make_predict_options(hard, threads));
      },
      "levels"_a);
  module.def(
      "predict_interval",
      [](const Model& model, MatrixView X, double level, Hard hard, int threads) {
        Interval interval = predict_interval(model, X, level, make_predict_options(hard, threads));
        return std::tuple(std::move(interval.lo), std::move(interval.hi));
      },
      "model"_a, "X"_a, "level"_a, "hard"_a.none(), "threads"_a, ReleaseGil());
  bind_query(
      module, "predict_proba",
      [](const Model& model, MatrixView X, Hard hard, int threads, bool components) {
        auto classes = predict_proba(model, X, components, make_predict_options(hard, threads));
        return std::tuple(std::move(classes.probabilities), std::move(classes.aleatoric),
                          std::move(classes.routing), std::move(classes.members));
      },
      "components"_a);
}

void bind_joint(nb::module_& module) {
  nb::class_<Observation>(module, "Observation")
      .def(nb::init<Column, Vector>(), "output"_a, "values"_a);
  bind_query(module, "predict_full_cov",
             [](const Model& model, MatrixView X, Hard hard, int threads) {
               Moments moments = predict_full_cov(model, X, make_predict_options(hard, threads));
               return std::tuple(std::move(moments.mean), std::move(moments.covariance));
             });
  bind_query(
      module, "log_density",
      [](const Model& model, MatrixView X, Hard hard, int threads, MatrixView y) {
        return log_density(model, X, y, make_predict_options(hard, threads));
      },
      "y"_a);
  bind_query(
      module, "predict_conditional",
      [](const Model& model, MatrixView X, Hard hard, int threads,
         const std::vector<Observation>& observed) {
        Moments moments =
            predict_conditional(model, X, observed, make_predict_options(hard, threads));
        return std::tuple(std::move(moments.mean), std::move(moments.covariance),
                          std::move(moments.log_evidence));
      },
      "observed"_a);
  bind_query(
      module, "sample_y",
      [](const Model& model, MatrixView X, Hard hard, int threads, std::int64_t samples,
         Seed seed) {
        return sample_y(model, X, {samples, seed, make_predict_options(hard, threads)});
      },
      "samples"_a, "seed"_a.none());
  bind_query(
      module, "sample_y_conditional",
      [](const Model& model, MatrixView X, Hard hard, int threads,
         const std::vector<Observation>& observed, std::int64_t samples, Seed seed) {
        return sample_y_conditional(model, X, observed,
                                    {samples, seed, make_predict_options(hard, threads)});
      },
      "observed"_a, "samples"_a, "seed"_a.none());
  module.def("soft_hard_gap", &soft_hard_gap, "model"_a, "X"_a, "y"_a, "threads"_a, ReleaseGil());
}

void bind_inverse_design(nb::module_& module) {
  using Options = InverseDesignOptions;
  nb::class_<OutputTarget>(module, "OutputTarget")
      .def(nb::init<Column, double>(), "output"_a, "value"_a);
  nb::class_<Options>(module, "InverseDesignOptions")
      .def(nb::init<>())
      .def_rw("n_starts", &Options::n_starts)
      .def_rw("n_steps", &Options::n_steps)
      .def_rw("learning_rate", &Options::learning_rate)
      .def_rw("bounds", &Options::bounds)
      .def_rw("init_x", &Options::init_x)
      .def_rw("random_state", &Options::random_state, nb::arg().none());
  nb::class_<Design>(module, "Design")
      .def_ro("x", &Design::x)
      .def_ro("log_density", &Design::log_density)
      .def_ro("all_x", &Design::all_x)
      .def_ro("all_log_densities", &Design::all_log_densities)
      .def_ro("shortfall", &Design::shortfall);
  module.def(
      "inverse_design",
      [](const Model& model, const std::vector<OutputTarget>& targets, Options options, Hard hard,
         const Control& control) {
        options.routing = to_routing(hard);
        return inverse_design(model, targets, options, control);
      },
      "model"_a, "targets"_a, "options"_a, "hard"_a.none(), "control"_a, ReleaseGil());
}

const Registration kMarginals(bind_marginals);
const Registration kJoint(bind_joint);
const Registration kInverseDesign(bind_inverse_design);

}  // namespace
}  // namespace difftree::python

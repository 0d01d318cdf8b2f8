#include "difftree/graph.hpp"

#include "binding.hpp"

namespace difftree::python {
namespace {

using Ends = nb::ndarray<const std::int64_t, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu>;

void bind_graph(nb::module_& module) {
  // The views point into the arrays, which the Graph therefore keeps alive.
  nb::class_<Graph>(module, "Graph")
      .def(
          "__init__",
          [](Graph* graph, const Ends& ends, VectorView weights) {
            new (graph) Graph{{ends.data(), ends.size()}, weights};
          },
          "ends"_a.noconvert(), "weights"_a.noconvert().none(), nb::keep_alive<1, 2>(),
          nb::keep_alive<1, 3>());
  nb::class_<GraphSmoothingOptions>(module, "GraphSmoothingOptions")
      .def(nb::init<>())
      .def_rw("weight", &GraphSmoothingOptions::weight)
      .def_rw("penalty", &GraphSmoothingOptions::penalty)
      .def_rw("tolerance", &GraphSmoothingOptions::tolerance)
      .def_rw("max_iterations", &GraphSmoothingOptions::max_iterations);
  nb::class_<SmoothedGraph>(module, "SmoothedGraph")
      .def_ro("values", &SmoothedGraph::values)
      .def_ro("converged", &SmoothedGraph::converged);
  module.def("graph_energy", &graph_energy, "graph"_a, "values"_a, "penalty"_a, ReleaseGil());
  module.def("smooth_graph", &smooth_graph, "graph"_a, "values"_a, "options"_a, "control"_a,
             ReleaseGil());
}

const Registration kGraph(bind_graph);

}  // namespace
}  // namespace difftree::python

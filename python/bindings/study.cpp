#include "difftree/study.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "binding.hpp"

namespace difftree::python {
namespace {

void bind_study(nb::module_& module) {
  nb::class_<StudyData>(module, "StudyData")
      .def(nb::init<std::string, std::string, Vector, Vector, std::vector<std::string>>(),
           "x_name"_a, "y_name"_a, "x"_a, "y"_a, "dates"_a)
      .def_ro("x", &StudyData::x)
      .def_ro("y", &StudyData::y);
  nb::class_<StudyOptions>(module, "StudyOptions").def(nb::init<std::uint64_t>(), "seed"_a);
  nb::class_<StudyBlock>(module, "StudyBlock")
      .def_ro("name", &StudyBlock::name)
      .def_ro("figures", &StudyBlock::figures);
  nb::class_<Study>(module, "Study")
      .def_ro("data", &Study::data)
      .def_ro("skipped_rows", &Study::skipped_rows)
      .def_ro("blocks", &Study::blocks)
      .def_ro("network", &Study::network, nb::rv_policy::copy)
      .def_ro("tree", &Study::tree, nb::rv_policy::copy)
      .def_ro("smoother", &Study::smoother, nb::rv_policy::copy)
      .def_ro("network_curve", &Study::network_curve)
      .def_ro("tree_curve", &Study::tree_curve)
      .def_ro("smoother_curve", &Study::smoother_curve)
      .def_prop_ro("passed", &Study::passed)
      .def("describe", [](const Study& study) { return describe(study); })
      .def("write_tables", &write_study_tables, "output_directory"_a, ReleaseGil());
  module.def("run_study", &run_study, "data"_a, "options"_a, "control"_a, ReleaseGil());
}

const Registration kStudy(bind_study);

}  // namespace
}  // namespace difftree::python

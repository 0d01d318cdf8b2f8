#include <nanobind/stl/string_view.h>

#include <exception>
#include <memory>

#include "base/monitor.hpp"
#include "binding.hpp"
#include "difftree/errors.hpp"

namespace difftree::python {
namespace {

std::vector<void (*)(nb::module_&)>& get_registered_binders() {
  static std::vector<void (*)(nb::module_&)> registered;
  return registered;
}

void translate_exception(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const WrongModelKind& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const FileError& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.error_number(), error.what()).ptr());
  } catch (const Interrupted&) {
    // The progress callback left its own exception, usually KeyboardInterrupt, on this thread.
    if (PyErr_Occurred() == nullptr) PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
}

// Python signal handlers run only in PyErr_CheckSignals, so the progress callback calls it.
Control make_control(int threads, bool draw_bar, nb::object listener) {
  const auto bar = draw_bar ? std::make_shared<ProgressBar>() : nullptr;
  // Controls are copied and destroyed without the GIL; copying a shared_ptr does not touch the
  // Python reference count.
  const std::shared_ptr<nb::object> shared_listener(new nb::object(std::move(listener)),
                                                    [](nb::object* pointer) {
                                                      const nb::gil_scoped_acquire gil;
                                                      delete pointer;
                                                    });
  return {threads, [bar, shared_listener](const Progress& progress) {
            if (bar) bar->show(progress);
            const nb::gil_scoped_acquire gil;
            try {
              if (PyErr_CheckSignals() != 0) throw nb::python_error();
              if (!shared_listener->is_none())
                (*shared_listener)(progress.stage, progress.fraction);
              return true;
            } catch (nb::python_error& error) {
              if (bar) bar->clear();
              error.restore();
              return false;
            }
          }};
}

void bind_module(nb::module_& module) {
  nb::register_exception_translator(translate_exception);
  module.def("version", &version);
  module.def("instruction_set", &instruction_set);
  module.def("usable_threads", [] { return detail::resolve_threads(0); });
  nb::class_<Control>(module, "Control").def_ro("threads", &Control::threads);
  module.def("make_control", &make_control, "threads"_a, "draw_bar"_a, "listener"_a.none());
  for (const auto bind : get_registered_binders()) bind(module);
}

}  // namespace

Registration::Registration(void (*bind)(nb::module_&)) { get_registered_binders().push_back(bind); }

}  // namespace difftree::python

NB_MODULE(_core, module) { difftree::python::bind_module(module); }

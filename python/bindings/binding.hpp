#pragma once

// Declarations shared by all binding files. Matrix, MatrixView, Vector and VectorView convert to
// and from NumPy arrays; views and returned temporaries are never copied.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "difftree/control.hpp"
#include "difftree/model.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace difftree::python {

/// The call guard for a function that is long-running or takes a Control.
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

/// Each file in this directory registers its bindings with
/// `const Registration kName(bind_function);`.
struct Registration {
  explicit Registration(void (*bind)(nb::module_&));
};

/// Returns a NumPy array that views `holder.data()` and takes ownership of `holder`.
template <class Holder>
auto to_numpy(Holder holder, std::initializer_list<std::size_t> shape) {
  auto* storage = new Holder(std::move(holder));
  const nb::capsule owner(storage,
                          [](void* pointer) noexcept { delete static_cast<Holder*>(pointer); });
  using Scalar = std::remove_pointer_t<decltype(storage->data())>;
  return nb::ndarray<nb::numpy, Scalar>(storage->data(), shape, owner);
}

}  // namespace difftree::python

namespace nanobind::detail {

template <>
struct type_caster<difftree::MatrixView> {
  NB_TYPE_CASTER(difftree::MatrixView, const_name("numpy.ndarray"))
  make_caster<ndarray<const double, ndim<2>, device::cpu>> array;

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    if (source.is_none()) return true;
    if (!array.from_python(source, flags, cleanup)) return false;
    const auto& a = array.value;
    value = {a.data(), a.shape(0), a.shape(1), a.stride(0), a.stride(1)};
    return true;
  }
};

template <>
struct type_caster<difftree::VectorView> {
  NB_TYPE_CASTER(difftree::VectorView, const_name("numpy.ndarray"))
  make_caster<ndarray<const double, ndim<1>, c_contig, device::cpu>> array;

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    if (source.is_none()) return true;
    if (!array.from_python(source, flags, cleanup)) return false;
    value = {array.value.data(), array.value.size()};
    return true;
  }
};

template <>
struct type_caster<difftree::Matrix> {
  NB_TYPE_CASTER(difftree::Matrix, const_name("numpy.ndarray"))

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<difftree::MatrixView> view;
    if (!view.from_python(source, flags, cleanup)) return false;
    value = view.value.copy();
    return true;
  }
  static handle from_cpp(difftree::Matrix matrix, rv_policy, cleanup_list*) {
    const std::size_t rows = matrix.rows(), cols = matrix.cols();
    return difftree::python::to_numpy(std::move(matrix), {rows, cols}).cast().release();
  }
};

/// Converts from an array or any sequence of numbers, and to an array.
template <>
struct type_caster<difftree::Vector> {
  NB_TYPE_CASTER(difftree::Vector, io_name("numpy.typing.ArrayLike", "numpy.ndarray"))

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    if (source.is_none()) return false;
    make_caster<difftree::VectorView> view;
    if (view.from_python(source, flags, cleanup)) {
      value.assign(view.value.begin(), view.value.end());
      return true;
    }
    list_caster<difftree::Vector, double> sequence;
    if (!sequence.from_python(source, flags, cleanup)) return false;
    value = std::move(sequence.value);
    return true;
  }
  static handle from_cpp(difftree::Vector vector, rv_policy, cleanup_list*) {
    const std::size_t size = vector.size();
    return difftree::python::to_numpy(std::move(vector), {size}).cast().release();
  }
};

}  // namespace nanobind::detail

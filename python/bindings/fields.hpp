#pragma once

// Python attributes for the fields that visit_fields lists.

#include <nanobind/stl/string_view.h>

#include <cstddef>
#include <type_traits>

#include "binding.hpp"
#include "training/data/option_fields.hpp"

namespace difftree::python {

/// Finds, in any Record, the field that `member` is in `sample`.
template <class Record, class Value>
auto make_field_accessor(const Record& sample, const Value& member) {
  const std::ptrdiff_t offset =
      reinterpret_cast<const char*>(&member) - reinterpret_cast<const char*>(&sample);
  return [offset](Record& record) -> Value& {
    return *reinterpret_cast<Value*>(reinterpret_cast<char*>(&record) + offset);
  };
}

/// A default-constructible class with one writable attribute per option. Enumerations are strings.
template <class Options>
nb::class_<Options> bind_options(nb::module_& module, const char* class_name) {
  nb::class_<Options> bound(module, class_name);
  bound.def(nb::init<>());
  const Options sample{};
  detail::visit_fields(sample, [&]<class Value>(const char* name, const Value& member) {
    const auto access = make_field_accessor(sample, member);
    if constexpr (std::is_enum_v<Value>) {
      bound.def_prop_rw(
          name, [access](Options& options) { return detail::get_enum_name(access(options)); },
          [access, name](Options& options, std::string_view text) {
            access(options) = detail::parse_enum<Value>(name, text);
          });
    } else {
      const auto assign = [access](Options& options, const Value& value) {
        access(options) = value;
      };
      if constexpr (requires { member.has_value(); }) {
        bound.def_prop_rw(name, access, assign, nb::for_setter(nb::arg("value").none()));
      } else {
        bound.def_prop_rw(name, access, assign);
      }
    }
  });
  return bound;
}

}  // namespace difftree::python

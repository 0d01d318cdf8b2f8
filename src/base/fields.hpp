#pragma once

// A struct's fields are listed once, by an overload of visit_fields(record, field) that calls
// field(name, record.member) for each. Reading, writing and Python bindings all use that list.

#include <concepts>
#include <type_traits>

namespace difftree::detail {

/// Lets one overload of visit_fields serve a const and a mutable record.
template <class Value, class Type>
concept Is = std::same_as<std::remove_const_t<Value>, Type>;

}  // namespace difftree::detail

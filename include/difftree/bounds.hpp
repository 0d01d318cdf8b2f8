#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree {

/// An input or output, by position or by name.
using Column = std::variant<std::int64_t, std::string>;

/// The points with lo <= x <= hi. lo[j] == hi[j] fixes input j.
struct Box {
  Vector lo;
  Vector hi;
  bool operator==(const Box&) const = default;
};

/// The points with G x <= h.
struct HalfSpaces {
  Matrix G;
  Vector h;
  bool operator==(const HalfSpaces&) const = default;
};

struct ColumnBound {
  Column input;
  double lo = 0.0;
  double hi = 0.0;
};

/// A box as a user gives it. What it leaves out comes from the model's training box.
struct Bounds {
  Vector lo;                         ///< Empty, one value for every input, or one per input.
  Vector hi;                         ///< Likewise.
  std::vector<ColumnBound> columns;  ///< Single inputs; these override `lo` and `hi`.

  bool empty() const { return lo.empty() && hi.empty() && columns.empty(); }
};

/// Whether a search or an export is restricted to the model's data domain.
enum class Domain {
  automatic,  ///< Yes, if the model has one. `Bounds` may extend the training box.
  box,        ///< No: the whole box is feasible.
  data,       ///< Yes, and `Bounds` are clipped to the training box, which must exist.
};

/// From "auto", "box" or "data".
Domain domain_from_name(std::string_view name);

}  // namespace difftree

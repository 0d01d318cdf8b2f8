#pragma once

// What a model knows about its p inputs.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "difftree/bounds.hpp"
#include "difftree/matrix.hpp"

namespace difftree {

/// standardised = (value - mean) / scale. A constant column has scale 1.
struct Scaling {
  Vector mean;
  Vector scale;
  bool operator==(const Scaling&) const = default;
};

/// Where the training rows support the model: the points of the training box that satisfy `cuts`
/// and, unless `regions` is empty, at least one region. Each row of each G is scaled so that G x
/// has a range of about 1 over the box.
struct DataDomain {
  HalfSpaces cuts;
  std::vector<HalfSpaces> regions;

  bool is_whole_box() const { return cuts.h.empty() && regions.empty(); }
  bool operator==(const DataDomain&) const = default;
};

/// One level of a categorical input, in the type that the user's table has.
using Label = std::variant<bool, std::int64_t, double, std::string>;

struct CategoricalInput {
  std::size_t index = 0;      ///< Of the input.
  std::vector<Label> levels;  ///< Distinct. The input's value is an index into them.
  bool operator==(const CategoricalInput&) const = default;
};

/// Consecutive features of which one is 1 and the others are 0.
struct IndicatorGroup {
  std::size_t first = 0;
  std::size_t count = 0;
  bool operator==(const IndicatorGroup&) const = default;
};

/// features.hpp defines inputs and features.
struct InputSchema {
  std::vector<std::string> names;  ///< (p,)
  bool has_user_names = false;     ///< False if the names are the defaults x0, x1, ...
  Scaling scaling;                 ///< Of the training rows; 0 and 1 for an imported model.
  std::optional<Box> box;  ///< The range of the training rows. Imported models may have none.
  DataDomain domain;
  std::vector<CategoricalInput> categoricals;  ///< Ascending by index.
  std::vector<std::size_t> integers;           ///< The indices of integer inputs, ascending.
  /// Set only by expand_categories, and not stored in the model file.
  std::vector<IndicatorGroup> indicator_groups;

  std::size_t feature_count() const;
  bool operator==(const InputSchema&) const = default;
};

}  // namespace difftree

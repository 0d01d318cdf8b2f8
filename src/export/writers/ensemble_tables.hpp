#pragma once

// A tree ensemble as the flat tables and the code of a C header.

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "difftree/model.hpp"

namespace difftree::detail {

struct EnsembleTables {
  /// Each array with its name in `code`.
  std::vector<std::pair<std::string_view, std::vector<std::int32_t>>> integer_arrays;
  std::vector<std::pair<std::string_view, Vector>> real_arrays;
  /// A template of c_header.cpp that defines $_ensemble. It needs the constant @_TREES.
  std::string_view code;
};

EnsembleTables make_ensemble_tables(const TreeEnsemble& ensemble);

}  // namespace difftree::detail

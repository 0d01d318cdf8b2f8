#pragma once

#include <string>

#include "difftree/reports.hpp"

namespace difftree {

/// The column, the value and the reason in one clause, such as "'T' = -999 is a code for a missing
/// value". The caller adds the row or line.
std::string describe_outlier(const Outlier& outlier);

}  // namespace difftree

#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "io/csv/row_reader.hpp"

namespace difftree::detail {

/// Assigns indices to the labels of a column in order of first appearance. Numeric labels are
/// normalized, so that 1 and 1.0 are equal. A missing value is an error.
class LabelEncoder {
 public:
  /// Returns the index of the label in the reader's current row.
  std::size_t encode_cell(RowReader& reader, std::size_t column);
  std::size_t size() const { return indices_.size(); }
  /// Sorts the labels, by value if all are numbers, and renumbers a column of indices to match.
  std::vector<std::string> sort_labels(Matrix& values, std::size_t column) const;

 private:
  std::unordered_map<std::string, std::size_t> indices_;
};

}  // namespace difftree::detail

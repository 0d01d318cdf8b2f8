#include "base/text.hpp"
#include "difftree/outliers.hpp"

namespace difftree {

std::string describe_outlier(const Outlier& outlier) {
  const std::string cell =
      detail::format_string("{} = {:.10g}", detail::quote_string(outlier.column), outlier.value);
  if (outlier.expected) {
    return detail::format_string("{}, but the rows with similar inputs predict {:.3g}", cell,
                                 *outlier.expected);
  }
  if (outlier.reason == "equality") {
    return cell + " or another input violates a linear equality that the other rows obey";
  }
  return cell + (outlier.reason == "sentinel" ? " looks like a code for a missing value"
                                              : " is far outside the range of the other rows");
}

}  // namespace difftree

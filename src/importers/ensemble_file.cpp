#include "base/text.hpp"
#include "difftree/foreign_ensemble.hpp"
#include "difftree/limits.hpp"
#include "io/files.hpp"

namespace difftree {

ForeignEnsemble read_ensemble_file(const std::filesystem::path& path) {
  const std::string bytes = detail::read_file(path, limits::kModelFileBytes);
  std::string_view content = bytes;
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);  // A byte order mark.
  if (content.starts_with("tree")) return read_lightgbm(content);
  detail::require(detail::trim_whitespace(content).starts_with('{'),
                  "{} is neither a LightGBM text model nor an XGBoost JSON or UBJSON model; write "
                  "it with the library's save_model",
                  quote_string(path.string()));
  return read_xgboost(content);
}

}  // namespace difftree

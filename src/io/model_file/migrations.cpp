#include "io/model_file/migrations.hpp"

namespace difftree::detail {
namespace {

void add_key(Json& file, const char* parent, const char* key, const Json& value) {
  if (file.contains(parent) && file[parent].is_object()) file[parent][key] = value;
}

// Format 1 kept these in untyped maps, with only the keys that applied.
void migrate_fit_report(Json& file) {
  if (!file["settings"].is_object() || !file["findings"].is_object()) return;
  Json& settings = file["settings"];
  const Json standardize = settings.value("standardize", Json(true));
  file["standardize"] = standardize != false && standardize != 0;
  file["label_dtype"] = settings.value("label_dtype", Json(""));
  settings.erase("label_dtype");
  Json& findings = file["findings"];
  for (const char* key : {"seed", "binaries", "learning_rate", "member"}) {
    findings.emplace(key, nullptr);
  }
  for (const char* key : {"weight", "outliers", "log_outputs"})
    findings.emplace(key, Json::array());
  findings.emplace("outlier_row_count", 0);
  findings.emplace("failed_row_count", 0);
  findings.emplace("reached_time_limit", false);
  // It stored the seed as a signed integer.
  if (findings["seed"].is_number_integer())
    findings["seed"] = findings["seed"].get<std::uint64_t>();
}

}  // namespace

void migrate_from_format_1(Json& file) {
  add_key(file, "held_out", "unit", "rows");
  file["candidate_failures"] = Json::array();
  // The stored domain is kept: one polytope.
  add_key(file, "domain", "regions", Json::array());
  // Intervals keep their single width.
  add_key(file, "held_out", "error_scale", nullptr);
  file["noise_scales"] = Json::array();
  file["categoricals"] = file["integers"] = Json::array();
  for (const char* key : {"failure_log_odds", "constraints", "tree_ensemble"}) file[key] = nullptr;
  file["link"] = "identity";
  migrate_fit_report(file);
}

}  // namespace difftree::detail

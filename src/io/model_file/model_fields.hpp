#pragma once

// The keys of the model file, listed once for both reading and writing. docs/model-file.md
// describes them; changing one means a new format version and a migration.

#include <string_view>

#include "base/fields.hpp"
#include "difftree/model.hpp"
#include "io/model_file/function_record.hpp"

namespace difftree::detail {

inline constexpr std::string_view kModelFormatName = "difftree-model";
inline constexpr int kModelFormatVersion = 2;

void visit_fields(Is<Box> auto& box, auto&& field) {
  field("lo", box.lo);
  field("hi", box.hi);
}

void visit_fields(Is<HalfSpaces> auto& cuts, auto&& field) {
  field("G", cuts.G);
  field("h", cuts.h);
}

void visit_fields(Is<DataDomain> auto& domain, auto&& field) {
  visit_fields(domain.cuts, field);
  field("regions", domain.regions);
}

void visit_fields(Is<Scaling> auto& scaling, auto&& field) {
  field("mean", scaling.mean);
  field("scale", scaling.scale);
}

void visit_fields(Is<Continuity> auto& continuity, auto&& field) {
  field("by_construction", continuity.by_construction);
  field("box", continuity.box);
}

void visit_fields(Is<SoftTree> auto& tree, auto&& field) {
  field("depth", tree.depth);
  field("tied", tree.tied);
  field("W", tree.W);
  field("b", tree.b);
  field("log_gamma", tree.log_gamma);
  field("leaf_mean", tree.leaf_mean);
  field("leaf_slope", tree.leaf_slope);
  field("leaf_cholesky", tree.leaf_cholesky);
  field("log_alpha", tree.log_alpha);
  field("leaf_logits", tree.leaf_logits);
}

void visit_fields(Is<AffineTree> auto& tree, auto&& field) {
  field("normals", tree.normals);
  field("thresholds", tree.thresholds);
  field("left", tree.left);
  field("right", tree.right);
  field("split_ids", tree.split_ids);
  field("slopes", tree.slopes);
  field("intercepts", tree.intercepts);
  field("covariances", tree.covariances);
  field("leaf_ids", tree.leaf_ids);
  field("leaf_rows", tree.leaf_rows);
}

void visit_fields(Is<ReluNetwork::Layer> auto& layer, auto&& field) {
  field("first_source", layer.first_source);
  field("weights", layer.weights);
  field("bias", layer.bias);
  field("bands", layer.bands);
}

void visit_fields(Is<ReluNetwork> auto& network, auto&& field) {
  field("input_count", network.input_count);
  field("hidden", network.hidden);
  field("output", network.output);
}

void visit_fields(Is<AxisAlignedTree> auto& tree, auto&& field) {
  field("output", tree.output);
  field("features", tree.features);
  field("thresholds", tree.thresholds);
  field("left_levels", tree.left_levels);
  field("left", tree.left);
  field("right", tree.right);
  field("leaf_values", tree.leaf_values);
  field("term_offsets", tree.term_offsets);
  field("term_features", tree.term_features);
  field("term_coefficients", tree.term_coefficients);
}

void visit_fields(Is<TreeEnsemble> auto& ensemble, auto&& field) {
  field("base_scores", ensemble.base_scores);
  field("trees", ensemble.trees);
}

void visit_fields(Is<CategoricalInput> auto& input, auto&& field) {
  field("index", input.index);
  field("levels", input.levels);
}

void visit_fields(Is<RowViolation> auto& row, auto&& field) {
  field("row", row.row);
  field("constraint", row.constraint);
  field("violation", row.violation);
}

void visit_fields(Is<ConstraintReport> auto& report, auto&& field) {
  field("constraints", report.constraints);
  field("rmse", report.rmse);
  field("unconstrained_rmse", report.unconstrained_rmse);
  field("worst_rows", report.worst_rows);
}

void visit_fields(Is<SoftHardGap> auto& gap, auto&& field) {
  field("rmse_soft", gap.rmse_soft);
  field("rmse_hard", gap.rmse_hard);
  field("rmse_gap", gap.rmse_gap);
  field("r2_soft", gap.r2_soft);
  field("r2_hard", gap.r2_hard);
  field("nll_soft", gap.nll_soft);
  field("nll_hard", gap.nll_hard);
  field("mean_max_leaf_prob", gap.mean_max_leaf_prob);
  field("routing_agreement", gap.routing_agreement);
}

void visit_fields(Is<HardeningReport> auto& report, auto&& field) {
  field("before", report.before);
  field("after", report.after);
  field("validation_rows", report.validation_rows);
  field("continuous", report.continuous);
  field("max_boundary_jump", report.max_boundary_jump);
  field("max_gradient_jump", report.max_gradient_jump);
  field("smoothness", report.smoothness);
  field("band_halfwidth", report.band_halfwidth);
}

void visit_fields(Is<HingeForm> auto& form, auto&& field) {
  field("outputs", form.outputs);
  field("W", form.W);
  field("b", form.b);
  field("eps", form.eps);
  field("coef", form.coef);
}

void visit_fields(Is<Candidate> auto& candidate, auto&& field) {
  field("name", candidate.name);
  field("binaries", candidate.binaries);
  field("error", candidate.error);
  field("chosen", candidate.chosen);
}

void visit_fields(Is<ErrorScale> auto& scale, auto&& field) {
  field("inverse_length_scales", scale.inverse_length_scales);
  field("centers", scale.centers);
  field("noise_variances", scale.noise_variances);
  field("variance_threshold", scale.variance_threshold);
  field("variance_gains", scale.variance_gains);
  field("magnitude_gains", scale.magnitude_gains);
  field("reference_weights", scale.reference_weights);
  field("reference_thresholds", scale.reference_thresholds);
  field("reference_gains", scale.reference_gains);
}

void visit_fields(Is<HeldOut> auto& held_out, auto&& field) {
  field("rows", held_out.rows);
  field("rmse", held_out.rmse);
  field("absolute_errors", held_out.absolute_errors);
  field("unit", held_out.unit);
  field("error_scale", held_out.error_scale);
}

void visit_fields(Is<Outlier> auto& outlier, auto&& field) {
  field("row", outlier.row);
  field("column", outlier.column);
  field("value", outlier.value);
  field("reason", outlier.reason);
  field("expected", outlier.expected);
}

void visit_fields(Is<FitFindings> auto& findings, auto&& field) {
  field("seed", findings.seed);
  field("binaries", findings.nonempty_leaf_count);
  field("weight", findings.smoother_weights);
  field("learning_rate", findings.learning_rate);
  field("member", findings.member_index);
  field("outliers", findings.outliers);
  field("outlier_row_count", findings.outlier_row_count);
  field("log_outputs", findings.log_outputs);
  field("failed_row_count", findings.failed_row_count);
  field("reached_time_limit", findings.reached_time_limit);
}

void visit_fields(Is<FunctionRecord> auto& record, auto&& field) {
  field("soft_trees", record.soft.trees);
  field("disagreement_scale", record.soft.disagreement_scale);
  field("noise_scales", record.soft.noise_scales);
  field("affine_outputs", record.soft.affine_outputs);
  field("tree", record.tree);
  field("continuity", record.continuity);
  field("network", record.network);
  field("network_outputs", record.network_outputs);
  field("tree_ensemble", record.tree_ensemble);
}

/// Every field but `function`, whose keys are those of FunctionRecord.
void visit_fields(Is<Model> auto& model, auto&& field) {
  field("kind", model.kind);
  field("input_names", model.inputs.names);
  field("output_names", model.outputs.names);
  field("named_inputs", model.inputs.has_user_names);
  field("vector_target", model.outputs.vector_target);
  field("input_scaling", model.inputs.scaling);
  field("output_scaling", model.outputs.scaling);
  field("box", model.inputs.box);
  field("domain", model.inputs.domain);
  field("categoricals", model.inputs.categoricals);
  field("integers", model.inputs.integers);
  field("failure_log_odds", model.failure_log_odds);
  field("link", model.outputs.link);
  field("constraints", model.report.constraints);
  field("classes", model.outputs.classes);
  field("hinge_form", model.report.hinge_form);
  field("hardening_report", model.report.hardening);
  field("held_out", model.report.held_out);
  field("candidates", model.report.candidates);
  field("candidate_failures", model.report.candidate_failures);
  field("settings", model.report.settings);
  field("findings", model.report.findings);
  field("standardize", model.report.standardize);
  field("label_dtype", model.report.label_dtype);
}

}  // namespace difftree::detail

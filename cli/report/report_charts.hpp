#pragma once

// The report's charts. Where one takes k, it draws that output.

#include "difftree/diagnostics.hpp"
#include "difftree/pareto.hpp"
#include "report/chart.hpp"

namespace difftree::cli {

Chart make_parity_chart(const Model& model, const Parity& parity, MatrixView y, std::size_t k);
Chart make_residual_chart(const Model& model, const Parity& parity, std::size_t k);
Chart make_calibration_chart(const Model& model, const Calibration& calibration, std::size_t k);
/// For a classifier, k is a class.
Chart make_slice_chart(const Model& model, const Slice& slice, std::size_t k);
Chart make_value_chart(const Model& model, const Profile& profile, std::size_t k);
Chart make_slope_chart(const Model& model, const Profile& profile, std::size_t k);
/// Objective k against the first.
Chart make_front_chart(const ParetoFront& front, std::size_t k);
/// The runs X over the two inputs of `plane`, marked by their outcome.
Chart make_outcome_chart(const Model& model, const Slice& plane, MatrixView X,
                         const std::vector<bool>& has_failed);
/// `plane` is a slice of `failure_model`, whose output is the probability of failure.
Chart make_failure_chart(const Model& failure_model, Slice plane);

}  // namespace difftree::cli

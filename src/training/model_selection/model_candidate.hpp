#pragma once

// A common interface to the tree and network fitters.

#include <optional>
#include <string>
#include <variant>

#include "training/network/net_fitter.hpp"
#include "training/oblique_tree/fit_crisp_tree.hpp"

namespace difftree::detail {

/// In the units of ScaledRows.
using FittedFunction = std::variant<AffineTree, Net>;

struct CandidateSpec {
  std::string name;
  std::variant<CrispTreeOptions, NetFitOptions> options;
  /// If not empty, the (r, q) directions from which fit_projected_net starts.
  Matrix subspace;
};

/// A `quick` fit has a small search budget, and serves to rank the candidate.
FittedFunction fit_candidate(const CandidateSpec& candidate, const ScaledRows& rows, bool quick,
                             Monitor& monitor);
/// Whether fit_candidate depends on `quick`.
bool has_thorough_fit(const CandidateSpec& candidate, const ScaledRows& rows);
/// Fine-tunes a candidate's result on a superset of its rows.
FittedFunction polish_candidate(const CandidateSpec& candidate, const FittedFunction& fitted,
                                const ScaledRows& rows, Monitor& monitor);

/// (rows of X, m)
Matrix predict_function(const FittedFunction& fitted, const Matrix& X);
std::size_t count_function_binaries(const FittedFunction& fitted);

}  // namespace difftree::detail

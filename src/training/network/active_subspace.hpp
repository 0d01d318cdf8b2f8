#pragma once

// Networks that read a few linear combinations of many inputs. They have far fewer free weights, so
// they train faster and need fewer rows.

#include "training/network/net_fitter.hpp"

namespace difftree::detail {

inline constexpr std::size_t kMaxSubspaceRank = 12;

/// (r, q): orthonormal directions outside which `pilot` varies by less than its own
/// `mean_squared_error`. Empty unless r is at most q / 2 and kMaxSubspaceRank.
Matrix find_active_subspace(const Net& pilot, const Matrix& X, double mean_squared_error);

/// Fits the directions, starting from `subspace`, and a network that reads them. The result reads
/// all q inputs, through weights of rank r. Requires skip connections.
Net fit_projected_net(const ScaledRows& rows, Matrix subspace, const NetFitOptions& options,
                      Monitor& monitor);

/// The orthonormal directions that a result of fit_projected_net reads.
Matrix recover_subspace(const Net& net, std::size_t rank);

/// Fine-tunes a result of fit_projected_net on a superset of its rows.
Net polish_projected_net(const Net& net, std::size_t rank, const ScaledRows& rows,
                         const NetFitOptions& options, Monitor& monitor);

}  // namespace difftree::detail

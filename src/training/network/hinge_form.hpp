#pragma once

// Conversions between one-layer networks and HingeForm.

#include "difftree/reports.hpp"
#include "training/network/net_fitter.hpp"

namespace difftree::detail {

/// Hinges on the rows of W, none of which is zero, with coefficients of 0. With `bands` each gets
/// one of about `half_width`.
Net make_hinge_net(const Matrix& W, VectorView b, std::size_t outputs,
                   const std::optional<BandRange>& bands, double half_width);

/// A one-layer network, with unit normals. Learned bands are clamped to their range.
HingeForm to_hinge_form(const Net& net, const std::optional<BandRange>& bands);

/// The same after refitting, for each output, the coefficients and any bands, but no hyperplane.
HingeForm refit_hinge_form(const Net& net, const ScaledRows& rows, const NetFitOptions& options,
                           Monitor& monitor);

}  // namespace difftree::detail

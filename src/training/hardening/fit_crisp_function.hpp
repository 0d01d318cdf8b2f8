#pragma once

// Fitting the splits and leaves of a hardened tree.

#include "base/monitor.hpp"
#include "difftree/harden.hpp"
#include "training/hardening/crisp_function.hpp"

namespace difftree::detail::hardening {

/// The inputs of one hardening run.
struct HardeningTask {
  const HardenOptions& options;
  SoftTreeOptions training;  ///< See resolve_training_options.
  std::vector<bool> affine_outputs;
  std::vector<std::int64_t> continuous_outputs;
  Box continuity_box;        ///< `options.bounds`, in the units of the rows.
  Box training_box;          ///< In the same units.
  ScaledRows training_rows;  ///< Without the validation rows.
  ScaledRows all_rows;
  Monitor& monitor;
};

struct HardeningResult {
  CrispFunction training_fit;  ///< Has not seen the validation rows.
  CrispFunction final_fit;     ///< Refitted to all rows.
};

/// `initial_tree` has the splits of the soft tree, with their levels as `split_ids`.
HardeningResult fit_crisp_function(const HardeningTask& task, const AffineTree& initial_tree);

}  // namespace difftree::detail::hardening

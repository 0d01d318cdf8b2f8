#include "certification/lipschitz/level_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "certification/lipschitz/slope.hpp"
#include "difftree/features.hpp"
#include "models/search_space.hpp"

namespace difftree::detail {
namespace {

// The layer-norm bound on the slope along the numeric inputs, which holds at every level.
double bound_numeric_slope(ReluNetwork network, const InputSchema& features, Norm norm,
                           Monitor& monitor) {
  const auto clear_indicator_weights = [&](ReluNetwork::Layer& layer) {
    for (const auto& [first, count] : features.indicator_groups) {
      for (std::size_t u = 0; u < layer.units() && layer.first_source == 0; ++u) {
        std::fill_n(&layer.weights(u, first), count, 0.0);
      }
    }
  };
  std::ranges::for_each(network.hidden, clear_indicator_weights);
  clear_indicator_weights(network.output);
  return compute_layer_norm_bound(network, norm, monitor);
}

class LevelSearch {
 public:
  LevelSearch(const Model& model, const CertifyOptions& options)
      : inputs_(model.inputs),
        options_(options),
        expanded_(expand_categories(model)),
        deadline_(options.time_limit),
        monitor_(options.control),
        result_{.lipschitz_lower = -kInfinity,
                .exact = true,
                .max_jump = Vector(model.output_count()),
                .jump_at = Matrix(model.output_count(), model.input_count(), std::nan("")),
                .norm = options.norm,
                .box = resolve_input_box(model, options.bounds)},
        slice_(result_.box) {
    for (const CategoricalInput& input : inputs_.categoricals) {
      slice_.hi[input.index] = slice_.lo[input.index];
    }
    const auto* network = std::get_if<ReluNetwork>(&model.function);
    if (network != nullptr && model.outputs.link == OutputLink::identity) {
      result_.spectral_bound =
          bound_numeric_slope(*network, expanded_.inputs, options.norm, monitor_);
    }
  }

  Certificate run() && {
    const bool has_free_input = !list_free_inputs(slice_).empty();
    certify_slice();
    while (has_free_input && advance_slice()) {
      monitor_.check_cancellation();
      if (deadline_.is_exceeded()) {
        result_.exact = false;
        result_.timed_out = true;
        result_.slope_between_jumps = result_.lipschitz_upper =
            result_.spectral_bound.value_or(kInfinity) * (1 + 1e-13);
        break;
      }
      if (!is_slice_dominated()) certify_slice();
    }
    return std::move(result_);
  }

 private:
  // Moves to the next combination of levels, or returns false.
  bool advance_slice() {
    for (const CategoricalInput& input : inputs_.categoricals) {
      const std::size_t j = input.index;
      const bool wraps = slice_.lo[j] == result_.box.hi[j];
      slice_.hi[j] = slice_.lo[j] = wraps ? result_.box.lo[j] : slice_.lo[j] + 1;
      if (!wraps) return true;
    }
    return false;
  }

  Box encode_slice() const {
    const auto encode = [&](VectorView side) {
      return to_vector(encode_features(inputs_, MatrixView::one_row(side)).values());
    };
    return {encode(slice_.lo), encode(slice_.hi)};
  }

  // A search that prunes against the steepest slope so far ends much sooner than a full one.
  bool is_slice_dominated() {
    if (!result_.spectral_bound) return false;
    const LipschitzQuery query{.box = encode_slice(),
                               .norm = options_.norm,
                               .known_upper = *result_.spectral_bound * (1 + 1e-13),
                               .known_lower = result_.lipschitz_lower};
    return bound_network_lipschitz(std::get<ReluNetwork>(expanded_.function), query, deadline_,
                                   monitor_)
               .upper <= result_.lipschitz_lower * (1 + 1e-12);
  }

  void certify_slice() {
    const Box box = encode_slice();
    const Certificate slice = certify(expanded_, {{box.lo, box.hi},
                                                  options_.norm,
                                                  std::max(deadline_.remaining_seconds(), 0.0),
                                                  options_.control});
    // Of two levels with jumps, the witness is at the larger jump.
    const auto get_rank = [](const Certificate& certificate) {
      return std::pair(certificate.lipschitz_lower, max_abs(certificate.max_jump));
    };
    if (get_rank(slice) > get_rank(result_)) {
      result_.lipschitz_lower = slice.lipschitz_lower;
      result_.witness = decode_features(inputs_, slice.witness);
    }
    for (std::size_t k = 0; k < slice.max_jump.size(); ++k) {
      if (!(slice.max_jump[k] > result_.max_jump[k])) continue;
      result_.max_jump[k] = slice.max_jump[k];
      std::ranges::copy(decode_features(inputs_, slice.jump_at.row(k)), &result_.jump_at(k, 0));
    }
    result_.lipschitz_upper = std::max(result_.lipschitz_upper, slice.lipschitz_upper);
    result_.slope_between_jumps = std::max(result_.slope_between_jumps, slice.slope_between_jumps);
    result_.exact = result_.exact && slice.exact;
    result_.timed_out = result_.timed_out || slice.timed_out;
  }

  const InputSchema& inputs_;
  const CertifyOptions& options_;
  Model expanded_;
  Deadline deadline_;
  Monitor monitor_;
  Certificate result_;
  Box slice_;  // Of the inputs, with every categorical one fixed.
};

}  // namespace

Certificate certify_over_levels(const Model& model, const CertifyOptions& options) {
  return LevelSearch(model, options).run();
}

}  // namespace difftree::detail

#include "training/soft_tree/gate_annealing.hpp"

#include <cmath>

#include "base/checks.hpp"
#include "training/soft_tree/options.hpp"
#include "training/soft_tree/trainer.hpp"

namespace difftree::detail {

SoftTree steepen_gates(const Model& model, const Dataset& data, std::span<const std::size_t> rows,
                       const SoftTreeOptions& options, std::int64_t epochs, double gamma_hard,
                       std::uint64_t seed, Monitor& monitor) {
  check_options(options);
  require_between("n_hard_epochs", epochs, 0, kMaxSteps);
  require_gamma("gamma_hard", gamma_hard);
  SoftTree result = model.get_soft_trees().front();
  if (epochs > 0 && !rows.empty()) {
    FlatTree tree = flatten(result, model);
    const PackedRows packed(data, model, rows, uses_jacobian_loss(data, model, options),
                            options.batch_size);
    const auto gamma = [&](std::int64_t epoch) {
      const double progress = epochs == 1 ? 1.0 : static_cast<double>(epoch) / (epochs - 1);
      return options.gamma_max * std::pow(gamma_hard / options.gamma_max, progress);
    };
    Random random(seed, 0x57ee9);
    train(tree, packed, model, options, {.epochs = epochs, .gamma = gamma, .warm_start = true},
          random, [&](double progress) { monitor.report_progress("steepening", progress); });
    result = unflatten(tree, model, result.log_alpha);
  }
  result.log_gamma.assign(result.log_gamma.size(), std::log(gamma_hard));
  return result;
}

}  // namespace difftree::detail

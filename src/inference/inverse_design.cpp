#include "difftree/inverse_design.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/checks.hpp"
#include "base/names.hpp"
#include "base/parallel.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"
#include "difftree/distribution.hpp"
#include "inference/posterior.hpp"
#include "models/search_space.hpp"
#include "solvers/adam.hpp"

namespace difftree {
namespace {

using namespace detail;

constexpr std::int64_t kMaxStarts = 1'000'000;
constexpr std::int64_t kMaxSteps = 100'000'000;
// Each random start is the best of this many draws: constant crisp leaves have no gradient.
constexpr int kDrawsPerStart = 16;
// Gradients decrease by orders of magnitude near a narrow peak, so the second moment decays
// quickly.
constexpr AdamOptions kAdamOptions{.second_decay = 0.95};

struct Problem {
  const Mixture& mixture;
  const InverseDesignOptions& options;
  std::vector<std::size_t> outputs;
  RowBlockVectors values;
  Box box;
  std::uint64_t seed = 0;
};

// Optimises one start per lane. The objective excludes the extrapolation variance, which would
// otherwise make any target likely far from the training box.
class Search {
 public:
  Search(const Problem& problem, std::size_t first_start)
      : problem_(problem),
        first_start_(first_start),
        inputs_(problem.mixture.model().inputs.scaling),
        posterior_(problem.mixture, problem.outputs, {}),
        x_(inputs_.mean.size()),
        gradient_(x_.size()),
        adam_(x_.size() * kBlockRows, kAdamOptions) {
    std::ranges::fill(best_.at, -kInfinity);
  }

  void run(Monitor& monitor, double progress_before, double progress_fraction) {
    if (problem_.options.init_x.empty()) {
      draw_starts();
    } else {
      load_initial_points();
    }
    const std::int64_t steps = problem_.options.n_steps;
    evaluate();
    for (std::int64_t step = 0; step < steps; ++step) {
      const double done = static_cast<double>(step) / static_cast<double>(steps);
      if (step % 16 == 0)
        monitor.report_progress("inverse design", progress_before + done * progress_fraction);
      posterior_.compute_evidence_gradient(gradient_.data());
      apply_adam_step(problem_.options.learning_rate *
                      square(std::cos(done * std::numbers::pi / 2)));
      evaluate();
    }
  }

  void store(Design& design) {
    const RowBlock starts{first_start_, std::min(kBlockRows, design.all_x.rows() - first_start_)};
    posterior_.evaluate(best_x_.data(), problem_.values.data());
    store_rows(starts, best_x_.data(), best_x_.size(), design.all_x.data());
    store_rows(starts, &posterior_.log_evidence(), 1, design.all_log_densities.data());
  }

 private:
  void draw_starts() {
    std::vector<Random> streams;
    streams.reserve(kBlockRows);
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      streams.emplace_back(problem_.seed, first_start_ + r);
    }
    for (int draw = 0; draw < kDrawsPerStart; ++draw) {
      for (std::size_t j = 0; j < x_.size(); ++j) {
        const double lo = problem_.box.lo[j], hi = problem_.box.hi[j];
        for (std::size_t r = 0; r < kBlockRows; ++r) {
          const double typical = inputs_.mean[j] + inputs_.scale[j] * streams[r].draw_normal();
          const double along = streams[r].draw_uniform();
          const double anywhere = std::clamp((1 - along) * lo + along * hi, lo, hi);
          x_[j].at[r] = lo <= typical && typical <= hi ? typical : anywhere;
        }
      }
      evaluate();
    }
    x_ = best_x_;
  }

  void load_initial_points() {
    const Matrix& given = problem_.options.init_x;
    for (std::size_t j = 0; j < x_.size(); ++j) {
      for (std::size_t r = 0; r < kBlockRows; ++r) {
        x_[j].at[r] = std::clamp(given(std::min(first_start_ + r, given.rows() - 1), j),
                                 problem_.box.lo[j], problem_.box.hi[j]);
      }
    }
  }

  void evaluate() {
    if (best_x_.empty()) best_x_ = x_;
    posterior_.evaluate(x_.data(), problem_.values.data(), false);
    for (std::size_t r = 0; r < kBlockRows; ++r) {
      if (!(posterior_.log_evidence().at[r] > best_.at[r])) continue;
      best_.at[r] = posterior_.log_evidence().at[r];
      for (std::size_t j = 0; j < x_.size(); ++j) best_x_[j].at[r] = x_[j].at[r];
    }
  }

  // A projected ascent step in standardised inputs.
  void apply_adam_step(double learning_rate) {
    constexpr double kMaxGradient = 1e150;
    adam_.begin_step(learning_rate);
    for (std::size_t j = 0; j < x_.size(); ++j) {
      const double scale = inputs_.scale[j], lo = problem_.box.lo[j], hi = problem_.box.hi[j];
      for (std::size_t r = 0; r < kBlockRows; ++r) {
        const double gradient =
            std::max(-kMaxGradient, std::min(kMaxGradient, scale * gradient_[j].at[r]));
        const double moved =
            x_[j].at[r] + scale * adam_.compute_update(j * kBlockRows + r, gradient);
        x_[j].at[r] = std::max(lo, std::min(hi, moved));
      }
    }
  }

  const Problem& problem_;
  std::size_t first_start_;
  const Scaling& inputs_;
  Posterior posterior_;
  RowBlockVectors x_;
  RowBlockVectors gradient_;
  Adam adam_;
  RowBlockVectors best_x_;
  RowBlockVector best_;
};

void add_targets(const Model& model, const std::vector<OutputTarget>& targets, Problem& problem) {
  require(!targets.empty(), "targets is empty; give the value of at least one output");
  for (const auto& [output, value] : targets) {
    const std::size_t k = resolve_column(model.outputs.names, output, "targets");
    const std::string name = quote_string(model.outputs.names[k]);
    require(std::ranges::count(problem.outputs, k) == 0, "targets[{}] is given twice", name);
    require(std::isfinite(value), "targets[{}] must be finite, not {}", name, value);
    problem.outputs.push_back(k);
    std::ranges::fill(problem.values.emplace_back().at, value);
  }
}

std::size_t resolve_start_count(const Model& model, const InverseDesignOptions& options) {
  require_between("n_steps", options.n_steps, 0, kMaxSteps);
  require_positive("learning_rate", options.learning_rate);
  if (options.init_x.empty()) {
    require_between("n_starts", options.n_starts, 1, kMaxStarts);
    return static_cast<std::size_t>(options.n_starts);
  }
  require(options.init_x.cols() == model.input_count(),
          "init_x has {} columns, but the model has {} inputs", options.init_x.cols(),
          model.input_count());
  require_finite("init_x", options.init_x, model.inputs.names);
  return options.init_x.rows();
}

// A target is unreachable if it is more than three standard deviations from the prediction,
// excluding the extrapolation variance. The absolute tolerance covers the search's precision.
std::string describe_shortfall(const Problem& problem, const Vector& x) {
  const Model& model = problem.mixture.model();
  const Spread spread =
      predict_spread(model, MatrixView::one_row(x), false, {problem.options.routing, 1});
  RowBlockVectors lines(x.size());
  for (std::size_t j = 0; j < x.size(); ++j) std::ranges::fill(lines[j].at, x[j]);
  const double squared_distance = problem.mixture.compute_squared_distance(lines.data()).at[0];
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    const std::size_t k = problem.outputs[i];
    const double added = squared_distance * problem.mixture.get_extrapolation_variance(k);
    const double std = std::sqrt(std::max(square(spread.total(0, k)) - added, 0.0));
    const double target = problem.values[i].at[0], mean = spread.mean(0, k);
    if (std::abs(target - mean) <= 3 * std + 1e-3 * model.outputs.scaling.scale[k]) continue;
    return format_string(
        "the target {:g} for {} is out of reach within the bounds: the best point found predicts "
        "{:g} with standard deviation {:.3g}",
        target, quote_string(model.outputs.names[k]), mean, std);
  }
  return {};
}

}  // namespace

Design inverse_design(const Model& model, const std::vector<OutputTarget>& targets,
                      const InverseDesignOptions& options, const Control& control) {
  const Mixture mixture(model, options.routing, "inverse_design");
  const std::size_t starts = resolve_start_count(model, options);
  Problem problem{mixture,
                  options,
                  {},
                  {},
                  resolve_box(model, options.bounds),
                  resolve_seed(options.random_state)};
  add_targets(model, targets, problem);

  Design design{.all_x = Matrix(starts, model.input_count()), .all_log_densities = Vector(starts)};
  Monitor monitor(control);
  const std::size_t blocks = (starts + kBlockRows - 1) / kBlockRows;
  parallel_for(blocks, monitor, [&](std::size_t block, std::size_t) {
    Search search(problem, block * kBlockRows);
    const double fraction = 1.0 / static_cast<double>(blocks);
    search.run(monitor, static_cast<double>(block) * fraction, fraction);
    search.store(design);
  });
  const auto best = std::ranges::max_element(design.all_log_densities);
  design.log_density = *best;
  design.x = to_vector(design.all_x.row(best - design.all_log_densities.begin()));
  design.shortfall = describe_shortfall(problem, design.x);
  return design;
}

}  // namespace difftree

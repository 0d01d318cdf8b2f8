// Partitions the box into a network's linear regions, one unit at a time and depth first.

#include <utility>

#include "analysis/seminorms/integrals.hpp"
#include "analysis/seminorms/polyhedron.hpp"

namespace difftree::detail {
namespace {

// Work is counted in evaluations of a form, so that the cutoff does not depend on the machine.
// The limit corresponds to a few seconds.
constexpr std::size_t kWorkLimit = 4'000'000'000;
constexpr std::size_t kWorkPerCutCorner = 40;

class RegionEnumerator {
 public:
  RegionEnumerator(const ReluNetwork& network, const Box& box)
      : network_(network),
        values_(network.input_count + network.hidden_units()),
        preactivations_(values_.size()),
        volume_(compute_free_volume(box)),
        integrals_(network.output_count()) {
    std::size_t axis = 0;
    for (std::size_t j = 0; j < network.input_count; ++j) {
      values_[j].offset = box.lo[j];
      if (box.lo[j] == box.hi[j]) continue;
      values_[j].slope.at(axis) = widths_.at(axis) = box.hi[j] - box.lo[j];
      ++axis;
    }
  }

  std::optional<std::vector<Integrals>> compute_integrals(Monitor& monitor) && {
    process_region({Polyhedron(), 0, 0, network_.input_count});
    for (std::size_t regions = 1; !pending_.empty(); ++regions) {
      if (work_ > kWorkLimit) return std::nullopt;
      if (regions % 16 == 0) monitor.check_cancellation();
      Region region = std::move(pending_.back());
      pending_.pop_back();
      values_[region.value - 1] = preactivations_[region.value - 1];
      process_region(std::move(region));
    }
    return std::move(integrals_);
  }

 private:
  struct Region {
    Polyhedron body;
    std::size_t layer;  // The next unit to branch on: its layer, its index there and in values_.
    std::size_t unit;
    std::size_t value;
  };

  Form3 compute_preactivation(const ReluNetwork::Layer& layer, std::size_t unit) {
    Form3 form{{}, layer.bias[unit]};
    const VectorView weights = layer.weights.row(unit);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Form3& source = values_[layer.first_source + i];
      add_scaled(form.slope, weights[i], source.slope);
      form.offset += weights[i] * source.offset;
    }
    work_ += weights.size();
    return form;
  }

  // Where a unit changes sign in the region, continues on the inactive side and pushes the active
  // side to pending_. That layer's pre-activations stay valid, because only later layers change.
  void process_region(Region region) {
    auto& [body, layer, unit, value] = region;
    for (; layer < network_.hidden.size(); ++layer, unit = 0) {
      const std::size_t units = network_.hidden[layer].units();
      if (unit == 0) {
        for (std::size_t i = 0; i < units; ++i)
          preactivations_[value + i] = compute_preactivation(network_.hidden[layer], i);
      }
      for (; unit < units; ++unit, ++value) {
        const Form3& form = preactivations_[value];
        const Polyhedron::Side side = body.classify_side(form);
        work_ += body.corner_count();
        values_[value] = side == Polyhedron::Side::above ? form : Form3{};
        if (side != Polyhedron::Side::both) continue;
        work_ += kWorkPerCutCorner * body.corner_count();
        pending_.push_back({body.clip_below(form.negate_form()), layer, unit + 1, value + 1});
        body = body.clip_below(form);
      }
    }
    const double volume = volume_ * body.compute_mass().size;
    if (volume == 0) return;
    for (std::size_t k = 0; k < integrals_.size(); ++k) {
      Point3 gradient = compute_preactivation(network_.output, k).slope;
      for (std::size_t axis = 0; axis < 3; ++axis) gradient[axis] /= widths_[axis];
      integrals_[k].add_region(norm(gradient), volume);
    }
  }

  const ReluNetwork& network_;
  std::vector<Form3> values_;          // The inputs, then the hidden units, in the current region.
  std::vector<Form3> preactivations_;  // In the same order.
  Point3 widths_{1.0, 1.0, 1.0};
  double volume_;
  std::vector<Region> pending_;  // In each, the unit just before `value` is active.
  std::size_t work_ = 0;
  std::vector<Integrals> integrals_;
};

}  // namespace

std::optional<std::vector<Integrals>> integrate_network(const ReluNetwork& network, const Box& box,
                                                        Monitor& monitor) {
  return RegionEnumerator(network, box).compute_integrals(monitor);
}

}  // namespace difftree::detail

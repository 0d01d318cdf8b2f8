#include "training/uncertainty/supported_regions.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/parallel.hpp"
#include "base/vectors.hpp"
#include "geometry/data_domain/convex_cuts.hpp"
#include "geometry/data_domain/row_clusters.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kBoundaryVertexCount = 128;
// Splits beyond kMaxClusterCount go first to the regions that hold an output's extreme, and then to
// those in which the model differs most from the Gaussian process.
constexpr std::size_t kMaxExtremeRegionCount = 32;
constexpr std::size_t kMaxRegionCount = 64;
// Above this, the limits on the splits fall with the cube of the input count, as a region's cost
// rises. Halving a cluster then also narrows it in too few directions to gain much.
constexpr double kMaxInputsForAllSplits = 9;
constexpr std::size_t kDisagreementStartCount = 48;
// A cluster is split above these risks. No split removes the risk at the training rows themselves,
// so the tolerances grow with it.
constexpr double kInteriorSplitRisk = 1.4;
constexpr double kExtremeSplitRisk = 1.5;

struct Region {
  Regime regime;
  HalfSpaces faces;
  Matrix vertices;
  Matrix extremes;
  Matrix extreme_outputs;
  Vector extreme_risks;
  double interior_risk = 0.0;
  double disagreement_risk = 0.0;
  bool is_divisible = true;
};

// The largest risk at midpoints of random pairs of the cluster's points.
double estimate_interior_risk(const RiskFunction& risk, const RowIndices& cluster) {
  constexpr std::size_t kMaxPairCount = 128;
  const Matrix& points = risk.estimator().sample_points();
  Matrix midpoints(std::min(kMaxPairCount, cluster.size() * cluster.size()), points.cols());
  Random random(cluster.size());
  for (std::size_t end = 0; end < 2 * midpoints.rows(); ++end) {
    add_scaled(midpoints.row(end / 2), 0.5, points.row(cluster[random.draw_index(cluster.size())]));
  }
  return std::ranges::max(risk.evaluate(midpoints));
}

// Distances count in length scales, except that no input is ignored altogether.
Matrix scale_sample_points(const ErrorEstimator& estimator) {
  constexpr double kMinRelativeScale = 0.3;
  Matrix points = estimator.sample_points();
  const Vector& factors = estimator.inverse_length_scales();
  const double min_factor = kMinRelativeScale * max_abs(factors);
  for (std::size_t e = 0; e < points.size(); ++e) {
    points.data()[e] *= std::max(factors[e % factors.size()], min_factor);
  }
  return points;
}

// Appends the parts of `regime` in each leaf below `link` that contains some of its points.
void split_at_leaves(const ErrorEstimator& estimator, const HalfSpaces& splits,
                     AffineTree::Link link, const Regime& regime, std::vector<Regime>& parts) {
  if (regime.cluster.empty()) return;
  if (AffineTree::is_leaf(link)) {
    parts.push_back(regime);
    return;
  }
  const AffineTree& tree = *estimator.model().get_tree();
  const auto split = static_cast<std::size_t>(link);
  for (const double sign : {1.0, -1.0}) {
    Vector normal = to_vector(splits.G.row(split));
    double length = 0.0;
    for (const double entry : normal) length += std::abs(entry);
    Regime part = regime;
    std::erase_if(part.cluster, [&](std::size_t i) {
      return (dot(normal, estimator.sample_points().row(i)) <= splits.h[split]) != (sign > 0);
    });
    if (length > 0) {
      scale(normal, sign);
      normalize_normal(normal);
      append_half_space(part.faces, normal, sign * splits.h[split] / length - kFaceMargin);
    }
    split_at_leaves(estimator, splits, sign > 0 ? tree.left[split] : tree.right[split], part,
                    parts);
  }
}

class RegionRefiner {
 public:
  RegionRefiner(const RiskFunction& risk, const HalfSpaces& cuts,
                const std::vector<Regime>& regimes, Monitor& monitor)
      : risk_(risk),
        cuts_(cuts),
        monitor_(monitor),
        scaled_points_(scale_sample_points(risk.estimator())),
        row_risk_(select_quantile(risk.evaluate(risk.estimator().sample_points()), 0.95)) {
    for (const Regime& regime : regimes) add_region(regime);
  }

  SupportedRegions run() {
    const double fraction =
        std::min(1.0, std::pow(kMaxInputsForAllSplits / scaled_points_.cols(), 3));
    // Rows that fill their box have no clusters to follow.
    const double min_budget =
        risk_.estimator().model().inputs.domain.is_whole_box() ? 1 : kMaxClusterCount;
    const auto has_budget = [&](double max_count) {
      return regions_.size() + 1.0 <= std::lerp(min_budget, max_count, fraction);
    };
    while (has_budget(kMaxClusterCount) && split_region(find_risky_interior())) {
    }
    build_polytopes();
    while (has_budget(kMaxExtremeRegionCount) && split_region(find_risky_extreme()))
      build_polytopes();
    while (has_budget(kMaxRegionCount) && split_region(find_risky_disagreement()))
      build_polytopes();

    SupportedRegions result;
    for (std::size_t e = 0; e < regions_.front().extremes.rows(); ++e) {
      result.extremes.append_row(regions_[find_region_of_extreme(e)].extremes.row(e));
    }
    for (Region& region : regions_) {
      result.regions.push_back(std::move(region.faces));
      for (std::size_t i = 0; i < kBoundaryVertexCount / regions_.size(); ++i) {
        result.vertices.append_row(region.vertices.row(i));
      }
    }
    return result;
  }

  // After run().
  bool has_risky_extreme() const {
    for (std::size_t e = 0; e < regions_.front().extremes.rows(); ++e) {
      if (get_excess_extreme_risk(e) > 0) return true;
    }
    return false;
  }

 private:
  void add_region(const Regime& regime) {
    regions_.push_back(
        {.regime = regime, .interior_risk = estimate_interior_risk(risk_, regime.cluster)});
  }

  // The divisible region with the largest positive priority.
  template <class Priority>
  std::optional<std::size_t> select_region(const Priority& get_priority) const {
    std::optional<std::size_t> selected;
    double max_priority = 0.0;
    for (std::size_t r = 0; r < regions_.size(); ++r) {
      const double priority = regions_[r].is_divisible ? get_priority(r) : 0.0;
      if (priority <= max_priority) continue;
      max_priority = priority;
      selected = r;
    }
    return selected;
  }

  // Large clusters go first, since a small one has little interior.
  std::optional<std::size_t> find_risky_interior() const {
    const double tolerance = kInteriorSplitRisk * std::max(1.0, row_risk_);
    return select_region([&](std::size_t r) {
      return (regions_[r].interior_risk - tolerance) * regions_[r].regime.cluster.size();
    });
  }

  std::size_t find_region_of_extreme(std::size_t e) const {
    const auto get_objective = [&](const Region& region) {
      return get_extreme_sign(e) * region.extreme_outputs(e, e / 2);
    };
    return std::ranges::max_element(regions_, {}, get_objective) - regions_.begin();
  }

  double get_excess_extreme_risk(std::size_t e) const {
    return regions_[find_region_of_extreme(e)].extreme_risks[e] -
           std::max(kExtremeSplitRisk, row_risk_ / 2);
  }

  // An extreme that the cutting planes could not remove lies in or near its cluster's convex hull.
  std::optional<std::size_t> find_risky_extreme() const {
    Vector excess_risks(regions_.size());
    for (std::size_t e = 0; e < regions_.front().extremes.rows(); ++e) {
      double& excess = excess_risks[find_region_of_extreme(e)];
      excess = std::max(excess, get_excess_extreme_risk(e));
    }
    return select_region([&](std::size_t r) { return excess_risks[r]; });
  }

  std::optional<std::size_t> find_risky_disagreement() const {
    const double tolerance = kExtremeSplitRisk * std::max(1.0, row_risk_);
    return select_region([&](std::size_t r) { return regions_[r].disagreement_risk - tolerance; });
  }

  // Returns false if `index` is empty.
  bool split_region(std::optional<std::size_t> index) {
    if (!index) return false;
    monitor_.check_cancellation();
    const Regime regime = regions_[*index].regime;
    const auto [first, second] = bisect_cluster(scaled_points_, regime.cluster);
    if (first.empty() || second.empty()) {
      regions_[*index].is_divisible = false;
      return true;
    }
    regions_.erase(regions_.begin() + static_cast<std::ptrdiff_t>(*index));
    add_region({first, regime.faces});
    add_region({second, regime.faces});
    return true;
  }

  // For the regions that have none yet.
  void build_polytopes() {
    parallel_for(regions_.size(), monitor_, [&](std::size_t r, std::size_t) {
      Region& region = regions_[r];
      if (!region.extremes.empty()) return;
      HalfSpaces initial_faces = cuts_;
      append_half_spaces(initial_faces, region.regime.faces);
      RegionBuilder builder(risk_, region.regime.cluster, initial_faces);
      region.faces = region.regime.faces;
      append_half_spaces(region.faces, builder.add_faces(monitor_));
      region.vertices = builder.sample_vertices(kBoundaryVertexCount / regions_.size());
      region.disagreement_risk =
          std::ranges::max(risk_.evaluate(builder.find_disagreements(kDisagreementStartCount)));
      region.extremes = builder.find_extremes();
      region.extreme_outputs = risk_.estimator().predict_outputs(region.extremes);
      region.extreme_risks = risk_.evaluate(region.extremes);
    });
  }

  const RiskFunction& risk_;
  const HalfSpaces& cuts_;
  Monitor& monitor_;
  Matrix scaled_points_;
  double row_risk_;  // The risk that nearly all training rows stay below.
  std::vector<Region> regions_;
};

}  // namespace

SupportedRegions find_supported_regions(const RiskFunction& risk, const HalfSpaces& cuts,
                                        Monitor& monitor) {
  const ErrorEstimator& estimator = risk.estimator();
  const std::vector<Regime> regimes = split_at_gaps(estimator.sample_points());
  RegionRefiner refiner(risk, cuts, regimes, monitor);
  SupportedRegions result = refiner.run();
  const Model& model = estimator.model();
  if (model.get_network() != nullptr || !refiner.has_risky_extreme()) return result;

  // A steep leaf can extrapolate into the convex hull of another leaf's rows. Within one leaf the
  // model is affine, so its extremes over the hull of that leaf's rows are at those rows.
  const AffineTree& tree = *model.get_tree();
  const HalfSpaces splits =
      estimator.coordinates().encode_half_spaces({tree.normals, tree.thresholds});
  std::vector<Regime> parts;
  for (const Regime& regime : regimes)
    split_at_leaves(estimator, splits, tree.root(), regime, parts);
  if (parts.size() > kMaxExtremeRegionCount) return result;
  return RegionRefiner(risk, cuts, parts, monitor).run();
}

SupportedRegions sample_boundary(const RiskFunction& risk, const HalfSpaces& cuts) {
  const RowIndices all_points = list_weighted_rows(risk.estimator().sample_points().rows(), {});
  RegionBuilder builder(risk, all_points, cuts);
  return {{}, builder.sample_vertices(kBoundaryVertexCount), builder.find_extremes()};
}

}  // namespace difftree::detail

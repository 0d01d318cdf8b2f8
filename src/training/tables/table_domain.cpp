#include "training/tables/table_domain.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "geometry/data_domain/convex_cuts.hpp"
#include "geometry/data_domain/data_domain.hpp"
#include "training/data/standardization.hpp"
#include "training/tables/failure_model.hpp"
#include "training/tables/level_cuts.hpp"

namespace difftree::detail {
namespace {

// A face moves inwards to the outermost successful run, but no further than these log-odds (5%).
constexpr double kMinFaceLogOdds = -3.0;

// The domain over the features that the numeric inputs of `rows` determine, in their own range.
DataDomain estimate_numeric_domain(const InputSchema& inputs, MatrixView X,
                                   const RowIndices& rows) {
  Model ranges{.inputs = inputs};
  Box& box = ranges.inputs.box.value();
  Vector weights(X.rows());
  for (const std::size_t row : rows) {
    weights[row] = 1.0;
    for (std::size_t j = 0; j < X.cols(); ++j) {
      box.lo[j] = std::min(box.lo[j], X(row, j));
      box.hi[j] = std::max(box.hi[j], X(row, j));
    }
  }
  for (const CategoricalInput& input : inputs.categoricals) box.hi[input.index] = 0.0;
  DataDomain domain = estimate_data_domain(X, weights, {box, find_varying_inputs(ranges)});
  const std::vector<std::size_t> offsets = get_feature_offsets(inputs);
  const auto expand_normals = [&](HalfSpaces& faces) {
    Matrix normals(faces.h.size(), offsets.back());
    for (std::size_t f = 0; f < normals.rows(); ++f) {
      for (std::size_t j = 0; j < X.cols(); ++j) normals(f, offsets[j]) = faces.G(f, j);
    }
    faces.G = std::move(normals);
  };
  expand_normals(domain.cuts);
  std::ranges::for_each(domain.regions, expand_normals);
  return domain;
}

// Evaluates half-spaces over the features at rows of inputs.
class FeatureRows {
 public:
  FeatureRows(const InputSchema& inputs, MatrixView X)
      : inputs_(inputs), X_(X), offsets_(get_feature_offsets(inputs)), is_numeric_(X.cols(), true) {
    for (const CategoricalInput& input : inputs.categoricals) is_numeric_[input.index] = false;
  }

  double evaluate(VectorView normal, std::size_t row) const {
    double sum = 0.0;
    for (std::size_t j = 0; j < X_.cols(); ++j) {
      sum += is_numeric_[j] ? normal[offsets_[j]] * X_(row, j)
                            : normal[offsets_[j] + static_cast<std::size_t>(X_(row, j))];
    }
    return sum;
  }

  /// The largest entry of G x - h.
  double compute_violation(const HalfSpaces& faces, std::size_t row) const {
    double violation = -kInfinity;
    for (std::size_t f = 0; f < faces.h.size(); ++f) {
      violation = std::max(violation, evaluate(faces.G.row(f), row) - faces.h[f]);
    }
    return violation;
  }

  /// The least and the largest value of normal . x over the box and the levels.
  std::pair<double, double> compute_range(VectorView normal) const {
    const Box& box = inputs_.box.value();
    std::pair range(0.0, 0.0);
    for (std::size_t j = 0; j < X_.cols(); ++j) {
      const VectorView entries = normal.subspan(offsets_[j], offsets_[j + 1] - offsets_[j]);
      const auto [lo, hi] =
          is_numeric_[j] ? std::ranges::minmax({entries[0] * box.lo[j], entries[0] * box.hi[j]})
                         : std::ranges::minmax(entries);
      range.first += lo;
      range.second += hi;
    }
    return range;
  }

  double compute_width(VectorView normal) const {
    const auto [lo, hi] = compute_range(normal);
    return hi - lo;
  }

  /// Zeroes the entries that an LP solver could drop, for a normal with a range of 1.
  void remove_negligible_entries(VectorSpan normal) const {
    const Box& box = inputs_.box.value();
    for (std::size_t j = 0; j < X_.cols(); ++j) {
      const double width = is_numeric_[j] ? box.hi[j] - box.lo[j] : 1.0;
      for (double& entry : normal.subspan(offsets_[j], offsets_[j + 1] - offsets_[j])) {
        if (std::abs(entry) * width < 1e-6) entry = 0.0;
      }
    }
  }

 private:
  const InputSchema& inputs_;
  MatrixView X_;
  std::vector<std::size_t> offsets_;
  std::vector<bool> is_numeric_;
};

// Log-odds of 0, or where most runs fail everywhere, those that keep half of the successful ones.
double select_log_odds_limit(const std::vector<HalfSpaces>& regions, const FeatureRows& features,
                             const RowIndices& rows) {
  Vector log_odds(rows.size(), kInfinity);
  for (const HalfSpaces& region : regions) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      log_odds[i] = std::min(log_odds[i], features.compute_violation(region, rows[i]));
    }
  }
  const auto median = log_odds.begin() + std::ssize(log_odds) / 2;
  std::ranges::nth_element(log_odds, median);
  return std::max(*median, 0.0);
}

// The faces of a region of the failure model that cut the box, around its successful `rows`. The
// corner between two faces lies beyond those rows, where a curved boundary may already have been
// crossed, so a face with the mean of their normals cuts it off.
HalfSpaces enclose_successes(const HalfSpaces& region, const FeatureRows& features,
                             const RowIndices& rows) {
  // As a fraction of the box's width along the normal.
  constexpr double kMinCornerDepth = 0.01;
  HalfSpaces faces{Matrix(0, region.G.cols()), {}};
  const auto find_maximum = [&](VectorView normal) {
    double maximum = -kInfinity;
    for (const std::size_t row : rows) maximum = std::max(maximum, features.evaluate(normal, row));
    return maximum;
  };
  // Leaves `clearance` between the face and the rows.
  const auto add_face = [&](Vector normal, double clearance) {
    const double width = features.compute_width(normal);
    if (!(width > 0)) return;
    scale(normal, 1 / width);
    features.remove_negligible_entries(normal);
    const double offset = find_maximum(normal) + clearance / width + kFaceMargin;
    if (offset < features.compute_range(normal).second) append_half_space(faces, normal, offset);
  };
  for (std::size_t f = 0; f < region.h.size(); ++f) {
    const VectorView normal = region.G.row(f);
    add_face(to_vector(normal),
             std::max(region.h[f] + kMinFaceLogOdds - find_maximum(normal), 0.0));
  }
  const std::size_t face_count = faces.h.size();
  for (std::size_t a = 0; a < face_count; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      Vector normal = to_vector(faces.G.row(a));
      add_scaled(normal, 1.0, faces.G.row(b));
      const double width = features.compute_width(normal);
      // Faces that oppose each other form no corner.
      if (width > 1 && faces.h[a] + faces.h[b] - find_maximum(normal) > kMinCornerDepth * width) {
        add_face(std::move(normal), 0.0);
      }
    }
  }
  return faces;
}

// Intersects `domain` with the regions where runs succeed. Pieces without a row are dropped.
void exclude_failures(const FailureModel& failures, const FeatureRows& features,
                      const RowIndices& successful_rows, DataDomain& domain) {
  std::vector<HalfSpaces> inner_regions = failures.regions;
  for (std::size_t r = 0; r < inner_regions.size(); ++r) {
    add_scaled(inner_regions[r].h, -1.0, failures.margins[r]);
  }
  const double limit = select_log_odds_limit(inner_regions, features, successful_rows);
  std::vector<std::pair<HalfSpaces, RowIndices>> pieces;
  for (const HalfSpaces& region : inner_regions) {
    RowIndices rows = successful_rows;
    std::erase_if(rows,
                  [&](std::size_t row) { return features.compute_violation(region, row) > limit; });
    if (rows.empty()) continue;
    pieces.emplace_back(enclose_successes(region, features, rows), std::move(rows));
    if (pieces.back().first.h.empty()) return;
  }
  if (pieces.size() == 1) {
    append_half_spaces(domain.cuts, pieces.front().first);
    return;
  }
  if (domain.regions.empty()) domain.regions.push_back({Matrix(0, domain.cuts.G.cols()), {}});
  std::vector<HalfSpaces> regions;
  for (const HalfSpaces& supported : domain.regions) {
    for (const auto& [faces, rows] : pieces) {
      const auto is_inside = [&](std::size_t row) {
        return features.compute_violation(supported, row) <= kFaceMargin;
      };
      if (std::ranges::any_of(rows, is_inside)) {
        append_half_spaces(regions.emplace_back(supported), faces);
      }
    }
  }
  domain.regions = std::move(regions);
}

}  // namespace

void complete_table_domain(Model& model, MatrixView X, const RowIndices& successful_rows,
                           const RowIndices& failed_rows, bool has_numeric_domain,
                           Monitor& monitor) {
  const InputSchema& inputs = model.inputs;
  DataDomain& domain = model.inputs.domain;
  if (!has_numeric_domain) domain = estimate_numeric_domain(inputs, X, successful_rows);
  if (!failed_rows.empty()) {
    const FailureModel failures =
        fit_failure_model(inputs, X, successful_rows, failed_rows, monitor);
    model.failure_log_odds = convert_to_network(failures);
    const FeatureRows features(inputs, X);
    RowIndices all_rows = successful_rows;
    all_rows.insert(all_rows.end(), failed_rows.begin(), failed_rows.end());
    // In a design that fills its box, only the failures leave gaps between the successful rows, and
    // the failure model bounds those with fewer faces.
    DataDomain design = estimate_numeric_domain(inputs, X, all_rows);
    const bool fills_box = design.is_whole_box();
    if (fills_box) exclude_failures(failures, features, successful_rows, design);
    if (fills_box && !design.is_whole_box()) {
      domain = std::move(design);
    } else {
      exclude_failures(failures, features, successful_rows, domain);
    }
  }
  append_half_spaces(domain.cuts, find_level_cuts(inputs, X, successful_rows));
}

}  // namespace difftree::detail

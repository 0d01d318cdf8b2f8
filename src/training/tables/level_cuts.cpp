#include "training/tables/level_cuts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectors.hpp"
#include "difftree/features.hpp"
#include "geometry/data_domain/convex_cuts.hpp"

namespace difftree::detail {
namespace {

// The probability that a table whose inputs are independent gets any cut on a level's range.
constexpr double kLevelRangeSignificance = 0.01;
// A smaller set of levels may be disconnected from the others by chance.
constexpr std::size_t kMinConfoundedRowCount = 5;

class LevelCutBuilder {
 public:
  LevelCutBuilder(const InputSchema& inputs, MatrixView X, const RowIndices& rows)
      : inputs_(inputs),
        X_(X),
        rows_(rows),
        offsets_(get_feature_offsets(inputs)),
        row_counts_(offsets_.back()),
        cuts_{Matrix(0, offsets_.back()), {}} {
    for (const CategoricalInput& input : inputs.categoricals) {
      for (const std::size_t row : rows) ++row_counts_[get_feature(row, input)];
    }
  }

  HalfSpaces build() && {
    for (const CategoricalInput& input : inputs_.categoricals) exclude_empty_levels(input);
    for (std::size_t j = 0; j < X_.cols() && !inputs_.categoricals.empty(); ++j) {
      if (find_categorical(inputs_, j) != nullptr) continue;
      for (const double sign : {1.0, -1.0}) bound_levels(j, sign);
    }
    for (std::size_t a = 0; a < inputs_.categoricals.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        separate_components(inputs_.categoricals[a], inputs_.categoricals[b]);
      }
    }
    return std::move(cuts_);
  }

 private:
  std::size_t get_feature(std::size_t row, const CategoricalInput& input) const {
    return offsets_[input.index] + static_cast<std::size_t>(X_(row, input.index));
  }

  void exclude_empty_levels(const CategoricalInput& input) {
    Vector normal(offsets_.back());
    for (std::size_t f = offsets_[input.index]; f < offsets_[input.index + 1]; ++f) {
      normal[f] = row_counts_[f] == 0 ? 1.0 : 0.0;
    }
    if (max_abs(normal) > 0) append_half_space(cuts_, normal, kFaceMargin);
  }

  // For each categorical input, one cut: sign * x_j is at most the bound of the selected level.
  void bound_levels(std::size_t j, double sign) {
    Vector sorted;
    for (const std::size_t row : rows_) sorted.push_back(sign * X_(row, j));
    std::ranges::sort(sorted);
    const double top = sorted.back(), width = top - sorted.front();
    if (width <= 8 * kEpsilon * std::abs(top)) return;
    const double test_count = 2.0 * X_.cols() * offsets_.back();
    Box ranges{Vector(offsets_.back(), kInfinity), Vector(offsets_.back(), -kInfinity)};
    for (const CategoricalInput& input : inputs_.categoricals) {
      for (const std::size_t row : rows_) {
        const std::size_t f = get_feature(row, input);
        ranges.lo[f] = std::min(ranges.lo[f], sign * X_(row, j));
        ranges.hi[f] = std::max(ranges.hi[f], sign * X_(row, j));
      }
      Vector normal(offsets_.back());
      for (std::size_t f = offsets_[input.index]; f < offsets_[input.index + 1]; ++f) {
        const double count = row_counts_[f];
        const double fraction =
            1.0 * (std::ranges::upper_bound(sorted, ranges.hi[f]) - sorted.begin()) / sorted.size();
        if (test_count * std::pow(fraction, count) >= kLevelRangeSignificance) continue;
        const double bound = ranges.hi[f] + (ranges.hi[f] - ranges.lo[f]) / count;
        // A smaller coefficient would be negligible, and a solver could drop it.
        if (top - bound > 1e-3 * width) normal[f] = (top - bound) / width;
      }
      if (max_abs(normal) == 0) continue;
      normal[offsets_[j]] = sign / width;
      append_half_space(cuts_, normal,
                        top / width + kFaceMargin + 8 * kEpsilon * std::abs(top) / width);
    }
  }

  // In the graph whose edges are the observed pairs of levels, the effects of two levels can be
  // told apart only if they are connected.
  void separate_components(const CategoricalInput& a, const CategoricalInput& b) {
    std::vector<std::size_t> parents(offsets_.back());
    std::iota(parents.begin(), parents.end(), 0);
    const auto find_root = [&](std::size_t f) {
      while (parents[f] != f) f = parents[f] = parents[parents[f]];
      return f;
    };
    for (const std::size_t row : rows_) {
      const std::size_t root = find_root(get_feature(row, b));
      parents[find_root(get_feature(row, a))] = root;
    }
    std::vector<std::size_t> component_row_counts(parents.size());
    for (const std::size_t row : rows_) ++component_row_counts[find_root(get_feature(row, a))];
    const auto is_large = [](std::size_t count) { return count >= kMinConfoundedRowCount; };
    if (std::ranges::count_if(component_row_counts, is_large) < 2) return;
    for (std::size_t root = 0; root < parents.size(); ++root) {
      if (component_row_counts[root] == 0) continue;
      Vector normal(offsets_.back());
      for (const auto& [index, sign] : {std::pair(a.index, 1.0), std::pair(b.index, -1.0)}) {
        for (std::size_t f = offsets_[index]; f < offsets_[index + 1]; ++f) {
          if (find_root(f) == root) normal[f] = sign;
        }
      }
      append_half_space(cuts_, normal, kFaceMargin);
    }
  }

  const InputSchema& inputs_;
  MatrixView X_;
  const RowIndices& rows_;
  std::vector<std::size_t> offsets_;
  std::vector<std::size_t> row_counts_;  // For each indicator.
  HalfSpaces cuts_;
};

}  // namespace

HalfSpaces find_level_cuts(const InputSchema& inputs, MatrixView X, const RowIndices& rows) {
  return LevelCutBuilder(inputs, X, rows).build();
}

}  // namespace difftree::detail

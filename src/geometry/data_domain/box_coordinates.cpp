#include "geometry/data_domain/box_coordinates.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/random.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {

BoxCoordinates::BoxCoordinates(Box box, std::vector<std::size_t> varying_inputs)
    : box_(std::move(box)), inputs_(std::move(varying_inputs)) {
  for (const std::size_t j : inputs_) widths_.push_back(box_.hi[j] - box_.lo[j]);
}

Matrix BoxCoordinates::encode_rows(MatrixView X, std::span<const std::size_t> rows) const {
  Matrix points(rows.size(), dimension());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t c = 0; c < dimension(); ++c) {
      points(i, c) = (X(rows[i], inputs_[c]) - box_.lo[inputs_[c]]) / widths_[c] - 0.5;
    }
  }
  return points;
}

Matrix BoxCoordinates::decode_points(const Matrix& points) const {
  Matrix X(points.rows(), box_.lo.size());
  for (std::size_t i = 0; i < points.rows(); ++i) {
    std::ranges::copy(box_.lo, X.row(i).begin());
    for (std::size_t c = 0; c < dimension(); ++c) {
      X(i, inputs_[c]) += (points(i, c) + 0.5) * widths_[c];
    }
  }
  return X;
}

HalfSpaces BoxCoordinates::encode_half_spaces(const HalfSpaces& half_spaces) const {
  HalfSpaces encoded{Matrix(half_spaces.h.size(), dimension()), half_spaces.h};
  for (std::size_t face = 0; face < encoded.h.size(); ++face) {
    for (std::size_t c = 0; c < dimension(); ++c) {
      const double coefficient = half_spaces.G(face, inputs_[c]);
      encoded.G(face, c) = coefficient * widths_[c];
      encoded.h[face] -= coefficient * box_.lo[inputs_[c]] + 0.5 * encoded.G(face, c);
    }
  }
  return encoded;
}

HalfSpaces BoxCoordinates::decode_half_spaces(const HalfSpaces& half_spaces) const {
  HalfSpaces decoded{Matrix(half_spaces.h.size(), box_.lo.size()), half_spaces.h};
  for (std::size_t face = 0; face < decoded.h.size(); ++face) {
    double magnitude = 0.0;
    for (std::size_t c = 0; c < dimension(); ++c) {
      const std::size_t j = inputs_[c];
      const double coefficient = decoded.G(face, j) = half_spaces.G(face, c) / widths_[c];
      decoded.h[face] += coefficient * box_.lo[j] + 0.5 * half_spaces.G(face, c);
      magnitude += std::abs(coefficient) * std::max(std::abs(box_.lo[j]), std::abs(box_.hi[j]));
    }
    decoded.h[face] += 2 * (dimension() + 1) * kEpsilon * magnitude;
  }
  return decoded;
}

RowIndices list_weighted_rows(std::size_t row_count, VectorView weights) {
  RowIndices rows;
  rows.reserve(row_count);
  for (std::size_t i = 0; i < row_count; ++i) {
    if (weights.empty() || weights[i] > 0) rows.push_back(i);
  }
  return rows;
}

RowIndices sample_rows(RowIndices rows, std::size_t max_count) {
  const std::size_t count = std::min(rows.size(), max_count);
  Random random(0);
  for (std::size_t i = 0; i < count; ++i) {
    std::swap(rows[i], rows[i + random.draw_index(rows.size() - i)]);
  }
  rows.resize(count);
  return rows;
}

RowIndices find_first_replicates(const Matrix& points) {
  // Prime, so that the levels of a regular grid do not fall on the boundaries between cells.
  constexpr double kCellsPerInput = 1021;
  const std::size_t n = points.rows(), mask = std::bit_ceil(2 * n + 1) - 1;
  std::vector<std::pair<std::uint64_t, std::size_t>> table(mask + 1, {0, n});
  RowIndices first_replicates(n);
  for (std::size_t i = 0; i < n; ++i) {
    std::uint64_t hash = 0;
    for (const double value : points.row(i)) {
      const auto cell = static_cast<std::int64_t>((value + 0.5) * kCellsPerInput + 0.25);
      hash = (std::rotl(hash, 27) ^ static_cast<std::uint64_t>(cell)) * 0x9e3779b97f4a7c15;
    }
    std::size_t slot = (hash >> 32) & mask;
    while (table[slot].second < n && table[slot].first != hash) slot = (slot + 1) & mask;
    if (table[slot].second == n) table[slot] = {hash, i};
    first_replicates[i] = table[slot].second;
  }
  return first_replicates;
}

Matrix remove_replicates(const Matrix& points) {
  const RowIndices first_replicates = find_first_replicates(points);
  RowIndices distinct;
  for (std::size_t i = 0; i < points.rows(); ++i) {
    if (first_replicates[i] == i) distinct.push_back(i);
  }
  return MatrixView(points).copy_rows(distinct);
}

void project_columns(const Matrix& columns, VectorView normal, Vector& projections) {
  projections.assign(columns.cols(), 0.0);
  for (std::size_t j = 0; j < normal.size(); ++j) {
    if (normal[j] != 0) add_scaled(projections, normal[j], columns.row(j));
  }
}

void normalize_normal(VectorSpan normal) {
  double length = 0.0;
  for (const double entry : normal) length += std::abs(entry);
  for (double& entry : normal) entry = std::abs(entry) <= 1e-6 * length ? 0.0 : entry / length;
}

void append_half_space(HalfSpaces& half_spaces, VectorView normal, double offset) {
  half_spaces.G.append_row(normal);
  half_spaces.h.push_back(offset);
}

void append_half_spaces(HalfSpaces& half_spaces, const HalfSpaces& others) {
  for (std::size_t face = 0; face < others.h.size(); ++face) {
    append_half_space(half_spaces, others.G.row(face), others.h[face]);
  }
}

}  // namespace difftree::detail

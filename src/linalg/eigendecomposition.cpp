#include "linalg/eigendecomposition.hpp"

// Householder tridiagonalisation, then implicit QR steps with Wilkinson's shift (Golub and Van
// Loan, Matrix Computations, section 8.3). Every inner loop runs along a row.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "linalg/products.hpp"

namespace difftree::detail {
namespace {

// Entries below this are zero in a matrix of magnitude 1. It keeps squares from underflowing.
constexpr double kNegligibleEntry = kEpsilon * kEpsilon;

// A = basis^T T basis, for a symmetric tridiagonal T and an orthogonal basis.
struct TridiagonalForm {
  Vector diagonal;
  Vector subdiagonal;
  Matrix basis;
};

// Reads both triangles of A, whose row k then stores the reflector I - v v^T of step k.
TridiagonalForm tridiagonalize(Matrix A) {
  const std::size_t n = A.rows();
  TridiagonalForm form{Vector(n), Vector(n - 1), identity(n)};
  Vector workspace(n);
  for (std::size_t k = 0; k + 1 < n; ++k) {
    const VectorSpan v = A.row(k).subspan(k + 1), w = VectorSpan(workspace).first(v.size());
    form.subdiagonal[k] = v[0];
    if (norm(v.subspan(1)) < kNegligibleEntry) {
      std::ranges::fill(v, 0.0);
      continue;
    }
    form.subdiagonal[k] = -std::copysign(norm(v), v[0]);
    v[0] -= form.subdiagonal[k];
    scale(v, std::sqrt(2 / dot(v, v)));
    for (std::size_t i = 0; i < v.size(); ++i) w[i] = dot_simd(v, A.row(k + 1 + i).subspan(k + 1));
    add_scaled(w, -dot(v, w) / 2, v);
    for (std::size_t i = 0; i < v.size(); ++i) {
      double* row = &A(k + 1 + i, k + 1);
      const double v_i = v[i], w_i = w[i];
      for (std::size_t j = 0; j < v.size(); ++j) row[j] -= v_i * w[j] + w_i * v[j];
    }
  }
  for (std::size_t k = n; k-- > 0;) {
    form.diagonal[k] = A(k, k);
    const VectorView v = A.row(k).subspan(k + 1);
    for (std::size_t i = k + 1; i < n; ++i) {
      const VectorSpan row = form.basis.row(i).subspan(k + 1);
      add_scaled(row, -dot_simd(row, v), v);
    }
  }
  return form;
}

// One step on the unreduced block of rows [first, last].
void apply_qr_step(TridiagonalForm& form, std::size_t first, std::size_t last) {
  Vector &d = form.diagonal, &e = form.subdiagonal;
  const double half_gap = (d[last - 1] - d[last]) / 2, coupling = square(e[last - 1]);
  const double shift =
      d[last] -
      coupling / (half_gap + std::copysign(std::sqrt(square(half_gap) + coupling), half_gap));
  double pivot = d[first] - shift, bulge = e[first];
  for (std::size_t k = first; k < last; ++k) {
    const double radius = std::sqrt(square(pivot) + square(bulge));
    const double c = radius > 1e-150 ? pivot / radius : 1.0,
                 s = radius > 1e-150 ? bulge / radius : 0.0;
    if (k > first) e[k - 1] = radius;
    const double mixed = s * (d[k + 1] - d[k]) + 2 * c * e[k];
    d[k] += s * mixed;
    d[k + 1] -= s * mixed;
    pivot = e[k] = c * mixed - e[k];
    if (k + 1 < last) {
      bulge = s * e[k + 1];
      e[k + 1] *= c;
    }
    const VectorSpan upper = form.basis.row(k), lower = form.basis.row(k + 1);
    for (std::size_t j = 0; j < upper.size(); ++j) {
      const double a = upper[j], b = lower[j];
      upper[j] = c * a + s * b;
      lower[j] = c * b - s * a;
    }
  }
}

void diagonalize(TridiagonalForm& form) {
  const Vector& d = form.diagonal;
  const auto is_decoupled = [&](std::size_t k) {
    return std::abs(form.subdiagonal[k]) <=
           kEpsilon / 2 * (std::abs(d[k]) + std::abs(d[k + 1])) + kNegligibleEntry;
  };
  // About two steps are needed for each eigenvalue; the limit only guarantees termination.
  std::size_t remaining_steps = 100 * d.size();
  for (std::size_t last = d.size() - 1; last > 0 && remaining_steps > 0; --remaining_steps) {
    std::size_t first = last;
    while (first > 0 && !is_decoupled(first - 1)) --first;
    if (first == last) {
      --last;
    } else {
      apply_qr_step(form, first, last);
    }
  }
}

}  // namespace

SymmetricEigen decompose_symmetric(const Matrix& A) {
  const std::size_t n = A.rows();
  Matrix scaled(n, n);
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t j = 0; j <= i; ++j) {
      if (!std::isfinite(A(i, j))) return {Vector(n, std::nan("")), identity(n)};
      scaled(i, j) = scaled(j, i) = A(i, j);
    }
  }
  const double magnitude = max_abs(scaled.values());
  if (magnitude == 0) return {Vector(n), identity(n)};
  for (double& entry : scaled.values()) entry /= magnitude;
  TridiagonalForm form = tridiagonalize(std::move(scaled));
  diagonalize(form);

  std::vector<std::size_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(form.diagonal[i], i); });
  SymmetricEigen result{Vector(n), MatrixView(form.basis).copy_rows(order)};
  for (std::size_t i = 0; i < n; ++i) result.values[i] = magnitude * form.diagonal[order[i]];
  return result;
}

double compute_spectral_norm(MatrixView A) {
  Matrix wide = (A.rows() <= A.cols() ? A : A.transposed()).copy();
  const double largest = max_abs(wide.values());
  if (largest == 0) return 0.0;
  for (double& value : wide.values()) value /= largest;  // Keeps the squares in range.
  const Matrix gram = multiply(wide, MatrixView(wide).transposed());
  return largest *
         std::sqrt(gram.rows() == 1 ? gram(0, 0) : decompose_symmetric(gram).values.back());
}

}  // namespace difftree::detail

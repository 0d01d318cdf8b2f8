#include "linalg/gauss_newton_factor.hpp"

#include <algorithm>

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kLineLength = TriangularBlocks<float>::kColumnMultiple;

template <class Lines>
auto view_lines(Lines& lines, std::size_t size) {
  using Real = std::conditional_t<std::is_const_v<Lines>, const float, float>;
  return SquareView<Real>{reinterpret_cast<Real*>(lines.data()), size};
}

// Copies the lower triangle of `curvature` to the upper one of `upper`, and clears the rest of the
// cache lines on the diagonal.
void copy_to_upper_triangle(const Matrix& curvature, SquareView<float> upper) {
  const std::size_t n = curvature.rows();
  for (std::size_t left = 0; left < upper.size; left += kLineLength) {
    const std::size_t count = std::min(kLineLength, n - left);
    for (std::size_t i = 0; i < left + kLineLength; ++i) {
      float* line = &upper(i, left);
      if (i >= left || count < kLineLength) std::fill_n(line, kLineLength, 0.0F);
      for (std::size_t j = std::max(i, left) - left; j < count; ++j)
        line[j] = static_cast<float>(curvature(left + j, i));
    }
  }
}

}  // namespace

std::optional<double> GaussNewtonFactor::factorize(const Matrix& curvature, double damping) {
  size_ = curvature.rows();
  padded_size_ = TriangularBlocks<float>::round_up_columns(size_);
  factor_.resize(padded_size_ * padded_size_ / kLineLength);
  const SquareView<float> upper = view_lines(factor_, padded_size_);
  const double mean_diagonal = compute_mean_diagonal(curvature);
  const auto try_damping = [&](double jitter) {
    copy_to_upper_triangle(curvature, upper);
    for (std::size_t i = 0; i < padded_size_; ++i) {
      upper(i, i) = static_cast<float>(
          i < size_ ? (1 + kRoundOffDamping) * curvature(i, i) + jitter * mean_diagonal : 1.0);
    }
    return size_ == 0 || blocks_.factorize_rows(upper, 0, padded_size_);
  };
  is_valid_ = raise_jitter_until(try_damping, {.minimum = 1e-8, .maximum = 1e6}, damping);
  return is_valid_ ? std::optional(damping) : std::nullopt;
}

// Both substitutions read whole cache lines along the rows of L^T.
void GaussNewtonFactor::solve(VectorSpan b) const {
  const std::size_t n = padded_size_;
  const SingleProductKernels& products = kernels<SingleProductKernels>();
  const SquareView<const float> upper = view_lines(factor_, n);
  std::vector<CacheLine> lines(n / kLineLength);
  float* x = view_lines(lines, n).data;
  std::ranges::transform(b, x, [](double value) { return static_cast<float>(value); });
  for (std::size_t first = 0, end = kLineLength; first < n; first = end, end += kLineLength) {
    for (std::size_t i = first; i < end; ++i) {
      const float value = x[i] /= upper(i, i);
      for (std::size_t j = i + 1; j < end; ++j) x[j] -= value * upper(i, j);
    }
    products.subtract_product(x + first, 0, 1, &upper(first, 0) + end, x + end, n, 1, n - end,
                              kLineLength);
  }
  for (std::size_t end = n; end > 0; end -= kLineLength) {
    const std::size_t first = end - kLineLength;
    CacheLine sums{};
    products.add_row_products(x + end, 0, 1, &upper(first, 0) + end, n, kLineLength, n - end, false,
                              sums.entries, 0);
    for (std::size_t i = end; i-- > first;) {
      const float value = x[i] = (x[i] - sums.entries[i - first]) / upper(i, i);
      for (std::size_t j = first; j < i; ++j) sums.entries[j - first] += upper(j, i) * value;
    }
  }
  std::copy_n(x, b.size(), b.begin());
}

std::vector<GaussNewtonFactor::CacheLine> GaussNewtonFactor::invert_factor() const {
  std::vector<CacheLine> inverse(factor_.size());
  if (is_valid_)
    blocks_.invert(view_lines(factor_, padded_size_), true, view_lines(inverse, padded_size_));
  return inverse;
}

Vector GaussNewtonFactor::compute_inverse_diagonal() const {
  const std::vector<CacheLine> lines = invert_factor();
  const SquareView<const float> inverse = view_lines(lines, padded_size_);
  Vector diagonal(size_);
  for (std::size_t i = 0; i < size_; ++i) {
    for (std::size_t j = 0; j <= i; ++j) diagonal[j] += square(inverse(i, j));
  }
  return diagonal;
}

Matrix GaussNewtonFactor::compute_inverse_root() const {
  const std::vector<CacheLine> lines = invert_factor();
  const SquareView<const float> inverse = view_lines(lines, padded_size_);
  Matrix root(size_, size_);
  for (std::size_t i = 0; i < size_; ++i) {
    for (std::size_t j = 0; j <= i; ++j) root(j, i) = inverse(i, j);
  }
  return root;
}

}  // namespace difftree::detail

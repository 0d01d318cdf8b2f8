#include "training/oblique_tree/whitening_transform.hpp"

#include "base/vectors.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/products.hpp"

namespace difftree::detail::crisp {

WhiteningTransform::WhiteningTransform(VectorView mean, const Matrix& covariance)
    : mean_(to_vector(mean)), lower_(covariance), inverse_(identity(mean.size())) {
  const std::size_t q = mean.size();
  double trace = 0.0;
  for (std::size_t j = 0; j < q; ++j) trace += covariance(j, j);
  // The jitter bounds the scaling of directions of near-zero variance, so that splits avoid them.
  for (std::size_t j = 0; j < q; ++j) lower_(j, j) += 1e-4 * trace / q + 1e-12;
  if (!cholesky(lower_)) lower_ = identity(q);
  for (std::size_t j = 0; j < q; ++j) solve_lower(lower_, inverse_.row(j));
}

void WhiteningTransform::convert_to_whitened(VectorSpan plane) const {
  const VectorSpan normal = plane.subspan(1);
  plane[0] += dot(normal, mean_);
  for (std::size_t j = 0; j < normal.size(); ++j) {
    normal[j] *= lower_(j, j);
    for (std::size_t i = j + 1; i < normal.size(); ++i) normal[j] += lower_(i, j) * normal[i];
  }
}

void WhiteningTransform::convert_to_original(VectorSpan plane) const {
  const VectorSpan normal = plane.subspan(1);
  for (std::size_t j = 0; j < normal.size(); ++j) {
    normal[j] = dot(inverse_.row(j).subspan(j), normal.subspan(j));
  }
  plane[0] -= dot(normal, mean_);
}

void WhiteningTransform::convert_gradient_to_whitened(VectorSpan gradient) const {
  const VectorSpan normal = gradient.subspan(1);
  add_scaled(normal, -gradient[0], mean_);
  for (std::size_t i = normal.size(); i-- > 0;) {
    normal[i] *= inverse_(i, i);
    for (std::size_t j = 0; j < i; ++j) normal[i] += inverse_(j, i) * normal[j];
  }
}

}  // namespace difftree::detail::crisp

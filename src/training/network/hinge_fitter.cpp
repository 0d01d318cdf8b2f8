#include "training/network/hinge_fitter.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/vectors.hpp"
#include "training/network/hinge_form.hpp"

namespace difftree::detail {
namespace {

constexpr double kSearchWork = 1.3e11;
// With few inputs, restarts are cheap and only a few find the best arrangement of hinges.
constexpr int kMaxHingeRestartCount = 24;
// With fewer rows, further restarts only find hinges that fit the noise.
constexpr std::size_t kMinRowCountForRestarts = 500;

NetFitOptions make_net_options(const HingeFitOptions& options) {
  NetFitOptions result;
  result.growth.widths = {options.hinges};
  result.trainer.hinge_ridge = options.ridge;
  result.trainer.max_iterations =
      static_cast<int>(std::clamp<std::int64_t>(options.iterations, 1, 1'000));
  result.jacobian_weight = options.jacobian_weight;
  result.search_work = kSearchWork;
  result.seed = options.seed;
  if (options.smooth) result.trainer.learned_bands = BandRange{options.band_lo, options.band_hi};
  return result;
}

// `form` with its hinges moved to the listed indices. The other hinges have coefficients of 0, and
// take their hyperplanes from `spare_W` and `spare_b`.
HingeForm scatter_hinges(HingeForm form, const std::vector<std::size_t>& indices, Matrix spare_W,
                         Vector spare_b, const HingeFitOptions& options) {
  const std::size_t first = 1 + form.W.cols(), m = form.coef.cols(), count = spare_b.size();
  HingeForm wide{form.outputs, std::move(spare_W), std::move(spare_b),
                 options.smooth ? Matrix(count, m, options.band_lo) : Matrix(),
                 Matrix(first + count, m)};
  std::copy_n(form.coef.data(), first * m, wide.coef.data());
  for (std::size_t d = 0; d < indices.size(); ++d) {
    std::ranges::copy(form.W.row(d), wide.W.row(indices[d]).begin());
    wide.b[indices[d]] = form.b[d];
    std::ranges::copy(form.coef.row(first + d), wide.coef.row(first + indices[d]).begin());
    if (options.smooth) std::ranges::copy(form.eps.row(d), wide.eps.row(indices[d]).begin());
  }
  return wide;
}

// Pads with hinges that are inactive at every row.
HingeForm pad_hinges(HingeForm form, const ScaledRows& rows, const HingeFitOptions& options) {
  std::vector<std::size_t> indices(form.b.size());
  std::iota(indices.begin(), indices.end(), 0);
  Matrix W(options.hinges, rows.X.cols());
  for (std::size_t d = 0; d < W.rows() && W.cols() > 0; ++d) W(d, 0) = 1.0;
  const Vector b(options.hinges, -2 * max_abs(rows.X.values()) - 1);
  return scatter_hinges(std::move(form), indices, std::move(W), b, options);
}

}  // namespace

HingeForm fit_hinge_form(const ScaledRows& rows, const HingeFitOptions& options, Monitor& monitor) {
  NetFitOptions fit = make_net_options(options);
  if (rows.size() >= kMinRowCountForRestarts) fit.max_restart_count = kMaxHingeRestartCount;
  const auto& bands = fit.trainer.learned_bands;
  const auto convert_to_form = [&](const Net& net) {
    return pad_hinges(bands ? refit_hinge_form(net, rows, fit, monitor) : to_hinge_form(net, bands),
                      rows, options);
  };
  if (options.start_b.empty()) return convert_to_form(fit_net(rows, fit, monitor));

  std::vector<std::size_t> indices;
  Vector b;
  for (std::size_t d = 0; d < options.start_b.size(); ++d) {
    if (max_abs(options.start_W.row(d)) == 0) continue;
    indices.push_back(d);
    b.push_back(options.start_b[d]);
  }
  const Net start =
      make_hinge_net(MatrixView(options.start_W).copy_rows(indices), b, rows.y.cols(), bands, 0.5);
  if (options.iterations == 0) {
    return scatter_hinges(refit_hinge_form(start, rows, fit, monitor), indices, options.start_W,
                          options.start_b, options);
  }
  return convert_to_form(options.polish_only ? polish_net(start, rows, fit, monitor)
                                             : fit_net(rows, fit, monitor, &start));
}

ReluNetwork to_network(const HingeForm& form) {
  const std::size_t q = form.W.cols(), hinges = form.b.size(), m = form.outputs.size();
  const std::size_t copies = form.eps.empty() ? 1 : m;
  Net net(q, {copies * hinges}, m, true);
  for (std::size_t k = 0; k < m; ++k) {
    const VectorSpan output = net.get_incoming_weights(1, k);
    for (std::size_t s = 0; s <= q; ++s) output[s] = form.coef(s, k);
    for (std::size_t d = 0; d < hinges; ++d) {
      const std::size_t unit = k % copies * hinges + d;
      net.get_incoming_weights(0, unit)[0] = form.b[d];
      std::ranges::copy(form.W.row(d), net.get_incoming_weights(0, unit).begin() + 1);
      output[1 + q + unit] = form.coef(1 + q + d, k);
      if (!form.eps.empty()) net.bands[1 + q + unit] = form.eps(d, k);
    }
  }
  return net.to_network();
}

}  // namespace difftree::detail

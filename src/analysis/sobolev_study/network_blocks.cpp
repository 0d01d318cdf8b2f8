// The claims about the network. Each tolerance is a multiple of the round-off in its predictions,
// or relative to its slope, so none depends on the units.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "analysis/sobolev_study/blocks.hpp"
#include "base/text.hpp"
#include "base/vectors.hpp"

namespace difftree::detail {
namespace {

constexpr std::size_t kTrialCount = 20'000;

// The five-point Gauss-Legendre rule on [-1, 1].
constexpr std::array kNodes{-0.906179845938664, -0.5384693101056831, 0.0, 0.5384693101056831,
                            0.906179845938664};
constexpr std::array kWeights{0.23692688505618908, 0.47862867049936647, 0.5688888888888889,
                              0.47862867049936647, 0.23692688505618908};

struct Quadrature {
  Vector offsets;  // From the first edge.
  Vector weights;
};

// Exact to round-off for a product of a slow sine and a function that is linear between the edges.
Quadrature make_quadrature(const Vector& edges) {
  const double max_length = (edges.back() - edges.front()) / 16;
  Quadrature rule;
  for (std::size_t piece = 0; piece + 1 < edges.size(); ++piece) {
    const double length = edges[piece + 1] - edges[piece];
    const int parts = static_cast<int>(std::ceil(length / max_length));
    for (int part = 0; part < parts; ++part) {
      const double half = length / parts / 2,
                   middle = edges[piece] - edges[0] + (2 * part + 1) * half;
      for (std::size_t i = 0; i < kNodes.size(); ++i) {
        rule.offsets.push_back(middle + half * kNodes[i]);
        rule.weights.push_back(half * kWeights[i]);
      }
    }
  }
  return rule;
}

// Pairs of points, with the network's value at both.
struct PointPairs {
  Vector from, to;
  Vector from_values, to_values;

  void evaluate_model(const Model& model) {
    from_values = predict_points(model, from);
    to_values = predict_points(model, to);
  }
  double get_input_change(std::size_t i) const { return to[i] - from[i]; }
  double get_output_change(std::size_t i) const { return to_values[i] - from_values[i]; }
};

// Points in the range of the data, each perturbed by up to `max_perturbation`, which is less than
// the margin.
PointPairs draw_perturbed_pairs(const NetworkAnalysis& network, double max_perturbation,
                                Random& random) {
  const StudyRange& range = network.range;
  PointPairs pairs;
  for (std::size_t i = 0; i < kTrialCount; ++i) {
    pairs.from.push_back(random.draw_uniform(range.lo + range.unit, range.hi - range.unit));
    pairs.to.push_back(pairs.from.back() +
                       random.draw_uniform(-max_perturbation, max_perturbation));
  }
  pairs.evaluate_model(network.model);
  return pairs;
}

bool satisfies_slope_bound(const PointPairs& pairs, double slope, double roundoff) {
  for (std::size_t i = 0; i < pairs.from.size(); ++i) {
    if (!(std::abs(pairs.get_output_change(i)) <=
          slope * std::abs(pairs.get_input_change(i)) + roundoff))
      return false;
  }
  return true;
}

// Tests random pairs and the ends of each piece, which attain the largest quotient.
void check_quotients(StudyBlock& block, const NetworkAnalysis& network, Random& random) {
  const Vector& edges = network.derivative.edges;
  PointPairs pairs{{edges.begin(), edges.end() - 1}, {edges.begin() + 1, edges.end()}};
  for (std::size_t i = 0; i < kTrialCount; ++i) {
    pairs.from.push_back(random.draw_uniform(network.range.lo, network.range.hi));
    pairs.to.push_back(random.draw_uniform(network.range.lo, network.range.hi));
  }
  pairs.evaluate_model(network.model);
  const double slope = network.compute_max_slope(), roundoff = network.compute_roundoff();
  // Round-off inflates the quotients of close pairs, so it is subtracted before they are compared.
  double quotient = 0.0, max_lower_bound = -kInfinity;
  bool attained = false;
  for (std::size_t i = 0; i < pairs.from.size(); ++i) {
    const double output_change = std::abs(pairs.get_output_change(i)),
                 input_change = std::abs(pairs.get_input_change(i));
    if (input_change == 0) continue;
    attained = attained || output_change >= slope * input_change - roundoff;
    if ((output_change - roundoff) / input_change > max_lower_bound) {
      max_lower_bound = (output_change - roundoff) / input_change;
      quotient = output_change / input_change;
    }
  }
  add_check(block, attained && satisfies_slope_bound(pairs, slope, roundoff),
            format_string("L = sup |g| ({:.6g}) equals the largest difference quotient ({:.6g})",
                          slope, quotient));
  block.figures["largest_quotient"] = quotient;
}

// Where two kinks coincide, round-off in the weights can leave a tiny interval between them. The
// certificate counts its slope, though the weak derivative has one breakpoint there.
void check_certificate(StudyBlock& block, const NetworkAnalysis& network) {
  const Certificate& certificate = network.certificate;
  const double excess = certificate.lipschitz_upper - network.compute_max_slope();
  const double slack = kRelativeTolerance * *certificate.spectral_bound;
  const double kink_tolerance = 1e-12 * std::max(-network.range.lo, network.range.hi);
  const bool is_at_kink =
      excess > slack && std::ranges::any_of(network.derivative.breakpoints(), [&](double kink) {
        return std::abs(kink - certificate.witness[0]) <= kink_tolerance;
      });
  add_check(block, std::abs(excess) <= slack || is_at_kink,
            format_string("a search of the linear regions certifies {} ({:.6g})",
                          is_at_kink ? "it too, except on a round-off interval at a kink"
                                     : "the same constant",
                          certificate.lipschitz_upper));
}

std::size_t find_piece(const WeakDerivative& derivative, double x) {
  const VectorView breakpoints = derivative.breakpoints();
  return std::ranges::lower_bound(breakpoints, x) - breakpoints.begin();
}

}  // namespace

NetworkAnalysis::NetworkAnalysis(const Model& network, const StudyRange& study_range,
                                 const Control& control)
    : model(network),
      range(study_range),
      derivative(weak_derivative(network, study_range.to_bounds(), control)),
      certificate(certify(network, {.bounds = study_range.to_bounds(), .control = control})) {}

double NetworkAnalysis::compute_max_slope() const { return max_abs(derivative.slopes.values()); }

Matrix NetworkAnalysis::compute_curve() const {
  const Vector values = predict_points(model, derivative.edges);
  Matrix rows;
  for (std::size_t piece = 0; piece + 1 < values.size(); ++piece) {
    for (const std::size_t end : {piece, piece + 1}) {
      rows.append_row(std::array{derivative.edges[end], values[end], derivative.slopes(piece, 0)});
    }
  }
  return rows;
}

StudyBlock run_weak_derivative_block(const NetworkAnalysis& network) {
  StudyBlock block{"weakderiv", "the slope g of the network f is its weak derivative"};
  const Vector& edges = network.derivative.edges;
  const double length = edges.back() - edges.front();
  const Quadrature rule = make_quadrature(edges);
  Vector x = rule.offsets, lefts, rights;
  for (double& point : x) point += edges[0];
  const Vector values = predict_points(network.model, x);
  for (int p = 1; p <= 3; ++p) {
    // The test function phi = sin(frequency * (x - lo)) vanishes at both ends.
    const double frequency = p * std::numbers::pi / length;
    const auto cosine = [&](std::size_t edge) {
      return std::cos(frequency * (edges[edge] - edges[0]));
    };
    double left = 0.0, right = 0.0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      left += rule.weights[i] * values[i] * frequency * std::cos(frequency * rule.offsets[i]);
    }
    for (std::size_t piece = 0; piece + 1 < edges.size(); ++piece) {
      right +=
          network.derivative.slopes(piece, 0) * (cosine(piece + 1) - cosine(piece)) / frequency;
    }
    const double tolerance = kRelativeTolerance * network.compute_max_slope() * length +
                             2 * p * network.compute_roundoff();
    add_check(block, std::abs(left - right) <= tolerance,
              format_string(
                  "int f phi' = -int g phi for a sine phi of {} half-wave{} ({:.6g} and {:.6g})", p,
                  p > 1 ? "s" : "", left, right));
    lefts.push_back(left);
    rights.push_back(right);
  }
  block.figures = {{"left_sides", lefts}, {"right_sides", rights}};
  return block;
}

StudyBlock run_lipschitz_block(const NetworkAnalysis& network, Random& random) {
  StudyBlock block{"lipschitz", "a bound on the weak derivative is a guarantee of robustness"};
  const double slope = network.compute_max_slope(), max_perturbation = network.range.unit / 2;
  check_quotients(block, network, random);
  check_certificate(block, network);

  const PointPairs pairs = draw_perturbed_pairs(network, max_perturbation, random);
  double largest = 0.0;
  for (std::size_t i = 0; i < kTrialCount; ++i)
    largest = std::max(largest, std::abs(pairs.get_output_change(i)));
  add_check(block, satisfies_slope_bound(pairs, slope, network.compute_roundoff()),
            format_string("{} perturbations d of up to {:g} each move f by at most L |d| "
                          "(the maximum is {:.4g}, against {:.4g})",
                          kTrialCount, max_perturbation, largest, slope * max_perturbation));
  block.figures.insert(
      {{"constant", slope}, {"perturbation", max_perturbation}, {"largest_change", largest}});
  return block;
}

StudyBlock run_local_linear_block(const NetworkAnalysis& network, Random& random) {
  StudyBlock block{"locallinear", "f(x + d) against its linearisation f(x) + g(x) d"};
  const double slope = network.compute_max_slope(), roundoff = network.compute_roundoff();
  const double max_perturbation = network.range.unit / 10;
  const PointPairs pairs = draw_perturbed_pairs(network, max_perturbation, random);
  std::size_t same_piece_count = 0;
  bool exact = true, bounded = true;
  double largest_ratio = 0.0;
  for (std::size_t i = 0; i < kTrialCount; ++i) {
    const std::size_t piece = find_piece(network.derivative, pairs.from[i]);
    const double error = std::abs(pairs.get_output_change(i) -
                                  network.derivative.slopes(piece, 0) * pairs.get_input_change(i));
    const double bound = 2 * slope * std::abs(pairs.get_input_change(i));
    if (piece == find_piece(network.derivative, pairs.to[i])) {
      ++same_piece_count;
      exact = exact && error <= roundoff;
    }
    bounded = bounded && error <= bound + roundoff;
    if (error > roundoff) largest_ratio = std::max(largest_ratio, error / bound);
  }
  const double fraction = static_cast<double>(same_piece_count) / kTrialCount;
  add_check(block, exact,
            format_string(
                "it is exact when no kink lies in between ({:.1f}% of {} pairs with |d| <= {:g})",
                100 * fraction, kTrialCount, max_perturbation));
  add_check(block, bounded,
            format_string("across a kink its error stays below 2 L |d| (at most {:.3f} of that)",
                          largest_ratio));
  block.figures = {{"share_without_kink", fraction}, {"largest_error_ratio", largest_ratio}};
  return block;
}

StudyBlock run_spectral_block(const NetworkAnalysis& network) {
  StudyBlock block{"spectral", "the spectral-norm bound"};
  const double slope = network.compute_max_slope(), bound = *network.certificate.spectral_bound;
  add_check(block, slope <= bound * (1 + kRelativeTolerance),
            format_string(
                "the product of the layers' largest singular values bounds L ({:.6g} <= {:.6g})",
                slope, bound));
  block.figures = {{"bound", bound}};
  return block;
}

}  // namespace difftree::detail

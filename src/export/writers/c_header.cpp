// Writes a crisp model as tables and a few small functions, valid as C99 and as C++.

#include <algorithm>
#include <stdexcept>
#include <variant>

#include "base/text.hpp"
#include "difftree/export.hpp"
#include "difftree/features.hpp"
#include "export/formulation/model_components.hpp"
#include "export/writers/c_input_wrapper.hpp"
#include "export/writers/c_writer.hpp"
#include "export/writers/ensemble_tables.hpp"
#include "export/writers/identifiers.hpp"
#include "geometry/domain_tolerance.hpp"
#include "models/relu_network.hpp"

namespace difftree {
namespace {

using detail::format_string;
using detail::HeaderWriter;

// In these templates, $ is replaced by the header's name, and @ by that name in upper case.

constexpr std::string_view kSums = R"(
/* Forces a value to be rounded to a double here, so that the compiler can neither fuse a product
   into a sum nor reorder sums. Either would change the branch of some points on a split. */
static inline double $_round(double value) {
#if defined(__GNUC__) && defined(__SSE2_MATH__)
  __asm__("" : "+x"(value));
  return value;
#else
  volatile double stored = value;
  return stored;
#endif
}

static inline double $_dot(const double *a, const double *b, int count) {
  double sum = 0.0;
  for (int j = 0; j < count; ++j) sum = $_round(sum + $_round(a[j] * b[j]));
  return sum;
}
)";

constexpr std::string_view kRouting = R"(
static inline int $_route(const double *x) {
  int link = 0;
  while (link >= 0) {
    const double side = $_dot($_normals + link * @_INPUTS, x, @_INPUTS);
    link = side <= $_thresholds[link] ? $_left[link] : $_right[link];
  }
  return -link - 1;
}
)";

constexpr std::string_view kNoRouting = R"(
static inline int $_route(const double *x) {
  (void)x;
  return 0;
}
)";

constexpr std::string_view kTree = R"(
static inline long $_leaf(const double *x) { return $_leaf_ids[$_route(x)]; }

static inline void $_tree(const double *x, double *y, double *jacobian) {
  const int first = $_route(x) * @_OUTPUTS;
  const double *slopes = $_slopes + first * @_INPUTS;
  for (int k = 0; y && k < @_OUTPUTS; ++k) {
    y[k] = $_dot(slopes + k * @_INPUTS, x, @_INPUTS) + $_intercepts[first + k];
  }
  for (int i = 0; jacobian && i < @_OUTPUTS * @_INPUTS; ++i) jacobian[i] = slopes[i];
}
)";

constexpr std::string_view kNetwork = R"(
/* `values` holds the inputs, then the hidden units. Row r of the tables is a hidden unit or, after
   those, an output; it reads the values from index sources[r]. */
static inline double $_compute_preactivation(int row, const double *values) {
  const int count = $_starts[row + 1] - $_starts[row];
  return $_dot($_weights + $_starts[row], values + $_sources[row], count) + $_biases[row];
}

static inline void $_backpropagate(int row, double factor, double *adjoints) {
  const double *weights = $_weights + $_starts[row];
  const int count = $_starts[row + 1] - $_starts[row];
  for (int j = 0; j < count; ++j) adjoints[$_sources[row] + j] += factor * weights[j];
}

static inline void $_network(const double *x, double *y, double *jacobian) {
  double values[@_INPUTS + @_UNITS], adjoints[@_INPUTS + @_UNITS], slopes[@_UNITS + 1];
  for (int j = 0; j < @_INPUTS; ++j) values[j] = x[j];
  for (int unit = 0; unit < @_UNITS; ++unit) {
    const double h = $_compute_preactivation(unit, values), band = $_bands[unit];
    const double shifted = $_round(h + band);
    values[@_INPUTS + unit] = h >= band ? h : h <= -band ? 0.0 : shifted * shifted / (4 * band);
    slopes[unit] = h <= -band ? 0.0 : h >= band ? 1.0 : shifted / (2 * band);
  }
  for (int i = 0; i < @_NETWORK_OUTPUTS; ++i) {
    const int k = $_network_outputs[i];
    if (y) y[k] = $_compute_preactivation(@_UNITS + i, values);
    if (!jacobian) continue;
    for (int j = 0; j < @_INPUTS + @_UNITS; ++j) adjoints[j] = 0.0;
    $_backpropagate(@_UNITS + i, 1.0, adjoints);
    for (int unit = @_UNITS - 1; unit >= 0; --unit) {
      if (slopes[unit] > 0.0) $_backpropagate(unit, slopes[unit] * adjoints[@_INPUTS + unit], adjoints);
    }
    for (int j = 0; j < @_INPUTS; ++j) jacobian[k * @_INPUTS + j] = adjoints[j];
  }
}
)";

constexpr std::string_view kDomain = R"(
static inline int $_in_polytope(int polytope, const double *x) {
  for (int i = $_face_starts[polytope]; i < $_face_starts[polytope + 1]; ++i) {
    if ($_dot($_face_normals + i * @_INPUTS, x, @_INPUTS) > $_face_limits[i]) return 0;
  }
  return 1;
}

/* 1 if x is in the box, in polytope 0 and, if there are regions, in one of them; else 0. */
static inline int $_in_domain(const double *x) {
  for (int j = 0; j < @_INPUTS; ++j) {
    if (!(x[j] >= $_box_lo[j] && x[j] <= $_box_hi[j])) return 0;
  }
  if (!$_in_polytope(0, x)) return 0;
  for (int region = 1; region <= @_REGIONS; ++region) {
    if ($_in_polytope(region, x)) return 1;
  }
  return @_REGIONS == 0;
}
)";

constexpr std::string_view kSummary = R"(
   void $_predict(const double *x, double *y);
   void $_jacobian(const double *x, double *jacobian);
   const char *$_input_name(int j);
   const char *$_output_name(int k);

   x holds @_INPUTS values and y holds @_OUTPUTS, in the units of the data.
   jacobian[k * @_INPUTS + j] is the derivative of output k along input j.
   The functions keep no state and allocate nothing. */

#ifndef @_DIFFTREE_H
#define @_DIFFTREE_H

)";

constexpr std::string_view kEnd = R"(
static inline void $_predict(const double *x, double *y) { $_evaluate(x, y, 0); }

static inline void $_jacobian(const double *x, double *jacobian) { $_evaluate(x, 0, jacobian); }

#endif
)";

void write_tree(const AffineTree& tree, HeaderWriter& out) {
  if (tree.split_count() > 0) {
    out.write_real_array("normals", tree.normals.values());
    out.write_real_array("thresholds", tree.thresholds);
    out.write_integer_array("left", tree.left);
    out.write_integer_array("right", tree.right);
  }
  out.write_real_array("slopes", tree.slopes.values());
  out.write_real_array("intercepts", tree.intercepts.values());
  out.write_integer_array("leaf_ids", tree.leaf_ids);
  out.write_code(tree.split_count() > 0 ? kRouting : kNoRouting);
  out.write_code(kTree);
}

void write_network(const ReluNetwork& network, const std::vector<std::int64_t>& outputs,
                   HeaderWriter& out) {
  Vector weights, biases, bands;
  std::vector<std::size_t> starts{0}, sources;
  const auto add_layer = [&](const ReluNetwork::Layer& layer) {
    for (std::size_t unit = 0; unit < layer.units(); ++unit) {
      const VectorView row = layer.weights.row(unit);
      weights.insert(weights.end(), row.begin(), row.end());
      starts.push_back(weights.size());
      sources.push_back(layer.first_source);
      biases.push_back(layer.bias[unit]);
      bands.push_back(detail::get_band(layer, unit));
    }
  };
  std::ranges::for_each(network.hidden, add_layer);
  add_layer(network.output);
  out.write_code("\n");
  out.write_constant("UNITS", network.hidden_units());
  out.write_constant("NETWORK_OUTPUTS", network.output_count());
  out.write_real_array("weights", weights);
  out.write_real_array("biases", biases);
  out.write_real_array("bands", bands);
  out.write_integer_array("starts", starts);
  out.write_integer_array("sources", sources);
  out.write_integer_array("network_outputs", outputs);
  out.write_code(kNetwork);
}

void write_ensemble(const TreeEnsemble& ensemble, HeaderWriter& out) {
  const detail::EnsembleTables tables = detail::make_ensemble_tables(ensemble);
  out.write_code("\n");
  out.write_constant("TREES", ensemble.trees.size());
  for (const auto& [name, values] : tables.integer_arrays) out.write_integer_array(name, values);
  for (const auto& [name, values] : tables.real_arrays) out.write_real_array(name, values);
  out.write_code(tables.code);
}

// Writes the model's components. Returns the body of $_evaluate.
std::string_view write_function(const Model& model, HeaderWriter& out) {
  constexpr std::string_view kTreeCall = "  $_tree(x, y, jacobian);\n";
  constexpr std::string_view kNetworkCall = "  $_network(x, y, jacobian);\n";
  constexpr std::string_view kBothCalls =
      "  $_tree(x, y, jacobian);\n  $_network(x, y, jacobian);\n";
  return std::visit(
      Overloaded{[&](const TreeEnsemble& ensemble) -> std::string_view {
                   write_ensemble(ensemble, out);
                   return "  $_ensemble(x, y, jacobian);\n";
                 },
                 [](const SoftEnsemble&) -> std::string_view {
                   throw std::logic_error("write_function requires a crisp model");
                 },
                 [&](const CrispTree& crisp) {
                   write_tree(crisp.tree, out);
                   return kTreeCall;
                 },
                 [&](const ReluNetwork& network) {
                   write_network(network, model.get_network_outputs(), out);
                   return kNetworkCall;
                 },
                 [&](const HardenedTree& hardened) {
                   write_tree(hardened.crisp.tree, out);
                   if (!hardened.hinges) return kTreeCall;
                   write_network(hardened.hinges->network, hardened.hinges->outputs, out);
                   return hardened.hinges->outputs.size() == model.output_count() ? kNetworkCall
                                                                                  : kBothCalls;
                 }},
      model.function);
}

// Polytope 0 is the cuts, and the others are the regions.
void write_domain(Box box, const DataDomain& domain, HeaderWriter& out) {
  for (std::size_t j = 0; j < box.lo.size(); ++j) {
    const double tolerance = detail::kDomainTolerance * (box.hi[j] - box.lo[j]);
    box.lo[j] -= tolerance;
    box.hi[j] += tolerance;
  }
  out.write_real_array("box_lo", box.lo);
  out.write_real_array("box_hi", box.hi);
  Vector normals, limits;
  std::vector<std::size_t> starts{0};
  const auto add_polytope = [&](const HalfSpaces& faces) {
    normals.insert(normals.end(), faces.G.values().begin(), faces.G.values().end());
    for (const double limit : faces.h) limits.push_back(limit + detail::kDomainTolerance);
    starts.push_back(limits.size());
  };
  add_polytope(domain.cuts);
  std::ranges::for_each(domain.regions, add_polytope);
  out.write_code("\n");
  out.write_constant("REGIONS", domain.regions.size());
  out.write_real_array("face_normals", normals);
  out.write_real_array("face_limits", limits);
  out.write_integer_array("face_starts", starts);
  out.write_code(kDomain);
}

// Writes $_evaluate and $_in_domain for a model without categorical inputs, ignoring its link.
void write_feature_functions(const Model& model, HeaderWriter& out) {
  out.write_code(kSums);
  if (model.inputs.box) write_domain(*model.inputs.box, model.inputs.domain, out);
  const std::string_view calls = write_function(model, out);
  out.write_code("\n/* Fills y and jacobian; either may be null. */\n");
  out.write_code("static inline void $_evaluate(const double *x, double *y, double *jacobian) {\n");
  out.write_code(calls);
  out.write_code("}\n");
}

}  // namespace

std::string to_c(const Model& model, std::string_view name) {
  detail::require_crisp(model);
  detail::require(detail::is_identifier(name),
                  "name must be a C identifier that starts with a letter, not {}",
                  detail::quote_string(name));
  HeaderWriter out{std::string(name)};
  out.write_code(
      format_string("/* A surrogate model, written by difftree {}. C99 or C++.\n", version()));
  if (model.get_tree() != nullptr) out.write_code("\n   long $_leaf(const double *x);");
  if (model.inputs.box) out.write_code("\n   int $_in_domain(const double *x);");
  out.write_code(kSummary);
  out.write_constant("INPUTS", model.input_count());
  out.write_constant("OUTPUTS", model.output_count());
  out.write_name_function("input_name", model.inputs.names);
  out.write_name_function("output_name", model.outputs.names);
  if (model.inputs.categoricals.empty() && model.outputs.link == OutputLink::identity) {
    write_feature_functions(model, out);
  } else {
    out.set_name(format_string("{}_features", name));
    out.write_code("\n");
    out.write_constant("INPUTS", model.inputs.feature_count());
    out.write_constant("OUTPUTS", model.output_count());
    write_feature_functions(expand_categories(model), out);
    out.set_name(std::string(name));
    detail::write_input_wrapper(model, out);
  }
  out.write_code(kEnd);
  return std::move(out).finish();
}

std::string c_name_for(const std::filesystem::path& path) {
  const std::string name = detail::sanitize_identifier(path.stem().string());
  if (name.empty()) return "model";
  return detail::is_identifier(name) ? name : "model_" + name;
}

}  // namespace difftree

#include "export/writers/c_input_wrapper.hpp"

#include "difftree/features.hpp"

namespace difftree::detail {
namespace {

constexpr std::string_view kLevelFunctions = R"(
/* 0 for a numeric input. A categorical input's value in x is the index of its level. */
static inline int $_level_count(int input) {
  return $_label_starts[input + 1] - $_label_starts[input];
}

static inline const char *$_level_name(int input, int level) {
  return $_label($_label_starts[input] + level);
}

/* The index of the level with this label, or -1. */
static inline int $_find_level(int input, const char *label) {
  for (int level = 0; level < $_level_count(input); ++level) {
    const char *name = $_level_name(input, level);
    int i = 0;
    while (name[i] != 0 && name[i] == label[i]) ++i;
    if (name[i] == label[i]) return level;
  }
  return -1;
}
)";

constexpr std::string_view kFeatureEncoding = R"(
/* Returns 0 if a categorical input is not the index of a level. */
static inline int $_encode(const double *x, double *features) {
  int is_valid = 1;
  for (int j = 0; j < @_INPUTS; ++j) {
    const int level_count = $_label_starts[j + 1] - $_label_starts[j];
    int match_count = level_count == 0;
    features[$_feature_starts[j]] = x[j];
    for (int level = 0; level < level_count; ++level) {
      features[$_feature_starts[j] + level] = x[j] == level;
      match_count += x[j] == level;
    }
    is_valid = is_valid && match_count == 1;
  }
  return is_valid;
}

/* Fills y and jacobian; either may be null. An invalid level gives NaN, and the derivative along a
   categorical input is 0. */
static inline void $_evaluate(const double *x, double *y, double *jacobian) {
  double features[@_FEATURES_INPUTS], scores[@_OUTPUTS], slopes[@_OUTPUTS * @_FEATURES_INPUTS];
  const int is_valid = $_encode(x, features);
  volatile double zero = 0.0;
  $_features_evaluate(features, scores, jacobian ? slopes : 0);
  for (int k = 0; k < @_OUTPUTS; ++k) {
    double factor = 1.0;
    const double value = $_link(scores[k], &factor);
    if (y) y[k] = is_valid ? value : zero / zero;
    for (int j = 0; jacobian && j < @_INPUTS; ++j) {
      const int is_numeric = $_label_starts[j + 1] == $_label_starts[j];
      const double slope = factor * slopes[k * @_FEATURES_INPUTS + $_feature_starts[j]];
      jacobian[k * @_INPUTS + j] = !is_valid ? zero / zero : is_numeric ? slope : 0.0;
    }
  }
}
)";

constexpr std::string_view kWrappedLeaf = R"(
static inline long $_leaf(const double *x) {
  double features[@_FEATURES_INPUTS];
  return $_encode(x, features) ? $_features_leaf(features) : -1;
}
)";

constexpr std::string_view kWrappedDomain = R"(
static inline int $_in_domain(const double *x) {
  double features[@_FEATURES_INPUTS];
  return $_encode(x, features) && $_features_in_domain(features);
}
)";

std::string_view get_link_statements(OutputLink link) {
  switch (link) {
    case OutputLink::exponential:
      return "  *slope = exp(score);\n  return *slope;\n";
    case OutputLink::logistic:
      return "  const double value = 1 / (1 + exp(-score));\n"
             "  *slope = value / (1 + exp(score));\n  return value;\n";
    case OutputLink::signed_square:
      return "  *slope = 2 * fabs(score);\n  return score * fabs(score);\n";
    default:
      return "  *slope = 1.0;\n  return score;\n";
  }
}

}  // namespace

void write_input_wrapper(const Model& model, HeaderWriter& out) {
  std::vector<std::string> labels;
  std::vector<std::size_t> label_starts{0};
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    if (const CategoricalInput* categorical = find_categorical(model.inputs, j)) {
      for (const Label& label : categorical->levels) labels.push_back(format_label(label));
    }
    label_starts.push_back(labels.size());
  }
  out.write_integer_array("feature_starts", get_feature_offsets(model.inputs));
  out.write_integer_array("label_starts", label_starts);
  if (!labels.empty()) {
    out.write_name_function("label", labels);
    out.write_code(kLevelFunctions);
  }
  if (model.outputs.link != OutputLink::identity) out.write_code("\n#include <math.h>\n");
  out.write_code("\nstatic inline double $_link(double score, double *slope) {\n");
  out.write_code(get_link_statements(model.outputs.link));
  out.write_code("}\n");
  out.write_code(kFeatureEncoding);
  if (model.get_tree() != nullptr) out.write_code(kWrappedLeaf);
  if (model.inputs.box) out.write_code(kWrappedDomain);
}

}  // namespace difftree::detail

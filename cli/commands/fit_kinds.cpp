#include "commands/fit_kinds.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>

#include "arguments.hpp"
#include "difftree/difftree.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

void require_in_range(std::string_view option, std::int64_t value, std::int64_t min,
                      std::int64_t max) {
  require(min <= value && value <= max, "{} must be between {} and {}, not {}", option, min, max,
          value);
}

// The default seed is fixed, so that the command is reproducible.
std::uint64_t get_seed(const ModelArguments& values) {
  return static_cast<std::uint64_t>(values.seed.value_or(0));
}

template <class Options>
Options make_soft_options(const ModelArguments& values) {
  Options options;
  options.depth = static_cast<int>(values.depth.value_or(options.depth));
  options.n_epochs = values.epochs.value_or(options.n_epochs);
  options.tied_splits = values.tied;
  options.leaf_type = values.leaves == "constant" ? LeafType::constant : LeafType::affine;
  options.random_state = get_seed(values);
  return options;
}

ForestOptions make_forest_options(const ModelArguments& values) {
  auto options = make_soft_options<ForestOptions>(values);
  options.n_estimators = static_cast<int>(values.trees.value_or(options.n_estimators));
  return options;
}

Dataset make_dataset(const Table& table, const ModelArguments& values) {
  Dataset data = table.dataset();
  for (const std::string& text : split_names(values.keep_lines)) {
    if (text == "all") {
      data.exclude_outliers = false;
      continue;
    }
    std::size_t line = 0;
    const char* end = text.data() + text.size();
    const bool is_number = std::from_chars(text.data(), end, line).ptr == end;
    const auto found = std::ranges::lower_bound(table.line_numbers, line);
    require(is_number && found != table.line_numbers.end() && *found == line,
            "--keep-lines takes 'all' or the line numbers of data rows, got {}",
            quote_string(text));
    data.keep_rows.push_back(found - table.line_numbers.begin());
  }
  return data;
}

Model fit_auto_model(const Table& table, const ModelArguments& values, const Control& control) {
  SurrogateOptions options{.random_state = get_seed(values), .time_limit = values.time_limit};
  options.binaries = values.binaries.value_or(options.binaries);
  options.constraints = values.constraints;
  return fit_surrogate(make_dataset(table, values), options, control);
}

Model fit_tree(const Table& table, const ModelArguments& values, const Control& control) {
  auto options = make_soft_options<SoftTreeOptions>(values);
  // Only a tied, continuous tree can be smooth.
  const bool smooth = values.smoothness == 1, continuous = values.continuous || smooth;
  options.tied_splits = values.tied || smooth;
  if (values.binaries) {
    require(!values.depth, "give a tree either --depth or --binaries");
    // A tied, continuous tree needs a binary per level, and any other one per leaf.
    const auto budget = static_cast<std::uint64_t>(*values.binaries);
    const std::uint64_t depth =
        options.tied_splits && continuous ? budget : std::bit_width(budget / 2);
    options.depth = static_cast<int>(std::min<std::uint64_t>(depth, limits::kSoftDepth));
  }
  HardenOptions hardening;
  hardening.continuous = continuous;
  hardening.smoothness = static_cast<int>(values.smoothness.value_or(0));
  hardening.constraints = values.constraints;
  return fit_hardened_tree(make_dataset(table, values), options, hardening, control);
}

Model fit_hinge_model(const Table& table, const ModelArguments& values, const Control& control) {
  HingeOptions options{.random_state = get_seed(values)};
  options.n_hinges = values.binaries.value_or(options.n_hinges);
  options.smoothness = static_cast<int>(values.smoothness.value_or(0));
  options.constraints = values.constraints;
  return fit_hinges(make_dataset(table, values), options, control);
}

Model fit_two_layer_network(const Table& table, const ModelArguments& values,
                            const Control& control) {
  NetworkOptions options{.random_state = get_seed(values)};
  if (values.binaries) {
    require_in_range("--binaries", *values.binaries, 2, limits::kHiddenUnits);
    options.hidden = {*values.binaries - *values.binaries / 2, *values.binaries / 2};
  }
  options.constraints = values.constraints;
  return fit_relu_network(make_dataset(table, values), options, control);
}

Model fit_soft_model(const Table& table, const ModelArguments& values, const Control& control) {
  return fit_soft_tree(make_dataset(table, values), make_soft_options<SoftTreeOptions>(values),
                       control);
}

Model fit_soft_forest(const Table& table, const ModelArguments& values, const Control& control) {
  return fit_forest(make_dataset(table, values), make_forest_options(values), control);
}

Model fit_classifier_model(const Table& table, const ModelArguments& values,
                           const Control& control) {
  if (values.trees) {
    return fit_forest_classifier(make_dataset(table, values), table.classes,
                                 make_forest_options(values), control);
  }
  return fit_classifier(make_dataset(table, values), table.classes,
                        make_soft_options<SoftTreeOptions>(values), control);
}

Model fit_cart_model(const Table& table, const ModelArguments& values, const Control& control) {
  CartOptions options;
  if (values.depth) options.depth = static_cast<int>(*values.depth);
  return fit_cart(make_dataset(table, values), options, control);
}

Model fit_smoother_model(const Table& table, const ModelArguments& values, const Control& control) {
  SmootherOptions options;
  if (!values.penalty.empty()) options.penalty = penalty_from_name(values.penalty);
  options.constraints = values.constraints;
  return fit_smoother(make_dataset(table, values), options, control);
}

struct Kind {
  std::string name;
  Model (*fit)(const Table&, const ModelArguments&, const Control&);
  std::vector<std::string> options;
};

const std::vector<Kind>& get_kinds() {
  static const std::vector<Kind> kKinds{
      {"auto", fit_auto_model, {"--binaries", "--time-limit", "--require"}},
      {"tree",
       fit_tree,
       {"--binaries", "--depth", "--epochs", "--leaves", "--continuous", "--tied", "--smoothness",
        "--require"}},
      {"hinge", fit_hinge_model, {"--binaries", "--smoothness", "--require"}},
      {"network", fit_two_layer_network, {"--binaries", "--require"}},
      {"soft", fit_soft_model, {"--depth", "--epochs", "--leaves", "--tied"}},
      {"forest", fit_soft_forest, {"--depth", "--epochs", "--leaves", "--trees"}},
      {"classifier", fit_classifier_model, {"--depth", "--epochs", "--trees"}},
      {"cart", fit_cart_model, {"--depth"}},
      {"smoother", fit_smoother_model, {"--penalty", "--require"}}};
  return kKinds;
}

const Kind& find_kind(const ModelArguments& values) {
  return *std::ranges::find(get_kinds(), values.kind, &Kind::name);
}

}  // namespace

std::vector<Argument> make_model_arguments(ModelArguments& values) {
  std::vector<std::string> names;
  for (const Kind& kind : get_kinds()) names.push_back(kind.name);
  return {{"--model", &values.kind, "KIND",
           "auto is the most accurate model that optimize can take", false, names},
          {"--binaries", &values.binaries, "N",
           "The maximum number of leaves or ReLU units; 32 for auto"},
          {"--time-limit", &values.time_limit, "S",
           "Seconds after which auto takes its best model so far"},
          {"--depth", &values.depth, "N", "Tree depth; 5, 2 for cart, 8 in a forest"},
          {"--epochs", &values.epochs, "N", "Soft-tree training epochs; 200, or 50 in a forest"},
          {"--trees", &values.trees, "N", "The number of trees in a forest or forest classifier"},
          {"--leaves",
           &values.leaves,
           "TYPE",
           "The leaf model of a regression tree; affine by default",
           false,
           {"affine", "constant"}},
          {"--continuous", &values.continuous, "", "Harden a tree without jumps"},
          {"--tied", &values.tied, "", "One hyperplane for each level of a tree"},
          {"--smoothness", &values.smoothness, "0|1", "1 makes the gradient continuous too"},
          {"--penalty",
           &values.penalty,
           "NAME",
           "The smoother's penalty; h1 by default",
           false,
           {"h1", "h2", "tv"}},
          {"--require", &values.constraints, "CONSTRAINT",
           "A bound, slope or curvature to obey, such as 'dB/dT >= 0'"},
          {"--keep-lines", &values.keep_lines, "N,M|all",
           "Lines to fit even if they hold a sentinel or an outlier"},
          {"--seed", &values.seed, "N", "The random seed; 0 by default"}};
}

void check_model_arguments(const ModelArguments& values) {
  const Kind& kind = find_kind(values);
  const auto check_applies = [&](const std::string& option, bool is_given) {
    require(!is_given || std::ranges::count(kind.options, option) > 0,
            "{} does not apply to --model {}, which takes {}", option, kind.name,
            quote_list(kind.options));
  };
  const auto check_count = [&](const std::string& option, std::optional<std::int64_t> count) {
    check_applies(option, count.has_value());
    require_in_range(option, count.value_or(0), 0, std::numeric_limits<int>::max());
  };
  check_count("--binaries", values.binaries);
  check_count("--depth", values.depth);
  check_count("--epochs", values.epochs);
  check_count("--trees", values.trees);
  check_count("--smoothness", values.smoothness);
  check_applies("--time-limit", values.time_limit.has_value());
  check_applies("--leaves", !values.leaves.empty());
  check_applies("--penalty", !values.penalty.empty());
  check_applies("--continuous", values.continuous);
  require(values.constraints.empty() || std::ranges::count(kind.options, "--require") > 0,
          "--model {} cannot meet the constraints {}; use auto, tree, hinge, network or smoother",
          kind.name, quote_list(values.constraints));
  check_applies("--tied", values.tied);
  require(values.seed.value_or(0) >= 0, "--seed must not be negative");
}

void drop_unusable_gradients(Table& table, const ModelArguments& values) {
  const bool has_slopes = values.kind != "cart" && values.kind != "smoother" &&
                          values.kind != "classifier" && values.leaves != "constant";
  if (has_slopes || table.dataset().dydx.empty()) return;
  const std::size_t width = table.input_names.size() + table.output_names.size();
  table.values = MatrixView(table.values).slice_cols(0, width).copy();
  table.notes.emplace_back("ignored the gradients: this kind of model cannot match them");
}

Model fit_model(const Table& table, const ModelArguments& values, const Control& control) {
  return find_kind(values).fit(table, values, control);
}

}  // namespace difftree::cli

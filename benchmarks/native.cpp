// Times one library call, without reading or writing files, and prints the minimum of a few runs in
// seconds. Usage: difftree_benchmark FEATURE TABLE.csv [MODEL.json]. The table's target is "y".
// front_ends.py makes the same calls through Python and the command line.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <difftree/difftree.hpp>
#include <functional>
#include <map>

namespace {

double measure_min_seconds(const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  const auto first = Clock::now();
  std::chrono::duration<double> min_duration = std::chrono::hours(1);
  for (int run = 0; run < 5 && Clock::now() - first < std::chrono::seconds(1); ++run) {
    const auto start = Clock::now();
    call();
    min_duration = std::min<std::chrono::duration<double>>(min_duration, Clock::now() - start);
  }
  return min_duration.count();
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace difftree;
  if (argc < 3) throw InvalidInput("usage: difftree_benchmark FEATURE TABLE.csv [MODEL.json]");
  const Table table = read_table(argv[2], {.outputs = {"y"}});
  const Model model = argc > 3 ? load_model(argv[3]) : Model{};
  const Dataset data = table.dataset();
  const Dataset curve{.X = data.X.slice_cols(0, 1), .y = data.y};
  Vector signs(data.y.rows());
  for (std::size_t i = 0; i < signs.size(); ++i) signs[i] = data.y(i, 0) > 0 ? 1 : 0;
  const Dataset labelled{.X = data.X, .y = MatrixView::one_column(signs)};
  const SoftTreeOptions affine{.random_state = 0, .leaf_type = LeafType::affine};
  ForestOptions forest;
  forest.random_state = 0;

  const std::map<std::string, std::function<void()>> features{
      {"read a table", [&] { read_table(argv[2], {.outputs = {"y"}}); }},
      {"fit auto", [&] { fit_surrogate(data, {.random_state = 0}); }},
      {"fit soft", [&] { fit_soft_tree(data, affine); }},
      {"fit forest", [&] { fit_forest(data, forest); }},
      {"fit classifier", [&] { fit_classifier(labelled, {"0", "1"}, {.random_state = 0}); }},
      {"fit tree", [&] { fit_hardened_tree(data, affine); }},
      {"fit hinge", [&] { fit_hinges(data, {.random_state = 0}); }},
      {"fit network", [&] { fit_relu_network(data, {.random_state = 0}); }},
      {"fit cart", [&] { fit_cart(data); }},
      {"fit smoother", [&] { fit_smoother(curve); }},
      {"predict", [&] { predict(model, data.X); }},
      {"interval", [&] { predict_interval(model, data.X); }},
      {"optimize", [&] { optimize(model, {.maximize = "y"}); }},
      {"optimize, nonlinear", [&] { optimize(model, {.maximize = "y / (2 + a)"}); }},
      {"pareto", [&] { find_pareto_front(model, {.maximize = {"y"}, .minimize = {"c"}}); }},
      {"certify", [&] { certify(model); }},
      {"export", [&] { to_lp(model); }},
  };
  std::printf("%g\n", measure_min_seconds(features.at(argv[1])));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

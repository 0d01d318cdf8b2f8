// From a table of simulator runs to an optimum. Usage: main_job reactor.csv model.json

#include <cstdio>
#include <difftree/difftree.hpp>
#include <exception>

int main(int argc, char** argv) try {
  if (argc != 3) throw difftree::InvalidInput("usage: main_job reactor.csv model.json");
  const difftree::Table table = difftree::read_table(argv[1], {.outputs = {"A", "B", "C"}});
  const difftree::Model model =
      difftree::fit_surrogate(table.dataset(), {.binaries = 8, .random_state = 0});
  difftree::save_model(model, argv[2]);

  const difftree::Optimum best =
      difftree::optimize(model, {.maximize = "B", .constraints = {"C <= 0.3"}});
  if (best.status != difftree::OptimizeStatus::optimal) return 1;
  for (std::size_t j = 0; j < model.input_count(); ++j) {
    std::printf("%s = %g\n", model.inputs.names[j].c_str(), best.x[j]);
  }
  std::printf("B = %g, upper bound %g\n", best.objective, best.bound);

  const difftree::Matrix reproduced =
      difftree::predict(difftree::load_model(argv[2]), difftree::MatrixView::one_row(best.x));
  return reproduced(0, 1) == best.objective ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}

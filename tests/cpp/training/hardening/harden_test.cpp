#include "difftree/harden.hpp"
#include "difftree/predict.hpp"
#include "support/testing.hpp"

namespace difftree::detail {
namespace {

TEST(Harden, UsesRecordedOptionsAndSupportsCancellation) {
  Random random(4);
  const Matrix X = testing::make_uniform_matrix(100, 2, random),
               y = testing::sample_wave_function(X, 0.05, random);
  Dataset data;
  data.X = X;
  data.y = y;
  SoftTreeOptions training;
  training.depth = 2;
  training.n_epochs = 10;
  training.leaf_type = LeafType::affine;
  training.validation_fraction = 0.25;
  training.random_state = 7;
  const Model soft = fit_soft_tree(data, training), hard = harden(soft, data);
  check_model(hard);
  EXPECT_EQ(hard.report.hardening->validation_rows, 25);
  EXPECT_EQ(predict(hard, X), predict(fit_hardened_tree(data, training), X));
  EXPECT_THROW(harden(testing::make_step_model(), data), WrongModelKind);
  HardenOptions long_running;
  long_running.n_hard_epochs = 100'000'000;
  EXPECT_THROW(harden(soft, data, long_running, {1, [](const Progress&) { return false; }}),
               Interrupted);
}

}  // namespace
}  // namespace difftree::detail

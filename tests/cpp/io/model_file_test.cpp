#include "difftree/model.hpp"
#include "difftree/predict.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

std::string replace_text(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(ModelFile, RoundTripsExactly) {
  detail::Random random(1);
  for (Model model : {make_random_tree_model(3, 2, 3, random),
                      make_random_network_model({3, 5, 4, 2}, true, random), make_step_model()}) {
    model.report.settings = {{"none", std::monostate{}},  {"flag", true},
                             {"depth", std::int64_t{3}},  {"rate", 1.0},
                             {"name", std::string("h1")}, {"pair", Vector{0.05, 3.0}}};
    EXPECT_TRUE(model_from_json(model_to_json(model)) == model);
  }
}

TEST(ModelFile, KeepsAPointOnASplitInTheLeftLeaf) {
  EXPECT_EQ(predict(model_from_json(model_to_json(make_step_model())), Matrix{{0.5}})(0, 0), 0.5);
}

TEST(ModelFile, RejectsTruncatedFile) {
  const std::string text = model_to_json(make_step_model());
  for (std::size_t length = 1; length + 1 < text.size(); length += 7) {
    EXPECT_TRUE(throws_invalid_input([&] { model_from_json(text.substr(0, length)); }, "cut off"))
        << length;
  }
}

TEST(ModelFile, ErrorNamesInvalidKey) {
  const std::string text = model_to_json(make_step_model());
  const auto rejects_text = [](const std::string& bad, const std::string& expected_text) {
    return throws_invalid_input([&] { model_from_json(bad); }, expected_text);
  };
  EXPECT_TRUE(rejects_text(replace_text(text, "\"version\":2", "\"version\":3"), "later release"));
  EXPECT_TRUE(rejects_text(replace_text(text, "\"left\":[-1]", "\"left\":[0]"), "form a tree"));
  EXPECT_TRUE(rejects_text(replace_text(text, "\"thresholds\"", "\"other\""), "'thresholds'"));
  EXPECT_TRUE(rejects_text("[1, 2]", "not a difftree model"));
  EXPECT_TRUE(rejects_text(std::string(100000, '['), "nested"));
}

}  // namespace
}  // namespace difftree::testing

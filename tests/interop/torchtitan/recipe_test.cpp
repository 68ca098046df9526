// Job files that name a recipe.
#include "interop/torchtitan/fixture.h"

namespace scoria {
namespace {

using testing::HasSubstr;

constexpr const char* kBigram = R"(
#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;
const Hyper<double> rate{"rate", 0.01};
Tensor forward(Scope s, Tensor tokens, int vocab) {
  return linear(s / "head", relu(linear(s / "hidden", embedding(s / "table", tokens, vocab, 16), 32)), vocab);
}
void update(Params params, Clock) { adam(clip_norm(params, 1), rate); }
SCORIA_RECIPE(forward, update);
)";

class RecipeJobs : public JobRuns {
 protected:
  std::string naming(const std::string& text) const {
    write_file(folder_ / "model.cpp", text, false);
    return "--model.recipe " + (folder_ / "model.cpp").string();
  }
};

TEST_F(RecipeJobs, ACopyOfTheLlamaTrainsAsItDoesUnderAnyLayout) {
  const std::string copy = naming(read_file(source_directory() / "recipes/llama.cpp"));
  const std::string more =
      " --training.steps 4 --model.converters float8 --activation_checkpoint.mode full "
      "--parallelism.tensor_parallel_degree 2 --parallelism.pipeline_parallel_degree 2";
  const Json stock = run_job("stock", 4, more), own = run_job("own", 4, copy + more);
  EXPECT_EQ(own["float8"], "emulated");
  EXPECT_EQ(own["losses"].size(), 4);
  EXPECT_EQ(own["losses"], stock["losses"]);
  EXPECT_EQ(own["grad_norms"], stock["grad_norms"]);
}

TEST_F(RecipeJobs, ARecipeKeepsItsOwnOptimizerAndIsResumedSampledAndExported) {
  const std::string own = naming(kBigram) + " --set rate=0.03 --checkpoint.enable";
  const Json whole = run_job("whole", 1, own);
  EXPECT_LT(whole["losses"][9], whole["losses"][0].get<double>() - 0.5);
  EXPECT_EQ(events("whole", "step").back()["loss"], whole["losses"][9]);
  EXPECT_NE(run_job("slower", 1, naming(kBigram))["losses"][1], whole["losses"][1]);

  const ProcessResult half = try_job("run", 2, own + " --training.steps 5");
  EXPECT_THAT(half.errors, testing::AllOf(HasSubstr("has its own values in place of"), HasSubstr("optimizer.lr")));
  EXPECT_THAT(
      try_job("run", 1, naming(replace_all(kBigram, "relu", "tanh")) + " --set rate=0.03 --checkpoint.enable").errors,
      HasSubstr("recipe"));
  EXPECT_THAT(saved("run"), testing::ElementsAre("step-5"));
  naming(kBigram);
  EXPECT_NEAR(run_job("run", 1, own)["losses"].back(), whole["losses"][9], 1e-4);

  std::filesystem::remove(folder_ / "model.cpp");
  EXPECT_EQ(result_of(scoria_command({"sample", folder_ / "run", "--prompt", "The", "--tokens", "5"}))["ids"].size(),
            5);
  result_of(scoria_command({"export", folder_ / "run", "--out", folder_ / "model"}));
  EXPECT_THAT(tensors_in(folder_ / "model/model.safetensors"),
              testing::ElementsAre(testing::Key("head"), testing::Key("hidden"), testing::Key("table")));
}

TEST_F(RecipeJobs, ANanIsTracedFromTheStartOrFromACheckpoint) {
  const std::string own =
      naming(replace_all(kBigram, "rate); }",
                         R"(rate * sqrt(2.5 - assign(state(Scope() / "n", {}), state(Scope() / "n", {}) + 0.5))); })"));
  const auto cause = HasSubstr("model.cpp:9: sqrt [] made a NaN, from -0.5");
  EXPECT_THAT(try_job("unsaved", 2, own + " --checkpoint.interval 100").errors,
              testing::AllOf(HasSubstr("at step 7"), cause));
  EXPECT_THAT(try_job("run", 2, own + " --checkpoint.interval 3").errors,
              testing::AllOf(HasSubstr("holds a NaN after 6 steps"), cause));
  EXPECT_THAT(saved("run"), testing::ElementsAre("step-3"));
}

TEST_F(RecipeJobs, WhatARecipeCannotTakeIsRefused) {
  EXPECT_THAT(try_job("run", 1, "--set dim=8").errors, HasSubstr("model.recipe"));
  EXPECT_THAT(try_job("run", 1, naming(kBigram) + " --set rat=1").errors, HasSubstr("rate"));
  EXPECT_THAT(try_job("run", 1, "--model.recipe llama --set lr=1").errors, HasSubstr("the job's own keys give lr"));
  EXPECT_THAT(try_job("run", 1, "--model.recipe absent.cpp").errors, HasSubstr("absent.cpp"));
  EXPECT_THAT(saved("run"), testing::IsEmpty());
}

}  // namespace
}  // namespace scoria

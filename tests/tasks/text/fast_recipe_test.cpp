#include <cmath>

#include "base/files.h"
#include "base/text.h"
#include "support/runs.h"

namespace scoria {
namespace {

class FastRecipe : public Runs {
 protected:
  static Arguments tiny(Arguments more, const Arguments& settings = {}) {
    more.insert(more.begin(), "fast");
    more.insert(more.end(), {"--set", "width=64", "key_size=16", "bigram_bits=10", "trigram_bits=10", "negatives=64",
                             "total_batch_size=512"});
    more.insert(more.end(), settings.begin(), settings.end());
    return more;
  }
};

TEST_F(FastRecipe, ItsSampledSoftmaxLearnsWhatTheExactOneDoes) {
  const auto with_all_techniques = [](const char* softmax) {
    return tiny({"--steps", "120"}, {"smear_channels=16", "averaged_share=0.03", softmax});
  };
  const double sampled = train("sampled", with_all_techniques("exact_from=1"))["val_bpb"];
  const double exact = train("exact", with_all_techniques("negatives=0"))["val_bpb"];
  // With no regard for the chance that a token is drawn, it must fall much further behind.
  const std::string recipe = run_process(scoria_command({"example", "fast.cpp"}), 60).output;
  write_file(folder_ / "biased.cpp",
             replace_all(recipe, "minimum(weights / priorities[negatives.get()], 1)", "ones({vocab})"), false);
  Arguments flags = with_all_techniques("exact_from=1");
  flags[0] = folder_ / "biased.cpp";
  const double biased = train("biased", flags)["val_bpb"];
  EXPECT_LT(std::abs(sampled - exact), (biased - exact) / 4) << sampled << " " << exact << " " << biased;
  const std::vector<Json> steps = events("sampled", "step"), exact_steps = events("exact", "step");
  EXPECT_EQ(steps.front()["tokens"], 128);
  EXPECT_EQ(steps.back()["tokens"], 512);
  // The loss that it reports stands for the whole vocabulary's.
  EXPECT_NEAR(steps.front()["loss"], std::log(300.0), 0.1);
  EXPECT_LT(exact_steps.back()["loss"], 0.6 * std::log(300.0));
  EXPECT_NEAR(steps.back()["loss"], exact_steps.back()["loss"], 0.2);
}

TEST_F(FastRecipe, WithItsOwnTechniquesItLearnsAndResumesExactly) {
  const Json whole = train("whole", tiny({"--steps", "120"}));
  EXPECT_LT(events("whole", "step").back()["loss"], 0.6 * std::log(300.0));
  train("parts", tiny({"--steps", "120", "--stop-after", "50"}));
  EXPECT_EQ(train("parts", tiny({"--steps", "120", "--resume"}))["val_bpb"], whole["val_bpb"]);
}

class Estimates : public Runs {
 protected:
  Path recipe(const std::string& estimate) const {
    write_file(folder_ / "estimate.cpp",
               R"(
#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;
Tensor level(Scope s) { return param(s / "level", {1}, constant(3)); }
Tensor forward(Scope s, Tensor tokens, int vocab) { return embedding(s / "table", tokens, vocab, vocab, {.init = zeros}) + level(s); }
Tensor estimate(Scope s, Tensor, Tensor, int) { return phase() == 1 ? Tensor() : )" +
                   estimate + R"(; }
void update(Params params, Clock) { sgd(params, 0.25); }
std::vector<Recipe::Phase> phases() { return {{.until = 0.5}, {}}; }
SCORIA_RECIPE(forward, update, .phases = phases, .estimate = estimate);
)",
               false);
    return folder_ / "estimate.cpp";
  }
};

TEST_F(Estimates, AreTrainedOnAndReportedUntilAPhaseGivesNone) {
  train("run", {recipe("square(level(s)).sum()"), "--steps", "4"});
  const std::vector<Json> steps = events("run", "step");
  EXPECT_EQ(steps[0]["loss"], 9);
  EXPECT_EQ(steps[1]["loss"], 2.25);
  EXPECT_NEAR(steps[2]["loss"], std::log(300.0), 1e-5);
}

TEST_F(Estimates, MustBeScalars) {
  const ProcessResult result = try_train("run", {recipe("level(s)"), "--steps", "4"});
  EXPECT_NE(result.errors.find(".estimate must give a float scalar, not f32 [1]"), std::string::npos) << result.errors;
}

using Int16Runs = Runs;

// Its batch runs in two blocks of rows, which share the rounded weights of each step.
TEST_F(Int16Runs, FollowFp32AndAreTheDefaultOnAvx2Alone) {
  // The stock optimizer makes whole steps of gradients that are only rounding errors, so two fp32 runs differ as much.
  write_file(
      folder_ / "sgd.cpp",
      replace_all(run_process(scoria_command({"example", "gpt.cpp"}), 60).output, "SCORIA_RECIPE(forward, update",
                  "#include <scoria/optim.h>\nvoid descend(Params params, Clock) { sgd(params, 0.5); }\n"
                  "SCORIA_RECIPE(forward, descend"),
      false);
  const auto flags = [&](const std::string& precision) {
    Arguments all = tiny_gpt({"--steps", "4", "--batch-size", "32", "--threads", "2", "--precision", precision});
    all.insert(all.begin(), folder_ / "sgd.cpp");
    return all;
  };
  train("fp32", flags("fp32"));
  EXPECT_EQ(train("int16", flags("int16"))["precision"], "int16");
  const std::vector<Json> exact = events("fp32", "step"), rounded = events("int16", "step");
  for (size_t i = 0; i < 4; ++i) EXPECT_NEAR(rounded[i]["loss"], exact[i]["loss"], 2e-4) << i;
  EXPECT_LT(exact.back()["loss"], exact.front()["loss"].get<double>() - 0.3);
  EXPECT_NE(rounded.back()["loss"], exact.back()["loss"]);
  for (const auto& [isa, precision] : {std::pair{"avx2", "int16"}, {"sse4", "fp32"}}) {
    if (precision == std::string("int16") && !__builtin_cpu_supports("avx2")) continue;
    Command command = scoria_command({"plan", "--device", "cpu", "--set", "depth=1"});
    command.environment["SCORIA_CPU_ISA"] = isa;
    EXPECT_EQ(result_of(command)["precision"], precision);
  }
}

}  // namespace
}  // namespace scoria

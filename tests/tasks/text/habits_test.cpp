// Recipes as people write them: their errors, their failures, their phases and their sparse tables.
#include "engine/runtime/reference.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Habits : public Runs {
 protected:
  // `body` begins at line 6, and has the embedding x to change.
  std::string recipe(const std::string& body, const std::string& rest = kPlainRest, const char* table = "{}") const {
    write_file(folder_ / "my.cpp",
               fmt::format(R"(#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;
Tensor forward(Scope s, Tensor tokens, int vocab) {{
  Tensor x = embedding(s / "table", tokens, vocab, 8, {});
  {}
  return linear(s / "head", x, vocab);
}}
{})",
                           table, body, rest),
               false);
    return folder_ / "my.cpp";
  }

  static constexpr const char* kPlainRest =
      "void update(Params params, Clock) { sgd(params, 0.1); }\nSCORIA_RECIPE(forward, update);";
};

TEST_F(Habits, AllErrorsComeAtOnceWithWhatWasMeant) {
  const std::string errors = try_train("run", {recipe(R"(x = pad(x, 1, 1, 0);
    x = x.narrow(1);
    if (x.sum() > 0) x = -x;
    x = x * x.mean().item();
    x.add_(1);
    auto [q, k, v] = x.chunk(3, -1);
    x = dropout(x, 0.1);
    attention(x, x, x, {.causal = true, .window = tokens});)")})
                                 .errors;
  EXPECT_THAT(
      errors,
      AllOf(HasSubstr("my.cpp:6:7: use of undeclared identifier 'pad'\n  <scoria/vision.h> has Tensor pad("),
            HasSubstr("choose with where("), HasSubstr("see it with report()"), HasSubstr("nothing changes in place"),
            HasSubstr("x.chunk<3>(axis)"), HasSubstr("Tensor dropout(Scope name, Tensor x, double probability)"),
            HasSubstr("Tensor narrow(int axis, int64_t start, int64_t length)"),
            HasSubstr("const AttentionOptions& options")));
  std::string many;
  for (int i = 0; i < 12; ++i) many += fmt::format("unknown{}(x);\n", i);
  EXPECT_THAT(try_train("run", {recipe(many)}).errors,
              AllOf(HasSubstr("unknown9"), Not(HasSubstr("unknown10")), HasSubstr("and more")));
}

TEST_F(Habits, ARecipeKeepsItsOwnNames) {
  const std::string own =
      replace_all(read_file(recipe("x = softplus(x) * gamma;")), "Tensor forward",
                  "const Hyper<double> gamma{\"gamma\", 2};\nTensor softplus(Tensor x) { return x; }\nTensor forward");
  write_file(folder_ / "own.cpp", own, false);
  EXPECT_EQ(train("own", {folder_ / "own.cpp", "--steps", "2"})["losses"],
            train("plain", {recipe("x = x * 2.0;"), "--steps", "2"})["losses"]);
}

TEST_F(Habits, ANanIsTracedPastAMasksInfinitiesToItsLine) {
  const ProcessResult result = try_train("run", {recipe(R"(x += x.masked_fill(arange(8) > 3, -INFINITY).softmax(-1);
    const Tensor large = exp(inspect("scaled", 200 * x, true));
    x = large / (1 + large);)"),
                                                 "--steps", "3"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, AllOf(HasSubstr("my.cpp:7: exp [4, 32, 8] made an infinity, from [-"),
                                   HasSubstr("my.cpp:8: divide [4, 32, 8] made a NaN"), Not(HasSubstr("my.cpp:6")),
                                   Not(HasSubstr("learning rates"))));
  const Values scaled = tensors_in(folder_ / "run/inspected.safetensors").at("scaled");
  EXPECT_EQ(scaled.size(), 4 * 32 * 8);
  EXPECT_EQ(events("run", "end").at(0)["reported"]["scaled.max"], std::ranges::max(scaled));
}

TEST_F(Habits, AGradientThatFailsLateIsFoundByRepeatingTheSteps) {
  const std::string model = recipe(R"(const Tensor age = state(s / "age", {});
    if (training()) assign(age, age + 1);
    x += sqrt(square(x) * (age != 6));)");
  train("run", {model, "--steps", "20", "--stop-after", "3"});
  const std::string saved = read_file(checkpoint("run"));
  EXPECT_THAT(try_train("run", {"--resume"}).errors, AllOf(HasSubstr("at step 7\nIt began in the step before:"),
                                                           HasSubstr("my.cpp:8: in the backward pass, divide")));
  EXPECT_THAT(try_train("run", {"--resume", "--stop-after", "7"}).errors,
              AllOf(HasSubstr("'table' holds a NaN after 7 steps"), HasSubstr("my.cpp:8")));
  EXPECT_EQ(read_file(checkpoint("run")), saved);
  EXPECT_THAT(try_train("ranks", {model, "--steps", "20", "--ngpu", "2"}).errors,
              HasSubstr("my.cpp:8: in the backward pass, divide"));
}

TEST_F(Habits, AnAddedLossIsTrainedOnButNotReportedAsTheLoss) {
  const Json added = train(
      "added", {recipe(R"(add_loss("size", square(x).mean()); add_loss("size", square(x).mean());)"), "--steps", "3"});
  const Json stated = train("stated", {recipe("extern Tensor seen; seen = x;", R"(Tensor seen;
    Tensor loss(Tensor logits, Tensor targets) { return cross_entropy(logits, targets) + 2 * square(seen).mean(); }
    void update(Params params, Clock) { sgd(params, 0.1); }
    SCORIA_RECIPE(forward, update, .loss = loss);)"),
                                       "--steps", "3"});
  for (const int step : {0, 2}) EXPECT_NEAR(added["losses"][step], stated["losses"][step], 1e-5);
  EXPECT_NEAR(events("added", "step").at(0)["reported"]["size"], 2, 0.5);
}

TEST_F(Habits, PhasesHaveTheirOwnShapesAndResumeExactly) {
  const Arguments flags{recipe(R"(report("rows", full({}, x.size(0))); report("length", full({}, x.size(1)));)", R"(
    void update(Params params, Clock) { adam(params, 0.01); report("phase", full({}, phase())); }
    std::vector<Recipe::Phase> phases() { return {{0.25, 8, 64}, {0.5, 16}, {.total_batch_size = 256}}; }
    SCORIA_RECIPE(forward, update, .phases = phases);)"),
                        "--steps", "8"};
  const Json whole = train("whole", flags);
  const std::vector<Json> steps = events("whole", "step");
  EXPECT_EQ(steps.at(1)["reported"], parse_json(R"({"length": 8, "rows": 8, "phase": 0})"));
  EXPECT_EQ(steps.at(2)["reported"], parse_json(R"({"length": 16, "rows": 8, "phase": 1})"));
  EXPECT_EQ(steps.at(4)["reported"], parse_json(R"({"length": 32, "rows": 4, "phase": 2})"));
  EXPECT_NEAR(whole["total_tokens_M"], 1e-6 * (2 * 64 + 2 * 128 + 4 * 256), 1e-9);
  Arguments broken = flags;
  broken.insert(broken.end(), {"--stop-after", "3"});
  train("run", broken);
  const Json resumed = train("run", {"--resume"});
  for (const char* key : {"losses", "val_bpb", "total_tokens_M"}) EXPECT_EQ(resumed[key], whole[key]) << key;
}

TEST_F(Habits, ASparseTableTrainsAsADenseOneAndCostsNothingForItsSize) {
  const auto flags = [&](const char* table) {
    return Arguments{recipe("", kPlainRest, table), "--steps", "3", "--total-batch-size", "256"};
  };
  const Json dense = train("dense", flags("{}")), sparse = train("sparse", flags("{.sparse = true}"));
  EXPECT_LT(relative_error(tensors_in(checkpoint("sparse")).at("table"), tensors_in(checkpoint("dense")).at("table")),
            1e-6);
  EXPECT_NEAR(sparse["losses"][2], dense["losses"][2], 1e-5);
  const auto plan = [&](int rows) {
    const std::string body =
        fmt::format(R"(x += embedding(s / "pairs", tokens * 7919 % {0}, {0}, 8, {{.sparse = true}});)", rows);
    return result_of(
        scoria_command({"plan", recipe(body, replace_all(kPlainRest, "sgd(params", "adam(clip_norm(params, 1)"))}));
  };
  EXPECT_EQ(plan(10000000)["bytes_moved"].get<double>(), plan(10000)["bytes_moved"].get<double>());
  EXPECT_THAT(try_train("tied", {recipe(R"(x += param(s / "table", {vocab, 8}, zeros).sum(0);)", kPlainRest,
                                        "{.sparse = true}")})
                  .errors,
              HasSubstr("'table' is sparse"));
}

// In the first step, Adam moves only the rows that have a gradient, whether or not it is lazy.
TEST_F(Habits, SparseAdamBeginsAsTheDenseOneDoes) {
  const std::string rest = replace_all(kPlainRest, "sgd(", "adam(");
  train("dense", {recipe("", rest), "--steps", "1"});
  train("sparse", {recipe("", rest, "{.sparse = true}"), "--steps", "1"});
  const NamedValues sparse = tensors_in(checkpoint("sparse"));
  for (const auto& [name, values] : tensors_in(checkpoint("dense")))
    EXPECT_LT(relative_error(sparse.at(name), values), 1e-5) << name;
}

}  // namespace
}  // namespace scoria

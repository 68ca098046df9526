// Any recipe, under any layout, against one device.
#include <csignal>

#include "base/text.h"
#include "engine/runtime/reference.h"
#include "support/emulation.h"
#include "support/runs.h"
#include "tasks/text/language_model.h"

namespace scoria {
namespace {

using testing::HasSubstr;

// A gated MLP that mixes positions with a learnt matrix. It has no attention, and has biases and a tied head.
constexpr const char* kMixer = R"(
#include <scoria/recipe.h>
using namespace scoria;
Tensor forward(Scope s, Tensor tokens, int vocab) {
  const int64_t length = tokens.size(1);
  const Tensor table = param(s / "table", {vocab, 32}, normal(0, 0.3));
  Tensor x = embedding(tokens, table) + param(s / "positions", {length, 32}, normal(0, 0.1));
  for (const Scope block : s.blocks(3)) {
    const Tensor h = layer_norm(block / "norm", x);
    const Tensor past = where(arange(length).unsqueeze(1) >= arange(length), param(block / "mix", {length, length}, normal(0, 0.2)), 0);
    const Tensor mixed = matmul(past, linear(block / "value", h, 48, {.bias = true}));
    x += linear(block / "out", gelu(linear(block / "gate", h, 48, {.bias = true})) * mixed, 32, {.bias = true});
  }
  // PLACEMENTS
  return linear(layer_norm(s / "norm", x), table);
}
void update(Params params, Clock) {
  for (const Param p : params.rest()) {
    const Tensor velocity = assign(p.state("velocity"), 0.9 * p.state("velocity") + p.grad());
    p.assign(p.value() - 0.1 * velocity);
  }
}
SCORIA_RECIPE(forward, update);
)";

// Dilated causal convolutions with skip connections to the end, dropout, a loss of its own and clipped gradients.
constexpr const char* kWaveNet = R"(
#include <scoria/recipe.h>
using namespace scoria;
Tensor delayed(Tensor x, int steps) { return cat({0 * x.narrow(1, 0, steps), x.narrow(1, 0, x.size(1) - steps)}, 1); }
Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, 24), skips = 0 * x;
  for (const Scope block : s.blocks(4)) {
    const auto [filter, gate] = linear(block / "taps", cat({x, delayed(x, 1 << block.index())}, -1), 40).halves(-1);
    const Tensor y = dropout(block / "dropout", tanh(filter) * sigmoid(gate), 0.1);
    x += matmul(y, param(block / "residual", {20, 24}, normal(0, 0.2)));
    skips += linear(block / "skip", y, 24);
  }
  return linear(s / "head", relu(linear(s / "hidden", skips + x, 35)), vocab, {.bias = true});
}
Tensor loss(Tensor logits, Tensor targets) { return cross_entropy(logits, targets) + 0.01 * square(logsumexp(logits, -1)).mean(); }
void update(Params params, Clock) {
  Tensor squares = full({}, 0.0);
  for (const Param p : params.rest()) squares += square(p.grad()).sum();
  report("norm", sqrt(squares));
  for (const Param p : params.rest()) p.assign(p.value() - 0.5 * p.grad() / maximum(sqrt(squares), 1));
}
SCORIA_RECIPE(forward, update, .loss = loss);
)";

// Two phases of a recurrence, a scan, a router with a loss of its own and a table that may be sparse.
constexpr const char* kRecurrent = R"(
#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;
const Hyper<bool> sparse{"sparse", false};
Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, 16, {.sparse = sparse});
  for (const Scope block : s.blocks(2)) {
    const auto turn = [&](const auto& h, const auto& now) {
      const Tensor next = tanh(linear(block / "hidden", h[0], 16, {.bias = true}) + now[0]);
      return Scanned{{next}, {next}};
    };
    const Tensor h = scan(turn, {zeros({x.size(0), 16})}, {x}, 1).outputs[0], scores = linear(block / "router", h, 4).softmax(-1);
    add_loss("balance", square(scores.mean({0, 1})).sum());
    x += linear_scan(topk(scores, 2).values.sum(-1, true), h, 1) * 0.1;
  }
  return linear(s / "head", x, vocab);
}
void update(Params params, Clock) { sgd(clip_norm(params, 0.3), phase() == 0 ? 0.5 : 0.2, {.momentum = 0.5}); }
std::vector<Recipe::Phase> phases() { return {{.until = 0.5, .seq_len = 16}, {}}; }
SCORIA_RECIPE(forward, update, .phases = phases);
)";

Arguments joined(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// "tensor=2 pipeline=2" as flags, with --ngpu.
Arguments degrees(const std::string& text) {
  Arguments flags;
  int ranks = 1;
  for (const std::string& degree : split(text, ' ')) {
    const std::vector<std::string> parts = split(degree, '=');
    const bool is_data = parts[0] == "shard" || parts[0] == "replicate";
    flags.push_back(fmt::format(
        fmt::runtime(is_data ? "--parallelism.data_parallel_{}_degree={}" : "--parallelism.{}_parallel_degree={}"),
        parts[0], parts[1]));
    ranks *= std::stoi(parts[1]);
  }
  return joined(flags, {"--ngpu", std::to_string(ranks)});
}

class Layouts : public Runs {
 protected:
  Path written(const std::string& text) const {
    write_file(folder_ / "model.cpp", text, false);
    return folder_ / "model.cpp";
  }

  // Two micro-batches a step.
  Arguments model(const std::string& name, const std::string& steps = "4") const {
    const Arguments sizes{"--steps", steps, "--batch-size", "2", "--total-batch-size", "128"};
    if (name != "gpt")
      return joined({written(name == "mixer" ? kMixer : name == "wavenet" ? kWaveNet : kRecurrent)}, sizes);
    // Adam would turn a gradient that is only rounding, as the scalars' first is, into a whole step.
    return joined({edited_recipe("+ 1e-10));", "+ 1e-4));"), "--set", "aspect_ratio=32", "head_dim=16"}, sizes);
  }

  void expect_alike(const Arguments& model, const Arguments& layout) const {
    const Json alone = train("alone", model), spread = train("spread", joined(model, layout));
    for (int step = 0; step < 4; ++step) EXPECT_NEAR(spread["losses"][step], alone["losses"][step], 1e-4) << step;
    EXPECT_NEAR(spread["val_bpb"], alone["val_bpb"], 1e-4);
    const NamedValues expected = tensors_in(checkpoint("alone")), actual = tensors_in(checkpoint("spread"));
    ASSERT_EQ(actual.size(), expected.size());
    for (const auto& [name, values] : expected) EXPECT_LE(relative_error(actual.at(name), values, 1e-3), 2e-3) << name;
  }

  static Json plan(const Arguments& arguments) { return result_of(scoria_command(joined({"plan"}, arguments))); }
};

class EveryLayout : public Layouts, public testing::WithParamInterface<std::tuple<std::string, std::string>> {};

TEST_P(EveryLayout, MatchesOneDevice) {
  const auto& [name, layout] = GetParam();
  const bool is_combined = layout.find(' ') != std::string::npos;
  if (is_combined && !is_full_run()) GTEST_SKIP() << "it needs a full run";
  expect_alike(model(name), degrees(layout));
}

INSTANTIATE_TEST_SUITE_P(Recipes, EveryLayout,
                         testing::Combine(testing::Values("gpt", "mixer", "wavenet", "recurrent"),
                                          testing::Values("tensor=2", "context=2", "pipeline=2",
                                                          "tensor=2 pipeline=2 replicate=2",
                                                          "tensor=2 context=2 shard=2")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" +
                                  replace_all(replace_all(std::get<1>(test.param), "=", ""), " ", "_");
                         });

TEST_F(Layouts, ARunResumesUnderAnotherLayoutAndKeepsItsFloat8) {
  const Arguments narrow = joined(model("mixer"), {"--model.converters", "float8"});
  const Json wide = train("wide", model("mixer")), unbroken = train("unbroken", narrow);
  EXPECT_EQ(unbroken["float8"], "emulated");
  EXPECT_GT(std::abs(unbroken["losses"][3].get<double>() - wide["losses"][3].get<double>()), 1e-4);
  train("run", joined(narrow, {"--stop-after", "2", "--activation_checkpoint.mode", "full"}));
  EXPECT_THAT(try_train("run", joined(narrow, {"--resume", "--float8.recipe_name", "rowwise"})).errors,
              HasSubstr("float8 keys"));
  const Json resumed =
      result_of(scoria_command(joined({"train", "--resume", "--out", folder_ / "run"}, degrees("pipeline=2"))));
  EXPECT_EQ(resumed["float8"], "emulated");
  EXPECT_NEAR(resumed["losses"][3], unbroken["losses"][3], 2e-5);
}

// Every extent is 32, so only its role tells the sequence from the width, and the logits from another product.
TEST_F(Layouts, AxesOfOneExtentAreToldApart) {
  const std::string square = replace_all(replace_all(kMixer, "h, 48", "h, 32"), "s.blocks(3)", "s.blocks(2)");
  expect_alike({written(square), "--steps", "4", "--seq-len", "32", "--batch-size", "32", "--total-batch-size", "1024"},
               degrees("context=2"));
}

TEST_F(Layouts, ARecipeIsRecordedOnlyAtTheSizesAskedFor) {
  Arguments arguments = model("mixer");
  written(replace_all(kMixer, "// PLACEMENTS", "x = x.view({2, 32, 32});"));
  EXPECT_EQ(train("run", joined(arguments, {"--seq-len", "32"}))["status"], "passed");
}

TEST_F(Layouts, ShardsAreSavedInTheBackgroundAndOutliveAKill) {
  const Arguments endless = model("mixer", "1000000"), sharded = joined(endless, degrees("shard=2"));
  Process process(
      train_command("run", joined(sharded, {"--checkpoint-every", "0", "--checkpoint.async_mode", "async"})), 300);
  ASSERT_TRUE(eventually([&] { return events("run", "checkpoint").size() >= 3; }));
  process.send_signal(SIGKILL);
  process.wait();
  ASSERT_TRUE(eventually([&] { return FileLock(folder_ / "run/.lock", FileLock::Mode::try_once).held(); }));
  EXPECT_FALSE(std::filesystem::exists(checkpoint("run")));
  const std::string last = std::to_string(events("run", "step").size() + 2);
  const Json resumed = train("run", joined(sharded, {"--resume", "--stop-after", last}));
  EXPECT_EQ(events("run", "start").size(), 2);
  EXPECT_GE(events("run", "start").back()["step"], 3);
  EXPECT_EQ(resumed["losses"], train("whole", joined(sharded, {"--stop-after", last}))["losses"]);
  EXPECT_TRUE(tensors_in(checkpoint("run")) == tensors_in(checkpoint("whole")));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "run/checkpoint.shards"));
}

TEST_F(Layouts, AllRanksSkipAStepThatOverflowsInFp16) {
  const Arguments arguments = joined(model("wavenet", "12"), {"--precision", "fp16"});
  written(replace_all(kWaveNet, "return cross_entropy", "return 256 * cross_entropy"));
  const Json wide = train("wide", {arguments.begin(), arguments.end() - 2});
  const auto scales = [&](const std::string& run) {
    Values values;
    for (const Json& event : events(run, "step")) values.push_back(event["reported"].at("loss_scale"));
    return values;
  };
  const Json alone = train("alone", arguments), spread = train("spread", joined(arguments, degrees("pipeline=2")));
  EXPECT_EQ(scales("alone").at(0), 65536);
  EXPECT_EQ(scales("alone").at(1), 32768);
  EXPECT_GT(scales("alone").back(), 256);
  EXPECT_EQ(scales("spread"), scales("alone"));
  EXPECT_NEAR(alone["losses"][0], wide["losses"][0], 0.05);
  EXPECT_LT(alone["losses"][11], wide["losses"][0].get<double>() - 0.2);
  EXPECT_NEAR(spread["losses"][11], alone["losses"][11], 0.05);
}

TEST_F(Layouts, LoopsScansAndSparseTablesRunOnEmulatedGpus) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const Arguments arguments = joined(model("recurrent"), {"--set", "sparse=true"});
  const Json expected = train("cpu", arguments);
  for (const auto& [gpu, precision] : {std::pair{"gfx942", "fp32"}, {"sm_90", "bf16"}}) {
    const Json result =
        result_of(with(train_command(gpu, joined(arguments, {"--precision", precision})), emulating(gpu)));
    EXPECT_NE(result["device"], "cpu");
    EXPECT_NEAR(result["losses"][3], expected["losses"][3], precision == std::string("fp32") ? 1e-4 : 2e-2) << gpu;
  }
}

TEST_F(Layouts, RanksShareOutALoopsBatchAndASparseTable) {
  expect_alike(joined(model("recurrent"), {"--set", "sparse=true"}), degrees("shard=2"));
}

TEST_F(Layouts, ARankOfTheStockGptHoldsHalfOfItsBlocks) {
  text::RunSettings settings{
      .hypers = {{"depth", "4"}}, .vocab = 8192, .seq_len = 64, .batch_size = 1, .total_batch_size = 64};
  const Program program = text::record(BuiltRecipe(kTextModel, "gpt"), settings);
  const auto in_blocks = [](const Program& of) {
    double count = 0;
    for (const StateInfo& state : of.state) {
      if (state.kind == StateKind::parameter && std::isdigit(state.name[0]) != 0)
        count += static_cast<double>(product(state.shape));
    }
    return count;
  };
  EXPECT_EQ(in_blocks(partition(program, {}, {.mesh = {.tensor = 2}}, 1, {}).program) / in_blocks(program), 0.5);
}

TEST_F(Layouts, ThePlanShowsWhatIsCutAndARecipeMayStateIt) {
  const Arguments halved{"--parallelism.tensor_parallel_degree", "2", "--seq-len", "32"};
  const Json found = plan(joined({written(kMixer)}, halved))["tensor_axes"];
  for (const auto& [name, axis] :
       {std::pair{"table", 0}, {"1.gate", 0}, {"1.gate.bias", 0}, {"1.value", 0}, {"1.out", 1}})
    EXPECT_EQ(found.value(name, -1), axis) << name;
  for (const char* name : {"positions", "1.mix", "1.out.bias", "1.norm.weight"})
    EXPECT_FALSE(found.contains(name)) << name;
  // The halves of one layer meet, so neither can be cut from the other.
  EXPECT_EQ(plan(joined({written(kWaveNet)}, halved))["tensor_axes"],
            parse_json(R"({"table": 0, "hidden": 0, "head": 1})"));

  const auto stating = [&](const char* placements) {
    return written(replace_all(kMixer, "// PLACEMENTS", placements));
  };
  EXPECT_THAT(try_train("bad", {stating("cut_along(s / \"table\", 2);")}).errors, HasSubstr("has no axis 2"));
  EXPECT_THAT(try_train("bad", {stating("keep_whole(s / \"tabel\");")}).errors, HasSubstr("no parameter 'tabel'"));
  const Arguments arguments = model("mixer");
  stating(R"(keep_whole(s / "table"); cut_along(s / 0 / "gate", -1); cut_along(s / 1 / "mix", 0);)");
  const Json stated = plan(joined({arguments[0]}, halved))["tensor_axes"];
  EXPECT_FALSE(stated.contains("table"));
  EXPECT_EQ(stated["0.gate"], 1);
  EXPECT_EQ(stated["2.gate"], 0);
  expect_alike(arguments, degrees("tensor=2"));
}

TEST_F(Layouts, APipelineGetsEnoughMicroBatchesUnlessTheirSizeIsChosen) {
  const Arguments staged{"--parallelism.pipeline_parallel_degree", "2", "--seq-len", "32", "--total-batch-size", "256"};
  EXPECT_EQ(plan(staged)["batch_size"], 2);
  EXPECT_EQ(plan(joined(staged, {"--batch-size", "4"}))["batch_size"], 4);
}

TEST_F(Layouts, WhatARecipeCannotTakeIsRefused) {
  const auto error_with = [&](const Arguments& flags) {
    return run_process(scoria_command(joined({"plan"}, flags)), 60).errors;
  };
  EXPECT_THAT(error_with({"--optimizer.lr", "1"}), HasSubstr("overrides a job file"));
  EXPECT_THAT(error_with({"--parallelism.expert_parallel_degree", "2"}), HasSubstr("expert"));
  EXPECT_THAT(error_with({"--parallelism.context_parallel_degree", "2", "--seq-len", "30"}), HasSubstr("such as 32"));
  EXPECT_THAT(error_with({"--parallelism.tensor_parallel_degree", "2", "--ngpu", "3"}),
              HasSubstr("would work: --ngpu 4"));
  EXPECT_THAT(error_with({written(kWaveNet), "--model.converters", "float8"}), HasSubstr("would change no layer"));
}

TEST_F(Layouts, TensorBoardGetsTheEventsNumbers) {
  train("run", joined(model("wavenet"), {"--metrics.enable_tensorboard"}));
  const std::string file = read_file(*std::filesystem::directory_iterator(folder_ / "run/tb"));
  EXPECT_TRUE(is_plotted(folder_ / "run/tb", events("run", "step").at(3).at("loss")));
  EXPECT_THAT(file, testing::AllOf(HasSubstr("reported/norm"), HasSubstr("val_bpb")));
}

}  // namespace
}  // namespace scoria

// The stock workloads. Most are for the release build of a full run, since each needs kernels of its own.
#include <numeric>

#include "base/environment.h"
#include "base/text.h"
#include "interop/milabench/suite.h"
#include "support/machines.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

bool is_thorough() { return is_full_run() && !kIsSanitized; }

std::vector<Json> events_of(Arguments arguments, const Environment& environment = {}) {
  arguments.insert(arguments.begin(), {"bench", "workload"});
  const ProcessResult result = run_process(with(scoria_command(arguments), environment), 800);
  EXPECT_EQ(result.exit_code, 0) << result.errors;
  std::vector<Json> events;
  for (const std::string& line : split(trimmed(result.output), '\n')) events.push_back(Json::parse(line));
  return events;
}

std::vector<double> series(const std::vector<Json>& events, const char* key) {
  std::vector<double> values;
  for (const Json& event : events) {
    if (event.contains(key)) values.push_back(event[key]);
  }
  return values;
}

double mean_of(const std::vector<double>& values, size_t first, size_t count) {
  const auto part = std::span(values).subspan(first, count);
  return std::accumulate(part.begin(), part.end(), 0.0) / static_cast<double>(count);
}

std::vector<milabench::Bench> stock_benches() {
  return milabench::choose_benches(share_directory() / "suites/bench/standard.yaml", {}, /*is_tiny=*/false).benches;
}

std::string plain_name(const testing::TestParamInfo<std::string>& test) { return test.param; }

class Learner : public testing::TestWithParam<std::string> {};

TEST_P(Learner, LearnsItsFixedBatch) {
  if (!is_thorough() && GetParam() != "resnet" && GetParam() != "t5" && GetParam() != "pna" && GetParam() != "dlrm")
    GTEST_SKIP();
  const std::vector<double> losses = series(events_of({GetParam(), "--observations", "57"}), "loss");
  ASSERT_EQ(losses.size(), 60);
  EXPECT_LT(mean_of(losses, 55, 5), 0.8 * losses[0]);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Learner,
                         testing::Values("bert", "convnext", "diffusion", "dimenet", "dinov2", "dlrm", "finetune",
                                         "focalnet", "gpt", "llava", "pna", "reformer", "regnet", "resnet", "t5",
                                         "vjepa", "whisper"),
                         plain_name);

class Agent : public testing::TestWithParam<std::string> {};

TEST_P(Agent, RaisesItsReturn) {
  if (!is_thorough() && GetParam() != "dqn") GTEST_SKIP();
  const std::vector<double> returns = series(events_of({GetParam(), "--observations", "597"}), "return");
  ASSERT_EQ(returns.size(), 600);
  // A world has no return until its first episode has ended. rlhf's starts near zero.
  const double early = mean_of(returns, GetParam() == "rlhf" ? 0 : 15, 5);
  EXPECT_GT(mean_of(returns, 500, 100), 2 * std::abs(early) + 0.05);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Agent, testing::Values("dqn", "ppo", "rlhf"), plain_name);

std::vector<double> returns_of(const char* workload, int steps) {
  return series(events_of({workload, "--warmup", "0", "--observations", std::to_string(steps)}), "return");
}

// Standing still earns 20, and the first policy's motors cost more than that.
TEST(Agents, TheAntLearnsToEarnMoreThanItSpends) {
  if (!is_thorough()) GTEST_SKIP();
  const std::vector<double> returns = returns_of("brax", 120);
  EXPECT_LT(mean_of(returns, 1, 4), 0);
  EXPECT_GT(mean_of(returns, 100, 20), 8);
}

TEST(Agents, BreakoutIsLearntFromPixels) {
  if (!is_thorough()) GTEST_SKIP();
  const std::vector<double> returns = returns_of("atari", 300);
  EXPECT_GT(mean_of(returns, 250, 50), 2 * mean_of(returns, 3, 10));
}

// In a GPU's precision, whatever the processor.
TEST(Agents, TheFlowBalancesAndOnlyRealNodesCount) {
  const std::vector<Json> events =
      events_of({"gflownet", "--precision", "bf16", "--warmup", "0", "--observations", "600"});
  const std::vector<double> losses = series(events, "loss"), returns = series(events, "return");
  EXPECT_LT(mean_of(losses, 550, 50), mean_of(losses, 0, 5) / 50);
  EXPECT_GT(mean_of(returns, 550, 50), mean_of(returns, 0, 5) + 0.1);
  // A tree of three has 8 moves, before which it has at least 0, 1, 2, 2, 2, 3, 3 and 3 nodes. One of two has five.
  EXPECT_THAT(series(events, "counted_share"), testing::Each(testing::AllOf(testing::Gt(0.2), testing::Le(18 / 24.0))));
}

TEST(Workloads, EveryMoleculeThatIsDrawnIsWhole) {
  const TemporaryDirectory folder;
  events_of({"gflownet", "--set", "nodes=6", "--evaluate", folder / "out", "--json"});
  const Values numbers = tensors_in(folder / "out").at("trees");
  int bonds = 0;
  for (size_t tree = 0; tree < numbers.size(); tree += size_t{6} * 4) {
    const auto at = [&](int node, int field) { return static_cast<int>(numbers[tree + size_t{4} * node + field]); };
    std::set<std::pair<int, int>> taken;
    EXPECT_GE(at(0, 0), 0);
    for (int node = 1; node < 6 && at(node, 0) >= 0; ++node, ++bonds) {
      ASSERT_THAT(at(node, 1), testing::AllOf(testing::Ge(0), testing::Lt(node)));
      for (const auto& [end, stem] : {std::pair{node, at(node, 2)}, {at(node, 1), at(node, 3)}}) {
        EXPECT_THAT(stem, testing::AllOf(testing::Ge(0), testing::Le(at(end, 0) % 6)));
        EXPECT_TRUE(taken.emplace(end, stem).second);
      }
    }
  }
  EXPECT_GT(bonds, 64);
}

// tests/peers/store_ant.py has stored the trajectories.
TEST(Workloads, TheAntMovesAsInMuJoCo) {
  if (kIsSanitized) GTEST_SKIP() << "it is all in kernels";
  const TemporaryDirectory folder;
  const Path stored = source_directory() / "tests/tools/bench/ant";
  events_of({stored / "replay.cpp", "--precision", "fp32", "--inputs", stored / "mujoco.safetensors", "--evaluate",
             folder / "out", "--json"});
  constexpr size_t kNumbers = 29, kTicks = 100;
  Values expected;
  const NamedValues theirs = tensors_in(stored / "mujoco.safetensors");
  for (size_t i = 0; const double value : theirs.at("states")) {
    if (i++ / kNumbers % (kTicks + 1) > 0) expected.push_back(value);
  }
  const NamedValues ours = tensors_in(folder / "out");
  EXPECT_THAT(ours.at("ticks"), testing::Pointwise(testing::DoubleNear(1e-4), expected));
  EXPECT_THAT(ours.at("trajectories"), testing::Pointwise(testing::DoubleNear(1e-2), expected));
}

TEST(Workloads, EightBitProductsRunOnlyWhereTheyAreNative) {
  const Arguments arguments{"matmul",  "--size",         "tiny", "--precision", "fp8", "--set",
                            "side=64", "--observations", "1"};
  EXPECT_THAT(events_of(arguments).at(0).at("skipped"), HasSubstr("no instructions for products in fp8"));
  if (kIsSanitized) return;
  // No kernel widens the operands.
  EXPECT_EQ(
      events_of({"matmul", "--size", "tiny", "--precision", "fp8", "--set", "products=1", "--plan", "gfx942", "--json"})
          .at(0)["launches_per_step"],
      1);
  const std::vector<Json> events = events_of(arguments, emulating("gfx942"));
  EXPECT_EQ(events.at(0)["workload"]["precision"], "fp8");
  EXPECT_EQ(series(events, "rate").size(), 1);
}

class Workload : public testing::TestWithParam<std::string> {
  void SetUp() override {
    if (!is_thorough()) GTEST_SKIP() << "for the release build of a full run";
  }
};

TEST_P(Workload, TakesAStepOnAnEmulatedGpuAsOnTheCpu) {
  // The ant's falls magnify rounding, so that two CPUs part in its second step too. Its first has eight updates.
  const int steps = GetParam() == "brax" ? 1 : 2;
  Arguments arguments{GetParam(), "--size", "tiny",           "--precision",        "fp32",
                      "--warmup", "0",      "--observations", std::to_string(steps)};
  // The GPT's scalars start with a gradient of zero, whose rounding Adam turns into a whole step either way.
  if (GetParam() == "gpt") arguments.insert(arguments.end(), {"--set", "scalar_lr=0"});
  // A few worlds, since their many small kernels are slow to emulate.
  if (GetParam() == "atari" || GetParam() == "brax" || GetParam() == "gflownet")
    arguments.insert(arguments.end(), {"--batch-size", "4"});
  if (GetParam() == "brax") arguments.insert(arguments.end(), {"--set", "minibatches=4"});
  const std::vector<Json> on_gpu = events_of(arguments, emulating("gfx942"));
  ASSERT_EQ(series(on_gpu, "rate").size(), steps);
  const std::vector<double> losses = series(on_gpu, "loss"), expected = series(events_of(arguments), "loss");
  ASSERT_EQ(losses.size(), expected.size());
  for (size_t i = 0; i < losses.size(); ++i) EXPECT_NEAR(losses[i], expected[i], 1e-3 * std::abs(expected[i]) + 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Workload,
                         testing::Values("atari", "brax", "gflownet", "bert", "convnext", "diffusion", "dimenet",
                                         "dinov2", "dlrm", "dqn", "finetune", "focalnet", "generate", "gpt", "llava",
                                         "matmul", "memory", "pna", "ppo", "reformer", "regnet", "resnet", "rlhf", "t5",
                                         "vjepa", "whisper"),
                         plain_name);

TEST(Workloads, TwoRanksComputeWhatOneDoes) {
  for (const char* name : {"resnet", "rlhf", "diffusion", "dinov2", "vjepa", "brax", "dlrm"}) {
    const Arguments common{name, "--precision", "fp32", "--warmup", "0", "--observations", "3", "--batch-size"};
    const auto losses_with = [&](const Arguments& more) {
      Arguments arguments = common;
      arguments.insert(arguments.end(), more.begin(), more.end());
      return series(events_of(arguments), "loss");
    };
    const std::vector<double> expected = losses_with({"8"}), losses = losses_with({"4", "--ngpu", "2"});
    ASSERT_EQ(losses.size(), 3) << name;
    for (size_t i = 0; i < losses.size(); ++i)
      EXPECT_NEAR(losses[i], expected[i], 1e-4 * std::abs(expected[i]) + 1e-6) << name;
    if (!is_thorough()) return;
  }
}

TEST(Workloads, AnOverflowHalvesTheLossScaleAndSkipsTheUpdate) {
  const TemporaryDirectory folder;
  put(folder / "steep.cpp", R"(#include <scoria/workload.h>
    using namespace scoria;
    void workload(Scope root) {
      bench::count_items(1, "steps");
      bench::train([&] { return 3 * matmul(full({1, 1}, 1.0), param(root / "w", {1, 1}, ones)).sum(); },
                   [](Params params) { bench::sgd(params, 1.0 / 12); });
    }
    SCORIA_WORKLOAD(workload);)");
  const std::vector<Json> events =
      events_of({folder / "steep.cpp", "--precision", "fp16", "--observations", "2", "--out", folder / "run"});
  EXPECT_THAT(series(events_in(folder / "run", "step"), "loss"), testing::ElementsAre(3, 3, 3, 2.25, 1.5));
  EXPECT_THAT(series(events, "loss_scale"), testing::ElementsAre(65536, 32768, 16384, 16384, 16384));
  EXPECT_THAT(series(events, "loss"), testing::ElementsAre(3, 3, 3, 2.25, 1.5));
}

TEST(Workloads, TheBatchShrinksUntilThePlanFits) {
  const auto plan = [](const char* gigabytes) {
    return events_of(
               {"resnet", "--size", "tiny", "--batch-size", "512", "--plan", "cpu", "--memory", gigabytes, "--json"})
        .at(0);
  };
  const Json roomy = plan("1"), tight = plan("0.01");
  EXPECT_EQ(roomy["batch_size"], 512);
  EXPECT_LT(tight["batch_size"], 512);
  EXPECT_LE(tight["peak_memory_mb"], 10.24);
  EXPECT_THAT(to_text(events_of({"finetune", "--size", "full", "--set", "large=true", "rank=0", "layers=800"}).at(0)),
              HasSubstr("it needs at least"));
}

TEST(Workloads, HaveTheParametersOfTheirReferences) {
  // tests/peers compares each tensor.
  for (const auto& [name, count] : {std::pair<const char*, int64_t>{"resnet", 25'557'032},
                                    {"convnext", 197'767'336},
                                    {"regnet", 644'812'894},
                                    {"bert", 109'514'298},
                                    {"t5", 60'506'624},
                                    {"generate", 6'738'415'616},
                                    {"pna", 4'096'110}})
    EXPECT_EQ(events_of({name, "--size", "full", "--describe"}).at(0)["parameters"], count) << name;
}

// Between them: long tables of operands, chains of masks, and loops that are long or hold others. bench/plan_suite.py
// takes every bench.
TEST(Workloads, HaveNoSpillsAtFullSize) {
  if (!is_thorough()) GTEST_SKIP() << "for the release build of a full run";
  const std::vector<milabench::Bench> benches = stock_benches();
  for (const char* name : {"bert-fp16", "resnet50", "dinov2-giant-single", "dimenet"}) {
    const auto bench = std::ranges::find(benches, name, &milabench::Bench::name);
    ASSERT_NE(bench, benches.end()) << name;
    Arguments arguments{bench->workload, "--size", "full", "--plan", "gfx942", "--memory", "256", "--json"};
    arguments.insert(arguments.end(), bench->arguments.begin(), bench->arguments.end());
    const Json plan = events_of(arguments).at(0);
    EXPECT_EQ(plan["spills"], 0) << name;
    EXPECT_EQ(plan["scratch_bytes"], 0) << name;
  }
}

TEST(StockSuite, HasEveryRowOfMilabenchsTableWithItsWeight) {
  const auto table = test_data("milabench/mi325_table1.csv");
  if (!table) GTEST_SKIP() << "SCORIA_TEST_DATA is not set";
  const std::vector<milabench::Bench> benches = stock_benches();
  const Json rows = Json::parse(run_scoria({"bench", "report", *table, "--json"}).output)["benches"];
  for (const auto& [name, row] : rows.items()) {
    const auto bench = std::ranges::find(benches, name, &milabench::Bench::name);
    ASSERT_NE(bench, benches.end()) << name;
    EXPECT_EQ(bench->weight, row["weight"]) << name;
    EXPECT_EQ(bench->jobs > 0, name.ends_with("-gpus") || name == "brax") << name;
  }
}

TEST(StockSuite, RunsAtTheTinySizeWithNoFailure) {
  const TemporaryDirectory folder;
  const char* selected = is_thorough() ? "*" : "fp32,bandwidth,llama,multinode";
  const ProcessResult result =
      run_process(scoria_command({"bench", "run", "--select", selected, "--out", folder / "run", "--json"}), 880);
  ASSERT_EQ(result.exit_code, 0) << result.errors;
  const Json report = Json::parse(result.output), &llama = report["benches"]["llama"];
  EXPECT_EQ(report["failure_rate"], 0);
  EXPECT_EQ(report["is_complete"], is_thorough());
  EXPECT_EQ(llama["units"], "tokens/s");
  EXPECT_GT(llama["peak_memory"], 0);
  EXPECT_THAT(llama["other_work"], HasSubstr("counts tokens"));
  EXPECT_FALSE(report["benches"]["fp32"].contains("other_work"));
  EXPECT_EQ(report["benches"]["diffusion-nodes"]["status"], "skipped");
  EXPECT_THAT(run_scoria({"bench", "report", folder / "run"}).output, HasSubstr("\nllama * "));
}

}  // namespace
}  // namespace scoria

#include <deque>

#include "interop/torchtitan/fixture.h"

namespace scoria {
namespace {

using testing::HasSubstr;

class JobPlans : public JobRuns {
 protected:
  void SetUp() override {}

  // Of the 8B model, for a CPU, where planning compiles nothing.
  Json plan(int ranks, const std::string& more = "") const {
    Arguments all{"plan", debug_job(), "--ngpu", std::to_string(ranks), "--target", "cpu", "--precision", "fp32"};
    for (const std::string& word : split("--model.flavor 8B --training.local_batch_size 1 " + more, ' '))
      all.push_back(word);
    std::erase(all, "");
    return result_of(scoria_command(all));
  }
  static double workspace(const Json& planned) {
    return planned["peak_memory_mb"].get<double>() - planned["state_mb"].get<double>();
  }

  // The matmuls and attention that start while a collective of that kind is under way, and all of them.
  std::pair<int, int> overlapped(const std::string& kind, int ranks, const std::string& more) const {
    plan(ranks, "--emit " + (folder_ / "plan").string() + " --model.n_layers 8 " + more);
    int open = 0, covered = 0, all = 0;
    for (const std::string& line : split(read_file(folder_ / "plan/launches.txt"), '\n')) {
      open += line.starts_with("  " + kind) ? 1 : line.starts_with("  wait for " + kind) ? -1 : 0;
      if (!line.starts_with("  matmul") && !line.starts_with("  attention")) continue;
      ++all;
      covered += open > 0 ? 1 : 0;
    }
    EXPECT_EQ(open, 0);
    return {covered, all};
  }

  // The share of the collectives of that kind during which a matmul or attention runs.
  double hidden(const std::string& kind, int ranks, const std::string& more) const {
    overlapped(kind, ranks, more);
    std::deque<bool> open;
    double all = 0, covered = 0;
    for (const std::string& line : split(read_file(folder_ / "plan/launches.txt"), '\n')) {
      if (line.starts_with("  " + kind)) open.push_back(false);
      if (line.starts_with("  matmul") || line.starts_with("  grouped") || line.starts_with("  attention"))
        std::ranges::fill(open, true);
      if (!line.starts_with("  wait for " + kind)) continue;
      ++all;
      covered += open.front() ? 1 : 0;
      open.pop_front();
    }
    return covered / all;
  }
};

constexpr double kWeightsMb = 8'030'261'248 * 4 * 0x1p-20, kBlockMb = 218'112'000.0 * 4 * 0x1p-20,
                 kHeadMb = 128256.0 * 4096 * 4 * 0x1p-20;

TEST_F(JobPlans, ShardedStateIsOneNthAndOnlyAFewBlocksAreWhole) {
  for (const int ranks : {8, 64}) {
    const Json planned = plan(ranks, "--training.seq_len 16");
    EXPECT_EQ(planned["parameters"], 8'030'261'248);
    // Weights, gradients and two moments.
    EXPECT_NEAR(planned["state_mb"], 4 * kWeightsMb / ranks, 1);
    EXPECT_LT(workspace(planned), 2 * kHeadMb + 5 * kBlockMb);
    const double of_others = kWeightsMb * 0x1p20 * (ranks - 1) / ranks;
    EXPECT_NEAR(planned["bytes_sent_by_kind"]["reduce_scatter"], of_others, 1e3);
    EXPECT_NEAR(planned["bytes_sent_by_kind"]["all_gather"], 2 * of_others, 0.1 * 2 * of_others);
  }
  EXPECT_GT(workspace(plan(8, "--training.seq_len 16 --parallelism.fsdp_reshard_after_forward never")),
            0.9 * kWeightsMb);
  EXPECT_NEAR(plan(8, "--parallelism.data_parallel_replicate_degree 8")["state_mb"], 4 * kWeightsMb, 1);
}

TEST_F(JobPlans, RecomputationTradesWorkForMemory) {
  Json before;
  for (const char* mode : {"none", "selective --activation_checkpoint.selective_ac_option 2", "full"}) {
    const Json planned = plan(8, std::string("--training.seq_len 8192 --activation_checkpoint.mode ") + mode);
    if (!before.is_null()) {
      EXPECT_LT(workspace(planned), 0.7 * workspace(before)) << mode;
      EXPECT_GT(planned["flops"], 1.05 * before["flops"].get<double>()) << mode;
    }
    before = planned;
  }
  const Json by_op = plan(8, "--training.seq_len 8192 --activation_checkpoint.selective_ac_option op");
  EXPECT_GT(workspace(by_op), workspace(before));
  EXPECT_LT(by_op["flops"], before["flops"]);
}

// A tensor's scale needs both halves of the batch, so they meet many times in each block.
TEST_F(JobPlans, OverlappingInFloat8StillRecomputes) {
  const std::string more =
      "--training.seq_len 8192 --training.local_batch_size 2 --activation_checkpoint.mode full --model.n_layers 16 "
      "--parallelism.tensor_parallel_degree 4 --model.converters float8";
  EXPECT_LT(workspace(plan(8, more + " --parallelism.enable_async_tensor_parallel")), 1.5 * workspace(plan(8, more)));
}

TEST_F(JobPlans, ABlockKeepsOnlyItsOwnPositionsOfItsInput) {
  const std::string more =
      "--training.seq_len 8192 --activation_checkpoint.mode full --parallelism.tensor_parallel_degree 4 "
      "--parallelism.context_parallel_degree 2 --model.n_layers ";
  constexpr double kInputMb = 8192.0 / 8 * 4096 * 4 * 0x1p-20;
  EXPECT_LT(workspace(plan(8, more + "40")) - workspace(plan(8, more + "8")), 32 * 2 * kInputMb);
}

TEST_F(JobPlans, EightBitWeightsAreGatheredInOneByte) {
  const std::string more = "--model.n_layers 16 --model.vocab_size 1024 --model.converters float8";
  const double wide = plan(8, more + " --float8.recipe_name rowwise")["bytes_sent_by_kind"]["all_gather"];
  for (const char* recipe : {"tensorwise", "rowwise"})
    EXPECT_LT(workspace(plan(8, more + " --training.seq_len 16 --float8.recipe_name " + recipe)), 6 * kBlockMb)
        << recipe;
  EXPECT_NEAR(plan(8, more)["bytes_sent_by_kind"]["all_gather"], wide / 4, wide / 100);
}

TEST_F(JobPlans, ExchangesAreUnderWayDuringTheWork) {
  const auto [of_gathers, all] = overlapped("all_gather", 4, "");
  EXPECT_GT(of_gathers, 0.8 * all);
  EXPECT_GT(overlapped("reduce_scatter", 4, "").first, 0.5 * all);
  const std::string ring =
      "--parallelism.context_parallel_degree 4 --parallelism.context_parallel_rotate_method alltoall";
  // Two or three calls for each of three turns, in both directions of eight layers.
  EXPECT_GT(overlapped("shift", 4, ring).first, 2 * 3 * 2 * 8);
}

TEST_F(JobPlans, HalvesOfTheBatchHideTheTensorRanksExchanges) {
  const std::string tensor =
      "--parallelism.tensor_parallel_degree 4 --training.local_batch_size 2 --activation_checkpoint.mode none";
  for (const char* kind : {"all_gather", "reduce_scatter"}) {
    EXPECT_GT(hidden(kind, 4, tensor + " --parallelism.enable_async_tensor_parallel"), 0.9) << kind;
    EXPECT_LT(hidden(kind, 4, tensor), 0.5) << kind;
  }
}

TEST_F(JobPlans, DualPipeVHidesTheExpertsExchanges) {
  const std::string experts =
      "--model.name qwen3 --model.flavor 30B-A3B --parallelism.expert_parallel_degree 2 --training.local_batch_size 16 "
      "--activation_checkpoint.mode none --parallelism.pipeline_parallel_degree 2 "
      "--parallelism.pipeline_parallel_schedule DualPipeV";
  EXPECT_GT(hidden("all_to_all", 4, experts), 0.75);
  EXPECT_LT(hidden("all_to_all", 4, experts + " --parallelism.no_pipeline_parallel_expert_parallel_overlap"), 0.5);
}

TEST_F(JobPlans, ExpertsAreSharedOutAndTheirRowsTravelFourTimesALayer) {
  const std::string model =
      "--model.name qwen3 --model.flavor 30B-A3B --activation_checkpoint.mode none --model.n_layers 2 ";
  const Json dense = plan(8, model), planned = plan(8, model + "--parallelism.expert_parallel_degree 8");
  EXPECT_NEAR(planned["state_mb"], dense["state_mb"], 1);
  EXPECT_LT(planned["bytes_sent_by_kind"]["all_gather"], 0.5 * dense["bytes_sent_by_kind"]["all_gather"].get<double>());
  // For each of a token's 8 experts, its 2,048 channels go and come back in both passes, and its weight once each way.
  constexpr double kOneWay = 2 * (2048.0 * 8) * (2 * 2048 + 1) * 4 * 7 / 8;
  for (const char* kind : {"all_to_all to experts", "all_to_all from experts"})
    EXPECT_NEAR(planned["bytes_sent_by_kind"][kind], kOneWay, 1e3) << kind;
}

TEST_F(JobPlans, TheLargeMixturesFitTheirMachinesWithNoSpills) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "it needs a full run";
  for (const auto& [words, parameters] : {std::pair{"--module qwen3 --config qwen3_30b_a3b --ngpu 8", 30'532'122'624},
                                          {"--module deepseek_v3 --config deepseek_v3_671b --ngpu 256 "
                                           "--training.local_batch_size 1 activation-checkpoint:full",
                                           671'026'404'352}}) {
    const Json planned = result_of(scoria_command(
        split(fmt::format("plan --target gfx942 --parallelism.expert_parallel_degree 8 {}", words), ' ')));
    EXPECT_EQ(planned["parameters"], parameters);
    EXPECT_LT(planned["peak_memory_mb"], 96 * 1024);
    EXPECT_EQ(planned["spills"], 0);
  }
}

TEST_F(JobPlans, ThePublishedFilesFitTheirMachines) {
  const std::optional<Path> folder = test_data("torchtitan/configs-2025-10/llama3");
  if (!folder || !is_full_run() || kIsSanitized) GTEST_SKIP() << "it needs SCORIA_TEST_DATA and a full run";
  for (const auto& [file, ranks, most_gb] : {std::tuple{"llama3_8b.toml", "8", 40}, {"llama3_405b.toml", "1024", 32}}) {
    const ProcessResult shown = run_scoria({"plan", *folder / file, "--ngpu", ranks, "--target", "gfx942"});
    EXPECT_THAT(shown.output, HasSubstr("\ntraffic: "));
    EXPECT_LT(
        result_of(scoria_command({"plan", *folder / file, "--ngpu", ranks, "--target", "gfx942"}))["peak_memory_mb"],
        most_gb * 1024);
  }
}

}  // namespace
}  // namespace scoria

// Jobs of several GPUs: their plans, and small ones on the emulator.
#include "engine/compiler/parallel/collectives.h"
#include "engine/device/agreement.h"
#include "interop/torchtitan/fixture.h"
#include "interop/torchtitan/job.h"

namespace scoria {
namespace {

using testing::HasSubstr;

class GpuJobs : public JobRuns {
 protected:
  static Environment untuned(const std::string& gpus) {
    Environment environment = emulating(gpus);
    environment["SCORIA_GPU_METHOD"] = "0";
    return environment;
  }
};

TEST_F(GpuJobs, NoScheduleDeadlocksWithEachRanksCollectivesOnOneStream) {
  const Target target = gpu::target_named("gfx942");
  for (const char* schedule : {"1F1B", "GPipe", "Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble"}) {
    const torchtitan::Job layout({debug_job(),
                                  {{"parallelism.pipeline_parallel_degree", "3"},
                                   {"parallelism.pipeline_parallel_schedule", schedule},
                                   {"parallelism.tensor_parallel_degree", "2"},
                                   {"parallelism.data_parallel_shard_degree", "2"},
                                   {"training.local_batch_size", "3"},
                                   {"training.seq_len", "16"}}},
                                 12);
    const Program program = layout.record(layout.settings("auto", target, 0));
    std::map<std::string, std::vector<std::vector<RankGroup>>> orders;
    for (int rank = 0; rank < 12; ++rank) {
      const Plan plan = layout.plan(program, rank, target).plan;
      EXPECT_GE(groups_of(plan).size(), 4);
      for (const auto& [name, function] : plan.functions) {
        std::vector<RankGroup>& order = orders[name].emplace_back();
        for (const PlannedCollective& next : collectives_of(function, rank)) order.push_back(next.op().group);
      }
    }
    for (const auto& [name, of_ranks] : orders)
      EXPECT_THAT(deadlocked_ranks(of_ranks), testing::IsEmpty()) << schedule << ", " << name;
    if (!is_full_run() && schedule == std::string("Interleaved1F1B")) return;
  }
}

// The stand-in's sends wait for their receives, and it crashes if two streams have collectives at once.
TEST_F(GpuJobs, APipelineOfShardsRunsOnOneStreamBesideTheWork) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const std::string flags = "--training.steps 2 --parallelism.pipeline_parallel_degree 2";
  Environment environment = untuned("gfx942 gfx942 gfx942 gfx942");
  environment["EMULATED_GPU_LOG"] = folder_ / "log";
  const Json result = result_of(with(job("gpus", 4, flags), environment));
  EXPECT_EQ(result["device"], "hip");
  EXPECT_THAT(result["losses"].get<Values>(),
              IsWithin(1e-5, run_job("cpu", 1, "--training.steps 2")["losses"].get<Values>()));
  EXPECT_THAT(read_file(folder_ / "log"), HasSubstr("overlap"));
}

TEST_F(GpuJobs, RowsTravelToTheirExpertsAndBack) {
  const std::string model =
      "--training.steps 2 --model.name qwen3 --model.flavor debugmodel_moe --model.n_layers 1 --model.head_dim 16 "
      "--model.num_experts 6 --model.top_k 2 --model.moe_hidden_dim 16 ";
  const Json result =
      result_of(with(job("gpus", 2, model + "--parallelism.expert_parallel_degree 2"), untuned("gfx942 gfx942")));
  EXPECT_EQ(result["device"], "hip");
  const Json alone = run_job("cpu", 1, model + "--training.local_batch_size 4");
  for (const char* key : {"losses", "grad_norms"}) EXPECT_THAT(result[key], IsWithin(1e-5, alone[key])) << key;
}

// Each has 4 MB beside what the runtime and one communicator take.
TEST_F(GpuJobs, TheMicroBatchLeavesRoomForTheCommunicator) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const Command command = scoria_command(Arguments{
      "train", "--ngpu", "2", "--data", folder_ / "data", "--out", folder_ / "run", "--steps", "1", "--seq-len", "32",
      "--total-batch-size", "4096", "--eval-tokens", "64", "--set", "depth=1", "aspect_ratio=64", "head_dim=32"});
  const ProcessResult result =
      run_process(with(command, untuned("gfx1201,megabytes=1412 gfx1201,megabytes=1412")), 300);
  EXPECT_TRUE(result.succeeded()) << result.errors;
  EXPECT_THAT(result.errors, HasSubstr("rows, not 128, to fit in 4.0 MB"));
}

TEST_F(GpuJobs, Float8SaysWhetherItWasEmulated) {
  const ProcessResult result = try_job("run", 1, "--training.steps 1 --model.converters float8");
  EXPECT_THAT(result.output, HasSubstr("float8 was emulated"));
  EXPECT_EQ(run_job("json", 1, "--training.steps 1 --model.converters float8")["float8"], "emulated");
  EXPECT_EQ(run_job("wide", 1, "--training.steps 1")["float8"], "off");
  const torchtitan::Job narrow({debug_job(), {{"model.converters", "float8"}}}, 1);
  const Layout layout = narrow.spec.distribution.layout_for(narrow.record(narrow.settings("fp32", {}, 0)));
  EXPECT_EQ(float8_on(layout, gpu::target_named("sm_80")), "emulated");
  EXPECT_EQ(float8_on(layout, gpu::target_named("gfx942")), "native");
}

}  // namespace
}  // namespace scoria

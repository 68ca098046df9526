// Collectives among CPU ranks and emulated GPUs. The ranks check their own results.
#include <set>

#include "base/text.h"
#include "engine/device/agreement.h"
#include "ranks/members.h"

namespace scoria {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

TEST(CpuRanks, EveryKindIsRightOnEveryGroup) {
  for (const int ranks : is_full_run() ? std::vector{2, 3, 8} : std::vector{6}) {
    const ProcessResult result = run(members(ranks, "every-kind"));
    EXPECT_EQ(result.output, "all are right\n") << ranks << " ranks: " << result.errors;
  }
}

TEST(CpuRanks, OneRankIsAGroupToo) { EXPECT_EQ(run(member("every-kind")).output, "all are right\n"); }

TEST(CpuRanks, SumsHaveTheSameBitsOnAllMembersWhoeverComesLate) {
  const std::vector<std::string> digests = split(trimmed(run(members(3, "bits")).output), '\n');
  EXPECT_EQ(digests.size(), 9);
  EXPECT_EQ(std::set(digests.begin(), digests.end()).size(), 1);
}

TEST(CpuRanks, AttentionCutByPositionKeepsItsValuesSizeAndLogSumExp) {
  const ProcessResult result = run(members(2, "attention"));
  EXPECT_EQ(result.output, "all are right\n") << result.errors;
}

TEST(CpuRanks, AMessageMayExceedTwoGigabytes) {
  if (!is_full_run() || kIsSanitized || available_memory() < uint64_t{8} << 30)
    GTEST_SKIP() << "needs a full run and 8 GB";
  EXPECT_THAT(run(members(2, "huge")), Passes());
}

TEST(CpuRanks, PlansThatDisagreeAreCaughtBeforeTheyRun) {
  EXPECT_THAT(run(members(3, "disagree")).errors,
              testing::AllOf(StartsWith("error: the ranks disagree on the collectives of 'main'"),
                             HasSubstr("ranks 0, 1 on"), HasSubstr("rank 2 on")));
}

TEST(PlantedFaults, SpoilGathersAndDoubleSums) {
  if (!is_full_run()) GTEST_SKIP() << "only in a full run";
  for (const auto& [fault, scene, symptom] : {std::tuple{"corrupts-gather", "gather", "element 400 is -14, not 8"},
                                              {"doubles-sums", "scatter", "element 0 is 46, not 23"}}) {
    EXPECT_THAT(run(members(3, scene), with_mpi_fault(fault)).errors, HasSubstr(symptom));
    EXPECT_THAT(run(members(3, scene, "hip"), emulating("gfx942 gfx942 gfx942", std::string("rccl-") + fault)).errors,
                HasSubstr(symptom));
  }
}

TEST(GpuRanks, EveryKindIsRightOnEveryGroup) {
  EXPECT_EQ(run(members(2, "every-kind", "hip"), emulating("gfx1201 gfx1201")).output, "all are right\n");
  if (!is_full_run()) return;
  EXPECT_EQ(run(members(4, "every-kind", "auto"), emulating("sm_80 sm_80 sm_80 sm_80")).output, "all are right\n");
}

// On a ring, a document's bounds may lie outside the chunk at hand.
TEST(GpuRanks, AttentionCutByPositionKeepsItsDocuments) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const ProcessResult result = run(members(2, "attention", "hip"), emulating("gfx942 gfx942"));
  EXPECT_EQ(result.output, "all are right\n") << result.errors;
}

// The stand-in refuses gfx942 without the first, and does not block with the second.
TEST(GpuRanks, RcclGetsTheSettingsThatItNeeds) {
  const Command command =
      with(members(2, "gather", "hip"), {{"HSA_NO_SCRATCH_RECLAIM", ""}, {"NCCL_COMM_BLOCKING", "true"}});
  EXPECT_THAT(run(command, emulating("gfx942 gfx942")), Passes());
}

TEST(CollectiveOrder, ACircleAcrossGroupsIsADeadlock) {
  const RankGroup low{0, 1, 2}, high{1, 1, 2}, ends{0, 2, 2}, back{1, -1, 2};
  EXPECT_THAT(deadlocked_ranks({{low, ends, low}, {low, high, low}, {high, ends}, {}}), testing::IsEmpty());
  EXPECT_THAT(deadlocked_ranks({{low, ends}, {high, low}, {ends, high}, {}}), testing::ElementsAre(0, 1, 2));
  // Each sends before it receives.
  EXPECT_THAT(deadlocked_ranks({{low, back}, {back, low}}), testing::ElementsAre(0, 1));
}

TEST(GpuRanks, TwoRanksOnOneGpuAreRefused) {
  const ProcessResult result = run(members(2, "describe", "hip"), emulating("gfx1201"));
  EXPECT_EQ(result.exit_code, 2);
  EXPECT_THAT(result.errors, HasSubstr("would share the GPU at 0000:10:00.0"));
}

TEST(GpuRanks, AHungGpuIsNamedAndTheCommunicatorsAreAborted) {
  const TemporaryDirectory folder;
  const ProcessResult result = run(with(members(2, "impatient", "hip"), {{"EMULATED_GPU_LOG", folder / "log"}}),
                                   emulating("gfx1201 gfx1201,hang"));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, StartsWith(fmt::format("error: the GPU of rank 1 on {} has not finished", host_name())));
  EXPECT_THAT(read_file(folder / "log"), HasSubstr("abort"));
}

TEST(GpuRanks, TheJobEndsEvenIfEveryGpuHangs) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const ProcessResult result = run(members(2, "impatient", "hip"), emulating("gfx1201,hang gfx1201,hang"));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, HasSubstr("has not finished its work"));
}

TEST(GpuRanks, TheLibrarysOwnFailuresEndTheJob) {
  if (!is_full_run()) GTEST_SKIP() << "only in a full run";
  for (const auto& [fault, words] :
       {std::pair{"rccl-loses-peer", "RCCL 2.22.3 cannot finish an exchange among ranks 0, 1"},
        {"rccl-old", "RCCL 2.10 or newer is needed"}})
    EXPECT_THAT(run(members(2, "gather", "hip"), emulating("gfx1201 gfx1201", fault)).errors, HasSubstr(words));
}

}  // namespace
}  // namespace scoria

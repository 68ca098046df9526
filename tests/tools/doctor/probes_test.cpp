// Levels 1 to 3, with faults injected into one of several emulated GPUs.
#include "engine/compiler/toolchain.h"
#include "support/machines.h"
#include "support/text.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Probes : public testing::Test {
 protected:
  // Each of `options` is for one GPU. Of 400 MB, a device leaves 16 to use.
  Json examine(std::vector<std::string> arguments, const std::vector<std::string>& options,
               const std::string& faults = "", int device_id = 0x740f) {
    std::string gpus;
    for (const std::string& option : options) gpus += fmt::format("gfx90a,megabytes=2400,{} ", option);
    machine_.emplace(
        std::vector<SyntheticGpu>(options.size(), {.device_id = device_id, .compute_units = 4, .hive = 7}));
    arguments.insert(arguments.begin(), "doctor");
    if (arguments.size() > 2 && arguments[2] > "1" && std::ranges::count(arguments, "--memory") == 0)
      arguments.insert(arguments.end(), {"--memory", "4"});
    Environment environment = emulating(gpus, "masks steady-clock " + faults);
    // The vendors' stand-ins take no time on the steady clock.
    std::string& folders = environment["SCORIA_GPU_LIBRARIES"];
    if (faults.find("blas") == std::string::npos) folders.erase(folders.find(':'));
    return machine_->json(arguments, environment);
  }

  // That finding is the only problem, and that GPU alone has failed. Gives its message.
  static std::string expect_pinned(const Json& report, const std::string& code, int gpu) {
    EXPECT_THAT(problem_codes(report), ElementsAre(code)) << report["findings"].dump(1);
    const Json found = finding(report, code);
    EXPECT_THAT(found["gpus"], ElementsAre(SyntheticMachine::key(gpu)));
    EXPECT_EQ(found["gpu_fault"], true);
    for (int other = 0; other < std::ssize(report["gpus"]); ++other)
      EXPECT_EQ(report["gpus"][other]["status"], other == gpu ? "failed" : "passed");
    return found["message"];
  }

  // Fills the kernel cache, so that a short deadline is not spent on compiling.
  void warm_up(const char* level) { examine({"--level", level}, {""}); }

  std::optional<SyntheticMachine> machine_;
};

TEST_F(Probes, SoundGpusPassEveryLevel) {
  const Json report = examine({"--level", "3", "--duration", "0.1"}, {"", "slow=1.05"});
  EXPECT_THAT(problem_codes(report), IsEmpty()) << report["findings"].dump(1);
  EXPECT_THAT(column<std::string>(report["gpus"], "status"), ElementsAre("passed", "passed"));
  const Json& measured = report["gpus"][1]["measurements"];
  EXPECT_GE(measured.at("memory_tested_mb"), 2);
  EXPECT_GE(measured.at("burn_in_rounds"), 2);
  EXPECT_GT(measured.at("peer_gbps"), 0);
  for (const std::string name : {"all_reduce", "all_reduce_max", "all_gather", "reduce_scatter", "shift", "send"})
    EXPECT_GT(measured.at(name + "_bus_gbps"), 0) << name;
}

TEST_F(Probes, ABadBitIsFoundByTheFirstLevelThatReachesIt) {
  EXPECT_THAT(expect_pinned(examine({}, {"", "bad-bit=5000"}), "copy_wrong", 1), HasSubstr("near byte"));
  EXPECT_THAT(problem_codes(examine({}, {"bad-bit=7000000"})), IsEmpty());
  EXPECT_THAT(expect_pinned(examine({"--level", "2", "--memory", "9"}, {"bad-bit=7000000", ""}), "memory_wrong", 0),
              HasSubstr("changed 1 word"));
}

TEST_F(Probes, ABitThatFlipsOnceIsFoundByTheBurnIn) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  EXPECT_THAT(
      expect_pinned(examine({"--level", "3", "--duration", "0.1"}, {"", "flip-in-training=5"}), "silent_corruption", 1),
      HasSubstr("round 2 of the burn-in"));
}

TEST_F(Probes, AGpuThatRepeatsItsOwnErrorIsOutvoted) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  EXPECT_THAT(expect_pinned(examine({"--level", "3", "--duration", "0.1"}, {"sloppy", "", ""}), "silent_corruption", 0),
              HasSubstr("than its siblings"));
}

TEST_F(Probes, AWrongMatmulIsFound) {
  EXPECT_THAT(expect_pinned(examine({}, {"", "miscounts"}), "matmul_wrong", 1), HasSubstr("512x512"));
}

TEST_F(Probes, AHungGpuIsAFinding) {
  warm_up("1");
  EXPECT_THAT(expect_pinned(examine({"--level", "1", "--timeout", "0.5"}, {"hang", ""}), "gpu_hung", 0),
              HasSubstr("hung while copying"));
}

TEST_F(Probes, ASlowGpuIsNamed) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const Json report = examine({"--level", "2"}, {"", "", "slow=1.25"});
  EXPECT_THAT(problem_codes(report), ElementsAre("gpu_slow", "gpu_slow"));
  EXPECT_THAT(report["findings"][0]["message"], HasSubstr("hip:2 (0000:12:00.0) is 20% behind"));
  EXPECT_THAT(column<std::string>(report["gpus"], "status"), ElementsAre("passed", "passed", "failed"));
}

TEST_F(Probes, AGpuAloneIsHeldToAStandard) {
  const auto messages = [&](int device_id) {
    return examine({"--level", "2"}, {"slow=1e6"}, "", device_id)["findings"].dump();
  };
  EXPECT_THAT(messages(0x740c), HasSubstr("TFLOPS in fp32 matmul, below 30, which is AMD's acceptance figure"));
  EXPECT_THAT(messages(0x740f), HasSubstr("which is 50% of the peak of 4 compute units"));
}

// NVIDIA/open-gpu-kernel-modules#1257.
TEST_F(Probes, ACorruptPeerCopyIsPinnedWhereThereAreEnoughGpusToTell) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  EXPECT_THAT(expect_pinned(examine({"--level", "2"}, {"", "bad-peer", ""}), "peer_copy_wrong", 1),
              AllOf(HasSubstr("in all 4 bad pairs"), HasSubstr("directly, but not through the host")));
  const Json of_two = finding(examine({"--level", "2"}, {"", "bad-peer"}), "peer_copy_wrong");
  EXPECT_EQ(of_two["gpus"].size(), 2);
  EXPECT_EQ(of_two["gpu_fault"], false);
}

// NVIDIA/nccl#2079 and ROCm/rccl#1129.
TEST_F(Probes, AStuckPairIsNamed) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  warm_up("2");
  const Json stuck = finding(examine({"--level", "2", "--timeout", "1"}, {"", "hang-to-peer"}), "peer_copy_failed");
  EXPECT_EQ(stuck["message"],
            "a copy from hip:1 (0000:11:00.0) to hip:0 (0000:10:00.0) hangs on the direct path, though it works "
            "through the host");
  EXPECT_THAT(stuck["fix"], HasSubstr("ACS"));
}

// ROCm/legacy-rocm-build#6565.
TEST_F(Probes, ALostTinyUploadIsFound) {
  EXPECT_THAT(expect_pinned(examine({}, {"", "loses-tiny-uploads"}), "copy_wrong", 1), HasSubstr("a copy of 8 bytes"));
}

// ROCm/legacy-rocm-build#6565.
TEST_F(Probes, GathersAndScattersAreCheckedThoughAllReduceIsRight) {
  const Json report = examine({"--level", "2"}, {"", ""}, "rccl-corrupts-gather rccl-doubles-sums");
  EXPECT_THAT(problem_codes(report), ElementsAre("collective_wrong"));
  const Json wrong = finding(report, "collective_wrong");
  EXPECT_THAT(wrong["message"],
              AllOf(HasSubstr("all_gather, reduce_scatter gave wrong data"), HasSubstr("right: all_reduce")));
  EXPECT_EQ(wrong["gpu_fault"], false);
  EXPECT_FALSE(report["gpus"][0]["measurements"].contains("all_gather_bus_gbps"));
}

// ROCm/rccl#1129.
TEST_F(Probes, AHungAllReduceIsAFinding) {
  if (!is_full_run()) GTEST_SKIP() << "it waits out a deadline";
  warm_up("2");
  const Json hung = finding(examine({"--level", "2", "--timeout", "1"}, {"", ""}, "rccl-hangs"), "collective_hung");
  EXPECT_THAT(hung["message"], HasSubstr("all_reduce among hip:0"));
  EXPECT_THAT(hung["fix"], HasSubstr("iommu=pt"));
}

TEST_F(Probes, AMissingRcclIsAWarning) {
  const SyntheticMachine machine(std::vector<SyntheticGpu>(2, {.compute_units = 4, .hive = 7}));
  Environment environment = emulating("gfx90a,megabytes=400 gfx90a,megabytes=400", "masks steady-clock");
  std::string& folders = environment["SCORIA_GPU_LIBRARIES"];
  make_directories(machine / "rocm");
  std::filesystem::create_symlink(Path(folders.substr(0, folders.find(':'))) / "libamdhip64.so.7",
                                  machine / "rocm/libamdhip64.so.7");
  folders = machine / "rocm";
  const Json report = machine.json({"doctor", "--level", "2", "--memory", "4"}, environment);
  EXPECT_THAT(finding(report, "collectives_untested")["message"],
              HasSubstr("RCCL (librccl.so.1), which was not found"));
  EXPECT_EQ(report["ok"], true);
  EXPECT_THAT(column<std::string>(report["gpus"], "status"), ElementsAre("passed", "passed"));
}

// ROCm/Tensile#1583.
TEST_F(Probes, FlushedSubnormalsAreAWarning) {
  const Json report = examine({}, {"flushes", ""});
  EXPECT_THAT(finding(report, "subnormals_flushed")["gpus"], ElementsAre(SyntheticMachine::key(0)));
  EXPECT_THAT(column<std::string>(report["gpus"], "status"), ElementsAre("warning", "passed"));
}

TEST_F(Probes, TiesThatRoundAwayFromEvenAreAFault) {
  const SyntheticMachine machine({{}});
  std::filesystem::copy(kernel_headers(), machine / "kernels", std::filesystem::copy_options::recursive);
  put(machine / "kernels/common/vectors.h",
      replace_all(read_file(kernel_headers() / "common/vectors.h"), "((u >> 16) & 1u)", "1u"));
  Environment environment = emulating("gfx90a");
  environment.insert({{"EMULATED_GPU_HEADERS", machine / "kernels"}, {"SCORIA_HOME", machine / "home"}});
  expect_pinned(machine.json({"doctor"}, environment), "rounding_wrong", 0);
}

TEST_F(Probes, OutOfResourcesAsksForAReboot) {
  const Json report = examine({}, {""}, "out-of-resources");
  expect_pinned(report, "out_of_resources", 0);
  EXPECT_EQ(finding(report, "out_of_resources")["fix"], "sudo reboot");
}

TEST_F(Probes, AMissingRuntimeFailsWithoutBlamingTheGpus) {
  const Json report = SyntheticMachine({{}, {}}).json({"doctor"});
  EXPECT_THAT(finding(report, "probe_impossible")["message"], HasSubstr("libamdhip64"));
  EXPECT_EQ(finding(report, "probe_impossible")["gpu_fault"], false);
  EXPECT_EQ(report["ok"], false);
}

TEST_F(Probes, ARuntimeThatIgnoresTheMaskIsCaught) {
  const Json report = SyntheticMachine({{}, {}}).json({"doctor"}, emulating("gfx90a gfx90a"));
  EXPECT_THAT(finding(report, "numbering_differs")["gpus"], ElementsAre(SyntheticMachine::key(1)));
}

TEST_F(Probes, AWrongLibraryIsAWarningAndNoFaultOfTheGpu) {
  const Json report = examine({"--level", "2"}, {""}, "rocblas-wrong");
  EXPECT_THAT(finding(report, "kernel_dropped")["message"], HasSubstr("rocBLAS 1 is dropped"));
  EXPECT_EQ(report["ok"], true);
}

TEST_F(Probes, NvidiasGpusAreProbedByUuid) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const SyntheticMachine machine({});
  for (const char* file : {"dev/nvidiactl", "dev/nvidia0", "dev/nvidia1"}) put(machine / file, "");
  const Json report = machine.json({"doctor", "--level", "2", "--memory", "8"},
                                   emulating("sm_86 sm_86,bad-peer", "masks steady-clock"));
  EXPECT_THAT(problem_codes(report), ElementsAre("peer_copy_wrong"));
}

TEST_F(Probes, WithNoGpuTheSameLevelsTestTheCpu) {
  const Json report = SyntheticMachine({}).json({"doctor", "--level", "3", "--duration", "0.1", "--memory", "8"});
  EXPECT_EQ(report["ok"], true) << report["findings"];
  EXPECT_THAT(report["gpus"], IsEmpty());
  for (const char* name : {"memory_tested_mb", "memory_gbps", "gemm_tflops", "all_gather_bus_gbps", "burn_in_rounds"})
    EXPECT_GT(report["cpu"]["measurements"].at(name), 0) << name;
}

TEST(SelfTest, FailsIfItsReportCannotBeWritten) {
  const SyntheticMachine machine({});
  // A folder in the report's place shows only at the end, as a disk does that fills meanwhile.
  const Path report = machine / "report.md";
  make_directories(report);
  const ProcessResult result =
      run_process(machine.command({"doctor", "--self-test", "--only", "table-update", "--report", report}), 300);
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, HasSubstr("error: " + report.string() + ": cannot write"));
}

}  // namespace
}  // namespace scoria

// Level 0, on synthetic machines. A test that names a public bug report rebuilds its machine.
#include <fmt/ranges.h>
#include <unistd.h>

#include "support/machines.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

const SyntheticGpu kApu{.version = 100306, .device_id = 0x164e, .compute_units = 2, .bytes = uint64_t{32} << 30},
    kRx6600{.version = 100302, .device_id = 0x73ff, .compute_units = 28, .bytes = uint64_t{8} << 30},
    kRx9060{.version = 120000, .device_id = 0x7590, .compute_units = 32, .bytes = uint64_t{16} << 30};

std::vector<SyntheticGpu> in_one_hive(int count) { return std::vector<SyntheticGpu>(count, {.hive = 7}); }

Json level_0(const SyntheticMachine& machine, const Environment& environment = {}) {
  return machine.json({"doctor", "--level", "0"}, environment);
}

TEST(Files, ADriverWithNoGpuInItsTopologyIsAFinding) {
  const SyntheticMachine machine({});
  put(machine.node(0) / "properties", "cpu_cores_count 64\nsimd_count 0\n");
  EXPECT_THAT(problem_codes(level_0(machine)), ElementsAre("topology_empty"));
}

TEST(Files, MetricsReplaceOnlyMetrics) {
  const SyntheticMachine machine(in_one_hive(1));
  const Command command = machine.command({"doctor", "--level", "0", "--prometheus", machine / "metrics"});
  for (int time = 0; time < 2; ++time) EXPECT_EQ(run_process(command, 60).exit_code, 0);
  put(machine / "metrics", "mine");
  EXPECT_EQ(run_process(command, 60).exit_code, 2);
  EXPECT_EQ(read_file(machine / "metrics"), "mine");
}

TEST(Files, ASoundMachineHasNoProblemButIsNotCalledHealthy) {
  const Json report = level_0(SyntheticMachine(in_one_hive(2)));
  EXPECT_THAT(problem_codes(report), IsEmpty());
  EXPECT_EQ(report["gpus"][1]["status"], "unknown");
  EXPECT_EQ(report["gpus"][1]["access"], "granted");
  EXPECT_EQ(report["gpus"][1]["memory_mb"], 65536);
  EXPECT_EQ(report["gpus"][1]["ecc_uncorrected"], nullptr);
  EXPECT_EQ(finding(report, "ecc_unknown")["gpus"].size(), 2);
}

// ROCm/ROCm-docker#116.
TEST(Files, AKfdOfAnotherGroupNamesTheGroup) {
  const SyntheticMachine machine(in_one_hive(4));
  const bool is_given_away = ::chown((machine / "dev/kfd").c_str(), 4242, 4243) == 0;
  fs::permissions(machine / "dev/kfd", static_cast<fs::perms>(is_given_away ? 0660 : 0060));
  const std::string group = std::to_string(is_given_away ? 4243 : ::getegid());
  const Json report = machine.json({"doctor"});
  EXPECT_EQ(report["gpus"].size(), 4);
  EXPECT_THAT(problem_codes(report), ElementsAre("kfd_denied"));
  EXPECT_THAT(finding(report, "kfd_denied")["message"], HasSubstr("gid " + group));
  EXPECT_THAT(finding(report, "kfd_denied")["fix"], AllOf(HasSubstr("usermod -aG"), HasSubstr("--group-add " + group)));
}

// ROCm/legacy-rocm-build#1798.
TEST(Files, DevicesThatWereNotPassedInGetTheContainersFlags) {
  const SyntheticMachine machine(in_one_hive(2));
  fs::remove_all(machine / "dev/dri");
  EXPECT_THAT(problem_codes(level_0(machine)), ElementsAre("render_node_missing"));
  fs::remove(machine / "dev/kfd");
  const Json report = level_0(machine);
  EXPECT_EQ(report["ok"], false);
  EXPECT_THAT(report["gpus"], IsEmpty());
  EXPECT_THAT(finding(report, "kfd_missing")["fix"], HasSubstr("--device /dev/kfd --device /dev/dri"));
}

// ROCm/legacy-rocm-build#3401.
TEST(Files, TheDiscreteGpuIsChosenOverAnIntegratedOneBeforeIt) {
  const SyntheticMachine machine({kApu, kRx6600});
  const Json report = level_0(machine);
  EXPECT_THAT(column<bool>(report["gpus"], "integrated"), ElementsAre(true, false));
  EXPECT_EQ(report["default_gpu"], 1);
  EXPECT_EQ(finding(report, "integrated_gpu")["fix"], "export ROCR_VISIBLE_DEVICES=1");
  EXPECT_THAT(column<std::string>(machine.json({"jobs", "slots"})["slots"], "arch"), ElementsAre("gfx1032"));
}

// ROCm/legacy-rocm-build#5069.
TEST(Files, AnOverrideThatBreaksTheOtherGpuGetsItsFormForOneNode) {
  const SyntheticMachine machine({kRx9060, kRx6600});
  const Json report = level_0(machine, {{"HSA_OVERRIDE_GFX_VERSION", "10.3.0"}});
  EXPECT_EQ(report["ok"], false);
  EXPECT_THAT(column<std::string>(report["gpus"], "arch"), ElementsAre("gfx1200", "gfx1032"));
  EXPECT_THAT(column<std::string>(report["gpus"], "effective_arch"), ElementsAre("gfx1030", "gfx1030"));
  EXPECT_THAT(finding(report, "gfx_override")["fix"], testing::EndsWith("export HSA_OVERRIDE_GFX_VERSION_3=10.3.0"));
  const Json mended = level_0(machine, {{"HSA_OVERRIDE_GFX_VERSION_3", "10.3.0"}});
  EXPECT_EQ(mended["ok"], true);
  EXPECT_THAT(column<std::string>(mended["gpus"], "effective_arch"), ElementsAre("gfx1200", "gfx1030"));
}

TEST(Variables, AMalformedOverrideLosesEveryGpu) {
  const SyntheticMachine machine({kRx9060, kRx6600});
  for (const char* value : {"", "11.0", "gfx1100", "10.3.0 ", "64.0.0"}) {
    const Json lost = finding(level_0(machine, {{"HSA_OVERRIDE_GFX_VERSION", value}}), "gpus_masked");
    EXPECT_THAT(lost["message"], HasSubstr("is not of the form 11.0.0")) << value;
    EXPECT_THAT(lost["fix"], HasSubstr("unset HSA_OVERRIDE_GFX_VERSION"));
  }
  EXPECT_THAT(problem_codes(level_0(machine, {{"HSA_OVERRIDE_GFX_VERSION", "0.0.0"}})), IsEmpty());
  // The runtime does not count a node that the container lacks.
  fs::remove(machine / "dev/dri/renderD128");
  EXPECT_EQ(level_0(machine, {{"HSA_OVERRIDE_GFX_VERSION_2", "10.3.0"}})["gpus"][0]["effective_arch"], "gfx1030");
}

TEST(Variables, AreJudgedAsTheRuntimeReadsThem) {
  const SyntheticMachine machine(in_one_hive(1));
  for (const auto& [name, value, code] : {std::tuple{"GPU_MAX_HEAP_SIZE", "", "variable_breaks"},
                                          {"GPU_MAX_HEAP_SIZE", "100", ""},
                                          {"HSA_DISABLE_CACHE", "", "variable_harms"},
                                          {"HSA_DISABLE_CACHE", "0", ""},
                                          {"HIP_LAUNCH_BLOCKING", "1", "variable_harms"},
                                          {"HIP_LAUNCH_BLOCKING", "true", ""},
                                          {"HSA_NO_SCRATCH_RECLAIM", "true", "variable_harms"},
                                          {"ROCBLAS_TENSILE_LIBPATH", "", "variable_harms"},
                                          {"NCCL_COMM_ID", "", "variable_harms"},
                                          {"NCCL_SOCKET_IFNAME", "nosuch0", "variable_harms"},
                                          {"NCCL_SOCKET_IFNAME", "^nosuch0", ""},
                                          {"CUDA_DISABLE_PTX_JIT", "1", ""}}) {
    const Json report = level_0(machine, {{name, value}});
    EXPECT_EQ(fmt::format("{}", fmt::join(problem_codes(report), " ")), code) << name << "=" << value;
    EXPECT_EQ(report["ok"], code != std::string("variable_breaks"));
  }
}

// Parsl/parsl#3858.
TEST(Masks, TheSecondIndexesWhatTheFirstLeaves) {
  const SyntheticMachine machine(in_one_hive(8));
  const Json none = level_0(machine, {{"ROCR_VISIBLE_DEVICES", "1"}, {"CUDA_VISIBLE_DEVICES", "1"}});
  EXPECT_THAT(none["gpus"], IsEmpty());
  EXPECT_THAT(finding(none, "gpus_masked")["message"],
              HasSubstr("'1' names none of the 1 GPU that ROCR_VISIBLE_DEVICES leaves"));
  const Json one = level_0(machine, {{"ROCR_VISIBLE_DEVICES", "1"}, {"CUDA_VISIBLE_DEVICES", "0"}});
  EXPECT_THAT(column<int>(one["gpus"], "render_minor"), ElementsAre(129));
  EXPECT_THAT(problem_codes(one), IsEmpty());
}

// ROCm/legacy-rocm-build#1170.
TEST(Masks, EachRuntimeReadsOddOnesItsOwnWay) {
  const SyntheticMachine machine(in_one_hive(3));
  const auto seen = [&](const Environment& environment) {
    std::string numbers;
    for (const int minor : column<int>(level_0(machine, environment)["gpus"], "render_minor"))
      numbers += std::to_string(minor - 128);
    return numbers;
  };
  EXPECT_EQ(seen({}), "012");
  for (const auto& [value, by_rocr, by_hip] : {std::tuple{"", "", ""},
                                               {"-1", "", ""},
                                               {"2,0", "20", "20"},
                                               {"1,1,0", "1", "10"},
                                               {"0,3,1", "0", "0"},
                                               {"x,1", "", ""},
                                               {"GPU-A2,0", "20", ""},
                                               {"GPU-a2,0", "20", "20"},
                                               {"0, 1", "01", "0"},
                                               {"+1,0x2,00", "120", ""},
                                               {"1,", "1", "1"},
                                               {"0,,1", "", "0"},
                                               {" ", "", ""},
                                               {"\"2,1\"", "", "21"},
                                               {"\"\"", "", "012"},
                                               {"1,GPU-a", "1", "10"}}) {
    EXPECT_EQ(seen({{"ROCR_VISIBLE_DEVICES", value}}), by_rocr) << value;
    EXPECT_EQ(seen({{"HIP_VISIBLE_DEVICES", value}}), by_hip) << value;
    EXPECT_EQ(seen({{"CUDA_VISIBLE_DEVICES", value}}), by_hip) << value;
  }
  EXPECT_EQ(seen({{"HIP_VISIBLE_DEVICES", "1"}, {"CUDA_VISIBLE_DEVICES", "2"}}), "1");
  EXPECT_EQ(seen({{"HIP_VISIBLE_DEVICES", ""}, {"CUDA_VISIBLE_DEVICES", "2"}}), "");
  EXPECT_THAT(finding(level_0(machine, {{"HIP_VISIBLE_DEVICES", ""}}), "gpus_masked")["message"],
              HasSubstr("HIP_VISIBLE_DEVICES is empty, which hides every GPU"));
  EXPECT_EQ(seen({{"GPU_DEVICE_ORDINAL", "1"}}), "012");
  fs::remove(machine / "dev/dri/renderD128");
  EXPECT_EQ(seen({{"ROCR_VISIBLE_DEVICES", "1"}}), "2");
}

// ROCm/rocm-systems#1609.
TEST(Files, UnreadableNodesAreSkipped) {
  const SyntheticMachine machine(in_one_hive(8));
  for (const int node : {2, 4, 5, 6, 8, 9}) fs::permissions(machine.node(node) / "properties", fs::perms::none);
  const Json report = level_0(machine);
  ASSERT_THAT(column<int>(report["gpus"], "render_minor"), ElementsAre(129, 133));
  EXPECT_EQ(report["gpus"][0]["links"], Json::parse(R"([{"to": "0000:15:00.0", "type": "xgmi", "weight": 15}])"));
  EXPECT_THAT(problem_codes(report), IsEmpty());
}

// ROCm/legacy-rocm-build#910.
TEST(Files, ACardWithNoComputeNodeIsNamedWithItsCause) {
  const SyntheticMachine machine({kRx6600});
  put(machine / "sys/class/drm/card1/device/uevent", "DRIVER=amdgpu\nPCI_ID=1002:67EF\nPCI_SLOT_NAME=0000:2a:00.0\n");
  put(machine / "sys/class/drm/card1-DP-1/device/uevent", "PCI_ID=1002:67EF\nPCI_SLOT_NAME=0000:2b:00.0\n");
  put(machine / "dev/kmsg", "6,912,1101433,-;kfd kfd: amdgpu: skipped device 1002:67ef, PCI rejects atomics 730<0\n");
  const Json dropped = finding(level_0(machine), "gpu_dropped");
  EXPECT_THAT(dropped["message"], AllOf(HasSubstr("0000:2a:00.0"), HasSubstr("PCIe atomics")));
  EXPECT_THAT(dropped["fix"], HasSubstr("slot wired to the CPU"));
}

// ROCm/rccl#1129.
TEST(Files, SeveralGpusNeedIommuPassthrough) {
  for (const int count : {1, 2}) {
    const SyntheticMachine machine(in_one_hive(count));
    put(machine / "proc/cmdline", "quiet amd_iommu=on\n");
    EXPECT_EQ(problem_codes(level_0(machine)), std::vector<std::string>(count - 1, "iommu_not_passthrough"));
    EXPECT_EQ(machine.json({"doctor", "--level", "0", "--strict"})["ok"], count == 1);
  }
}

TEST(Files, EachSickReadingIsPinnedOnItsGpu) {
  std::vector<SyntheticGpu> gpus(8, {.device_id = 0x740c, .hive = 7});
  gpus[7].hive = 0;
  const SyntheticMachine machine(gpus);
  for (int gpu = 0; gpu < 8; ++gpu) {
    const Path card = machine.card(gpu), hwmon = card / "hwmon/hwmon3";
    put(card / "ras/umc_err_count", gpu == 0 ? "ue: 2\nce: 0\n" : gpu == 1 ? "ue: 0\nce: 9\n" : "ue: 0\nce: 0\n");
    put(card / "ras/gfx_err_count", gpu == 0 ? "ue: 1\nce: 0\n" : "ue: 0\nce: 0\n");
    put(card / "ras/gpu_vram_bad_pages", gpu == 2 ? "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : F\n" : "");
    put(hwmon / "temp2_label", "junction\n");
    put(hwmon / "temp2_input", gpu == 3 ? "111000\n" : "50000\n");
    put(hwmon / "temp2_crit", "110000\n");
    put(hwmon / "power1_cap", gpu == 4 ? "300000000\n" : "560000000\n");
    put(card / "max_link_width", "16\n");
    put(card / "current_link_width", gpu == 5 ? "4\n" : "16\n");
    put(card / "current_link_speed", gpu == 5 ? "8.0 GT/s PCIe\n" : "16.0 GT/s PCIe\n");
  }
  put(machine / "dev/kmsg", "3,7,9,-;amdgpu 0000:16:00.0: amdgpu: GPU reset begin!\n6,8,9,-;usb 1-1: timeout\n");
  const Json report = machine.json({"doctor", "--level", "0", "--prometheus", machine / "gpus.prom"});
  const std::map<std::string, int> expected{{"ecc_uncorrected", 0},    {"ecc_corrected", 1},   {"bad_pages_in_use", 2},
                                            {"bad_pages_retired", 2},  {"gpu_overheating", 3}, {"power_cap_low", 4},
                                            {"pcie_narrow", 5},        {"pcie_slow", 5},       {"kernel_log_errors", 6},
                                            {"fabric_link_missing", 7}};
  EXPECT_EQ(problem_codes(report).size(), expected.size());
  for (const auto& [code, gpu] : expected) {
    EXPECT_THAT(finding(report, code)["gpus"], ElementsAre(SyntheticMachine::key(gpu))) << code;
    EXPECT_NE(finding(report, code)["fix"], "");
  }
  const std::string metrics = read_file(machine / "gpus.prom");
  EXPECT_THAT(
      metrics,
      AllOf(
          HasSubstr("\nscoria_doctor_ok 0\n"), Not(HasSubstr("scoria_gpu_power_w")),
          HasSubstr("\nscoria_gpu_ecc_uncorrected{arch=\"gfx90a\",gpu=\"0000:10:00.0\",name=\"Instinct MI250\"} 3\n")));
}

TEST(Files, PartitionsShareTheirCardsModeAndSensors) {
  std::vector<SyntheticGpu> gpus(2, {.version = 90500, .device_id = 0x75a0, .compute_units = 128, .hive = 3, .bus = 0});
  gpus[1].partition = 1;
  const SyntheticMachine machine(gpus);
  put(machine.card(0) / "current_compute_partition", "DPX\n");
  put(machine.card(0) / "current_memory_partition", "NPS2\n");
  put(machine.card(0) / "ras/umc_err_count", "ue: 1\nce: 0\n");
  const Json report = level_0(machine);
  EXPECT_THAT(column<int>(report["gpus"], "partition"), ElementsAre(0, 1));
  EXPECT_THAT(column<std::string>(report["gpus"], "memory_partition"), ElementsAre("NPS2", "NPS2"));
  EXPECT_EQ(report["gpus"][1]["arch"], "gfx950");
  EXPECT_THAT(finding(report, "ecc_uncorrected")["gpus"], ElementsAre("0000:10:00.0", "0000:10:00.1"));
}

TEST(Files, AMissingGpuOrAFullDiskFails) {
  const SyntheticMachine machine(in_one_hive(7));
  EXPECT_EQ(machine.json({"doctor", "--level", "0", "--expect-gpus", "7"})["ok"], true);
  const Json report = machine.json({"doctor", "--level", "0", "--expect-gpus", "8", "--min-disk", "1e9"});
  EXPECT_THAT(problem_codes(report), UnorderedElementsAre("gpu_missing", "disk_full"));
  EXPECT_EQ(report["ok"], false);
}

TEST(Files, BadFlagsAreRefused) {
  const SyntheticMachine machine({});
  for (std::vector<std::string> arguments :
       std::vector<std::vector<std::string>>{{"--level", "4"},
                                             {"--duration", "5"},
                                             {"--level", "3", "--duration", "soon"},
                                             {"--device", "hip:0"},
                                             {"--expect-gpus", "-1"}}) {
    arguments.insert(arguments.begin(), "doctor");
    const ProcessResult result = run_process(machine.command(arguments), 60);
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.errors, HasSubstr(arguments[arguments.size() - 2]));
  }
}

class Nvidia : public testing::Test {
 protected:
  Nvidia() {
    for (const char* file : {"dev/nvidiactl", "dev/nvidia0", "dev/nvidia1", "dev/nvidia2", "dev/nvidia3"})
      put(machine_ / file, "");
  }

  SyntheticMachine machine_{{}};
};

TEST_F(Nvidia, IsReadThroughNvml) {
  Environment environment = emulating("sm_90,ecc=0 sm_90,ecc=4 sm_90");
  const Json report = level_0(machine_, environment);
  EXPECT_THAT(column<std::string>(report["gpus"], "arch"), ElementsAre("sm_90", "sm_90", "sm_90"));
  EXPECT_THAT(column<Json>(report["gpus"], "ecc_uncorrected"), ElementsAre(Json(0), Json(4), Json()));
  EXPECT_THAT(column<std::string>(report["gpus"][0]["links"], "type"), ElementsAre("nvlink", "pcie"));
  EXPECT_EQ(report["gpus"][0]["power_w"], 61.5);
  EXPECT_EQ(report["versions"]["nvidia"], "580.65.06");
  EXPECT_THAT(finding(report, "ecc_uncorrected")["gpus"], ElementsAre(SyntheticMachine::key(1)));
  environment["CUDA_VISIBLE_DEVICES"] = "";
  EXPECT_THAT(problem_codes(level_0(machine_, environment)), ElementsAre("gpus_masked"));
}

TEST_F(Nvidia, ItsVariablesAreReadItsOwnWay) {
  const auto report = [&](const char* name, const char* value) {
    Environment environment = emulating("sm_90 sm_90");
    environment[name] = value;
    return level_0(machine_, environment);
  };
  for (const auto& [value, count] : {std::pair{"+1, 0gpu", 2}, {"1,1", 0}, {"0,-1,1", 1}, {"GPU-1,0", 1}, {"all", 0}})
    EXPECT_EQ(report("CUDA_VISIBLE_DEVICES", value)["gpus"].size(), count) << value;
  EXPECT_THAT(problem_codes(report("CUDA_DISABLE_PTX_JIT", "1")), ElementsAre("variable_breaks"));
  EXPECT_THAT(problem_codes(report("CUDA_CACHE_DISABLE", "1")), ElementsAre("variable_harms"));
}

TEST_F(Nvidia, ALostGpuAMismatchAndAHangAreFindings) {
  EXPECT_THAT(finding(level_0(machine_, emulating("sm_90 sm_90,off-the-bus")), "nvml_failed")["message"],
              HasSubstr("GPU 1: GPU is lost"));
  EXPECT_THAT(finding(level_0(machine_, emulating("sm_90", "nvml-mismatch")), "nvml_failed")["message"],
              HasSubstr("mismatch"));
  const Json hung =
      machine_.json({"doctor", "--level", "0", "--timeout", "0.25"}, emulating("sm_90 sm_90,hung-sensors"));
  EXPECT_THAT(finding(hung, "gpu_hung")["gpus"], ElementsAre(SyntheticMachine::key(1)));
  EXPECT_EQ(hung["gpus"][0]["temperature_c"], 41);
}

}  // namespace
}  // namespace scoria

// Captures of real machines, with the values that their sources list.
#include <numeric>
#include <set>

#include "support/machines.h"

namespace scoria {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Captures : public testing::Test {
 protected:
  void SetUp() override {
    if (!test_data("machines")) GTEST_SKIP() << "SCORIA_TEST_DATA is not set";
  }

  Json examine(const std::string& name) const {
    EXPECT_TRUE(run_process({{"tar", "--no-same-owner", "-xzf", *test_data("machines/sysroots.tar.gz"), "-C",
                              machine_.root(), "--wildcards", "*" + name + "/*"}},
                            120)
                    .succeeded());
    Json report = machine_.json({"doctor", "--level", "0"}, {{"SCORIA_SYSROOT", machine_ / name}});
    EXPECT_EQ(report["ok"], true);
    EXPECT_THAT(column<std::string>(report["gpus"], "access"), Each("unknown"));
    EXPECT_THAT(column<std::string>(report["gpus"], "status"), Each("unknown"));
    return report;
  }

  static std::vector<int> minors(int count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 128);
    return numbers;
  }

  SyntheticMachine machine_{{}};
};

TEST_F(Captures, EightMi210InTwoHives) {
  const Json report = examine("mi210-x8");
  const Json& gpus = report["gpus"];
  EXPECT_EQ(column<int>(gpus, "render_minor"), minors(8));
  EXPECT_THAT(column<std::string>(gpus, "arch"), Each("gfx90a"));
  EXPECT_THAT(column<int>(gpus, "compute_units"), Each(104));
  EXPECT_THAT(column<Json>(gpus, "memory_mb"), Each(Json()));
  EXPECT_THAT(column<int>(gpus, "numa_node"), ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  const std::vector<std::string> hives = column<std::string>(gpus, "hive");
  EXPECT_EQ(std::set(hives.begin(), hives.end()).size(), 2);
  EXPECT_EQ(std::ranges::count(column<std::string>(gpus[0]["links"], "type"), "xgmi"), 3);
  EXPECT_THAT(problem_codes(report), IsEmpty());
}

TEST_F(Captures, EqualDevicesShareARow) {
  examine("mi300x-cpx");
  const std::string text =
      run_process(machine_.command({"doctor", "--level", "0"}, {{"SCORIA_SYSROOT", machine_ / "mi300x-cpx"}}), 60)
          .output;
  EXPECT_THAT(text, testing::ContainsRegex("\nGPUs +63 × [^\n]*gfx942"));
  EXPECT_THAT(text, testing::ContainsRegex("\nhip:0-62 +[0-9a-f:.]+ and 62 more +gfx942"));
}

TEST_F(Captures, Mi300xIn63Partitions) {
  const Json report = examine("mi300x-cpx");
  EXPECT_EQ(column<int>(report["gpus"], "render_minor"), minors(63));
  EXPECT_THAT(column<std::string>(report["gpus"], "arch"), Each("gfx942"));
  EXPECT_THAT(column<int>(report["gpus"], "compute_units"), Each(38));
  EXPECT_EQ(report["gpus"][11]["partition"], 3);
  EXPECT_EQ(report["gpus"][11]["pci_address"], "0000:27:00.0");
  EXPECT_THAT(problem_codes(report), ElementsAre("partition_missing"));
  EXPECT_THAT(finding(report, "partition_missing")["message"], HasSubstr("shows 7 partitions, and its siblings 8"));
}

TEST_F(Captures, TwoVegasOnAnOldKernel) {
  const Json gpus = examine("vega10-x2")["gpus"];
  EXPECT_THAT(column<int>(gpus, "compute_units"), ElementsAre(64, 64));
  EXPECT_THAT(column<int64_t>(gpus, "memory_mb"), Each(17163091968 >> 20));
  EXPECT_THAT(column<std::string>(gpus, "arch"), Each("gfx900"));
  EXPECT_NE(gpus[0]["key"], gpus[1]["key"]);
}

TEST_F(Captures, AnIntegratedGpu) {
  const Json gpus = examine("phoenix")["gpus"];
  ASSERT_EQ(gpus.size(), 1);
  EXPECT_EQ(gpus[0]["arch"], "gfx1103");
  EXPECT_EQ(gpus[0]["compute_units"], 12);
  EXPECT_EQ(gpus[0]["integrated"], true);
  EXPECT_EQ(gpus[0]["memory_mb"], 31433977856 >> 20);
  EXPECT_EQ(gpus[0]["vram_mb"], 4096);
}

TEST_F(Captures, RadeonsFromTheirDrmFilesAlone) {
  const Json newer = examine("rx9070xt")["gpus"].at(0), older = examine("rx6900xt")["gpus"].at(0);
  EXPECT_EQ(newer["temperature_c"], 42);
  EXPECT_EQ(newer["power_cap_w"], 120);
  EXPECT_EQ(newer["memory_mb"], nullptr);
  EXPECT_EQ(newer["ecc_uncorrected"], nullptr);
  EXPECT_EQ(older["temperature_c"], 56);
  EXPECT_EQ(older["power_cap_w"], 289);
  EXPECT_EQ(older["memory_mb"], 17163091968 >> 20);
}

}  // namespace
}  // namespace scoria

// The same kernel source, on the emulator's model of each family.
#include <regex>

#include "emulator/layouts.h"
#include "support/emulation.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;

Json self_test(const std::string& only, const Environment& environment) {
  const TemporaryDirectory folder;
  const ProcessResult result = run_process(
      with(scoria_command({"doctor", "--self-test", "--only", only, "--report", folder / "report.md", "--json"}),
           environment),
      800);
  const Json checks = Json::parse(result.output).at("checks");
  EXPECT_TRUE(result.succeeded()) << read_file(folder / "report.md");
  return checks;
}

std::vector<std::string> methods_in(const Json& checks) {
  std::vector<std::string> methods;
  for (const Json& check : checks)
    methods.insert(methods.end(), check.at("methods").begin(), check.at("methods").end());
  return methods;
}

// CTest keeps its list of tests from run to run, so every target is listed, and each run skips those it leaves out.
class EveryFamily : public testing::TestWithParam<std::string> {
  void SetUp() override {
    // These two differ little from gfx942.
    const bool can_wait = !is_full_run() && (GetParam() == "gfx90a" || GetParam() == "gfx950");
    if (can_wait || std::ranges::count(emulated_targets(), GetParam()) == 0)
      GTEST_SKIP() << "for the release build of a full run";
  }
};

TEST_P(EveryFamily, EveryMatmulMethodMatchesTheInterpreter) {
  const std::vector<std::string> methods = methods_in(self_test("matmul", emulating(GetParam())));
  const bool is_amd = GetParam().starts_with("gfx");
  for (const char* method : {"tile 128x128x", "tile 32x32x", " split ", "with epilogue: plain",
                             is_amd ? "hipBLASLt 2" : "cuBLASLt 2", is_amd ? "rocBLAS" : "cuBLASLt 1"})
    EXPECT_THAT(methods, Contains(HasSubstr(method)));
}

TEST_P(EveryFamily, EveryGroupedMatmulMethodMatchesTheInterpreter) {
  const char* only = is_full_run() || GetParam() == "gfx942" ? "experts" : "experts-bf16";
  const std::vector<std::string> methods = methods_in(self_test(only, emulating(GetParam())));
  for (const char* product : {"nt 340x48x80", "nn 340x80x48", "tn 80x48x340"}) {
    for (const char* method : {"tile 128x128x", "tile 32x32x", "plain"})
      EXPECT_THAT(methods, Contains(HasSubstr(fmt::format("grouped matmul {} over 5: {}", product, method))));
  }
}

TEST_P(EveryFamily, EveryAttentionMethodMatchesTheInterpreter) {
  const std::vector<std::string> methods = methods_in(self_test("attention", emulating(GetParam())));
  for (const char* method : {"tile .*, stored", "tile .*, recomputed", "plain"})
    EXPECT_THAT(methods,
                Contains(ContainsRegex(std::string("attention_backward .1, 256, 1, 128. window 100.*: ") + method)));
}

TEST_P(EveryFamily, EveryMethodKeepsADocumentMask) {
  if (!is_full_run() && GetParam() != "gfx942") GTEST_SKIP() << "it needs a full run";
  EXPECT_THAT(methods_in(self_test("document-mask", emulating(GetParam()))),
              Contains(HasSubstr("attention_backward [2, 200, 2, 64] by document")).Times(testing::Ge(3)));
}

TEST_P(EveryFamily, EveryMethodTakesRowEpilogues) {
  const std::map<std::string, std::string> kWideTiles{
      {"gfx1201", "128x384"}, {"gfx950", "128x512"}, {"sm_80", "64x512"}};
  const bool has_wide_tile = kWideTiles.contains(GetParam());
  if (!is_full_run() && !has_wide_tile) GTEST_SKIP() << "it needs a full run";
  const std::vector<std::string> methods = methods_in(self_test("row-epilogues", emulating(GetParam())));
  for (const char* operation : {"70x192x32", "40x640x32", "2, 64."}) {
    for (const char* method : {"tile", "plain"})
      EXPECT_THAT(methods, Contains(ContainsRegex(fmt::format("{} with row epilogue: {}", operation, method))));
  }
  if (has_wide_tile)
    EXPECT_THAT(methods, Contains(HasSubstr("136x384x64 with row epilogue: tile " + kWideTiles.at(GetParam()))));
}

TEST_P(EveryFamily, WideHeadsAreTiled) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  EXPECT_THAT(methods_in(self_test("wide-heads", emulating(GetParam()))),
              Contains(HasSubstr("keys 192 values 128: tile")));
}

TEST_P(EveryFamily, OtherKernelsMatchTheInterpreter) {
  EXPECT_THAT(methods_in(self_test("embedding", emulating(GetParam()))), Contains(HasSubstr("sorted")));
  EXPECT_THAT(methods_in(self_test("table-update", emulating(GetParam()))),
              Contains(HasSubstr("first_occurrence [2100]: sorted")));
  EXPECT_THAT(methods_in(self_test("sequences", emulating(GetParam()))),
              testing::IsSupersetOf(
                  {HasSubstr("counting"), HasSubstr("bitonic"), HasSubstr("linear_scan"), HasSubstr("by slice")}));
  EXPECT_EQ(self_test("generated", emulating(GetParam())).size(), 1);
}

// Up to seven tiles, three of a vendor's algorithms, rocBLAS and the plain kernel.
TEST_P(EveryFamily, ThreeStepsOfATinyGptMatchWithEachMethod) {
  // Compiling takes most of a minute a family, and the tests above have run each one's kernels.
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  Environment environment = emulating(GetParam());
  std::vector<std::string> methods;
  // The families share out the tiles' numbers. Each goes on through the libraries until it has met the plain kernel.
  const std::vector<std::string> targets = every_emulated_target();
  const auto turn = std::ranges::find(targets, GetParam()) - targets.begin();
  const auto has_plain = Contains(HasSubstr("with epilogue: plain"));
  for (int method = 0; method < 12; ++method) {
    const bool is_own = method < 6 ? !kIsSanitized && method % 3 == turn % 3 : !testing::Value(methods, has_plain);
    if (method != 0 && !is_own) continue;
    environment["SCORIA_GPU_METHOD"] = std::to_string(method);
    std::ranges::copy(methods_in(self_test(method == 0 ? "training" : "training-bf16", environment)),
                      std::back_inserter(methods));
  }
  EXPECT_THAT(methods, has_plain);
}

INSTANTIATE_TEST_SUITE_P(Emulated, EveryFamily, testing::ValuesIn(every_emulated_target()),
                         [](const auto& test) { return test.param; });

TEST(Hardware, PassesTheSelfTest) {
  const ProcessResult listed = run_process(with(scoria_command({"doctor", "--json"}), on_real_gpus()), 300);
  if (Json::parse(listed.output).at("gpus").empty()) GTEST_SKIP() << "this machine has no usable GPU";
  EXPECT_FALSE(self_test("", on_real_gpus()).empty());
}

// Each line of a table is a lane, with cells such as A[3][8].
void expect_as_in_table(const Path& file, const emulator::Layout& layout, emulator::Position (*position)(int, int),
                        int elements) {
  const std::string text = read_file(file);
  const std::regex cell(R"([ABD]\[(\d+)\]\[(\d+)\])");
  int count = 0;
  for (std::sregex_iterator match(text.begin(), text.end(), cell), end; match != end; ++match, ++count) {
    const auto [row, column] = position(count / elements, count % elements);
    ASSERT_EQ(std::pair(row, column), std::pair(std::stoi((*match)[1]), std::stoi((*match)[2])))
        << file << ", cell " << count;
  }
  EXPECT_EQ(count, layout.wave * elements) << file;
}

TEST(Emulator, HasTheLayoutsOfAmdsCalculator) {
  const auto folder = test_data("matrix-layouts");
  if (!folder) GTEST_SKIP() << "SCORIA_TEST_DATA is not set";
  using enum emulator::Instruction;
  for (const auto& [name, instruction] : {std::pair{"gfx90a_v_mfma_f32_16x16x16bf16_1k", mfma_16x16x16},
                                          {"gfx942_v_mfma_f32_16x16x16_bf16", mfma_16x16x16},
                                          {"gfx1100_v_wmma_f32_16x16x16_bf16", wmma_gfx11},
                                          {"gfx1201_v_wmma_f32_16x16x16_bf16", wmma_gfx12}}) {
    const emulator::Layout layout = emulator::layout_of(instruction);
    expect_as_in_table(*folder / fmt::format("{}_A.csv", name), layout, layout.a, layout.a_elements);
    expect_as_in_table(*folder / fmt::format("{}_B.csv", name), layout, layout.b, layout.b_elements);
    expect_as_in_table(*folder / fmt::format("{}_D.csv", name), layout, layout.d, layout.sums);
  }
}

}  // namespace
}  // namespace scoria

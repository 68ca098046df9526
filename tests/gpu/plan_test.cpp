// What the real compiler makes of the kernels. Nothing here needs a GPU.
#include "base/environment.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/cubins.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/device/gpu/stream.h"
#include "support/emulation.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

Json plan(const std::string& target, Arguments arguments, const Environment& environment = {{"SCORIA_CXX", ""}}) {
  arguments.insert(arguments.begin(), {"plan", "--json", "--target", target});
  const ProcessResult result = run_process(with(scoria_command(arguments), environment), 800);
  if (!result.succeeded()) fail("{}", result.errors);
  return Json::parse(result.output);
}

void expect_lean(const Json& result, int depth, double megabytes) {
  EXPECT_EQ(result["spills"], 0);
  EXPECT_EQ(result["scratch_bytes"], 0);
  EXPECT_GE(result["matrix_unit_percent"], 99);
  EXPECT_LE(result["launches"], 45 * depth + 80);
  EXPECT_LE(result["peak_memory_mb"], megabytes);
}

// The CPU's plan recomputes nothing.
void expect_no_matmul_is_repeated(const Json& on_gpu, Arguments arguments) {
  arguments.insert(arguments.end(), {"--profile", "upstream", "--precision", "bf16", "--threads", "1024"});
  EXPECT_NEAR(on_gpu["flops"].get<double>() / plan("cpu", arguments)["flops"].get<double>(), 1, 1e-9);
}

TEST(FullSize, Depth6OnARadeon) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const Arguments arguments{"--set", "depth=6", "--batch-size", "16", "--seq-len", "2048"};
  const Json result = plan("gfx1201", arguments);
  expect_lean(result, 6, 3000);
  expect_no_matmul_is_repeated(result, arguments);
  EXPECT_GT(result["roofline_estimate"]["tokens_per_second"], 1100000);
  EXPECT_LT(result["bytes_moved"], 280e9);
}

TEST(FullSize, ALlamaOnARadeon) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const Json result = plan("gfx1201", {program_path().parent_path() / "share/scoria/recipes/llama.cpp", "--batch-size",
                                       "16", "--total-batch-size", "524288", "--set", "dim=768", "heads=6",
                                       "kv_heads=2", "head_dim=128", "hidden_dim=2048"});
  expect_lean(result, 6, 4600);
  EXPECT_LT(result["bytes_moved"], 545e9);
}

TEST(FullSize, Depth8OnAnInstinct) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const Arguments arguments{"--set", "depth=8", "--batch-size", "128", "--seq-len", "2048"};
  const Json result = plan("gfx942", arguments);
  expect_lean(result, 8, 28000);
  EXPECT_LT(result["bytes_moved"], 480e9);
  expect_no_matmul_is_repeated(result, arguments);
}

// Attention and every order of matmul at a real size, and little else.
constexpr const char* kOneLayer = R"(
#include <scoria/recipe.h>
using namespace scoria;
Tensor forward(Scope s, Tensor tokens, int vocab) {
  const Tensor x = embedding(s / "table", tokens, vocab, 512).unflatten(-1, {4, 128});
  return linear(s / "head", attention(x, x, x, {.causal = true, .window = 1024}).flatten(2), vocab);
}
void update(Params params, Clock) {
  for (const Param p : params.rest()) p.assign(p.value() - p.grad());
}
SCORIA_RECIPE(forward, update);
)";

class EveryTarget : public testing::TestWithParam<std::pair<std::string, std::string>> {};

TEST_P(EveryTarget, HasItsMatrixInstructionsAndNoSpills) {
  const auto& [target, instruction] = GetParam();
  const TemporaryDirectory folder;
  write_file(folder / "layer.cpp", kOneLayer, false);
  const Json result = plan(target, {folder / "layer.cpp", "--batch-size", "16", "--emit", folder / "out"});
  const bool is_amd = target.starts_with("gfx");
  EXPECT_THAT(read_file(folder / "out" / (is_amd ? "kernels.hip" : "kernels.cu")),
              HasSubstr("attention_key_gradients<Bf16"));
  int checked = 0;
  for (const Json& kernel : result["kernel_list"]) {
    if (kernel["flops"] == 0) continue;
    const Path file = folder / "out" / kernel["file"].get<std::string>();
    const Command disassemble{{compiler_path().parent_path() / "llvm-objdump",
                               "--disassemble-symbols=" + kernel["symbol"].get<std::string>(), file}};
    EXPECT_THAT(is_amd ? run_process(disassemble, 60).output : read_file(file), HasSubstr(instruction))
        << kernel["name"];
    ++checked;
  }
  EXPECT_EQ(checked, 6);
  if (!is_amd && result["spills"].is_null()) GTEST_SKIP() << "ptxas is not installed";
  for (const Json& kernel : result["kernel_list"]) {
    EXPECT_EQ(kernel["spills"].get<int>() + kernel["scratch_bytes"].get<int>(), 0) << kernel["name"];
    EXPECT_LE(kernel["shared_bytes"], gpu::target_named(target).gpu->shared_bytes);
    // clang 22 miscompiles the use of more.
    if (target == "gfx1250") EXPECT_LE(kernel["registers"], 256) << kernel["name"];
  }
}

INSTANTIATE_TEST_SUITE_P(Compiled, EveryTarget,
                         testing::ValuesIn(std::vector<std::pair<std::string, std::string>>{
                             {"gfx90a", "v_mfma_f32_16x16x16bf16_1k"},
                             {"gfx942", "v_mfma_f32_16x16x16_bf16"},
                             {"gfx950", "v_mfma_f32_16x16x32_bf16"},
                             {"gfx1030", "v_fma"},
                             {"gfx1100", "v_wmma_f32_16x16x16_bf16"},
                             {"gfx1151", "v_wmma_f32_16x16x16_bf16"},
                             {"gfx1201", "v_wmma_f32_16x16x16_bf16"},
                             {"gfx1250", "v_wmma_f32_16x16x32_bf16"},
                             {"sm_80", "mma.sync.aligned.m16n8k16"},
                             {"sm_120", "mma.sync.aligned.m16n8k16"}}),
                         [](const auto& test) { return test.param.first; });

// A copy of the program, whose kernel headers can be edited.
TEST(Modules, AreSmallAndAnEditCompilesOnlyItsOwnKernelsAgain) {
  const TemporaryDirectory folder;
  for (const char* part : {"scoria", "share", "lib"})
    std::filesystem::copy(program_path().parent_path() / part, folder / part, std::filesystem::copy_options::recursive);
  write_file(folder / "layer.cpp", kOneLayer, false);
  const auto kernels = [&] {
    const Command command{{folder / "scoria", "plan", folder / "layer.cpp", "--target", "sm_90", "--batch-size", "16",
                           "--emit", folder / "out", "--json"},
                          {{"SCORIA_CXX", ""}}};
    return Json::parse(run_process(command, 800).output).at("kernel_list");
  };
  const Json before = kernels();
  std::map<std::string, int> counts;
  for (const Json& kernel : before) EXPECT_LE(++counts[kernel["file"]], 8);
  append_to_file(folder / "share/scoria/kernels/hopper/attention.h", "// An edit.\n");
  std::set<std::string> symbols;
  for (const Json& kernel : before) symbols.insert(kernel["symbol"]);
  std::vector<std::string> changed;
  for (const Json& kernel : kernels()) {
    if (!symbols.contains(kernel["symbol"])) changed.push_back(kernel["name"]);
  }
  EXPECT_THAT(changed, testing::ElementsAre(testing::StartsWith("attention [")));
}

TEST(Modules, ACubinSparesTheDriverItsWorkUnlessItIsRefusedOrDamaged) {
  const gpu::GpuInfo info = emulated_gpu("sm_80");
  const TemporaryDirectory folder;
  ::unsetenv("SCORIA_CXX");
  ::setenv("SCORIA_HOME", folder.path().c_str(), 1);
  ::setenv("EMULATED_GPU_LOG", (folder / "log").c_str(), 1);
  const Target target = gpu::target_named("sm_80");
  const KernelSource kernel = gpu::make_kernel("call.h", "  *call.operand<int>(0) = 1;\n", 1, 32, 1);
  copy_kernels({kernel}, target, 1, folder / "kernels");
  Path module = find_or_compile({kernel}, target, 1).kernels[0].library;
  if (gpu::assemble({module}, *target.gpu, 1).empty()) GTEST_SKIP() << "ptxas is not installed";
  const auto compiles = [&](const char* faults) {
    ::setenv("EMULATED_GPU_FAULTS", faults, 1);
    write_file(folder / "log", "", false);
    gpu::Stream(info).load({kernel});
    return read_file(folder / "log").starts_with("jit");
  };
  EXPECT_FALSE(compiles("hollow jit"));
  EXPECT_TRUE(compiles("hollow jit old-cubins"));
  append_to_file(module.replace_extension("sm_80.cubin"), "damage");
  EXPECT_TRUE(compiles("hollow jit"));
}

TEST(Targets, AnUnknownOneIsRefused) {
  for (const char* target : {"gfx", "sm_", "rx9070", "gfx1201;ls", "sm_99999999999", "gfx1299"}) {
    const ProcessResult result =
        run_process(with(scoria_command({"plan", "--target", target, "--set", "depth=1"}), {{"SCORIA_CXX", ""}}), 300);
    EXPECT_EQ(result.exit_code, 2) << result.errors;
    EXPECT_THAT(result.errors, HasSubstr(target));
  }
}

class Bundle : public Runs {};

TEST_F(Bundle, TrainsAndPassesTheSelfTestWithNoCompiler) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
  Environment environment = emulating("gfx1201");
  const Arguments sizes =
      tiny_gpt({"--data", folder_ / "data", "--seq-len", "32", "--batch-size", "4", "--total-batch-size", "256"});
  Arguments bundling = sizes;
  bundling.insert(bundling.end(), {"--bundle", folder_ / "made"});
  plan("gfx1201", bundling, environment);
  std::filesystem::rename(folder_ / "made", folder_ / "moved");
  uint64_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_ / "moved"))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  EXPECT_LT(bytes, 60000000);

  environment["SCORIA_HOME"] = folder_ / "empty";
  environment["EMULATED_COMPILER_IS_GONE"] = "1";
  environment["LD_DEBUG"] = "files";
  Command training{
      {folder_ / "moved/bin/scoria", "train", "--steps", "1", "--eval-tokens", "128", "--out", folder_ / "run"}};
  training.arguments.insert(training.arguments.end(), sizes.begin(), sizes.end());
  const ProcessResult trained = run_process(with(training, environment), 300);
  EXPECT_TRUE(trained.succeeded()) << trained.errors.substr(trained.errors.size() - 500);
  EXPECT_THAT(trained.errors, HasSubstr("calling init: " + (folder_ / "moved/bin/../lib/libstdc++").string()));
  environment.erase("LD_DEBUG");
  const ProcessResult tested =
      run_process(with({{folder_ / "moved/bin/scoria", "doctor", "--self-test"}}, environment), 600);
  EXPECT_TRUE(tested.succeeded()) << tested.output;
  const ProcessResult examined =
      run_process(with({{folder_ / "moved/bin/scoria", "doctor", "--level", "3", "--duration", "0.1", "--memory", "8"}},
                       environment),
                  600);
  EXPECT_TRUE(examined.succeeded()) << examined.output;
}

}  // namespace
}  // namespace scoria

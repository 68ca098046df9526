// Products of 8-bit floats on the emulator's matrix units, and what the real compiler makes of them.
#include "support/float8.h"

#include "base/environment.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/resources.h"
#include "engine/graph/build.h"
#include "support/emulation.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using Scaling = Float8Options::Scaling;

// Both operands stay as they are stored, which only use_float8 otherwise arranges.
Tensor product(Tensor a, Tensor b) { return add_node(ops::Matmul{}, DType::f32, {a.size(0), b.size(1)}, {a, b}); }

// Each pair of types, each order of each operand, and each width of access.
Program products() {
  using enum DType;
  return record_main([] {
    output("wide", product(input("a", {70, 144}, e5m2), input("b", {144, 48}, e4m3)));
    output("split", product(input("c", {2100, 12}, e4m3).t(), input("d", {9, 2100}, e5m2).t()));
    if (!is_full_run()) return;
    output("both as they lie", product(input("i", {264, 528}, e4m3), input("j", {40, 528}, e5m2).t()));
    output("whole tiles", product(input("e", {256, 256}, e4m3).t(), input("f", {256, 256}, e4m3).t()));
    output("odd", product(input("g", {33, 132}, e5m2).narrow(1, 1, 131), input("h", {131, 18}, e5m2)));
  });
}

class Float8Unit : public testing::TestWithParam<std::string> {
  void SetUp() override {
    if (kIsSanitized && GetParam() != "gfx1201") GTEST_SKIP() << "the sanitizers do not watch kernels";
  }
};

// Every method in a full run, and else the best guess.
TEST_P(Float8Unit, ProductsMatchTheInterpreter) {
  const Program program = products();
  const Reference reference(program);
  std::vector<std::string> names;
  for (int method = 0, methods = 1; method < methods; ++method) {
    const auto device = gpu::make_device(emulated_gpu(GetParam()), {.forced_method = method});
    Session session(compile(program, device->target()), *device);
    if (is_full_run()) methods = session.facts().most_methods;
    std::ranges::copy(session.facts().methods, std::back_inserter(names));
    for (const auto& [name, error] : reference.errors_of(session)) EXPECT_LE(error, 1e-6) << name << ", " << method;
  }
  EXPECT_THAT(names, Contains(HasSubstr(" split ")));
  EXPECT_THAT(names, Not(Contains(HasSubstr("rocBLAS"))));
}

// Both operands are copied first, since the library takes neither as it lies.
TEST_P(Float8Unit, TheVendorsLibraryTakesAnyOrder) {
  if (!is_full_run() && GetParam() != "gfx942" && GetParam() != "sm_90") GTEST_SKIP() << "for a full run";
  const Program program = record_main(
      [] { output("y", product(input("a", {144, 136}, DType::e5m2).t(), input("b", {144, 20}, DType::e4m3))); });
  const gpu::GpuInfo info = emulated_gpu(GetParam());
  const Plan plan = compile(program, gpu::target_named(GetParam()));
  const auto own = gpu::candidates_for(plan.functions.at("main").launches.at(0), *gpu::target_named(GetParam()).gpu);
  const auto device = gpu::make_device(info, {.forced_method = static_cast<int>(own.size()) - 1});
  Session session(plan, *device);
  EXPECT_THAT(session.facts().methods, Contains(HasSubstr("BLASLt 1")));
  for (const auto& [name, error] : Reference(program).errors_of(session)) EXPECT_LE(error, 1e-6);
}

TEST_P(Float8Unit, KernelsHaveEveryCodeAndRoundToTheNearest) {
  if (!is_full_run() && GetParam() != "gfx942" && GetParam() != "sm_89") GTEST_SKIP() << "for a full run";
  expect_kernels_convert_every_code(*gpu::make_device(emulated_gpu(GetParam()), {}));
}

TEST_P(Float8Unit, ATunedLayerFollowsEachRecipe) {
  if (!is_full_run()) GTEST_SKIP() << "for a full run";
  const TemporaryDirectory folder;
  const auto device = gpu::make_device(emulated_gpu(GetParam()),
                                       {.tuning_seconds = 600, .is_strict = true, .tuning_folder = folder / "tuning"});
  const Float8Layer layer;
  for (const Scaling scaling : {Scaling::tensorwise, Scaling::rowwise, Scaling::rowwise_with_gw_hp})
    layer.expect_right(layer.run({scaling, {0}}, *device, device->target()), scaling, 1e-6);
}

INSTANTIATE_TEST_SUITE_P(Emulated, Float8Unit,
                         testing::Values("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_89", "sm_90"),
                         [](const auto& test) { return test.param; });

TEST(Float8OnAGpu, ALayerIsTheSameWithNoUnitForIt) {
  if (!is_full_run()) GTEST_SKIP() << "for a full run";
  const auto device = gpu::make_device(emulated_gpu("sm_80"), {.forced_method = 0});
  const Float8Layer layer;
  layer.expect_right(layer.run({.weights = {0}}, *device, device->target()), Scaling::tensorwise, 1e-6);
}

TEST(Float8OnAGpu, OnlyTargetsWithAUnitGetEightBitOperands) {
  const auto is_native = [](const char* name) {
    const Target target = gpu::target_named(name);
    const Plan plan = compile(with_float8(Float8Layer().program(), {.weights = {0}}, target), target);
    return std::ranges::any_of(plan.functions.at("main").launches, [](const Launch& launch) {
      const auto* matmul = std::get_if<MatmulOp>(&launch.op);
      return matmul != nullptr && is_float8(matmul->operands);
    });
  };
  for (const char* name : {"gfx942", "gfx950", "gfx1200", "gfx1250", "sm_89", "sm_90", "sm_120"})
    EXPECT_TRUE(is_native(name)) << name;
  for (const char* name : {"gfx90a", "gfx1030", "gfx1100", "sm_86"}) EXPECT_FALSE(is_native(name)) << name;
}

class CompiledFloat8 : public testing::TestWithParam<std::pair<std::string, std::string>> {};

TEST_P(CompiledFloat8, EveryTileOfALargeLayerHasItsInstructionAndNoSpills) {
  const auto& [name, instruction] = GetParam();
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
  ::unsetenv("SCORIA_CXX");
  const Target target = gpu::target_named(name);
  const Program program = record_main(
      [] {
        const Tensor x = input("x", {16, 2048, 512}, DType::bf16), w = param(Scope() / "w", {2048, 512}, zeros);
        const Tensor loss = square(relu(linear(x, w))).sum();
        output("dx", grad(loss, x));
        output("dw", grad(loss, w));
      },
      DType::bf16);
  const Plan plan = compile(with_float8(program, {.weights = {0}}, target), target);
  std::vector<KernelSource> kernels;
  for (const Launch& launch : plan.functions.at("main").launches) {
    if (launch.flops == 0) continue;
    for (const gpu::Candidate& candidate : gpu::candidates_for(launch, *target.gpu)) {
      if (candidate.uses_matrix_unit) kernels.push_back(candidate.stages[0].kernel);
    }
  }
  const size_t tiles = kernels.size();
  EXPECT_GE(tiles, 9);
  kernels.insert(kernels.end(), plan.kernels.begin(), plan.kernels.end());
  const CachedKernels cached = find_or_compile(kernels, target, 1);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const auto& [file, symbol] = cached.kernels[i];
    const Command disassemble{
        {compiler_path().parent_path() / "llvm-objdump", "--disassemble-symbols=" + symbol, file}};
    const std::string code = target.gpu->is_amd() ? run_process(disassemble, 60).output : read_file(file);
    if (i < tiles) EXPECT_THAT(code, HasSubstr(instruction)) << kernels[i].text;
    const bool rounds = kernels[i].text.find("round_to_float8") != std::string::npos;
    if (rounds) EXPECT_THAT(code, HasSubstr(target.gpu->is_amd() ? "8_f32" : "cvt.rn.satfinite")) << kernels[i].text;
    if (!target.gpu->is_amd()) EXPECT_THAT(code, HasSubstr(i < tiles || rounds ? ".version 8.4" : ".version 7.5"));
  }
  const auto resources = gpu::resources_of(kernels, cached, *target.gpu);
  if (!target.gpu->is_amd() && !resources[0]) GTEST_SKIP() << "ptxas is not installed";
  for (size_t i = 0; i < kernels.size(); ++i) {
    EXPECT_EQ(resources[i].value().spills + resources[i]->scratch_bytes, 0) << kernels[i].text;
    EXPECT_LE(resources[i]->shared_bytes, target.gpu->shared_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Compiled, CompiledFloat8,
                         testing::ValuesIn(std::vector<std::pair<std::string, std::string>>{
                             {"gfx942", "v_mfma_f32_16x16x32_fp8_"},
                             {"gfx950", "v_mfma_f32_16x16x128_f8f6f4"},
                             {"gfx1201", "v_wmma_f32_16x16x16_fp8_"},
                             {"gfx1250", "v_wmma_f32_16x16x64_fp8_"},
                             {"sm_89", "mma.sync.aligned.m16n8k32"},
                             {"sm_90", "cvt.rn.f16x2.e4m3x2"},
                             {"sm_120", "mma.sync.aligned.m16n8k32"}}),
                         [](const auto& test) { return test.param.first; });

}  // namespace
}  // namespace scoria

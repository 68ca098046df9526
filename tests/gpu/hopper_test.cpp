// The kernels of kernels/hopper, on the emulator's model of wgmma, the TMA and mbarriers. It has four compute units, so
// each workgroup takes several pieces of work.
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/cubins.h"
#include "engine/compiler/gpu/resources.h"
#include "gpu/planted_fault.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class Hopper : public testing::Test {
 protected:
  void SetUp() override {
    if (kIsSanitized) GTEST_SKIP() << "the sanitizers do not watch kernels";
  }

  // Of the largest launch.
  static std::vector<std::string> methods_of(const Plan& plan) {
    std::vector<std::string> names;
    const Launch largest = std::ranges::max(plan.functions.at("main").launches, {}, &Launch::flops);
    for (const gpu::Candidate& candidate : gpu::candidates_for(largest, *gpu::target_named("sm_90").gpu))
      names.push_back(candidate.name);
    return names;
  }

  // Over all methods with wgmma in a full run, and otherwise of the first.
  static double largest_error(const Program& program) {
    const Plan plan = compile(program, gpu::target_named("sm_90"));
    const std::vector<std::string> names = methods_of(plan);
    const Reference reference(program);
    double largest = -1;
    for (int method = 0; method < std::ssize(names) && (largest < 0 || is_full_run()); ++method) {
      if (names[method].find("wgmma") == std::string::npos) continue;
      const auto device = gpu::make_device(emulated_gpu("sm_90"), {.forced_method = method});
      Session session(plan, *device);
      for (const auto& [output, error] : reference.errors_of(session)) largest = std::max(largest, error);
    }
    EXPECT_GE(largest, 0) << "no method has wgmma";
    return largest;
  }

  void plant(const std::string& header, const std::string& from, const std::string& to) const {
    ::setenv("EMULATED_GPU_HEADERS", headers_with_fault(folder_.path(), header, from, to).c_str(), 1);
    ::setenv("SCORIA_HOME", (folder_ / "home").c_str(), 1);
  }

  static Program product(int64_t m, int64_t n, int64_t k, bool transposes_a, bool transposes_b) {
    return record_main([=] {
      const auto operand = [&](const char* name, int64_t lines, bool is_transposed) {
        return is_transposed ? input(name, {k, lines}, DType::bf16).t() : input(name, {lines, k}, DType::bf16);
      };
      output("y", linear(operand("a", m, transposes_a), operand("b", n, transposes_b)));
    });
  }

  static Program attending(int64_t positions, int64_t head_size) {
    return record_main(
        [=] {
          const auto operand = [&](const char* name, int64_t heads) {
            return input(name, {1, positions, heads, head_size}, DType::bf16).to(DType::f32).detach();
          };
          const Tensor q = operand("q", 2), k = operand("k", 1), v = operand("v", 1);
          const Tensor y = attention(16 * q, k, v, {.causal = true, .window = 200});
          output("y", y);
          const Tensor loss = (y * operand("d_y", 2)).sum();
          for (const auto& [name, x] : {std::pair{"d_q", q}, {"d_k", k}, {"d_v", v}}) output(name, grad(loss, x));
        },
        DType::bf16);
  }

  TemporaryDirectory folder_;
};

TEST_F(Hopper, MatmulsTakeEveryOrder) {
  EXPECT_LE(largest_error(product(648, 264, 392, false, false)), 1e-6);
  EXPECT_LE(largest_error(product(136, 320, 72, false, true)), 1e-6);
  EXPECT_LE(largest_error(product(192, 40, 1496, true, false)), 1e-6);
  EXPECT_LE(largest_error(product(64, 576, 9, true, true)), 1e-6);
}

TEST_F(Hopper, AMatmulThatFreesAStageEarlyIsWrong) {
  plant("hopper/matmul.h", "      wgmma_wait<0>();\n      pin(sums);\n      stages.release();\n      load_next();\n",
        "      stages.release();\n      load_next();\n      wgmma_wait<0>();\n");
  EXPECT_GT(largest_error(product(648, 264, 392, false, false)), 0.1);
}

// A thread has several vectors under way, whose results replace the very input that they read.
TEST_F(Hopper, EpiloguesLoadEarlyAndStillWorkInPlace) {
  for (const bool takes_rows : {false, true}) {
    const Program program = record_main(
        [&] {
          const Tensor stream = (2 * input("stream", {200, 256})).to(DType::bf16).flip({0});
          const Tensor sum = stream + linear(input("x", {200, 64}, DType::bf16), input("w", {256, 64}, DType::bf16));
          output("y", (takes_rows ? rms_norm(sum) : sum).to(DType::bf16));
        },
        DType::bf16);
    EXPECT_LE(largest_error(program), 0x1p-8) << takes_rows;
  }
}

TEST_F(Hopper, AttentionMatchesTheInterpreterButNotWithAFault) {
  EXPECT_LE(largest_error(attending(300, 72)), 1e-2);
  plant("hopper/attention_backward.h", "(query >> 2 & 6) | (query << 2 & 24)", "(query & 30)");
  EXPECT_GT(largest_error(attending(130, 64)), 0.1);
}

TEST_F(Hopper, OneFaultDropsAllItsKernels) {
  plant("hopper/attention_backward.h", "(query >> 2 & 6) | (query << 2 & 24)", "(query & 30)");
  const auto device = gpu::make_device(emulated_gpu("sm_90"), {.tuning_seconds = 0});
  const Program program = attending(130, 64);
  const Plan plan = compile(program, device->target());
  Session session(plan, *device);
  EXPECT_THAT(session.facts().problems, Contains(HasSubstr("wgmma turns is dropped")));
  EXPECT_THAT(session.facts().methods, Not(Contains(HasSubstr("wgmma"))));
  for (const auto& [output, error] : Reference(program).errors_of(session)) EXPECT_LE(error, 1e-2) << output;
}

// A warpgroup that asks for more registers than the others give up would wait for ever. ptxas only remarks on a wgmma
// that it has to make synchronous.
TEST_F(Hopper, KernelsStartWithAllTheRegistersThatTheyShareOut) {
  ::unsetenv("SCORIA_CXX");
  const Target target = gpu::target_named("sm_90");
  const Program layer = record_main(
      [] { output("y", relu(linear(input("x", {4096, 512}, DType::bf16), input("w", {4096, 512}, DType::bf16)))); });
  std::vector<KernelSource> kernels;
  for (const Program& program : {layer, attending(1024, 64), attending(1000, 128)}) {
    const Plan plan = compile(program, target);
    for (const Launch& launch : plan.functions.at("main").launches) {
      for (const gpu::Candidate& candidate : gpu::candidates_for(launch, *target.gpu)) {
        for (const gpu::Stage& stage : candidate.stages) {
          const bool keeps_its_registers = candidate.name.ends_with("+1");
          if (stage.kernel.is_persistent() && !keeps_its_registers) kernels.push_back(stage.kernel);
        }
      }
    }
  }
  ASSERT_EQ(kernels.size(), 11);
  const CachedKernels compiled = find_or_compile(kernels, target, 1);
  const auto resources = gpu::resources_of(kernels, compiled, *target.gpu);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const std::optional<gpu::Resources>& used = resources[i];
    if (!used) GTEST_SKIP() << "ptxas is not installed";
    EXPECT_EQ(used->registers, kernels[i].threads == 384 ? 168 : 128) << kernels[i].text;
    EXPECT_EQ(used->spills, 0) << kernels[i].text;
    const Path& module = compiled.kernels[i].library;
    EXPECT_THAT(gpu::assemble({module}, *target.gpu, 1).at(module).report, Not(HasSubstr("Performance Loss")));
  }
}

TEST_F(Hopper, WhatTheTmaCannotCopyKeepsTheOlderKernels) {
  for (const Program& program : {product(256, 256, 100, false, false), product(72, 256, 128, true, false),
                                 attending(64, 20), attending(64, 136)}) {
    const std::vector<std::string> names = methods_of(compile(program, gpu::target_named("sm_90")));
    EXPECT_THAT(names, Not(Contains(HasSubstr("wgmma"))));
    EXPECT_THAT(names[0], HasSubstr("tile"));
  }
}

TEST(OnNvidia, ASquareRootKeepsItsSpecialCases) {
  const std::vector<float> given{0,        -0.0F, 9,  0x1p-140F,  0x1p-100F, 0x1p126F,
                                 INFINITY, 2,     -1, -0x1p-140F, -INFINITY, NAN};
  const Program program = record_main([&] { output("y", sqrt(input("x", {std::ssize(given)}))); });
  const auto device = gpu::make_device(emulated_gpu("sm_90"), {});
  const Plan plan = compile(program, device->target());
  Session session(plan, *device);
  session.set_input<float>("main", "x", given);
  session.run("main");
  std::vector<float> roots(given.size());
  session.get_output("main", "y", roots);
  for (size_t i = 0; i < given.size(); ++i) {
    EXPECT_THAT(roots[i], testing::NanSensitiveFloatNear(std::sqrt(given[i]), 0)) << given[i];
    if (given[i] == 0) EXPECT_EQ(std::signbit(roots[i]), std::signbit(given[i]));
  }
}

}  // namespace
}  // namespace scoria

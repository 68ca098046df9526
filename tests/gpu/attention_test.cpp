// Attention's tiled kernels: what a plan counts for them, their results on the emulator, and their machine code.
#include "base/text.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/resources.h"
#include "engine/compiler/toolchain.h"
#include "gpu/planted_fault.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

struct AttentionCase {
  int64_t batch = 1, queries = 0, keys = queries, heads = 1, key_heads = heads, head_size = 128, value_size = head_size;
  bool causal = true;
  int64_t window = -1;
  bool has_documents = false, uses_logsumexp = false;
  DType precision = DType::bf16;
};

Program attention_program(const AttentionCase& c) {
  return record_main(
      [&] {
        const auto operand = [](const char* name, const Dims& shape) {
          return input(name, shape, DType::bf16).to(DType::f32).detach();
        };
        const Tensor q = operand("q", {c.batch, c.queries, c.heads, c.head_size});
        const Tensor k = operand("k", {c.batch, c.keys, c.key_heads, c.head_size});
        const Tensor v = operand("v", {c.batch, c.keys, c.key_heads, c.value_size});
        const Tensor starts = c.has_documents ? operand("starts", {c.batch, c.keys}) > 0.97 : Tensor();
        const auto [y, logsumexp] =
            attention_with_logsumexp(8 * q, k, v, {.causal = c.causal, .window = c.window, .document_starts = starts});
        Tensor loss = (y * operand("d_y", {c.batch, c.queries, c.heads, c.value_size})).sum();
        if (c.uses_logsumexp) loss += (logsumexp * operand("d_logsumexp", {c.batch, c.heads, c.queries})).sum();
        output("y", y);
        output("logsumexp", logsumexp);
        for (const auto& [name, x] : {std::pair{"d_q", q}, {"d_k", k}, {"d_v", v}}) output(name, grad(loss, x));
      },
      c.precision);
}

struct BothWays {
  std::vector<gpu::Candidate> forward, backward;
};

BothWays attention_candidates(const Plan& plan, const Target& target) {
  BothWays both;
  for (const Launch& launch : plan.functions.at("main").launches) {
    if (const auto* op = std::get_if<AttentionOp>(&launch.op))
      (op->backward ? both.backward : both.forward) = gpu::candidates_for(launch, *target.gpu);
  }
  return both;
}

BothWays attention_candidates(const AttentionCase& c, const std::string& target_name) {
  const Target target = gpu::target_named(target_name);
  return attention_candidates(compile(attention_program(c), target), target);
}

double backward_over_forward(const BothWays& both) {
  double flops = 0;
  for (const gpu::Stage& stage : both.backward[0].stages) flops += stage.flops;
  return flops / both.forward[0].stages[0].flops;
}

TEST(AttentionPlans, TheStockGptsBackwardPassHasFiveProducts) {
  EXPECT_DOUBLE_EQ(backward_over_forward(attention_candidates({.batch = 16, .queries = 2048, .heads = 3}, "gfx1201")),
                   2.5);
  for (const char* target : {"sm_90", "gfx942", "gfx950"})
    EXPECT_DOUBLE_EQ(backward_over_forward(attention_candidates({.batch = 128, .queries = 2048, .heads = 4}, target)),
                     2.5);
}

TEST(AttentionPlans, CountTheStoredScoresBothWays) {
  const gpu::Candidate best = attention_candidates({.queries = 2048, .window = 1024}, "sm_90").backward[0];
  // Each of the first 16 blocks of keys meets 17 of queries, and each later one a block fewer.
  constexpr int64_t kScores = (16L * 17 + 16 * 17 / 2) * 64 * 64 * 2, kTensor = 2048L * 128 * 2, kOffsets = 2048L * 8;
  EXPECT_EQ(best.scratch_bytes, kOffsets + kScores);
  // Row epilogues write the three gradients in f32.
  EXPECT_EQ(best.stages.at(1).bytes, 8 * kTensor + kOffsets + kScores);
  EXPECT_EQ(best.stages.at(2).bytes, 3 * kTensor + kScores);
  const Plan plan = compile(attention_program({.queries = 2048, .window = 1024}), gpu::target_named("sm_90"));
  EXPECT_EQ(std::ranges::max(plan.functions.at("main").launches, {}, &Launch::flops).bytes_moved,
            11 * kTensor + 2048L * 4 + 2 * kScores);
}

TEST(AttentionPlans, ALongSequenceTakesNoMemoryForScores) {
  const BothWays both = attention_candidates({.queries = 131072, .heads = 8}, "gfx942");
  EXPECT_DOUBLE_EQ(backward_over_forward(both), 3.5);
  for (const gpu::Candidate& candidate : both.backward) EXPECT_LE(candidate.scratch_bytes, 8 * 131072 * 8);
}

TEST(AttentionPlans, HeadsAbove256TakeThePlainKernel) {
  EXPECT_THAT(attention_candidates({.queries = 64, .head_size = 256}, "gfx1201").forward[0].name, HasSubstr("tile"));
  EXPECT_EQ(attention_candidates({.queries = 64, .value_size = 264}, "gfx1201").forward[0].name, gpu::kPlainCandidate);
}

TEST(AttentionPlans, EveryCandidateFitsSharedMemory) {
  std::vector<std::string> targets = every_emulated_target();
  targets.insert(targets.end(), {"sm_89", "sm_90"});
  for (const std::string& name : targets) {
    const gpu::Architecture architecture = gpu::target_named(name).gpu.value_or(gpu::Architecture());
    for (int i = 0; i < 4 * 8 * 8; ++i) {
      const AttentionOp op{.backward = i % 2 == 0,
                           .queries = 64,
                           .keys = 64,
                           .head_size = 32L * (1 + i / 4 % 8),
                           .value_size = 32L * (1 + i / 32),
                           .dtype = i % 4 < 2 ? DType::bf16 : DType::f32};
      for (const gpu::Candidate& candidate : gpu::candidates_for({.op = op}, architecture)) {
        for (const gpu::Stage& stage : candidate.stages)
          ASSERT_LE(stage.kernel.shared_bytes, architecture.shared_bytes) << name << stage.kernel.text;
      }
    }
  }
}

// Of the best guess, or of every method.
double largest_attention_error(const AttentionCase& c, const std::string& target_name, bool takes_every_method) {
  const gpu::GpuInfo info = emulated_gpu(target_name);
  const Target target = gpu::target_named(info.architecture);
  const Program program = attention_program(c);
  const Plan plan = compile(program, target);
  const BothWays both = attention_candidates(plan, target);
  const Reference reference(program);
  const size_t methods = takes_every_method ? std::max(both.forward.size(), both.backward.size()) : 1;
  double largest = 0;
  for (size_t method = 0; method < methods; ++method) {
    const auto device = gpu::make_device(info, {.forced_method = static_cast<int>(method)});
    Session session(plan, *device);
    for (const auto& [name, error] : reference.errors_of(session)) largest = std::max(largest, error);
  }
  return largest;
}

struct AttentionFault {
  std::string target, header, from, to;
};

void PrintTo(const AttentionFault& x, std::ostream* out) { *out << x.target; }

class AttentionRings : public testing::TestWithParam<AttentionFault> {};

TEST_P(AttentionRings, MatchTheInterpreterButNotWithAFault) {
  const auto& [target, header, from, to] = GetParam();
  if (kIsSanitized || (!is_full_run() && target != "gfx950")) GTEST_SKIP() << "for the release build of a full run";
  const AttentionCase c{
      .queries = 136, .heads = 2, .key_heads = 1, .head_size = 192, .value_size = 128, .uses_logsumexp = true};
  EXPECT_LE(largest_attention_error(c, target, false), 1e-2);

  const TemporaryDirectory folder;
  ::setenv("EMULATED_GPU_HEADERS", headers_with_fault(folder.path(), header, from, to).c_str(), 1);
  ::setenv("SCORIA_HOME", (folder / "home").c_str(), 1);
  EXPECT_GT(largest_attention_error(c, target, false), 0.1);
}

INSTANTIATE_TEST_SUITE_P(Emulated, AttentionRings,
                         testing::Values(AttentionFault{"gfx950", "common/attention_pipeline.h",
                                                        "barrier_leaving<kAhead - 1>", "barrier_leaving<kAhead>"},
                                         AttentionFault{"sm_80", "common/attention_backward.h",
                                                        "Ring::barrier_in_step();", ""},
                                         AttentionFault{"gfx942", "common/attention_backward.h",
                                                        "if constexpr (Shape.stages == 1) barrier();", ""}),
                         [](const auto& test) { return test.param.target; });

class AttentionSweep : public testing::TestWithParam<std::string> {
  void SetUp() override {
    if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
  }
};

TEST_P(AttentionSweep, EveryMethodMatchesTheInterpreter) {
  const std::vector<AttentionCase> cases{
      // The first keys are seen by no query, and the window ends within a block.
      {.queries = 150, .keys = 420, .heads = 2, .key_heads = 1, .window = 70},
      {.batch = 2, .queries = 330, .head_size = 64, .value_size = 96, .has_documents = true, .uses_logsumexp = true},
      {.queries = 130, .keys = 75, .head_size = 256, .causal = false},
      {.queries = 70, .head_size = 25, .value_size = 131, .window = 0},
      {.queries = 128, .head_size = 64, .precision = DType::f16},
      {.queries = 140, .head_size = 80, .has_documents = true, .uses_logsumexp = true, .precision = DType::f32},
      {.queries = 70, .head_size = 192, .value_size = 256, .precision = DType::f32}};
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_LE(largest_attention_error(cases[i], GetParam(), true), cases[i].precision == DType::f32 ? 1e-5 : 1e-2)
        << "case " << i;
  }
}

class AttentionMachineCode : public AttentionSweep {};

TEST_P(AttentionMachineCode, NoBestGuessSpills) {
  ::unsetenv("SCORIA_CXX");
  const Target target = gpu::target_named(GetParam());
  const std::vector<AttentionCase> cases{
      {.batch = 4, .queries = 2048, .heads = 4, .window = 1024},
      {.queries = 4096, .heads = 8, .key_heads = 2, .has_documents = true},
      {.queries = 32768, .heads = 32, .key_heads = 8},
      {.batch = 4, .queries = 1000, .heads = 4, .head_size = 80},
      {.batch = 4, .queries = 1500, .heads = 4, .head_size = 64, .causal = false},
      {.batch = 4, .queries = 512, .heads = 4, .head_size = 32},
      {.queries = 2048, .heads = 8, .head_size = 192, .value_size = 128, .uses_logsumexp = true},
      {.queries = 2048, .heads = 8, .key_heads = 4, .head_size = 256},
      {.queries = 1024, .heads = 4, .precision = DType::f32},
      {.queries = 1024, .heads = 4, .head_size = 256, .precision = DType::f32}};
  std::vector<KernelSource> kernels;
  for (const AttentionCase& c : cases) {
    const BothWays both = attention_candidates(c, GetParam());
    for (const gpu::Candidate* best : {both.forward.data(), both.backward.data()}) {
      for (const gpu::Stage& stage : best->stages) kernels.push_back(stage.kernel);
    }
  }
  const auto resources = gpu::resources_of(kernels, find_or_compile(kernels, target, 1), *target.gpu);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const std::optional<gpu::Resources>& used = resources[i];
    if (!used) GTEST_SKIP() << "ptxas is not installed";
    EXPECT_EQ(used->spills + used->scratch_bytes, 0) << kernels[i].text;
    EXPECT_LE(used->shared_bytes, target.gpu->shared_bytes) << kernels[i].text;
  }
}

std::vector<std::string> emulated_targets_and(std::vector<std::string> more) {
  std::ranges::copy(every_emulated_target(), std::back_inserter(more));
  return more;
}

INSTANTIATE_TEST_SUITE_P(Compiled, AttentionMachineCode,
                         testing::ValuesIn(emulated_targets_and({"sm_89", "sm_90", "sm_120"})),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(Emulated, AttentionSweep, testing::ValuesIn(emulated_targets_and({"sm_89", "sm_90"})),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace scoria

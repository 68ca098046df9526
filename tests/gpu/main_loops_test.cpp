// The loaders and main loops that need a family's own instructions, on the emulator's model of those.
#include <numeric>

#include "base/text.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/resources.h"
#include "engine/compiler/toolchain.h"
#include "engine/device/gpu/stream.h"
#include "gpu/planted_fault.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::HasSubstr;

// Fills tiles from 50 lines of 64 elements, by each loader, and counts the words in which a lane's reads differ.
constexpr const char* kComparison = R"(
  using M = Unit<Bf16>;
  constexpr Source kRows{64, 1, 8, true, false}, kColumns{1, 64, 8, false, true};
  AsyncLoader<Bf16, kRows, 64, 64, 128, true> async;
  Loader<Bf16, kRows, 64, 64, 128, true> rows;
  Loader<Bf16, kColumns, 64, 64, 128> columns;
  struct Memory { Tile<typename M::Element, 64, 64> copied, later, rows, columns; };
  LARGE_SHARED(Memory, memory, 1 << 16);
  Bf16* source = call.operand<Bf16>(0);
  for (auto* tile = &memory.copied; tile <= &memory.later; ++tile) {
    async.start(*tile, source, 50, 64);
    commit_copies();
    async.finish(*tile);
  }
  rows.fetch(source, 50, 64);
  rows.deliver(memory.rows);
  columns.fetch(source, 64, 50);
  columns.deliver(memory.columns);
  barrier_after_copies<kUnfinished, async.kCopies>();
  const unsigned own = memory.rows.place(M::row_line(lane_index()), M::first_word(lane_index()));
  int wrong = 0;
  for (int i = 0; i < 4 * 64 / M::kDepth; ++i) {
    U<M::kWords> read[4][M::kRowLines];
    memory.copied.read_operand<M>(own, i % 4 * 16, i / 4, read[0]);
    memory.rows.read_operand<M>(own, i % 4 * 16, i / 4, read[1]);
    memory.copied.read_transposed<M, Side::rows, Order::sums>(i % 4 / 2 * 32, i % 2 * 16, i / 4, read[2]);
    memory.columns.read_operand<M>(own, i % 4 * 16, i / 4, read[3]);
    for (int line = 0; line < M::kRowLines; ++line)
      wrong -= __builtin_reduce_add((read[0][line] != read[1][line]) + (read[2][line] != read[3][line]));
  }
  call.operand<int>(1)[thread_index()] = wrong;
)";

class Loaders : public testing::TestWithParam<std::string> {
 protected:
  // Of the two groups of copies, the last `unfinished` are not waited for.
  static int wrong_words(int unfinished) {
    gpu::Stream stream(emulated_gpu(GetParam()));
    std::vector<uint16_t> source(50UL * 64);
    std::iota(source.begin(), source.end(), uint16_t{1});
    std::vector<int32_t> wrong(128);
    const int64_t bytes = 2 * std::ssize(source);
    const gpu::Owned arena = stream.allocate(bytes + 512), table = stream.uploaded({0, bytes});
    stream.upload(arena.get(), source.data(), bytes);
    KernelSource kernel = gpu::make_kernel(
        "matmul.h", fmt::format("  constexpr int kUnfinished = {};{}", unfinished, kComparison), 1, 128, 2);
    kernel.shared_bytes = 1 << 16;
    stream.launch(stream.load({kernel})[0], arena.get(), table.get(), {1});
    stream.download(wrong.data(), static_cast<char*>(arena.get()) + bytes, 512);
    stream.wait();
    return std::reduce(wrong.begin(), wrong.end());
  }
};

TEST_P(Loaders, AgreeAndACopyLandsOnlyAtItsWait) {
  EXPECT_EQ(wrong_words(1), 0);
  if (gpu::target_named(GetParam()).gpu->has_async_copy) EXPECT_GT(wrong_words(2), 0);
}

INSTANTIATE_TEST_SUITE_P(Emulated, Loaders, testing::Values("gfx942", "gfx950", "gfx1201", "sm_80"),
                         [](const auto& test) { return test.param; });

struct LoopCase {
  std::string target, loop;
  std::string header, from, to;  // A fault that the loop must not survive.
};

void PrintTo(const LoopCase& x, std::ostream* out) { *out << x.target << " " << x.loop; }

class MainLoops : public testing::TestWithParam<LoopCase> {
 protected:
  void SetUp() override {
    if (kIsSanitized) GTEST_SKIP() << "the sanitizers do not watch kernels";
  }

  // Of the case's loop with its largest tile, or with every tile.
  static double largest_error(const Program& program, bool takes_every_tile) {
    const gpu::GpuInfo info = emulated_gpu(GetParam().target);
    const Target target = gpu::target_named(info.architecture);
    const Plan plan = compile(program, target);
    const auto& launches = plan.functions.at("main").launches;
    const auto candidates = gpu::candidates_for(std::ranges::max(launches, {}, &Launch::flops), *target.gpu);
    const Reference reference(program);
    double largest = -1;
    for (int method = 0; method < std::ssize(candidates); ++method) {
      const std::string& name = candidates[method].name;
      if (name.find(GetParam().loop) == std::string::npos || (!takes_every_tile && !name.starts_with("tile 256")))
        continue;
      const auto device = gpu::make_device(info, {.forced_method = method});
      Session session(plan, *device);
      EXPECT_THAT(session.facts().methods, Contains(HasSubstr(name)));
      for (const auto& [output, error] : reference.errors_of(session)) largest = std::max(largest, error);
    }
    EXPECT_GE(largest, 0) << "no candidate has the loop";
    return largest;
  }

  static Program product(int64_t m, int64_t n, int64_t k, bool transposes_a, bool transposes_b) {
    return record_main([=] {
      const auto operand = [&](const char* name, int64_t lines, bool is_transposed) {
        return is_transposed ? input(name, {k, lines}, DType::bf16).t() : input(name, {lines, k}, DType::bf16);
      };
      output("y", linear(operand("a", m, transposes_a), operand("b", n, transposes_b)));
    });
  }
};

// Two rows of tiles, which begin at different depths on CDNA, and enough steps to go round every ring.
TEST_P(MainLoops, MatchTheInterpreterButNotWithAFault) {
  const Program program = product(264, 24, 256, false, true);
  EXPECT_LE(largest_error(program, false), 1e-6);

  const TemporaryDirectory folder;
  const auto& [target, loop, header, from, to] = GetParam();
  ::setenv("EMULATED_GPU_HEADERS", headers_with_fault(folder.path(), header, from, to).c_str(), 1);
  ::setenv("SCORIA_HOME", (folder / "home").c_str(), 1);
  EXPECT_GT(largest_error(program, false), 0.1);
}

TEST_P(MainLoops, TakeEveryOrderAndLength) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const bool needs_whole_steps = GetParam().loop == "transposing";
  EXPECT_LE(largest_error(product(256, 256, 448, true, true), true), 1e-6);
  EXPECT_LE(largest_error(product(520, 136, 64, true, false), true), 1e-6);
  if (needs_whole_steps) return;
  EXPECT_LE(largest_error(product(512, 256, 512, false, false), true), 1e-6);
  EXPECT_LE(largest_error(product(40, 264, 8, false, true), true), 1e-6);
  EXPECT_LE(largest_error(product(264, 24, 2120, true, false), true), 1e-6);
}

INSTANTIATE_TEST_SUITE_P(
    Emulated, MainLoops,
    testing::Values(LoopCase{"sm_80", "multistage", "nvidia/ampere_memory.h", "cp_async_wait_group<Groups>();", ""},
                    LoopCase{"gfx950", "ping-pong", "common/main_loops.h", "Shape.stages - 3", "Shape.stages - 2"},
                    LoopCase{"gfx942", "ping-pong", "common/main_loops.h", "        end_loading(s);\n", ""},
                    LoopCase{"gfx1201", "transposing", "amd/rdna4.h", "lane & 24", "lane & 8"}),
    [](const auto& test) { return test.param.target; });

class CompiledLoops : public testing::TestWithParam<std::string> {};

// The three products of a layer, with whole tiles, ragged lines, and ragged depths too.
TEST_P(CompiledLoops, NoTileSpills) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
  ::unsetenv("SCORIA_CXX");
  const Target target = gpu::target_named(GetParam());
  std::vector<KernelSource> kernels;
  for (const auto& [rows, inputs, outputs] :
       {std::array<int64_t, 3>{65536, 512, 2048}, {20032, 960, 3008}, {20000, 1000, 3000}}) {
    const Program program = record_main(
        [&] {
          const Tensor x = input("x", {rows, inputs}, DType::bf16), w = param(Scope() / "w", {outputs, inputs}, zeros);
          const Tensor loss = square(relu(linear(x, w))).sum();
          output("dx", grad(loss, x));
          output("dw", grad(loss, w));
        },
        DType::bf16);
    const Plan plan = compile(program, target);
    for (const Launch& launch : plan.functions.at("main").launches) {
      for (const gpu::Candidate& candidate : gpu::candidates_for(launch, *target.gpu)) {
        if (candidate.name.starts_with("tile 128") || candidate.name.starts_with("tile 256"))
          kernels.push_back(candidate.stages[0].kernel);
      }
    }
  }
  EXPECT_GE(kernels.size(), 18);
  const auto resources = gpu::resources_of(kernels, find_or_compile(kernels, target, 1), *target.gpu);
  if (!target.gpu->is_amd() && !resources[0]) GTEST_SKIP() << "ptxas is not installed";
  for (size_t i = 0; i < kernels.size(); ++i) {
    EXPECT_EQ(resources[i].value().spills + resources[i]->scratch_bytes, 0) << kernels[i].text;
    EXPECT_LE(resources[i]->shared_bytes, target.gpu->shared_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Compiled, CompiledLoops,
                         testing::Values("gfx90a", "gfx942", "gfx950", "gfx1201", "sm_80", "sm_89", "sm_90", "sm_120"),
                         [](const auto& test) { return test.param; });

class CompiledEpilogues : public testing::TestWithParam<std::string> {};

// The emulator skips inline assembly, whose operands have another width in each precision and family.
TEST_P(CompiledEpilogues, OfRowsAreTakenByEveryMethodInBothPrecisions) {
  if (kIsSanitized) GTEST_SKIP() << "the sanitizers do not watch kernels";
  ::unsetenv("SCORIA_CXX");
  const Target target = gpu::target_named(GetParam());
  std::vector<KernelSource> kernels;
  for (const DType type : {DType::f32, DType::bf16}) {
    const Program program = record_main(
        [&] { output("y", rms_norm(linear(input("x", {256, 64}, type), input("w", {64, 64}, type))).to(type)); }, type);
    const Plan plan = compile(program, target);
    const auto& launches = plan.functions.at("main").launches;
    ASSERT_EQ(launches.size(), 1);
    for (const gpu::Candidate& candidate : gpu::candidates_for(launches[0], *target.gpu)) {
      if (candidate.name.starts_with("tile")) kernels.push_back(candidate.stages[0].kernel);
    }
  }
  EXPECT_GE(kernels.size(), 4);
  EXPECT_NO_THROW(find_or_compile(kernels, target, 1));
}

INSTANTIATE_TEST_SUITE_P(Compiled, CompiledEpilogues, testing::ValuesIn(every_emulated_target()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace scoria

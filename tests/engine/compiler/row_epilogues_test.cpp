// Which kernels a GPU's matmuls and attention take as row epilogues, and what that spares.
#include <cmath>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/passes.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

constexpr int64_t kTokens = 4096, kNarrow = 2;

Tensor stored(const std::string& name, const Dims& shape) { return input(name, shape, DType::bf16).to(DType::f32); }

std::vector<Launch> plan_for(const std::string& target, const std::function<void()>& body) {
  return compile(record_main(body, DType::bf16), gpu::target_named(target)).functions.at("main").launches;
}

// Of the best guesses, as `scoria plan` counts.
int64_t counted_bytes(const std::string& target, const std::function<void()>& body) {
  int64_t bytes = 0;
  for (const Launch& launch : plan_for(target, body)) {
    const std::vector<gpu::Candidate> candidates = gpu::candidates_for(launch, *gpu::target_named(target).gpu);
    if (candidates.empty()) bytes += launch.bytes_moved;
    for (size_t i = 0; !candidates.empty() && i < candidates[0].stages.size(); ++i)
      bytes += candidates[0].stages[i].bytes;
  }
  return bytes;
}

std::function<void()> norm_of_layer(int64_t width) {
  return
      [=] { output("y", rms_norm(linear(stored("x", {16 * kTokens, 64}), stored("w", {width, 64}))).to(DType::bf16)); };
}

TEST(RowEpilogues, ANormIsTakenAsFarAsATileReaches) {
  for (const auto& [target, widest] : {std::pair{"gfx1201", 384}, {"gfx942", 256}, {"gfx950", 512}, {"sm_90", 512}}) {
    const auto of_layer = [](int64_t width) { return kNarrow * (16 * kTokens * (64 + width) + 64 * width); };
    EXPECT_EQ(counted_bytes(target, norm_of_layer(widest)), of_layer(widest)) << target;
    EXPECT_EQ(counted_bytes(target, norm_of_layer(640)), of_layer(640) + 2 * kNarrow * 16 * kTokens * 640) << target;
  }
}

TEST(RowEpilogues, EveryOtherMethodIsCountedWithTheRoundTrip) {
  const Launch launch = plan_for("gfx1201", norm_of_layer(384)).at(0);
  const std::vector<gpu::Candidate> candidates = gpu::candidates_for(launch, *gpu::target_named("gfx1201").gpu);
  for (const gpu::Candidate& other : std::span(candidates).subspan(1)) {
    ASSERT_EQ(other.stages.size(), 2) << other.name;
    EXPECT_EQ(other.stages[0].bytes + other.stages[1].bytes, launch.bytes_moved + 2 * kNarrow * 16 * kTokens * 384);
  }
}

void losses(int64_t vocabulary, bool with_gradient) {
  const Tensor x = stored("x", {kTokens, 64}).detach();
  const Tensor loss = cross_entropy(linear(x, stored("w", {vocabulary, 64})), input("ids", {kTokens}, DType::i32));
  output("loss", with_gradient ? grad(loss, x) : loss);
}

TEST(RowEpilogues, AnEvaluationNeverWritesItsLogits) {
  for (const int64_t vocabulary : {1024, 16384})
    EXPECT_LT(counted_bytes("gfx1201", [&] { losses(vocabulary, false); }), kNarrow * kTokens * vocabulary / 4);
}

TEST(RowEpilogues, TrainingTakesTheSoftmaxOfLongRowsInTheHead) {
  const auto head_of = [](int64_t vocabulary) {
    const std::vector<Launch> launches = plan_for("gfx942", [&] { losses(vocabulary, true); });
    return std::ranges::find_if(launches, [](const Launch& launch) { return launch.flops > 0; })->name;
  };
  EXPECT_EQ(head_of(16384), "matmul nt 4096x16384x64 with row epilogue");
  EXPECT_EQ(head_of(8192), "matmul nt 4096x8192x64");
}

TEST(RowEpilogues, SegmentsKeepMaskedLogitsAndMissingTargets) {
  constexpr int64_t kRows = 5, kVocabulary = 384;
  const Program program = record_main([] {
    // The first rows lose whole segments.
    const Tensor is_hidden = arange(kVocabulary) >= 100 * (1 + arange(kRows).unsqueeze(1));
    const Tensor logits =
        where(is_hidden, -INFINITY, 300 * linear(input("x", {kRows, 8}), input("w", {kVocabulary, 8})));
    output("losses", cross_entropy(logits, 90 * arange(kRows) - 1, Reduction::none));
    output("largest", logits.amax(-1));
  });
  Program changed = program;
  changed.functions = {reduce_by_segments(simplify(program.functions[0]))};
  EXPECT_EQ(std::ranges::count_if(changed.functions[0].nodes, &Node::is<ops::Gather>), 0);
  const NamedValues inputs = random_inputs(program.functions[0], 1),
                    expected = Interpreter(program).run("main", inputs);
  for (const auto& [name, values] : Interpreter(changed).run("main", inputs)) {
    for (int row = 0; row < kRows; ++row) EXPECT_NEAR(values[row], expected.at(name)[row], 1e-9) << name;
  }
}

Tensor turned(Tensor x) {
  const Tensor angle = arange(x.size(1)).view({-1, 1, 1}) / (1 + arange(x.size(-1) / 2));
  const auto [low, high] = x.halves(-1);
  return cat({low * cos(angle) - high * sin(angle), high * cos(angle) + low * sin(angle)}, -1);
}

// With one row of a batch, query and key share their angles row by row, and so a kernel.
TEST(RowEpilogues, NoGradientOfAttentionIsWrittenBeforeItsRotation) {
  for (const int64_t batch : {1, 2}) {
    const std::vector<Launch> launches = plan_for("sm_90", [&] {
      const Tensor x = stored("x", {batch, 512, 64});
      const auto heads = [&](const char* name) { return linear(Scope() / name, x, 512).unflatten(-1, {4, 128}); };
      const Tensor q = heads("q"), k = heads("k"), v = heads("v");
      const Tensor y = attention(rms_norm(turned(q)), turned(k), v, {.causal = true});
      for (const Param p : gradients(square(y).sum())) output(p.name(), p.grad());
    });
    const auto is_backward = [](const Launch& launch) { return launch.name.starts_with("attention_backward"); };
    const auto epilogues = row_epilogues_of(std::ranges::find_if(launches, is_backward)->op);
    EXPECT_EQ(std::ranges::count(epilogues, false, &RowEpilogue::keeps_result), 2) << batch;
  }
}

class WideTiles : public testing::TestWithParam<std::tuple<std::string, int64_t, std::string>> {};

// The checks of first use compare every method with the plain one.
TEST_P(WideTiles, MatchInBothOrdersOfTheWeight) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  const auto& [target, width, tile] = GetParam();
  const Program program = record_main(
      [&] {
        const Tensor x = stored("x", {256, 320});
        output("forward", layer_norm(linear(x, stored("w", {width, 320}))));
        output("backward", rms_norm(matmul(x, stored("u", {320, width}))));
      },
      DType::bf16);
  const auto device = gpu::make_device(emulated_gpu(target), {.times_every_method = true, .is_strict = true});
  const Plan plan = compile(program, device->target());
  for (const Launch& launch : plan.functions.at("main").launches) {
    const auto is_wide = [&](const gpu::Candidate& one) {
      return one.name.starts_with(tile) && one.stages.size() == 1;
    };
    EXPECT_TRUE(std::ranges::any_of(gpu::candidates_for(launch, *device->target().gpu), is_wide)) << launch.name;
  }
  expect_compiled_as_interpreted(program, *device, device->target(), 1e-2);
}

INSTANTIATE_TEST_SUITE_P(Emulated, WideTiles,
                         testing::ValuesIn(std::vector<WideTiles::ParamType>{{"gfx1201", 384, "tile 128x384"},
                                                                             {"gfx1201", 256, "tile 128x256"},
                                                                             {"gfx1100", 192, "tile 128x256"},
                                                                             {"gfx1250", 256, "tile 128x256"},
                                                                             {"gfx942", 256, "tile 256x256"},
                                                                             {"gfx950", 512, "tile 128x512"},
                                                                             {"sm_90", 512, "tile 64x512x32 wgmma"},
                                                                             {"sm_90", 256, "tile 128x256x64"}}),
                         [](const auto& test) {
                           return fmt::format("{}_{}", std::get<0>(test.param), std::get<1>(test.param));
                         });

// In place, the update would change rows of x that other workgroups have yet to multiply.
TEST(RowEpilogues, KeepWhatOthersReadAndLeaveTheOperandsAlone) {
  const Program program = record_main([] {
    const Tensor x = state(Scope() / "x", {150, 64}), y = linear(x, input("w", {64, 64}));
    output("y", y);
    output("scaled", rms_norm(y));
    assign(x, x + softmax(matmul(linear(x, y), x), -1));
  });
  const auto device = gpu::make_device(emulated_gpu("gfx1201"), {.forced_method = 0});
  const std::vector<Launch> launches = compile(program, device->target()).functions.at("main").launches;
  EXPECT_THAT(launches.at(0).name, testing::EndsWith("with row epilogue"));
  EXPECT_EQ(std::ranges::count_if(launches, [](const Launch& one) { return !row_epilogues_of(one.op).empty(); }), 1);
  expect_compiled_as_interpreted(program, *device, device->target(), 1e-4);
}

}  // namespace
}  // namespace scoria

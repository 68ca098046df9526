// State that a GPU's plan keeps on the host.
#include "engine/runtime/session.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

std::unique_ptr<Device> emulated_device() { return gpu::make_device(emulated_gpu("gfx1201"), {.forced_method = 0}); }

TEST(Offload, KernelsReadAndWriteStateThatTakesNoneOfTheGpusMemory) {
  const std::unique_ptr<Device> device = emulated_device();
  constexpr int64_t kWidth = 96;
  const Program program = record_main([] {
    const Tensor weights = state(Scope() / "weights", {kWidth, kWidth}, zeros);
    output("y", matmul(input("x", {8, kWidth}), weights));
    assign(weights, weights + 1);
  });
  std::map<bool, std::vector<float>> results;
  std::map<bool, uint64_t> left;
  for (const bool is_offloaded : {false, true}) {
    Plan plan = compile(program, device->target());
    plan.keeps_state_on_host = is_offloaded;
    Session session(plan, *device);
    left[is_offloaded] = device->available_bytes();
    std::vector<float> weights(kWidth * kWidth);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<float>(i % 7);
    session.write(plan.state.at("weights"), weights.data(), 4 * std::ssize(weights));
    session.set_input<float>("main", "x", std::span(weights).first(8 * kWidth));
    for (int run = 0; run < 3; ++run) session.run("main");
    session.read(plan.state.at("weights"), weights.data(), 4 * std::ssize(weights));
    EXPECT_EQ(weights[8], 4);
    session.get_output("main", "y", results.try_emplace(is_offloaded, 8 * kWidth).first->second);
  }
  EXPECT_GT(results[true][0], 0);
  EXPECT_EQ(results[true], results[false]);
  EXPECT_EQ(left[true] - left[false], 4 * kWidth * kWidth);
}

TEST(Offload, ItCountsAgainstTheHost) {
  const std::unique_ptr<Device> device = emulated_device();
  constexpr int64_t kHuge = int64_t{1} << 50;
  const Plan plan{.state_bytes = kHuge, .workspace_offset = kHuge, .arena_bytes = kHuge, .keeps_state_on_host = true};
  EXPECT_THAT(error_of([&] { Session(plan, *device); }), testing::HasSubstr("of the host's memory"));
}

}  // namespace
}  // namespace scoria

#include <cstdlib>
#include <thread>

#include "base/environment.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/compiler/memory.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

class Planning : public testing::Test {
 protected:
  std::unique_ptr<Device> device_ = open_device("cpu", 2);
  Target target_ = device_->target();
};

using Loss = Tensor (*)(Tensor logits, Tensor targets);

Program record_head(int64_t positions, int64_t vocab, Loss loss_of) {
  return record_main([&] {
    const Tensor x = input("x", {3, positions, 8}), w = param(Scope() / "w", {vocab, 8}, zeros);
    const Tensor loss = loss_of(transient(3 * tanh(linear(x, w))), input("targets", {3, positions}, DType::i32) - 1);
    output("loss", loss);
    output("dx", grad(loss, x) * positions);
    output("dw", grad(loss, w));
  });
}

TEST_F(Planning, FullLogitsAreNeverStoredWhateverTheLoss) {
  const std::vector<Loss> losses{
      [](Tensor z, Tensor y) { return cross_entropy(z, y); },
      [](Tensor z, Tensor y) { return cross_entropy(z.flatten(0, 1), y.flatten()); },
      [](Tensor z, Tensor y) {
        return cross_entropy(z, y) + 0.1 * square(logsumexp(z, -1)).mean() - log_softmax(z, -1).mean();
      },
      [](Tensor z, Tensor y) { return sqrt(cross_entropy(z, y)); }};  // Its gradient needs the loss of every row first.
  target_.transient_bytes = 1;
  for (const int64_t block_rows : {0, 1}) {
    target_.batch_block_rows = block_rows;
    for (const Loss loss : losses) {
      EXPECT_LT(compile(record_head(2048, 4096, loss), target_).arena_bytes, 3 * 2048 * 4096 * 4 / 4);
      expect_compiled_as_interpreted(record_head(301, 24, loss), *device_, target_, 1e-5);
    }
  }
}

TEST_F(Planning, APaddedOrTransposedHeadStoresNoFullLogitsEither) {
  target_.transient_bytes = 1;
  for (const bool is_transposed : {false, true}) {
    const auto record = [&](int64_t positions, int64_t vocab) {
      return record_main([&] {
        const Tensor targets = input("targets", {1, positions}, DType::i32), x = input("x", {positions, 8});
        const Tensor w = param(Scope() / "w", {vocab + 5, 8}, zeros);
        const Tensor padded = is_transposed ? matmul(w, x.t()).t() : linear(x, w);
        const Tensor loss = cross_entropy(transient(tanh(padded.narrow(-1, 0, vocab)).unsqueeze(0)), targets);
        output("dx", grad(loss, x) * positions);
        output("dw", grad(loss, w));
      });
    };
    EXPECT_LT(compile(record(4096, 4096), target_).arena_bytes, 4096 * 4096 * 4 / 4);
    expect_compiled_as_interpreted(record(301, 24), *device_, target_, 1e-5);
  }
}

TEST_F(Planning, ABatchRunsInBlocksWithTheSameResult) {
  const auto record = [](int64_t batch) {
    return record_main([&] {
      const Tensor tokens = input("tokens", {batch, 32}, DType::i32);
      Tensor x = embedding(Scope() / "table", tokens, 5, 16);
      for (const Scope block : Scope().blocks(2)) {
        const Tensor heads = linear(block / "in", rms_norm(x), 16, {.bias = true}).unflatten(-1, {2, 8});
        x += attention(heads, heads, heads, {.causal = true}).flatten(2);
      }
      for (const Param p : gradients(cross_entropy(x, tokens - 1))) p.assign(p.value() + p.grad());
    });
  };
  target_.batch_block_rows = 64;
  expect_compiled_as_interpreted(record(5), *device_, target_, 1e-5);
  EXPECT_LT(compile(record(16), target_).arena_bytes, compile(record(2), target_).arena_bytes * 5 / 4);
}

TEST_F(Planning, AChainWithRowReductionsIsOneKernelWithNoWorkspace) {
  const Program program = record_main([] {
    const Tensor x = input("x", {256, 512});
    output("y", softmax(layer_norm(silu(x) * x), -1));
  });
  const Plan plan = compile(program, target_);
  EXPECT_EQ(plan.functions.at("main").launches.size(), 1);
  EXPECT_EQ(plan.arena_bytes, 2 * 256 * 512 * 4);
}

TEST_F(Planning, StateIsUpdatedInPlace) {
  const Program program = record_main([] {
    const Tensor w = state(Scope() / "w", {64, 64}), m = state(Scope() / "m", {64, 64});
    assign(w, w - assign(m, lerp(m, square(w), 0.1)));
    assign(state(Scope() / "sum", {64, 64}),
           state(Scope() / "sum", {64, 64}) + matmul(state(Scope() / "m", {64, 64}), state(Scope() / "w", {64, 64})));
  });
  const Plan plan = compile(program, target_);
  EXPECT_EQ(plan.arena_bytes, plan.state_bytes);
  expect_compiled_as_interpreted(program, *device_, target_, 1e-6);
}

TEST_F(Planning, TooLargeAPlanIsRefusedBeforeAllocating) {
  const Program program = record_main([] { assign(state(Scope() / "huge", {1 << 22, 1 << 22}), full({}, 1.0)); });
  const std::string message = error_of([&] { const Session session(compile(program, target_), *device_); });
  EXPECT_THAT(message, testing::AllOf(HasSubstr("needs 64.0 TB"), HasSubstr("is available")));
}

TEST(MemoryPlanner, ReusesFreedBytesAndItsVerifierCatchesAnOverlap) {
  std::vector<Lifetime> buffers{{128, 0, 1}, {64, 0, 1}, {64, 1, 2}, {192, 2, 3}};
  EXPECT_EQ(place_buffers(buffers), 256);
  verify_placement(buffers, 256);
  buffers[3].offset += 64;
  EXPECT_THAT(error_of([&] { verify_placement(buffers, 256); }), HasSubstr("before their last use"));
}

class KernelCache : public Planning {
 protected:
  KernelCache() { ::setenv("SCORIA_HOME", home_.path().c_str(), 1); }
  ~KernelCache() override { ::setenv("SCORIA_HOME", old_home_.c_str(), 1); }

  static Program scaling_by(double factor) {
    return record_main([&] { output("y", factor * exp(input("x", {1}))); });
  }

  int compiled_to_scale_by(double factor) {
    Session session(compile(scaling_by(factor), target_), *device_);
    EXPECT_THAT(run_function(session, "main", {{"x", {0}}})["y"], testing::ElementsAre(factor));
    return session.facts().kernels_compiled;
  }

  Path old_home_ = scoria_home();
  TemporaryDirectory home_;
};

TEST_F(KernelCache, ANewConstantCompilesNothing) {
  EXPECT_EQ(compiled_to_scale_by(2), 1);
  EXPECT_EQ(compiled_to_scale_by(1), 0);
  EXPECT_EQ(compiled_to_scale_by(0), 0);
}

TEST_F(KernelCache, ADamagedEntryOrLibraryIsCompiledAgain) {
  EXPECT_EQ(compiled_to_scale_by(2), 1);
  for (const char* extension : {"", ".so"}) {
    for (const auto& file : std::vector(std::filesystem::directory_iterator(home_ / "kernels"), {})) {
      if (file.path().extension() == extension) write_file(file, read_file(file).substr(0, 40));
    }
    EXPECT_EQ(compiled_to_scale_by(2), 1);
    EXPECT_EQ(compiled_to_scale_by(2), 0);
  }
}

TEST_F(KernelCache, TwoWritersLeaveItWhole) {
  const Plan plan = compile(scaling_by(2), target_);
  std::thread other([&] { find_or_compile(plan.kernels, target_, 1); });
  find_or_compile(plan.kernels, target_, 1);
  other.join();
  EXPECT_EQ(compiled_to_scale_by(2), 0);
}

}  // namespace
}  // namespace scoria

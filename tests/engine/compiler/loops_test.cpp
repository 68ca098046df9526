// Loops, and what is written in place.
#include <scoria/functions.h>

#include "support/programs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

Program descent(int steps, bool as_loop) {
  return record_main([&] {
    const Tensor x = input("x", {4, 3});
    const auto step = [&](const Operand& number) {
      const Tensor loss = square(linear(Scope() / "w", x, 2) - full({}, 1.0) * number).mean();
      report("loss", loss);
      for (const Param p : gradients(loss)) p.assign(p.value() - 0.1 * p.grad());
    };
    if (as_loop) repeat(steps, [&](Tensor number) { step(number); });
    if (!as_loop) repeat(steps, [&](int number) { step(number); });
  });
}

TEST(Loops, RepeatGivesWhatItsUnrolledFormDoesAndCostsTheSameAtAnyLength) {
  Interpreter looped(descent(5, true)), unrolled(descent(5, false));
  const NamedValues inputs = random_inputs(descent(5, true).functions[0], 1);
  EXPECT_EQ(looped.run("main", inputs), unrolled.run("main", inputs));
  EXPECT_EQ(looped.state("w"), unrolled.state("w"));
  const auto device = open_device("cpu", 2);
  expect_compiled_as_interpreted(descent(5, true), *device, device->target(), 1e-5);
  const auto launches = [&](int steps) {
    return compile(descent(steps, true), device->target()).functions["main"].launches.size();
  };
  EXPECT_EQ(launches(1000000), launches(5));
}

TEST(Loops, EachTurnDrawsItsOwnNumbers) {
  const Program program = record_main([] {
    output("drawn",
           scan([](const auto&, const auto&) { return Scanned{{}, {rand(Scope() / "r", {})}}; }, {}, {arange(50)})
               .outputs[0]);
  });
  const Values drawn = Interpreter(program).run("main")["drawn"];
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 50);
}

TEST(Loops, TheBatchIsCutOnlyIfItsRowsNeverMeet) {
  const auto device = open_device("cpu", 2);
  Target target = device->target();
  target.batch_block_rows = 10;
  for (const bool mixes : {false, true}) {
    const Program program = record_main([&] {
      const Tensor x = input("x", {6, 5, 4}), gain = param(Scope() / "gain", {4}, ones);
      const auto turn = [&](const auto& h, const auto& now) {
        const Tensor next =
            tanh((mixes ? h[0] - h[0].mean(0) : h[0]) * gain + now[0]).view({12, 2}).softmax(-1).view({6, 4});
        return Scanned{{next}, {next}};
      };
      output("gain", grad(square(scan(turn, {zeros({6, 4})}, {x}, 1).outputs[0]).sum(), gain));
    });
    expect_compiled_as_interpreted(program, *device, target, 1e-5);
    // Forward and backward, for each of three blocks.
    EXPECT_EQ(compile(program, target).functions["main"].loops.size(), mixes ? 2 : 6);
  }
}

TEST(Loops, AValueCannotLeakOut) {
  const auto leak = [] {
    Tensor leaked;
    repeat(3, [&](Tensor i) { leaked = i + 1; });
    output("y", leaked);
  };
  EXPECT_THAT(error_of([&] { record_main(leak); }), HasSubstr("made in a loop's body"));
}

TEST(IndexCopy, WritesInPlaceUnlessTheOldValueIsStillRead) {
  const auto device = open_device("cpu", 2);
  for (const bool reads_old : {false, true}) {
    const Program program = record_main([&] {
      const Tensor past = cache(Scope() / "past", {2, 5000, 8});
      assign(past, past.index_copy(1, input("place", {}, DType::i32), input("row", {2, 1, 8})));
      if (reads_old) output("old", past.narrow(1, 0, 5) + 1);
    });
    expect_compiled_as_interpreted(program, *device, device->target(), 1e-6);
    const Plan plan = compile(program, device->target());
    EXPECT_EQ(plan.arena_bytes > 1.5 * plan.state_bytes, reads_old);
  }
}

}  // namespace
}  // namespace scoria

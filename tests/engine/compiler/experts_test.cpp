// Routing, and the products of experts.
#include <scoria/experts.h>
#include <scoria/functions.h>

#include "engine/compiler/float8.h"
#include "engine/compiler/passes.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor gated_layer(Tensor x, int64_t experts, int64_t active) {
  const Scope s;
  const Routing to = route(s / "router", x, experts, active);
  const Tensor rows = to.spread(x);
  const Tensor h =
      silu(expert_linear(s / "gate", rows, to, 16, {.bias = true})) * expert_linear(s / "up", rows, to, 16);
  return expert_linear(s / "down", h * to.weights.unsqueeze(-1), to, x.size(-1)).sum(-2);
}

Program trained_layer(int64_t experts, DType precision = DType::f32) {
  return record_main(
      [&] {
        const Tensor x = input("x", {4, 24, 32}) + param(Scope() / "positions", {24, 32}, normal(0, 1));
        const Tensor loss = square(gated_layer(x, experts, 3)).sum();
        for (const Param p : gradients(loss)) output(p.name(), p.grad());
      },
      precision);
}

template <class Op>
std::vector<Launch> launches_of(const Plan& plan) {
  std::vector<Launch> found = plan.functions.at("main").launches;
  std::erase_if(found, [](const Launch& launch) { return !std::holds_alternative<Op>(launch.op); });
  return found;
}

TEST(Experts, ALayerMatchesTheInterpreterWholeAndInBlocksOfTheBatch) {
  const auto device = open_device("cpu", 2);
  Target target = device->target();
  for (const int64_t rows : {0, 24}) {
    target.batch_block_rows = rows;
    expect_compiled_as_interpreted(trained_layer(6), *device, target, 1e-5);
  }
}

TEST(Experts, AProductIsThatOfEachRowsOwnMatrixAndZeroForAnIdOutOfRange) {
  const Program program = record_main([] {
    const Tensor x = input("x", {9, 2, 5}), w = input("w", {3, 4, 5}), ids = input("ids", {9, 2}, DType::i32) - 1;
    output("primitive", expert_linear(x, w, ids));
    output("composed", (embedding(ids, w) * x.unsqueeze(-2)).sum(-1));
  });
  NamedValues outputs = Interpreter(program).run("main", random_inputs(program.functions[0], 1));
  EXPECT_LT(relative_error(outputs["primitive"], outputs["composed"]), 1e-14);
  EXPECT_THAT(outputs["primitive"], testing::Contains(0));
}

TEST(Experts, ALayerSortsOnceAndItsWorkFollowsTheExpertsThatAreUsed) {
  const Target target = gpu::target_named("gfx942");
  std::vector<double> flops;
  for (const int64_t experts : {4, 64}) {
    const Plan plan = compile(trained_layer(experts, DType::bf16), target);
    // The choice, the order and its inverse.
    EXPECT_EQ(launches_of<ArgsortOp>(plan).size(), 3);
    flops.emplace_back();
    for (const Launch& launch : launches_of<GroupedMatmulOp>(plan)) flops.back() += launch.flops;
    for (const Launch& router : launches_of<MatmulOp>(plan))
      EXPECT_EQ(std::get<MatmulOp>(router.op).operands, DType::f32);
  }
  EXPECT_THAT(flops, testing::Each(9 * 2 * (4 * 24 * 3) * 32 * 16));
}

TEST(Experts, EightBitProductsAreNearTheWideOnesAndCompileAsInterpreted) {
  const auto device = open_device("cpu", 2);
  const Program wide = trained_layer(6);
  Program narrow = wide;
  Float8Options options;
  for (int i = 0; i < std::ssize(wide.state); ++i) options.weights.insert(i);
  narrow.functions[0] = use_float8(simplify(wide.functions[0]), options, DType::f32, device->target());
  Interpreter exact(wide), rounded(narrow);
  for (const StateInfo& state : wide.state) {
    for (int i = 0; double& value : exact.state(state.name))
      value = std::sin(1.0 + ++i * static_cast<double>(state.name.size())) / 4;
    rounded.state(state.name) = exact.state(state.name);
  }
  const NamedValues inputs = random_inputs(wide.functions[0], 1);
  NamedValues theirs = exact.run("main", inputs), ours = rounded.run("main", inputs);
  for (const char* name : {"gate", "up", "down", "positions"})
    EXPECT_THAT(relative_error(ours[name], theirs[name]), testing::AllOf(testing::Gt(0.01), testing::Lt(0.3))) << name;
  // Now and then f32 and the interpreter round a value to neighbouring 8-bit ones.
  expect_compiled_as_interpreted(narrow, *device, device->target(), 5e-3);
}

TEST(Routing, TiesGoToTheLowestExpertAndGroupsLimitTheChoice) {
  const Program program = record_main([] {
    const Tensor x = input("x", {2, 6});
    output("free", route(Scope() / "r", x, 6, 2).experts);
    const Routing limited = route(Scope() / "r", x, 6, 2, {.sigmoid = true, .scale = 3, .groups = 3});
    output("limited", limited.experts);
    output("weights", limited.weights.sum(-1));
  });
  Interpreter interpreter(program);
  for (int i = 0; i < 6; ++i) interpreter.state("r.weight")[7UL * i] = 1;
  NamedValues outputs = interpreter.run("main", {{"x", {0, 0, 0, 0, 0, 0, 3, -9, 1, 2, 0, 0}}});
  EXPECT_THAT(outputs["free"], ElementsAre(0, 1, 0, 3));
  EXPECT_THAT(outputs["limited"], ElementsAre(0, 1, 3, 2));
  EXPECT_THAT(outputs["weights"], testing::Each(testing::DoubleNear(3, 1e-12)));
}

TEST(Routing, NamesTheSizesThatDoNotFit) {
  const auto error = [](int64_t active, const RouterOptions& options) {
    return error_of([&] { record_main([&] { route(Scope() / "r", input("x", {2, 4}), 6, active, options); }); });
  };
  EXPECT_THAT(error(7, {}), HasSubstr("cannot use 7 of 6 experts"));
  EXPECT_THAT(error(2, {.groups = 4}), HasSubstr("do not form 4 equal groups"));
  EXPECT_THAT(error(3, {.groups = 3}), HasSubstr("1 of 3 groups cannot give a token 3 experts"));
  const auto unspread = [] {
    expert_linear(input("x", {2, 4}), input("w", {3, 5, 4}), input("ids", {2, 2}, DType::i32));
  };
  EXPECT_THAT(error_of([&] { record_main(unspread); }), HasSubstr("need [2, 2, 4]; see Routing::spread"));
}

}  // namespace
}  // namespace scoria

#include "support/float8.h"

#include "engine/compiler/linear_layers.h"
#include "engine/compiler/rewriter.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/kernels.h"
#include "support/emulation.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;
using Scaling = Float8Options::Scaling;

constexpr Scaling kScalings[] = {Scaling::tensorwise, Scaling::rowwise, Scaling::rowwise_with_gw_hp};

TEST(Float8, StoredElementsHaveEveryCodeAndRoundToTheNearest) {
  EXPECT_EQ(value_of_code(DType::e4m3, 0x7e), 448);
  EXPECT_EQ(value_of_code(DType::e4m3, 1), 0x1p-9);
  EXPECT_EQ(value_of_code(DType::e5m2, 0x7b), 57344);
  EXPECT_EQ(value_of_code(DType::e5m2, 1), 0x1p-16);
  for (const DType dtype : {DType::e4m3, DType::e5m2}) {
    for (int code = 0; code < 256; ++code) {
      const auto byte = static_cast<uint8_t>(code);
      EXPECT_THAT(load_element(dtype, &byte, 0), testing::NanSensitiveDoubleEq(value_of_code(dtype, code))) << code;
    }
    for (const double x : hard_to_round(dtype)) {
      uint8_t byte = 0;
      store_element(dtype, &byte, 0, x);
      EXPECT_EQ(byte, nearest_code(dtype, x)) << x;
    }
  }
}

TEST(Float8, KernelsHaveEveryCodeAndRoundToTheNearest) {
  for (const cpu::Isa& isa : cpu::supported_isas()) {
    expect_kernels_convert_every_code(*cpu::make_device(isa, 1));
    if (!is_full_run()) break;
  }
}

TEST(Float8, TheInterpretedLayerFollowsEachRecipe) {
  const Float8Layer layer;
  for (const Scaling scaling : kScalings) {
    Interpreter interpreter(with_float8(layer.program(), {scaling, {0}}, {}));
    interpreter.state("w") = layer.weight();
    layer.expect_right(interpreter.run("main", layer.inputs()), scaling, 1e-6);
  }
}

TEST(Float8, TheCompiledLayerFollowsEachRecipeInBlocksOfTheBatch) {
  const auto device = open_device("cpu", 2);
  Target target = device->target();
  target.batch_block_rows = 2 * Float8Layer::kLength;
  const Float8Layer layer(DType::f32, DType::bf16);
  for (const Scaling scaling : kScalings) layer.expect_right(layer.run({scaling, {0}}, *device, target), scaling, 1e-6);
}

TEST(Float8, InABf16RunOnlyTheSumsAreRoundedAgain) {
  const auto device = open_device("cpu", 2);
  const Float8Layer layer(DType::bf16);
  layer.expect_right(layer.run({.weights = {0}}, *device, device->target()), Scaling::tensorwise, 0x1p-8);
}

TEST(Float8, AnOperandThatIsNotFiniteSpoilsTheResult) {
  const Float8Layer layer;
  const auto device = open_device("cpu", 1);
  for (const Scaling scaling : {Scaling::tensorwise, Scaling::rowwise}) {
    Session session(compile(with_float8(layer.program(), {scaling, {0}}, {}), device->target()), *device);
    write_values(session, session.plan().state.at("w"), layer.weight());
    for (const double bad : {NAN, INFINITY}) {
      NamedValues inputs = layer.inputs();
      inputs["x"][1] = bad;
      EXPECT_TRUE(std::isnan(run_function(session, "main", inputs).at("y")[0])) << bad;
    }
  }
}

Target with_float8_unit() { return gpu::target_named("gfx942"); }

// State: the tied table, then three weights of one shape that read one input.
Program three_layers_and_a_tied_head(DType precision = DType::f32) {
  return record_main(
      [] {
        const Tensor table = param(Scope() / "table", {11, 16}, zeros, DType::bf16);
        Tensor x = embedding(input("ids", {2, 5}, DType::i32), table);
        for (const Scope block : Scope().blocks("block", 1)) {
          const Tensor q = linear(block / "q", x, 16), k = linear(block / "k", x, 16);
          x = q * k + tanh(matmul(x, param(block / "v", {16, 16}, zeros)));
        }
        for (const Param p : gradients(square(linear(x, table)).sum())) output(p.name(), p.grad());
      },
      precision);
}

// Such as "e5m2 e4m3", in the order that they run.
std::vector<std::string> operands_of_matmuls(const Function& function) {
  std::vector<std::string> all;
  for (const Node& node : function.nodes) {
    if (!node.is<ops::Matmul>()) continue;
    all.push_back(fmt::format("{} {}", name_of(function.nodes[node.inputs[0]].dtype),
                              name_of(function.nodes[node.inputs[1]].dtype)));
  }
  return all;
}

TEST(Float8, OnlyTheChosenLayersChangeAndLaterPassesKeepTheirOperands) {
  const Program program =
      with_float8(three_layers_and_a_tied_head(DType::bf16), {.weights = {1, 3}}, with_float8_unit());
  const char* wide = "bf16 bf16";
  EXPECT_THAT(operands_of_matmuls(use_stored_operands(use_narrow_operands(program.functions[0], DType::bf16, true))),
              ElementsAre("e4m3 e4m3", wide, "e4m3 e4m3", wide, wide, wide, "e4m3 e5m2", "e5m2 e4m3", wide, wide,
                          "e5m2 e4m3", "e5m2 e4m3"));
  const Program emulated =
      with_float8(three_layers_and_a_tied_head(), {.weights = {0, 1, 2, 3}, .emulates = true}, with_float8_unit());
  EXPECT_THAT(operands_of_matmuls(emulated.functions[0]), testing::Each(wide));
}

TEST(Float8, EachTensorIsRoundedOnceAndAWeightInItsOwnShape) {
  const Program program = with_float8(three_layers_and_a_tied_head(), {.weights = {0, 1, 2, 3}}, with_float8_unit());
  const Function& function = program.functions[0];
  std::vector<std::string> casts;
  for (const Node& node : function.nodes) {
    if (!node.is<ops::Cast>() || !is_float8(node.dtype)) continue;
    const Node& scaled = function.nodes[node.inputs[0]];
    EXPECT_EQ(function.nodes[scaled.inputs[1]].rank(), 0);
    const Node* source = &function.nodes[scaled.inputs[0]];
    if (source->is<ops::Cast>()) source = &function.nodes[source->inputs[0]];
    EXPECT_EQ(node.origin.phase, node.dtype == DType::e5m2 ? Phase::backward : Phase::forward);
    casts.push_back(fmt::format("{}{}{}{}", source->is<ops::State>() ? "weight " : "", name_of(node.dtype),
                                to_string(node.shape), node.origin.block == 0 ? " in the block" : ""));
  }
  const char *weight = "weight e4m3[16, 16] in the block", *gradient = "e5m2[2, 5, 16] in the block";
  EXPECT_THAT(casts, UnorderedElementsAre("e4m3[2, 5, 16] in the block", weight, weight, weight, "e4m3[2, 5, 16]",
                                          "weight e4m3[11, 16]", "e5m2[2, 5, 11]", gradient, gradient, gradient));
}

TEST(Float8, TheGradientsOfAGatedLayerShareTheirKernels) {
  const Program program = record_main(
      [] {
        const Tensor x = input("x", {512, 64}),
                     y = silu(linear(Scope() / "gate", x, 256)) * linear(Scope() / "up", x, 256);
        for (const Param p : gradients((y * input("dy", {512, 256})).sum())) output(p.name(), p.grad());
      },
      DType::bf16);
  const Plan plan = compile(with_float8(program, {.weights = {0, 1}}, with_float8_unit()), with_float8_unit());
  // One finds both maxima, and one casts both.
  const auto reads_gradient = [&](const Launch& launch) {
    return std::ranges::count(launch.operands, plan.functions.at("main").inputs.at("dy").offset) > 0;
  };
  EXPECT_EQ(std::ranges::count_if(plan.functions.at("main").launches, reads_gradient), 2);
}

TEST(Float8, AModelCompilesAsInterpretedAndStaysNearItsWideSelf) {
  const Program wide = three_layers_and_a_tied_head();
  const auto device = open_device("cpu", 2);
  for (const Scaling scaling : kScalings) {
    if (scaling != Scaling::rowwise && !is_full_run()) continue;
    const Program program = with_float8(wide, {scaling, {0, 1, 2, 3}}, device->target());
    Session session(compile(program, device->target()), *device);
    for (const auto& [name, error] : Reference(program).errors_of(session)) EXPECT_LE(error, 1e-5) << name;
    for (const auto& [name, error] : Reference(wide).errors_of(session)) {
      if (name.ends_with("of main")) EXPECT_THAT(error, testing::AllOf(testing::Gt(0.01), testing::Lt(0.2))) << name;
    }
  }
}

TEST(LinearLayers, AWeightsGradientIsKnownWithoutTheInputs) {
  const Program program = record_main([] {
    const Tensor x = input("x", {4, 4});
    const Tensor a = linear(Scope() / "a", x, 4), b = linear(Scope() / "b", x, 4);
    const Tensor c = matmul(param(Scope() / "c", {4, 4}, zeros), x);
    for (const Param p : gradients((a * exp(b) * tanh(c)).sum())) output(p.name(), p.grad());
  });
  const Function function = simplify(program.functions[0]);
  const std::map<NodeId, LinearProduct> products = find_linear_products(function);
  ASSERT_EQ(function.outputs.size(), 3);
  for (const auto& [name, id] : function.outputs) {
    const LinearProduct& product = products.at(base_of(function, id));
    EXPECT_EQ(product.kind, LinearProduct::Kind::weight_gradient);
    EXPECT_EQ(program.state[product.weight].name, name);
    EXPECT_EQ(product.flowing, 0);
  }
}

}  // namespace
}  // namespace scoria

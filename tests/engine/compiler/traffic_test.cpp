// The passes that spare a GPU memory traffic.
#include <cstdlib>

#include "engine/compiler/passes.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kRows = 2, kPositions = 100, kWidth = 16, kActivation = kRows * kPositions * kWidth;

Tensor project(Scope name, Tensor x, int64_t outputs = kWidth) { return linear(name, x, outputs); }

Tensor rotated(Tensor x) {
  const Tensor angle = arange(x.size(1)).view({-1, 1, 1}) / (1 + arange(x.size(-1) / 2));
  const auto [low, high] = x.halves(-1);
  return cat({low * cos(angle) - high * sin(angle), high * cos(angle) + low * sin(angle)}, -1);
}

using Branch = Tensor (*)(Scope, Tensor);

Tensor squared_unit(Scope s, Tensor x) {
  return project(s / "down", square(relu(project(s / "up", rms_norm(x), 2 * kWidth))));
}

Tensor gated_unit(Scope s, Tensor x) {
  x = layer_norm(s / "norm", x);
  const Tensor gate = silu(project(s / "gate", x, 20));
  return project(s / "down", gate * project(s / "up", x, 20));
}

Tensor halved_unit(Scope s, Tensor x) {
  const auto [gate, up] = project(s / "both", rms_norm(s / "norm", x), 48).halves(-1);
  return project(s / "down", gelu(gate) * up);
}

Tensor rotary_attention(Scope s, Tensor x) {
  x = 0.5 * rms_norm(s / "norm", x);
  const auto heads = [&](const char* name) { return project(s / name, x).unflatten(-1, {2, 8}); };
  const Tensor q = rotated(heads("q")), k = rotated(heads("k")), v = heads("v");
  return project(s / "o", attention(q, k, v, {.causal = true}).flatten(2));
}

Tensor gated_values(Scope s, Tensor x) {
  const Tensor h = rms_norm(x), v = project(s / "v", h);
  return project(s / "o", v + sigmoid(project(s / "gate", h, 1)) * h);
}

const std::vector<Branch> kBranches{squared_unit, gated_unit, halved_unit, rotary_attention, gated_values};

Program residual_model(const std::vector<Branch>& branches, DType precision = DType::bf16) {
  return record_main(
      [&] {
        const Tensor tokens = input("tokens", {kRows, kPositions}, DType::i32);
        Tensor x = embedding(Scope() / "table", tokens, 5, kWidth);
        for (const Scope block : Scope().blocks(static_cast<int>(branches.size())))
          x += 0.02 * branches[block.index()](block, x);
        const Tensor loss = cross_entropy(project(Scope() / "head", rms_norm(x), 5), tokens);
        output("loss", loss);
        for (const Param p : gradients(loss)) output(p.name(), 100 * p.grad());
      },
      precision);
}

Target radeon() { return gpu::target_named("gfx1201"); }

std::vector<Launch> launches_of(const Program& program, const Target& target = radeon()) {
  return compile(program, target).functions.at("main").launches;
}

// Of a block between two others.
std::vector<std::string> matmuls_of(Branch branch, Phase phase) {
  std::vector<std::string> names;
  for (const Launch& launch : launches_of(residual_model({branch, branch, branch}))) {
    if (std::holds_alternative<MatmulOp>(launch.op) && launch.origin.phase == phase && launch.origin.block == 1)
      names.insert(names.end(), launch.instances, launch.name);
  }
  return names;
}

// Of at least an activation's size.
int tensors_written(const std::vector<Launch>& launches, DType dtype, int64_t elements = kActivation) {
  int count = 0;
  for (const Launch& launch : launches) {
    const auto* matmul = std::get_if<MatmulOp>(&launch.op);
    for (size_t i = 0; i < launch.extents.size(); ++i) {
      const Extent& extent = launch.extents[i];
      const bool is_written =
          extent.use == Extent::Use::written && (matmul == nullptr || i != 2 || matmul->keeps_product);
      if (is_written && extent.dtype == dtype && extent.bytes >= elements * size_of(dtype)) count += launch.instances;
    }
  }
  return count;
}

// The largest relative error of any output, in the interpreter.
double distance(const Program& program, const Function& a, const Function& b) {
  const auto results = [&](const Function& function) {
    Program changed = program;
    changed.functions = {function};
    Interpreter interpreter(changed);
    unsigned seed = 1;
    for (const StateInfo& state : program.state) interpreter.state(state.name) = random_values(state, seed++);
    return interpreter.run("main", random_inputs(function, seed));
  };
  const NamedValues expected = results(a);
  double largest = 0;
  for (const auto& [name, values] : results(b))
    largest = std::max(largest, relative_error(values, expected.at(name), 1e-9));
  return largest;
}

class Traffic : public testing::Test {
 protected:
  ~Traffic() override { ::unsetenv("SCORIA_ACTIVATIONS"); }
};

TEST_F(Traffic, NoActivationPassesThroughMemoryInF32) {
  for (const Branch branch : kBranches)
    EXPECT_EQ(tensors_written(launches_of(residual_model({branch, branch, branch})), DType::f32), 0);
}

TEST_F(Traffic, TheStreamStaysWideInF16OnACpuAndOnRequest) {
  const Program program = residual_model({gated_unit, gated_unit, gated_unit});
  const Function function = simplify(program.functions[0]);
  const auto types_for = [&](const Target& target) { return to_string(choose_types(function, DType::bf16, target)); };
  const std::string on_gpu = types_for(radeon());
  EXPECT_EQ(types_for(Target{}), to_string(use_narrow_operands(function, DType::bf16, false)));
  EXPECT_GT(tensors_written(launches_of(residual_model({gated_unit, gated_unit, gated_unit}, DType::f16)), DType::f32),
            0);
  ::setenv("SCORIA_ACTIVATIONS", "fp32", 1);
  EXPECT_GT(tensors_written(launches_of(program), DType::f32), 0);
  ::setenv("SCORIA_ACTIVATIONS", "bf16", 1);
  EXPECT_EQ(to_string(use_stored_operands(choose_types(function, DType::bf16, Target{}))), on_gpu);
  ::setenv("SCORIA_ACTIVATIONS", "half", 1);
  EXPECT_THAT(error_of([&] { types_for(radeon()); }), HasSubstr("must be auto, bf16 or fp32"));
}

TEST_F(Traffic, OutputsSumsAndWhatLiesOutsideBlocksAreNotRounded) {
  const Program program = record_main([] {
    Tensor x = input("x", {8, kWidth}), penalty = full({}, 0.0);
    for (int i = 0; i < 2; ++i) x += project(Scope() / "before" / i, x);
    for (const Scope block : Scope().blocks(2)) {
      const Tensor branch = project(block, x);
      penalty += square(branch).sum();
      if (block.index() == 0) output("first", x += branch);
      if (block.index() == 1) output("second", x + branch);
    }
    output("penalty", penalty);
  });
  Function before = simplify(program.functions[0]);
  EXPECT_GT(distance(program, before, round_residuals(before)), 1e-4);
  before.outputs.erase("second");
  Function after = round_residuals(before);
  EXPECT_EQ(std::ranges::count(after.nodes, DType::bf16, &Node::dtype), 2);  // What enters each block.
  EXPECT_TRUE(after.nodes[after.outputs.at("first")].is<ops::Scalar>());
}

TEST_F(Traffic, ASquareIsWrittenOnceAndItsRootNever) {
  const Program program = residual_model({squared_unit, squared_unit, squared_unit});
  // The square, and its root's gradient.
  EXPECT_EQ(tensors_written(launches_of(program), DType::bf16, 2 * kActivation), 3 * 2);
}

TEST_F(Traffic, InputsComeBackFromZerosAndNegativeNumbers) {
  const Program program = record_main([] {
    const Tensor x = input("x", {kPositions, kWidth}), masked = where(arange(kPositions).unsqueeze(1) < 3, 0, x);
    const Tensor y = project(Scope() / "a", masked), loss = sin(project(Scope() / "b", rms_norm(y, 0.1))).sum() +
                                                            project(Scope() / "c", square(relu(y))).sum() +
                                                            project(Scope() / "d", square(1 + y)).sum();
    output("dx", grad(loss, x));
  });
  const Function before = use_narrow_operands(simplify(program.functions[0]), DType::bf16, true);
  const double error = distance(program, before, recover_inputs(before));
  EXPECT_GT(error, 0);
  EXPECT_LT(error, 0x1p-8);
}

TEST_F(Traffic, AGatedUnitIsOneMatmulInEachDirection) {
  EXPECT_THAT(matmuls_of(gated_unit, Phase::forward),
              ElementsAre("matmul nt 200x40x16 with epilogue", "matmul nt 200x16x20 with row epilogue"));
  EXPECT_THAT(matmuls_of(gated_unit, Phase::backward),
              ElementsAre("matmul nn 200x20x16 with epilogue", "matmul nn 200x16x40 with row epilogue"));
  EXPECT_THAT(matmuls_of(halved_unit, Phase::forward), Contains("matmul nt 200x48x16 with epilogue"));
}

TEST_F(Traffic, RotaryPositionsAreAnEpilogueAndThreeGradientsOneMatmul) {
  EXPECT_THAT(matmuls_of(rotary_attention, Phase::forward),
              ElementsAre("matmul nt 200x16x16 with epilogue", "matmul nt 200x16x16 with epilogue",
                          "matmul nt 200x16x16", testing::_));
  EXPECT_THAT(matmuls_of(rotary_attention, Phase::backward),
              ElementsAre(testing::_, "matmul nn 200x16x48 with row epilogue"));
}

TEST_F(Traffic, ASmallMatmulGoesBeforeTheOneThatTakesTheEpilogue) {
  EXPECT_THAT(matmuls_of(gated_values, Phase::forward),
              ElementsAre(HasSubstr("200x1x16"), "matmul nt 200x16x16 with epilogue", testing::_));
}

TEST_F(Traffic, WeightsAreNotCopiedForAFewRows) {
  const Program program = record_main(
      [] {
        const Tensor x = input("x", {4, kWidth}), y = gated_unit(Scope(), x);
        output("dx", grad(sin(y).sum(), x));
      },
      DType::bf16);
  const Function before = choose_types(simplify(program.functions[0]), DType::bf16, radeon());
  EXPECT_EQ(to_string(pair_columns(join_products(before))), to_string(before));
}

TEST_F(Traffic, ProductsThatNeedEachOtherStayApart) {
  const Program program = record_main(
      [] {
        const Tensor a = tanh(input("x", {256, kWidth})), b = tanh(project(Scope() / "between", a));
        output("y", project(Scope() / "first", a) + project(Scope() / "second", b));
      },
      DType::bf16);
  const Function before = choose_types(simplify(program.functions[0]), DType::bf16, radeon());
  EXPECT_EQ(to_string(join_products(before)), to_string(before));
}

TEST_F(Traffic, OnlyJoiningChangesAnyBit) {
  const Program program = residual_model(kBranches);
  const Function before = choose_types(simplify(program.functions[0]), DType::bf16, radeon());
  EXPECT_EQ(distance(program, before, recompute(raise_epilogues(sink_matmuls(pair_columns(before))))), 0);
  EXPECT_LT(distance(program, before, join_products(before)), 0x1p-7);
}

void expect_every_branch_to_match(const std::string& target, const gpu::GpuOptions& options) {
  const auto device = gpu::make_device(emulated_gpu(target), options);
  expect_compiled_as_interpreted(residual_model(kBranches), *device, device->target(), 5e-2);
}

TEST_F(Traffic, EveryBranchMatchesTheInterpreterOnAGpu) {
  expect_every_branch_to_match("gfx1201", {.forced_method = 0});
}

// The checks of first use take each epilogue through every tile, the vendor's libraries and the plain kernel.
TEST_F(Traffic, EveryMethodTakesTheirEpilogues) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  expect_every_branch_to_match("gfx942", {.times_every_method = true, .is_strict = true});
}

}  // namespace
}  // namespace scoria

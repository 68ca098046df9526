#include <algorithm>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/kernels.h"
#include "support/convolutions.h"

namespace scoria {
namespace {

// The last two need several blocks of windows, and several bands of rows.
std::vector<ConvolutionCase> cases() {
  std::vector<ConvolutionCase> all = odd_convolutions();
  all.push_back({{1, 37, 29, 96}, {2, 96, 3, 3}, {.padding = 1}});
  all.push_back({{1, 61, 90, 2}, {2, 1, 3, 3}, {.padding = 1, .groups = 2}});
  return all;
}

// Three threads leave uneven shares. `inspect` is shown each plan.
void check_on_every_instruction_set(const std::vector<ConvolutionCase>& cases,
                                    const std::function<void(const Plan&, const cpu::Isa&)>& inspect = {}) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    const Program program = record_convolutions(cases, precision, precision);
    const Reference reference(program);
    for (const cpu::Isa& isa : cpu::supported_isas()) {
      const auto device = cpu::make_device(isa, 3);
      // Any kernels will do for copying, so all sets share the narrowest.
      Target target = cpu::make_device(cpu::supported_isas().back(), 1)->target();
      target.batch_block_rows = 0;
      Session session(compile(program, target), *device);
      if (inspect) inspect(session.plan(), isa);
      for (const auto& [name, error] : reference.errors_of(session)) {
        const bool is_rounded = precision == DType::bf16 && (name.starts_with("y") || name.starts_with("d_x"));
        EXPECT_LE(error, is_rounded ? 0x1p-8 : 1e-6) << name << ", " << isa.name;
      }
    }
  }
}

std::vector<ConvolutionOp> convolutions_in(const Plan& plan) {
  std::vector<ConvolutionOp> ops;
  for (const auto& [name, function] : plan.functions) {
    for (const Launch& launch : function.launches) {
      if (const auto* op = std::get_if<ConvolutionOp>(&launch.op)) ops.push_back(*op);
    }
  }
  return ops;
}

// The first instruction set goes to oneDNN, and the others to our own kernels.
TEST(Convolution, MatchesTheInterpreterOnEveryInstructionSet) { check_on_every_instruction_set(cases()); }

// Odd sides leave half tiles, and each padding moves the input's gradient. The last has blocks of three kinds.
TEST(Convolution, WinogradsMatchesTheInterpreter) {
  const std::vector<ConvolutionCase> wide{{{1, 19, 18, 64}, {72, 64, 3, 3}, {}},
                                          {{2, 11, 13, 136}, {64, 136, 3, 3}, {.padding = 1}, true},
                                          {{1, 15, 14, 64}, {64, 64, 3, 3}, {.padding = 2}},
                                          {{1, 1, 1609, 64}, {64, 64, 3, 3}, {.padding = 1}}};
  const Program program = record_convolutions(wide, DType::f32);
  const std::vector<cpu::Isa> isas = cpu::supported_isas();
  const cpu::Isa& isa = *std::ranges::find_if(isas, [](const cpu::Isa& one) { return one.lanes <= 8; });
  const auto device = cpu::make_device(isa, 3);
  Target target = device->target();
  target.batch_block_rows = 0;
  Session session(compile(program, target), *device);
  cpu::Workshop workshop(isa, 1);
  for (const ConvolutionOp& op : convolutions_in(session.plan())) EXPECT_TRUE(cpu::prepare_winograd(op, workshop));
  for (const auto& [name, error] : Reference(program).errors_of(session)) EXPECT_LE(error, 1e-6) << name;
}

// An odd count of pixels in several blocks, shared out among the threads; tiles of unequal sizes; a narrow window.
TEST(Convolution, WeightGradientsArePackedStraightFromTheImage) {
  const std::vector<ConvolutionCase> dense{{{1, 23, 25, 64}, {25, 64, 3, 3}, {.padding = 1}, true},
                                           {{2, 7, 6, 128}, {137, 128, 3, 3}, {.stride = 2, .padding = 2}},
                                           {{3, 5, 5, 704}, {24, 704, 1, 1}, {.stride = 2}, true},
                                           {{2, 6, 5, 64}, {30, 64, 2, 3}, {}}};
  check_on_every_instruction_set(dense, [&](const Plan& plan, const cpu::Isa& isa) {
    cpu::Workshop workshop(isa, 1);
    const auto is_taken = [&](const ConvolutionOp& op) {
      return cpu::prepare_weight_gradient(op, workshop) != nullptr;
    };
    EXPECT_GE(std::ranges::count_if(convolutions_in(plan), is_taken), std::ssize(dense)) << isa.name;
  });
}

TEST(Convolution, OneDnnTakesEachRoleOfACommonLayer) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "oneDNN has few kernels for this processor";
  cpu::Workshop workshop(cpu::supported_isas()[0], 2);
  using enum ConvolutionRole;
  for (const ConvolutionRole role : {output, input_gradient, weight_gradient})
    EXPECT_TRUE(cpu::prepare_onednn_convolution({{role, 4, 64, 64, 1, {14, 3, 1, 1}, {14, 3, 1, 1}}}, workshop));
}

TEST(Convolution, RunsInBlocksOfTheBatch) {
  const Program program = record_main([] {
    const Tensor x = input("x", {5, 6, 6, 4}), weight = input("weight", {4, 4, 3, 3});
    const Tensor y = conv2d(tanh(conv2d(x, weight, {.padding = 1})), weight, {.stride = 2, .padding = 1});
    output("d_weight", grad(square(y).sum(), weight));
  });
  const auto device = open_device("cpu", 2);
  Target target = device->target();
  target.batch_block_rows = 2 * 3 * 3;
  const auto is_convolution = [](const Launch& launch) { return std::holds_alternative<ConvolutionOp>(launch.op); };
  EXPECT_EQ(std::ranges::count_if(compile(program, target).functions.at("main").launches, is_convolution), 3 * 5);
  expect_compiled_as_interpreted(program, *device, target, 1e-5);
}

}  // namespace
}  // namespace scoria

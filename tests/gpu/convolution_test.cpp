// Convolutions on the emulator, and what the real compiler makes of them.
#include "base/host.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/resources.h"
#include "support/convolutions.h"
#include "support/emulation.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::HasSubstr;

// Gives the methods' names.
std::vector<std::string> expect_every_method_right(const Program& program, const std::string& target) {
  const Reference reference(program);
  std::vector<std::string> names;
  for (int method = 0, methods = 1; method < methods; ++method) {
    const auto device = gpu::make_device(emulated_gpu(target), {.forced_method = method});
    Session session(compile(program, device->target()), *device);
    methods = session.facts().most_methods;
    std::ranges::copy(session.facts().methods, std::back_inserter(names));
    for (const auto& [name, error] : reference.errors_of(session)) EXPECT_LE(error, 1e-6) << name << ", " << method;
  }
  return names;
}

// Other runs have the self-test's convolutions, in the test of a bundle.
class EmulatedConvolution : public testing::TestWithParam<std::string> {
  void SetUp() override {
    if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
  }
};

TEST_P(EmulatedConvolution, EveryTileMatchesTheInterpreter) {
  const std::vector<std::string> names = expect_every_method_right(
      record_convolutions({{{3, 7, 13, 136}, {136, 136, 1, 2}, {.padding = 1}}}, DType::bf16), GetParam());
  for (const char* name : {"tile 128x128x", "tile 128x64x", "tile 64x128x", "tile 32x32x", "plain"})
    EXPECT_THAT(names, Contains(HasSubstr(name)));
}

TEST_P(EmulatedConvolution, OddAndEvenSizesMatchTheInterpreter) {
  const std::map<std::string, DType> types{{"gfx942", DType::bf16}, {"gfx1201", DType::f16}, {"sm_80", DType::f32}};
  if (!types.contains(GetParam())) GTEST_SKIP() << "the index arithmetic is every family's";
  std::vector<ConvolutionCase> cases = odd_convolutions();
  cases.push_back({{4, 32, 32, 64}, {32, 64, 1, 3}, {.stride = 2, .padding = 1}});
  cases.push_back({{2, 8, 8, 64}, {64, 32, 3, 3}, {.padding = 1, .groups = 2}});
  const std::vector<std::string> names =
      expect_every_method_right(record_convolutions(cases, types.at(GetParam())), GetParam());
  EXPECT_THAT(names, Contains(HasSubstr("direct split ")));
}

INSTANTIATE_TEST_SUITE_P(Emulated, EmulatedConvolution, testing::ValuesIn(every_emulated_target()),
                         [](const auto& test) { return test.param; });

TEST(ConvolutionOnAGpu, PassesTheCheckAgainstThePlainKernel) {
  const TemporaryDirectory folder;
  const auto device = gpu::make_device(emulated_gpu("gfx1201"),
                                       {.tuning_seconds = 600, .is_strict = true, .tuning_folder = folder / "tuning"});
  const Program program = record_main([] {
    output("y", conv2d(input("x", {2, 5, 6, 8}, DType::f16), input("weight", {6, 4, 3, 3}, DType::f16), {2, 1, 2}));
  });
  expect_compiled_as_interpreted(program, *device, device->target(), 1e-6);
}

class CompiledConvolution : public testing::TestWithParam<std::string> {};

// Layers of ResNet, RegNet and ConvNeXt. The last has more than 2^32 elements.
TEST_P(CompiledConvolution, FullSizeLayersHaveNoSpills) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
  ::unsetenv("SCORIA_CXX");
  const Target target = gpu::target_named(GetParam());
  const ConvolutionCase common{{256, 14, 14, 256}, {256, 256, 3, 3}, {.padding = 1}};
  const std::vector<ConvolutionCase> cases{{{256, 224, 224, 3}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}},
                                           {{256, 56, 56, 64}, {64, 64, 3, 3}, {.padding = 1}},
                                           common,
                                           {{128, 56, 56, 192}, {192, 1, 7, 7}, {.padding = 3, .groups = 192}},
                                           {{1024, 112, 112, 528}, {528, 264, 3, 3}, {2, 1, 2}}};
  std::vector<KernelSource> kernels;
  for (const Program& program :
       {record_convolutions(cases, DType::bf16, DType::bf16), record_convolutions({common}, DType::f32)}) {
    const Plan plan = compile(program, target);
    for (const auto& [name, function] : plan.functions) {
      for (const Launch& launch : function.launches) {
        for (const gpu::Candidate& candidate : gpu::candidates_for(launch, *target.gpu)) {
          if (!candidate.is_worth_timing && candidate.name != gpu::kPlainCandidate) continue;
          for (const gpu::Stage& stage : candidate.stages) kernels.push_back(stage.kernel);
        }
      }
    }
  }
  ASSERT_GT(kernels.size(), 50);
  const auto resources = gpu::resources_of(kernels, find_or_compile(kernels, target, usable_cpus()), *target.gpu);
  if (!target.gpu->is_amd() && !resources[0]) GTEST_SKIP() << "ptxas is not installed";
  for (size_t i = 0; i < kernels.size(); ++i) {
    EXPECT_EQ(resources[i].value().spills + resources[i]->scratch_bytes, 0) << kernels[i].text;
    EXPECT_LE(resources[i]->shared_bytes, target.gpu->is_amd() ? 65536 : 49152);
  }
}

INSTANTIATE_TEST_SUITE_P(Compiled, CompiledConvolution,
                         testing::Values("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_80"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace scoria

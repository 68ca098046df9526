#include <scoria/segments.h>

#include <cmath>

#include "engine/compiler/gpu/architecture.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/device/cpu/cpu_device.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

const std::map<std::string, Tensor (*)(Tensor, Tensor, int64_t, Site)> kReductions{
    {"sum", segment_sum}, {"mean", segment_mean}, {"max", segment_max}, {"min", segment_min}, {"std", segment_std}};

void output_reductions(Tensor rows, Tensor ids, Tensor weights) {
  for (const auto& [name, reduction] : kReductions) {
    const Tensor y = reduction(rows, ids, weights.size(0), {});
    output(name, y);
    output("d_" + name, grad((y * weights).sum(), rows));
  }
}

// Scrambled, with some outside the segments and some segments empty. Two in five are 3, so that one run is long.
Tensor uneven_ids(int64_t count, int64_t segments) {
  const Tensor draw = input("draw", {count}, DType::i32);
  return where(draw < 2, 3, remainder(arange(count) * 37 + draw * 1009, segments + 2) - 1);
}

Program reductions(int64_t count, int64_t width, int64_t segments) {
  return record_main([&] {
    // With few bits, many rows tie.
    const Tensor rows = input("rows", {count, width}, DType::bf16).to(DType::f32).detach();
    output_reductions(rows, uneven_ids(count, segments), input("weights", {segments, width}));
  });
}

TEST(Segments, HaveTheirValuesAndGradients) {
  Interpreter interpreter(record_main([] {
    const Tensor ids = input("ids", {6}, DType::i64);
    output_reductions(input("rows", {6}), ids, full({3}, 1.0));
    output("sizes", segment_sizes(ids, 3));
  }));
  const NamedValues results = interpreter.run("main", {{"ids", {2, 0, 2, 3, 2, -1}}, {"rows", {-1, 5, -4, 9, -1, 7}}});
  const double root = std::sqrt(2.0), third = 1.0 / 3;
  const NamedValues expected{{"sizes", {1, 0, 3}},
                             {"sum", {5, 0, -6}},
                             {"d_sum", {1, 1, 1, 0, 1, 0}},
                             {"mean", {5, 0, -2}},
                             {"d_mean", {third, 1, third, 0, third, 0}},
                             {"max", {5, 0, -1}},
                             {"d_max", {0.5, 1, 0, 0, 0.5, 0}},
                             {"min", {5, 0, -4}},
                             {"d_min", {0, 1, 1, 0, 0, 0}},
                             {"std", {0, 0, root}},
                             {"d_std", {third / root, 0, -2 * third / root, 0, third / root, 0}}};
  for (const auto& [name, values] : expected)
    EXPECT_THAT(results.at(name), Pointwise(DoubleNear(1e-6), values)) << name;
}

TEST(Segments, RefuseArgumentsThatDoNotFit) {
  const auto error_with = [](const Dims& ids, DType dtype, int64_t segments) {
    return error_of(
        [&] { record_main([&] { segment_max(input("rows", {6, 2}), input("ids", ids, dtype), segments); }); });
  };
  EXPECT_THAT(error_with({5}, DType::i32, 3), HasSubstr("segment_max: the rows are [6, 2], but must begin with"));
  EXPECT_THAT(error_with({6, 2, 1}, DType::i32, 3), HasSubstr("the shape of the ids, [6, 2, 1]"));
  EXPECT_THAT(error_with({6}, DType::f32, 3), HasSubstr("ids must be integers"));
  EXPECT_THAT(error_with({6}, DType::i32, 0), HasSubstr("segments, not 0"));
}

TEST(Segments, MatchTheInterpreterOnTheCpuWholeAndInBlocks) {
  const auto device = cpu::make_device(cpu::chosen_isa(), 2);
  Target target = device->target();
  target.batch_block_rows = 0;
  expect_compiled_as_interpreted(reductions(2100, 33, 900), *device, target, 1e-5);
  // Neither a block's maxima nor a sum that follows may be taken for terms.
  target.batch_block_rows = 16;
  const Program blocked = record_main([] {
    const Tensor rows = input("rows", {40, 3});
    output("y", exp(input("table", {5, 3})) + segment_max(-abs(rows), input("ids", {40}, DType::i32), 5));
  });
  expect_compiled_as_interpreted(blocked, *device, target, 1e-6);
}

TEST(Segments, TakeMillionsOfRowsOnTheCpuAndPassOnANan) {
  constexpr int64_t kRows = 3'000'000, kSegments = 1'000'000;
  const Program program = record_main([] {
    const Tensor row = arange(kRows), segment = arange(kSegments);
    const Tensor largest = segment_max(where(row == 7, NAN, -1.0 * row), remainder(row, kSegments), kSegments);
    output("right", (largest == -segment).sum());
    output("seventh", largest[7]);
  });
  const auto device = cpu::make_device(cpu::chosen_isa(), 2);
  Session session(compile(program, device->target()), *device);
  const NamedValues results = run_function(session, "main", {});
  EXPECT_THAT(results.at("right"), ElementsAre(kSegments - 1));
  EXPECT_THAT(results.at("seventh"), ElementsAre(testing::IsNan()));
}

std::vector<std::string> check_on_gpu(const Program& program, const std::string& target, int method) {
  const auto device = gpu::make_device(emulated_gpu(target), {.forced_method = method});
  Session session(compile(program, device->target()), *device);
  for (const auto& [name, error] : Reference(program).errors_of(session)) EXPECT_LE(error, 1e-5) << name;
  return {session.facts().methods.begin(), session.facts().methods.end()};
}

Program sums_and_maxima(int64_t count, int64_t width, int64_t segments) {
  return record_main([&] {
    const Tensor rows = input("rows", {count, width}) - 2, ids = uneven_ids(count, segments);
    output("sum", segment_sum(rows, ids, segments));
    output("max", segment_max(rows, ids, segments));
  });
}

TEST(Segments, MatchTheInterpreterOnAGpu) {
  EXPECT_THAT(check_on_gpu(reductions(2100, 4, 40), "gfx942", 0), Contains("scatter_max [2100, 4]: sorted"));
  EXPECT_THAT(check_on_gpu(sums_and_maxima(8500, 4, 9000), "gfx942", 1), Contains("scatter_max [8500, 4]: merged"));
}

TEST(Segments, MatchWithEachMethodOfEachFamily) {
  if (!is_full_run()) GTEST_SKIP() << "for a full run";
  for (const std::string& target : emulated_targets()) {
    EXPECT_THAT(check_on_gpu(reductions(70, 131, 90), target, 0), Contains("scatter_max [70, 131]: sorted"));
    EXPECT_THAT(check_on_gpu(reductions(70, 131, 90), target, 1), Contains("scatter_max [70, 131]: plain"));
    EXPECT_THAT(check_on_gpu(sums_and_maxima(19000, 6, 9000), target, 1), Contains("scatter_max [19000, 6]: merged"));
  }
}

TEST(Segments, MergeTheirIdsOnAGpuWhenThereAreMillions) {
  const Target target = gpu::target_named("gfx942");
  std::vector<std::string> first_methods;
  const Plan plan = compile(sums_and_maxima(4'000'000, 64, 1'000'000), target);
  for (const Launch& launch : plan.functions.at("main").launches) {
    if (std::holds_alternative<ScatterAddOp>(launch.op))
      first_methods.push_back(gpu::candidates_for(launch, *target.gpu).front().name);
  }
  EXPECT_THAT(first_methods, ElementsAre("merged", "merged", "merged"));
}

}  // namespace
}  // namespace scoria

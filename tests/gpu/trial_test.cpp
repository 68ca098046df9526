#include "engine/device/gpu/trial.h"

#include <cmath>

#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

template <class T>
int64_t count_wrong(DType dtype, std::vector<T> actual, const std::vector<T>& expected, float tolerance) {
  gpu::Stream stream(emulated_gpu("gfx1201"));
  const int64_t count = std::ssize(actual), bytes = count * int64_t{sizeof(T)};
  actual.insert(actual.end(), expected.begin(), expected.end());
  const gpu::Owned arena = stream.allocate(2 * bytes);
  stream.upload(arena.get(), actual.data(), 2 * bytes);
  return gpu::Probes(stream).compare(arena.get(), {.elements = count, .dtype = dtype}, bytes, tolerance, false).wrong;
}

TEST(TrialComparison, AQueryWithoutKeysHidesNoWrongLogSum) {
  EXPECT_EQ(count_wrong<float>(DType::f32, {-1e30F, 2.00001F, 4}, {-1e30F, 2, 3}, 1e-4F), 1);
}

TEST(TrialComparison, OnlyTheSameInfinityMatchesOne) {
  EXPECT_EQ(count_wrong<float>(DType::f32, {INFINITY, -INFINITY, 1, 0}, {INFINITY, INFINITY, INFINITY, 0}, 1e-4F), 2);
}

TEST(TrialComparison, IntegersAreExact) {
  EXPECT_EQ(count_wrong<int32_t>(DType::i32, {7, 20001, (1 << 24) + 1}, {7, 20000, 1 << 24}, 0), 2);
}

TEST(TrialDocuments, BothBoundsDescribeOneMask) {
  for (const int64_t queries : {1, 70, 100, 130}) {
    const AttentionOp op{.batch = 2, .queries = queries, .keys = 100};
    const auto [first_keys, last_queries] = gpu::made_up_documents(op);
    EXPECT_EQ(first_keys[queries - 1], 42);
    EXPECT_EQ(first_keys.back(), 31);
    for (int64_t row = 0; row < op.batch; ++row) {
      for (int64_t query = 0; query < queries; ++query) {
        for (int64_t key = 0; key < op.keys; ++key)
          ASSERT_EQ(key >= first_keys[row * queries + query], query <= last_queries[row * op.keys + key]);
      }
    }
  }
}

TEST(GpuMaths, LogAndPowKeepSubnormalsAndInfinities) {
  const Values bases{1e-40F, 0x1p-149, -INFINITY, -INFINITY, -1, -1, -0.0, -0.0},
      exponents{0.5, -0.25, 0.5, -0.5, INFINITY, -INFINITY, -1, 0.5};
  const Program program = record_main([] {
    const Tensor x = input("x", {8});
    output("log", log(x));
    output("pow", pow(x, input("y", {8})));
  });
  const auto device = gpu::make_device(emulated_gpu("gfx1201"), {.forced_method = 0});
  Session session(compile(program, device->target()), *device);
  const NamedValues results = run_function(session, "main", {{"x", bases}, {"y", exponents}});
  for (int i = 0; i < 2; ++i) EXPECT_NEAR(results.at("log")[i], std::log(bases[i]), 2e-5);
  for (size_t i = 0; i < bases.size(); ++i)
    EXPECT_FLOAT_EQ(static_cast<float>(results.at("pow")[i]), static_cast<float>(std::pow(bases[i], exponents[i])))
        << i;
}

}  // namespace
}  // namespace scoria

#include <cmath>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/kernels.h"
#include "support/programs.h"

namespace scoria {
namespace {

// Its lines of a and b lie along the depth, or side by side.
struct Product {
  int64_t m, n, k;
  bool a_along, b_along;
  std::function<double(int64_t line, int64_t depth)> a, b;

  // The largest error of an element, over the product of its two lines' norms. C starts as `start`, and is added to.
  double error(const cpu::Isa& isa, float start = 0) const {
    const std::vector<float> c = computed(isa, start);
    double worst = 0;
    for (int64_t i = 0; i < m * n; ++i) {
      double sum = start, of_a = 0, of_b = 0;
      for (int64_t d = 0; d < k; ++d) {
        const double x = a(i / n, d), y = b(i % n, d);
        sum += x * y;
        of_a += x * x;
        of_b += y * y;
      }
      if (std::isnan(c[i])) return INFINITY;
      worst = std::max(worst, std::abs(c[i] - sum) / std::max(std::sqrt(of_a * of_b), 1e-300));
    }
    return worst;
  }

  std::vector<float> computed(const cpu::Isa& isa, float start = 0) const {
    const auto stored = [&](const auto& element, int64_t lines, bool along) {
      std::vector<float> values(lines * k);
      for (int64_t i = 0; i < lines * k; ++i)
        values[i] = static_cast<float>(along ? element(i / k, i % k) : element(i % lines, i / lines));
      return values;
    };
    std::vector<float> left = stored(a, m, a_along), right = stored(b, n, b_along), c(m * n, start);
    cpu::Workshop workshop(isa, 3);
    const std::array<void*, 3> operands{left.data(), right.data(), c.data()};
    cpu::prepare_matmul({.m = m,
                         .n = n,
                         .k = k,
                         .a = {0, a_along ? k : 1, a_along ? 1 : m},
                         .b = {0, b_along ? 1 : n, b_along ? k : 1},
                         .accumulate = start != 0,
                         .is_int16 = true},
                        workshop)(operands.data());
    return c;
  }
};

double noise(int64_t line, int64_t depth) {
  return static_cast<double>((line * 131 + depth * depth * 7919) % 2003) / 1001 - 1;
}
double other_noise(int64_t line, int64_t depth) { return noise(line + 5000, depth + 3); }

class Int16 : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  template <class Check>
  static void for_each_isa(Product product, Check check) {
    std::tie(product.a_along, product.b_along) = GetParam();
    for (const cpu::Isa& isa : cpu::supported_isas()) check(product, isa);
  }
  static void expect_within(const Product& given, double tolerance, float start = 0) {
    for_each_isa(given, [&](const Product& product, const cpu::Isa& isa) {
      EXPECT_LT(product.error(isa, start), tolerance) << isa.name << " " << to_string(Dims{given.m, given.n, given.k});
    });
  }
};

// A step of rounding is at most 2^-14 of a line's norm.
TEST_P(Int16, MatchesItsDefinitionAtEveryEdge) {
  for (const Dims& size : {Dims{1, 1, 1}, {5, 3, 7}, {16, 32, 64}, {83, 19, 256}, {37, 290, 96}, {21, 40, 601}}) {
    expect_within({size[0], size[1], size[2], true, true, noise, other_noise}, 0x1p-14);
    expect_within({size[0], size[1], size[2], true, true, noise, other_noise}, 0x1p-14, 0.25F);
  }
}

// Equal lines give the largest sum, and equal spikes the largest a + b.
TEST_P(Int16, NothingOverflows) {
  const auto flat = [](int64_t line, int64_t) { return line % 2 == 0 ? 3.0 : -3.0; };
  const auto spike = [](int64_t line, int64_t depth) {
    return depth % 64 == line / 2 ? 1 - 2.0 * static_cast<double>(line % 2) : 0;
  };
  expect_within({8, 16, 256, true, true, flat, flat}, 0x1p-11);
  expect_within({128, 128, 64, true, true, spike, spike}, 0x1p-14);
}

TEST_P(Int16, EachLineHasAScaleOfItsOwn) {
  const auto ranging = [](int64_t line, int64_t depth) {
    return line == 0 ? 0 : noise(line, depth) * std::pow(10.0, static_cast<double>(3 * line - 30));
  };
  expect_within({20, 16, 256, true, true, ranging, other_noise}, 0x1p-14);
  expect_within({16, 20, 256, true, true, other_noise, ranging}, 0x1p-14);
}

TEST_P(Int16, WhatIsNotFiniteSpoilsItsLinesAndNoOthers) {
  for (const double bad : {NAN, INFINITY}) {
    const auto spoiled = [bad](int64_t line, int64_t depth) {
      return line == 2 && depth == 40 ? bad : noise(line, depth);
    };
    for_each_isa({9, 17, 64, true, true, spoiled, spoiled}, [](const Product& product, const cpu::Isa& isa) {
      const std::vector<float> c = product.computed(isa);
      for (int i = 0; i < 9 * 17; ++i) EXPECT_EQ(std::isfinite(c[i]), i / 17 != 2 && i % 17 != 2) << isa.name << i;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Layouts, Int16, testing::Combine(testing::Bool(), testing::Bool()));

TEST(Int16Plans, OnlyLargeProductsOfTheNamedFunctionsAreRounded) {
  Program program = record_main([] {
    const Tensor x = input("x", {130, 70}), w = input("w", {2, 70, 64});
    output("gram", matmul(x, x.t()));
    output("batched", matmul(x, w));
    output("thin", matmul(x, input("thin", {70, 63})));
  });
  const auto device = cpu::make_device(cpu::chosen_isa(), 2);
  const auto rounded = [&] {
    const Plan plan = compile(program, device->target());
    return std::ranges::count_if(plan.functions.at("main").launches,
                                 [](const Launch& launch) { return launch.name.ends_with("in int16"); });
  };
  EXPECT_EQ(rounded(), 0);
  program.int16_functions = {"main"};
  EXPECT_EQ(rounded(), 2);
  expect_compiled_as_interpreted(program, *device, device->target(), 2e-4);
}

}  // namespace
}  // namespace scoria

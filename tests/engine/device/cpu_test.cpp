#include <scoria/experts.h>
#include <scoria/functions.h>

#include <cmath>
#include <cstdlib>

#include "base/module.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/kernels.h"
#include "support/programs.h"

namespace scoria {
namespace {

class EveryIsa : public testing::TestWithParam<cpu::Isa> {
 protected:
  // Three threads leave uneven shares. Whole batches reach the kernels.
  static void check(const Program& program, double tolerance) {
    const auto device = cpu::make_device(GetParam(), 3);
    Target target = device->target();
    target.batch_block_rows = 0;
    expect_compiled_as_interpreted(program, *device, target, tolerance);
  }
};

// Operands are exact in bf16, so that a product in either precision has one right value.
Tensor operand(const std::string& name, const Dims& shape) { return input(name, shape, DType::bf16).to(DType::f32); }

Program record_matmuls(DType precision, bool accumulating) {
  Recorder recorder({.precision = precision});
  for (const Dims& size : {Dims{1, 2, 1},
                           {5, 3, 7},
                           {3, 77, 141},
                           {13, 70, 33},
                           {100, 300, 64},
                           {37, 129, 1030},
                           {15, 75, 1030},
                           {700, 17, 600}}) {
    recorder.record(to_string(size), [&] {
      const int64_t m = size[0], n = size[1], k = size[2];
      const Tensor a = operand("a", {m, k + 2}).narrow(1, 0, k), at = operand("at", {k, m}).t();
      const Tensor b = operand("b", {k, n}), bt = operand("bt", {n, k}).t();
      if (accumulating) return output("sum", matmul(a, b) + matmul(at, b) + matmul(a, bt) + matmul(at, bt));
      output("nn", matmul(a, b));
      output("tt", matmul(at, bt));
      output("odd start", matmul(operand("a", {m, k + 2}).narrow(1, 1, k), bt));
    });
  }
  recorder.record("batched", [] { output("y", matmul(operand("a", {3, 20, 40}), operand("b", {2, 1, 40, 70}))); });
  return recorder.program();
}

TEST_P(EveryIsa, MatmulMatchesItsDefinition) {
  check(record_matmuls(DType::f32, false), 1e-6);
  check(record_matmuls(DType::f32, true), 1e-6);
  check(record_matmuls(DType::bf16, false), 0x1p-8);  // One rounding of the result.
}

// One group is cut into several tasks, one is empty, and the others begin in the middle of a pair of bf16.
TEST_P(EveryIsa, GroupedMatmulMatchesItsDefinition) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    Recorder recorder({.precision = precision});
    for (const Dims& size : {Dims{3, 1, 1}, {4, 70, 67}, {1301, 7, 10}, {45, 270, 530}}) {
      recorder.record(to_string(size), [&] {
        const Tensor x = operand("x", {size[0], size[2]}).detach(), w = operand("w", {4, size[1], size[2]}).detach();
        const Tensor y = expert_linear(x, w, where(arange(size[0]) % 19 < 17, 3, arange(size[0]) % 2));
        const Tensor loss = (y * operand("d_y", {size[0], size[1]})).sum();
        output("y", y);
        output("d_x", grad(loss, x));
        output("d_w", grad(loss, w));
      });
    }
    check(recorder.program(), precision == DType::f32 ? 1e-6 : 0x1p-8);
  }
}

TEST_P(EveryIsa, SymmetricProductsMatchTheirDefinition) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    const Program program = record_main(
        [] {
          const Tensor wide = operand("wide", {391, 5}), tall = operand("tall", {530, 389}),
                       gram = matmul(wide, wide.t());
          const Tensor square = operand("square", {390, 390});
          output("gram", gram);
          output("its square", matmul(gram, gram));
          output("tall", matmul(tall.t(), tall));
          output("not symmetric", matmul(square, square));
        },
        precision);
    check(program, precision == DType::f32 ? 1e-6 : 0x1p-8);
  }
}

TEST_P(EveryIsa, Bf16ProductsAreSummedInF32) {
  Program program = record_matmuls(DType::bf16, true);
  program.functions.pop_back();
  check(program, 1e-6);
}

TEST_P(EveryIsa, AttentionMatchesItsDefinitionInBothDirections) {
  struct Case {
    Dims q, k;
    AttentionOptions options;
    bool has_documents = false;
  };
  const std::vector<Case> cases{{{1, 1, 1, 1}, {1, 1, 1, 1}, {.causal = true}},
                                {{2, 31, 4, 7}, {2, 31, 2, 7}, {.causal = true, .window = 0}},
                                {{2, 33, 2, 64}, {2, 65, 2, 64}, {.scale = -0.3}},
                                {{1, 401, 2, 24}, {1, 401, 1, 24}, {.causal = true}},
                                {{1, 530, 1, 80}, {1, 530, 1, 80}, {.causal = true, .window = 101}},
                                {{2, 450, 2, 16}, {2, 450, 1, 16}, {.causal = true}, true},
                                {{1, 300, 1, 16}, {1, 300, 1, 16}, {.causal = true, .window = 20}, true},
                                {{1, 7, 3, 128}, {1, 450, 3, 128}, {.causal = true, .window = 200}}};
  for (const DType precision : {DType::f32, DType::bf16}) {
    Recorder recorder({.precision = precision});
    for (const Case& c : cases) {
      recorder.record(to_string(c.q), [&] {
        const Tensor q = operand("q", c.q).detach(), k = operand("k", c.k).detach();
        const Tensor v = operand("v", {c.k[0], c.k[2], c.k[1], c.k[3]}).detach();
        AttentionOptions options = c.options;
        if (c.has_documents) options.document_starts = operand("starts", {c.k[0], c.k[1]}) > 0.95;
        const Tensor y = attention(4 * q, k, v.transpose(1, 2), options), loss = (y * operand("weights", c.q)).sum();
        output("y", y);
        for (const auto& [name, x] : {std::pair{"dq", q}, {"dk", k}, {"dv", v}}) output(name, grad(loss, x));
      });
    }
    check(recorder.program(), precision == DType::f32 ? 3e-6 : 1e-2);
  }
}

TEST_P(EveryIsa, AttentionTakesValuesOfAnotherSizeAndGivesItsLogSumExp) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    Recorder recorder({.precision = precision});
    for (const Dims& sizes : {Dims{7, 70}, {72, 9}}) {
      recorder.record(to_string(sizes), [&] {
        const Tensor q = operand("q", {2, 270, 2, sizes[0]}).detach(), k = operand("k", {2, 270, 1, sizes[0]}).detach();
        const Tensor v = operand("v", {2, 270, 1, sizes[1]}).detach();
        const Tensor starts = sizes[0] == 7 ? operand("starts", {2, 270}) > 0.95 : Tensor();
        const auto [y, logsumexp] = attention_with_logsumexp(4 * q, k, v, {.causal = true, .document_starts = starts});
        // In bf16, one product wants the log_sum narrow and another gives its gradient so. Attention must not take
        // those.
        const Tensor loss = (y * operand("weights", {2, 270, 2, sizes[1]})).sum() +
                            (matmul(logsumexp, operand("mix", {270, 3})) * operand("d_mix", {3})).sum();
        output("y", y);
        output("logsumexp", logsumexp);
        for (const auto& [name, x] : {std::pair{"dq", q}, {"dk", k}, {"dv", v}}) output(name, grad(loss, x));
      });
    }
    check(recorder.program(), precision == DType::f32 ? 3e-6 : 1e-2);
  }
}

TEST_P(EveryIsa, GeneratedMathsIsAccurateAndKeepsSpecialValues) {
  using Formula = Tensor (*)(Tensor);
  const std::map<std::string, Formula> formulas{{"exp", [](Tensor x) { return exp(x); }},
                                                {"log", [](Tensor x) { return log(x); }},
                                                {"tanh", [](Tensor x) { return tanh(x); }},
                                                {"sigmoid", [](Tensor x) { return sigmoid(x); }},
                                                {"erf", [](Tensor x) { return erf(x); }},
                                                {"sin", [](Tensor x) { return sin(x); }},
                                                {"cos", [](Tensor x) { return cos(x); }},
                                                {"rsqrt", [](Tensor x) { return rsqrt(x); }},
                                                {"cube", [](Tensor x) { return pow(x, 3); }},
                                                {"power of a half", [](Tensor x) { return pow(0.5, x); }},
                                                {"relu", [](Tensor x) { return relu(x); }},
                                                {"maximum", [](Tensor x) { return maximum(x, 1) + minimum(2, x); }},
                                                {"bf16", [](Tensor x) { return x.to(DType::bf16); }},
                                                {"f16", [](Tensor x) { return x.to(DType::f16); }},
                                                {"i64", [](Tensor x) { return floor_divide(x.to(DType::i64), -3); }},
                                                {"bool", [](Tensor x) { return x.to(DType::boolean); }}};
  Values xs{0, 1, -1, INFINITY, -INFINITY, NAN, 65519, 65520, 88.5};
  for (int i = 0; i < 400; ++i) xs.push_back(static_cast<float>((i % 2 == 0 ? 1e-9 : -1e-9) * std::pow(1.08, i)));
  const Program program = record_main([&] {
    for (const auto& [name, formula] : formulas) output(name, formula(input("x", {std::ssize(xs)})));
    output("read f16", input("half", {std::ssize(xs)}, DType::f16).to(DType::f32));
  });
  const auto device = cpu::make_device(GetParam(), 1);
  Session session(compile(program, device->target()), *device);
  NamedValues expected = Interpreter(program).run("main", {{"x", xs}});
  expected["read f16"] = expected["f16"];
  for (const auto& [name, values] : run_function(session, "main", {{"x", xs}, {"half", xs}})) {
    for (size_t i = 0; i < xs.size(); ++i) {
      const double right = static_cast<float>(expected[name][i]);
      const bool is_same = values[i] == right || (std::isnan(values[i]) && std::isnan(right));
      EXPECT_TRUE(is_same || (std::isfinite(right) && std::abs(values[i] - right) <= 5e-7 * std::abs(right) + 1e-37))
          << name << " of " << xs[i] << " is " << values[i] << ", not " << right;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, EveryIsa, testing::ValuesIn(cpu::supported_isas()), [](const auto& test) {
  std::string name = test.param.name;
  std::ranges::replace(name, '-', '_');
  return name;
});

// Where the processor cannot run them, this is all that can be asked of them.
TEST(Avx512, GeneratedKernelsCompile) {
  Target target = cpu::make_device(cpu::supported_isas().back(), 1)->target();
  target.compiler_flags[0] = "-march=x86-64-v4";
  const Program program = record_main([] {
    const Tensor x = input("x", {4, 256}, DType::bf16), z = tanh(rms_norm(x) + randn(Scope() / "noise", x.shape()));
    output("gradient", grad(cross_entropy(pow(2, z), input("y", {4}, DType::i64)), x).to(DType::f16));
  });
  const Plan plan = compile(program, target);
  ASSERT_EQ(target.lanes, 16);
  for (const CachedKernel& kernel : find_or_compile(plan.kernels, target, 1).kernels) {
    EXPECT_NE(Module(kernel.library).find(kernel.symbol), nullptr);
  }
}

TEST(OneDnn, MatmulMatchesItsDefinition) {
  cpu::ThreadPool pool(2);
  ASSERT_TRUE(cpu::prepare_onednn_matmul({.m = 64, .n = 64, .k = 64, .a = {.row = 64}, .b = {.row = 64}}, pool));
  ::setenv("SCORIA_CPU_MATMUL", "onednn", 1);
  const auto device = open_device("cpu", 2);
  ::unsetenv("SCORIA_CPU_MATMUL");
  EXPECT_THAT(device->description(), testing::HasSubstr("oneDNN"));
  for (const bool accumulating : {false, true}) {
    expect_compiled_as_interpreted(record_matmuls(DType::f32, accumulating), *device, device->target(), 1e-6);
  }
}

// Rounding makes many keys equal, of which the earlier comes first.
TEST(Argsort, FindsTheFirstFewOfALongRow) {
  const Program program = record_main([] {
    const Tensor keys = (input("x", {3, 1000}) * 2).round();
    for (const int count : {5, 50}) output(fmt::format("first {}", count).c_str(), keys.topk(count).indices);
  });
  const auto device = open_device("cpu", 2);
  expect_compiled_as_interpreted(program, *device, device->target(), 0);
}

TEST(ThreadPool, RunsEveryTaskOnceOnAThreadOfItsOwn) {
  cpu::ThreadPool pool(4);
  for (int64_t tasks = 0; tasks < 300; ++tasks) {
    std::vector<int> runs(tasks), by_thread(pool.threads());
    pool.parallel_for(tasks, [&](int64_t task, int thread) {
      ++runs[task];
      ++by_thread[thread];
    });
    ASSERT_THAT(runs, testing::Each(1));
    ASSERT_EQ(by_thread[0] + by_thread[1] + by_thread[2] + by_thread[3], tasks);
  }
}

TEST(Device, AnUnknownOneIsRefused) {
  EXPECT_THAT(error_of([] { open_device("tpu", 0); }), testing::HasSubstr("expected auto, cpu"));
  EXPECT_THAT(error_of([] { open_device("hip:0", 0); }), testing::HasSubstr("libamdhip64) was not found"));
}

}  // namespace
}  // namespace scoria

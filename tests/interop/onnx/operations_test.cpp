#include <scoria/convolution.h>
#include <scoria/experts.h>
#include <scoria/functions.h>
#include <scoria/segments.h>

#include "engine/graph/build.h"
#include "interop/onnx/export.h"
#include "interop/onnx/served.h"
#include "support/programs.h"

namespace scoria {
namespace {

class OnnxOperations : public testing::Test {
 protected:
  // Takes f32 [rows, positions, 8] between -1 and 1, and i32 [rows, positions] from -2 to 10.
  using Body = std::function<std::vector<Tensor>(Tensor x, Tensor ids)>;

  static Program recorded(const Body& body, int64_t rows, int64_t positions) {
    Program program = record_main([&] {
      const Tensor x = input("x", {rows, positions, 8});
      for (int i = 0; const Tensor y : body(x, input("ids", {rows, positions}, DType::i32)))
        output(fmt::format("y{}", i++), y);
    });
    program.functions[0].name = "evaluate";
    return program;
  }

  Json exported(const Body& body) const {
    onnx::Source source{[&](int64_t rows, int64_t positions) { return recorded(body, rows, positions); }, 12};
    for (const Program program = source.record(1, 12); const auto& [name, id] : program.functions[0].outputs)
      source.outputs.push_back(name);
    write_safetensors(folder_ / "none", {}, {});
    return parse_json(
        onnx::export_model(source, StoredTensors(folder_ / "none"), folder_.path(), "test").json)["signature"];
  }

  void expect_as_interpreted(const Body& body,
                             const std::vector<std::pair<int, int>>& sizes = {{1, 1}, {3, 7}, {2, 12}}) const {
    exported(body);
    Served served(folder_.path());
    for (const auto& [rows, positions] : sizes) {
      const Program program = recorded(body, rows, positions);
      NamedValues inputs = random_inputs(program.functions[0], 1);
      for (const char* counter : {"seed", "step", "micro_batch"}) inputs.erase(counter);
      for (int i = 0; double& id : inputs["ids"]) id = (i++ * 5 + 4) % 13 - 2;
      const NamedValues expected = Interpreter(program).run("evaluate", inputs);
      for (const auto& [name, values] : served.run(inputs, rows))
        EXPECT_THAT(values, IsWithin(2e-6, expected.at(name))) << name << " at " << rows << " by " << positions;
    }
  }

  TemporaryDirectory folder_;
};

Tensor table_of(const Shape& shape) { return sin(arange(shape.numel()).to(DType::f32)).reshape(shape) / 2; }

TEST_F(OnnxOperations, Floats) {
  expect_as_interpreted([](Tensor x, Tensor ids) -> std::vector<Tensor> {
    const Tensor size = abs(x) + 0.5;
    return {-x / size - square(x),
            floor_divide(x, 0.25),
            maximum(x, 0.1) + minimum(x, -0.2),
            pow(size, x),
            sign(x),
            floor(3 * x),
            round(3 * x),
            sqrt(size) + rsqrt(size),
            exp(x) + log(size),
            expm1(x * 1e-6) * 1e6,
            expm1(x - 1),
            log1p(x * 1e-6) * 1e6,
            log1p(size),
            sin(x) + cos(x),
            tanh(x) + sigmoid(x) + erf(x) + relu(x),
            (x < 0) | !(x >= 0.5),
            (x != 0) & (ids == 2).unsqueeze(-1),
            x.to(DType::bf16),
            x.to(DType::f16),
            (5 * x).to(DType::i32),
            ids.to(DType::boolean),
            rand(Scope() / "noise", x.shape())};
  });
}

TEST_F(OnnxOperations, Integers) {
  expect_as_interpreted([](Tensor /*x*/, Tensor ids) -> std::vector<Tensor> {
    const Tensor wide = ids.to(DType::i64) * 1000003 * 70001;
    return {floor_divide(ids, 3),
            floor_divide(ids, -4),
            ids % 5,
            relu(ids) + abs(ids) + sign(ids),
            ids & 6,
            ids | 9,
            ids ^ 3,
            ids << 3,
            ids >> 1,
            full({}, -77) >> ids,
            full({}, 3) << ids,
            (wide ^ (wide >> 7)) % 1009,
            ids * 1000000007,
            ids.sum(1),
            ids.amax(0),
            cummax(ids, 1).values};
  });
}

TEST_F(OnnxOperations, AnIdOutOfRangeReadsZerosAndWritesNothing) {
  expect_as_interpreted([](Tensor x, Tensor ids) -> std::vector<Tensor> {
    const Tensor table = table_of({9, 8});
    return {embedding(ids, table), gather(x, 2, ids.unsqueeze(-1)), index_add(table, ids, x),
            maximum(scatter({.op = ReduceOp::max}, ids, x, {9, 8}), -5),
            copy_at(table, 0, ids.flatten(), x.flatten(0, 1))};
  });
}

TEST_F(OnnxOperations, ProductsAndSorts) {
  expect_as_interpreted([](Tensor x, Tensor ids) -> std::vector<Tensor> {
    return {matmul(x, x.t()),
            linear(x, table_of({3, 8})),
            matmul(x.unflatten(2, {2, 4}).transpose(1, 2), table_of({2, 4, 3})),
            multiply_by_experts(x, table_of({5, 8, 3}), ids),
            first_sorted(floor(2 * x), 5, true),
            first_sorted((3 * x).to(DType::i32), 8, false),
            conv1d(x, table_of({4, 4, 3}), {.padding = 1, .groups = 2}),
            cat({x, x.narrow(2, 1, 3)}, 2),
            x.amax({0, 1})};
  });
}

TEST_F(OnnxOperations, Attention) {
  expect_as_interpreted([](Tensor x, Tensor ids) -> std::vector<Tensor> {
    const Tensor q = x.unflatten(2, {4, 2}), k = sin(3 * q.narrow(2, 1, 2)), v = cat({k, square(k)}, 3);
    const auto [out, log_sum] = attention_with_logsumexp(q, k, v, {.causal = true, .window = 3});
    return {out, log_sum, attention(q, k, v, {.causal = false}),
            attention(q, k, v, {.causal = true, .document_starts = ids > 6})};
  });
}

TEST_F(OnnxOperations, LoopsAndScans) {
  expect_as_interpreted([](Tensor x, Tensor /*ids*/) -> std::vector<Tensor> {
    const Tensor weight = table_of({8, 8});
    const auto step = [&](const std::vector<Tensor>& h, const std::vector<Tensor>& at) {
      return Scanned{{tanh(linear(h[0], weight) + at[0])}, {h[0] * at[0]}};
    };
    const Scanned forward = scan(step, {x.amax(1)}, {x}, 1),
                  backward = scan(step, {x.amax(1)}, {x}, 1, /*reverse=*/true);
    return {forward.carry[0],    forward.outputs[0], backward.carry[0],
            backward.outputs[0], cumsum(x, 1),       prefix_scan({ScanKind::linear, 1}, x, cos(x)),
            cummax(x, 2).values};
  });
}

TEST_F(OnnxOperations, AnAxisIsFreeOnlyIfEverySizeIsRight) {
  const Body mean = [](Tensor x, Tensor /*ids*/) { return std::vector{x.mean(1)}; };
  const Body first = [](Tensor x, Tensor /*ids*/) {
    return std::vector{x.narrow(1, 0, std::min<int64_t>(x.size(1), 5))};
  };
  for (const Body& body : {mean, first}) {
    EXPECT_EQ(exported(body)[0], "input  x: float[batch, 12, 8]");
    expect_as_interpreted(body, {{3, 12}});
  }
  EXPECT_THAT(error_of([&] { exported([](Tensor x, Tensor /*ids*/) { return std::vector{x.mean(0)}; }); }),
              testing::HasSubstr("change with the number of rows"));
}

}  // namespace
}  // namespace scoria

#include <scoria/convolution.h>
#include <scoria/experts.h>
#include <scoria/functions.h>

#include <set>

#include "engine/graph/scalar_ops.h"
#include "support/programs.h"

namespace scoria {
namespace {

struct OpCase {
  const char* name;
  Dims a, b;
  Tensor (*build)(Tensor a, Tensor b);
};

Tensor ids(const Dims& shape) { return input("ids", shape, DType::i32); }

// Its carries change places, and it reads `w` by a product, by a lookup and as a bias.
Tensor recurrence(Tensor x, Tensor w, bool reverse) {
  const auto turn = [&](const std::vector<Tensor>& h, const std::vector<Tensor>& now) {
    const Tensor next = tanh(linear(h[0], w) + now[0] * w[0] + embedding(now[1] % 3, w));
    return Scanned{{h[1], next}, {next * h[1]}};
  };
  const Scanned result =
      scan(turn, {x.select(1, 0), ones({x.size(0), 3})}, {x, arange(x.size(1)).unsqueeze(0)}, 1, reverse);
  return result.outputs[0] + result.carry[0].unsqueeze(1);
}

#define CASE(name, a_shape, b_shape, ...)                                                                              \
  OpCase {                                                                                                             \
    name, Dims a_shape, Dims b_shape, []([[maybe_unused]] Tensor a, [[maybe_unused]] Tensor b) { return __VA_ARGS__; } \
  }
#define SCALAR(name, ...) CASE(name, ({2, 3, 4}), ({3, 1}), __VA_ARGS__)

const std::vector<OpCase> kCases{
    CASE("expert_linear", ({3, 2, 4}), ({4, 5, 4}), expert_linear(a, b, ids({3, 2}) - 1)),
    CASE("expert_linear_second_order", ({6, 4}), ({3, 4, 2}), grad(square(expert_linear(a, b.t(), ids({6}))).sum(), b)),
    SCALAR("add", a + b),
    SCALAR("subtract", a - b),
    SCALAR("multiply", a* b),
    SCALAR("divide", a / (b + 2)),
    SCALAR("remainder", remainder(3 * a, b + 2)),
    SCALAR("maximum", maximum(a, b)),
    SCALAR("minimum", minimum(a, b)),
    SCALAR("pow", pow(a + 2, b)),
    SCALAR("negate_abs", -abs(a)),
    SCALAR("steps", sign(a) * b + floor(3 * a) * b),
    SCALAR("square", square(a)),
    SCALAR("near_zero", expm1(a) * log1p(b + 1.5) + round(3 * a) * b),
    SCALAR("bits", a*(((((ids({4}) << 3) ^ 21) | 2) & 29) >> 1) * b),
    SCALAR("scans", cumsum(a, 1) * cummax(a, 2).values + linear_scan(b, a, 1) + linear_scan(a, b, 2, true)),
    SCALAR("sorting", sort(a.flatten()).values.view({2, 3, 4}) * topk(b, 1, 0).values),
    CASE("index_copy", ({2, 4, 3}), ({2, 6, 3}), a.index_copy(1, ids({6}), b) * a),
    CASE("loop", ({2, 5, 3}), ({3, 3}), recurrence(a, b, false)),
    CASE("reversed_loop", ({2, 5, 3}), ({3, 3}), recurrence(a, b, true)),
    CASE("nested_loops", ({2, 2, 3, 3}), ({3, 3}),
         scan([&](const auto& h, const auto& x) { return Scanned{{recurrence(x[0] + h[0], b, false)}, {}}; }, {a[0]},
              {a})
             .carry[0]),
    CASE("second_derivative_of_loop", ({2, 3, 3}), ({3, 3}), grad(square(recurrence(a, b, false)).sum(), b)),
    SCALAR("sqrt", sqrt(a + 2)),
    SCALAR("rsqrt", rsqrt(a + 2)),
    SCALAR("exp", exp(a)),
    SCALAR("log", log(a + 2)),
    SCALAR("sin", sin(a)),
    SCALAR("cos", cos(a)),
    SCALAR("tanh", tanh(a)),
    SCALAR("sigmoid", sigmoid(a)),
    SCALAR("erf", erf(a)),
    SCALAR("relu", relu(a)),
    SCALAR("where", where(((a < b) & (a != 0)) | !(a >= -0.5) | (b == 7), a, b)),
    SCALAR("clamp", clamp(a, -0.5, b + 1)),
    SCALAR("lerp", lerp(a, square(a), b)),
    SCALAR("dropout", dropout(Scope() / "drop", a, 0.5)),
    SCALAR("transient", transient(a) * b),
    SCALAR("reshape", a.reshape({4, -1}).flatten().unflatten(0, {8, 3})),
    SCALAR("permute", a.permute({2, 0, 1})),
    SCALAR("expand", b.expand({2, 3, 5})),
    SCALAR("overlapping_slices",
           a.narrow(2, 0, 3) * a.narrow(2, 1, 3) + a.narrow(1, 1, 1).narrow(2, 1, 3) + a[1].narrow(1, 0, 3)),
    SCALAR("cat", cat({a, square(a).narrow(1, 0, 2), a}, 1)),
    SCALAR("sum", a.sum({0, 2}) + a.sum()),
    SCALAR("mean", a.mean(1, true)),
    SCALAR("amax_amin", a.amax(1) * a.amin({0, 1})),
    SCALAR("softmax", softmax(a, 1) + log_softmax(a, -1)),
    SCALAR("norms", rms_norm(a) + layer_norm(a) + norm(a)),
    SCALAR("silu_gelu", silu(a) * gelu(b)),
    SCALAR("embedding", embedding(ids({7}), a.flatten(0, 1).narrow(0, 0, 4))),
    SCALAR("gather", gather(a, 1, ids({2, 5, 4}))),
    SCALAR("cross_entropy", cross_entropy(a, ids({2, 3}) - 1)),
    CASE("index_add", ({4, 3}), ({6, 3}), index_add(a, ids({6}), b)),
    CASE("first_occurrence", ({9, 3}), ({9, 3}), index_add(a, first_occurrence(ids({9}) - 1), b)),
    CASE("matmul", ({2, 3, 4}), ({4, 5}), matmul(a, b)),
    CASE("linear", ({2, 3, 4}), ({5, 4}), linear(a, b)),
    CASE("batched_matmul", ({2, 1, 3, 4}), ({3, 5, 4}), matmul(a, b.t())),
    CASE("matrix_vector", ({4}), ({2, 4, 4}), matmul(a, b) + matmul(b, a) + matmul(a, a)),
    CASE("conv2d", ({2, 5, 4, 4}), ({6, 2, 3, 2}), conv2d(a, b, {.stride = 2, .padding = 1, .groups = 2})),
    CASE("depthwise_conv1d", ({2, 5, 3}), ({3, 1, 3}), conv1d(a, b, {.padding = 1, .groups = 3})),
    CASE("second_derivative_of_conv1d", ({2, 5, 3}), ({2, 3, 2}),
         [&] {
           const Tensor loss = tanh(conv1d(a, b)).sum();
           return grad(loss, a) * square(grad(loss, b)).sum();
         }()),
    CASE("attention", ({2, 3, 2, 3}), ({2, 4, 2, 3}), attention(a, b, sin(b))),
    CASE("grouped_windowed_attention", ({1, 5, 4, 2}), ({1, 6, 2, 2}),
         attention(a, b, sin(b), {.causal = true, .window = 2})),
    CASE("attention_with_narrower_values", ({2, 3, 2, 3}), ({2, 4, 1, 3}), attention(a, b, sin(b).narrow(-1, 0, 2))),
    CASE("attention_with_a_sink", ({1, 5, 4, 2}), ({1, 6, 2, 2}),
         [&] {
           const auto [out, logsumexp] = attention_with_logsumexp(a, b, cat({sin(b), b}, -1), {.causal = true});
           return out * sigmoid(logsumexp - 1).transpose(1, 2).unsqueeze(-1);
         }()),
    CASE("attention_logsumexp_alone", ({2, 3, 2, 3}), ({2, 4, 2, 3}), attention_with_logsumexp(a, b, b).logsumexp),
    CASE("second_derivative", ({3, 4}), ({4, 2}), grad(tanh(matmul(a, b)).sum(), a)),
};

Program record_case(const OpCase& op) {
  return record_main([&] {
    const Tensor a = input("a", op.a), b = input("b", op.b);
    const Tensor y = op.build(a, b);
    const Tensor loss = (y * sin(arange(y.numel()).reshape(y.shape()) + 1)).sum();
    output("loss", loss);
    output("a", grad(loss, a));
    output("b", grad(loss, b));
  });
}

class EveryOp : public testing::TestWithParam<OpCase> {};

TEST_P(EveryOp, GradientMatchesFiniteDifferences) {
  const Program program = record_case(GetParam());
  Interpreter interpreter(program);
  const NamedValues inputs = random_inputs(program.functions[0], 7);
  const NamedValues outputs = interpreter.run("main", inputs);
  double total = 0;
  for (const char* name : {"a", "b"}) {
    Values slopes;
    for (size_t i = 0; i < inputs.at(name).size(); ++i) {
      const auto loss_at = [&](double shift) {
        NamedValues moved = inputs;
        moved[name][i] += shift;
        return interpreter.run("main", moved)["loss"][0];
      };
      slopes.push_back((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6);
      total += std::abs(slopes.back());
    }
    EXPECT_LT(relative_error(outputs.at(name), slopes), 1e-7) << name;
  }
  EXPECT_GT(total, 0.1);
}

TEST_P(EveryOp, CompiledMatchesInterpreted) {
  const auto device = open_device("cpu", 2);
  expect_compiled_as_interpreted(record_case(GetParam()), *device, device->target(), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryOp, testing::ValuesIn(kCases), [](const auto& test) { return test.param.name; });

TEST(Ops, TheCasesReachEveryPrimitive) {
  std::set<std::string> seen{"state", "collective",
                             "grouped_matmul"};  // One's gradient is an input's; the others come later.
  std::set<ScalarOp> scalar_ops;
  for (const OpCase& op : kCases) {
    const Program program = record_case(op);
    for (const Node& node : program.functions[0].nodes) {
      seen.insert(info_of(node.op).name);
      if (node.is<ops::Scalar>()) scalar_ops.insert(scalar_op(node).op);
    }
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Op>);
  EXPECT_EQ(scalar_ops.size(), static_cast<size_t>(ScalarOp::unit) + 1);
}

TEST(Ops, TheNormOfZerosHasAZeroGradient) {
  const Program program = record_main([] {
    const Tensor x = input("x", {2});
    output("norm", norm(x));
    output("dx", grad(norm(x), x));
  });
  NamedValues outputs = Interpreter(program).run("main", {{"x", {0, 0}}});
  EXPECT_THAT(outputs["norm"], testing::ElementsAre(0));
  EXPECT_THAT(outputs["dx"], testing::ElementsAre(0, 0));
}

TEST(Ops, AttentionMatchesItsComposedDefinition) {
  const Program program = record_main([] {
    const Tensor q = input("q", {2, 2, 9, 4}), k = input("k", {2, 1, 9, 4}), v = input("v", {2, 1, 9, 6});
    const Tensor back = arange(9).unsqueeze(1) - arange(9);
    const Tensor scores = where((back >= 0) & (back <= 3), matmul(q, k.t()) / 2, -1e30);
    const AttentionOptions options{.causal = true, .window = 3};
    output("composed", matmul(softmax(scores, -1), v));
    output("primitive", scaled_dot_product_attention(q, k, v, options));
    output("composed sum", log(exp(scores).sum(-1)));
    output("primitive sum",
           attention_with_logsumexp(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), options).logsumexp);
  });
  NamedValues outputs = Interpreter(program).run("main", random_inputs(program.functions[0], 1));
  EXPECT_LT(relative_error(outputs["primitive"], outputs["composed"]), 1e-14);
  EXPECT_LT(relative_error(outputs["primitive sum"], outputs["composed sum"]), 1e-14);
}

TEST(Ops, AttentionNamesTheSizesThatDisagree) {
  const auto error = [](const Dims& q, const Dims& k, const Dims& v) {
    return error_of([&] { record_main([&] { attention(input("q", q), input("k", k), input("v", v)); }); });
  };
  EXPECT_THAT(error({1, 3, 2, 4}, {1, 3, 2, 5}, {1, 3, 2, 4}), testing::HasSubstr("q and k must have one head size"));
  EXPECT_THAT(error({1, 3, 2, 4}, {1, 3, 2, 4}, {1, 3, 1, 4}), testing::HasSubstr("differ only in their head size"));
  EXPECT_THAT(error({1, 3, 2, 4}, {1, 3, 2, 4}, {1, 3, 2}), testing::HasSubstr("[batch, positions, heads, head size]"));
}

}  // namespace
}  // namespace scoria

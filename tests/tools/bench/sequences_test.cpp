#include <scoria/sequences.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/programs.h"

namespace scoria {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kBatch = 2, kQueries = 3, kKeys = 5, kHeads = 2, kHeadSize = 4;

Tensor attend_to_inputs(const BiasedAttentionOptions& options) {
  const Tensor q = input("q", {kBatch, kQueries, kHeads, kHeadSize});
  const Tensor k = input("k", {kBatch, kKeys, kHeads, kHeadSize}), v = input("v", {kBatch, kKeys, kHeads, kHeadSize});
  return biased_attention(Scope() / "attention", q, k, v, options);
}

Values attention_by_loops(const NamedValues& in, bool causal, double scale) {
  Values out(in.at("q").size());
  for (int row = 0; row < kBatch * kQueries * kHeads; ++row) {
    const int head = row % kHeads, query = row / kHeads % kQueries, example = row / kHeads / kQueries;
    double total = 0;
    for (int key = 0; key < (causal ? kKeys - kQueries + query + 1 : kKeys); ++key) {
      const int start = ((example * kKeys + key) * kHeads + head) * kHeadSize;
      double score = in.at("bias")[(head * kQueries + query) * kKeys + key];
      for (int i = 0; i < kHeadSize; ++i) score += scale * in.at("q")[row * kHeadSize + i] * in.at("k")[start + i];
      for (int i = 0; i < kHeadSize; ++i) out[row * kHeadSize + i] += std::exp(score) * in.at("v")[start + i];
      total += std::exp(score);
    }
    for (int i = 0; i < kHeadSize; ++i) out[row * kHeadSize + i] /= total;
  }
  return out;
}

bool has_flash_attention(const Program& program) {
  return std::ranges::any_of(program.functions[0].nodes, &Node::is_attention);
}

NamedValues run_compiled(const Program& program, const NamedValues& inputs) {
  const auto device = open_device("cpu", 2);
  Session session(compile(program, device->target()), *device);
  return run_function(session, "main", inputs);
}

TEST(BiasedAttention, MatchesPlainLoops) {
  for (const auto& [causal, scale] : {std::pair(false, 0.0), std::pair(true, 1.5)}) {
    const Program program = record_main([&] {
      const Tensor bias = input("bias", {kHeads, kQueries, kKeys});
      output("out", attend_to_inputs({.bias = bias, .causal = causal, .scale = scale}));
    });
    const NamedValues inputs = random_inputs(program.functions[0], 1);
    const Values expected = attention_by_loops(inputs, causal, scale != 0 ? scale : 1 / std::sqrt(kHeadSize));
    EXPECT_LT(relative_error(Interpreter(program).run("main", inputs)["out"], expected), 1e-12);
  }
}

TEST(BiasedAttention, CompilesWithItsGradients) {
  const Program program = record_main([] {
    const Tensor bias = input("bias", {kHeads, kQueries, kKeys});
    const Tensor out = attend_to_inputs({.bias = bias, .dropout = 0.25, .causal = true});
    output("out", out);
    output("d_bias", grad(square(out).sum(), bias));
  });
  const auto device = open_device("cpu", 2);
  expect_compiled_as_interpreted(program, *device, device->target(), 1e-5);
}

TEST(BiasedAttention, DropsWholeWeightsAndKeepsTheirMean) {
  constexpr int kRows = 500, kChoices = 8;
  // Equal scores, and values that are the rows of an identity matrix, show the weights themselves.
  const Program program = record_main([] {
    const Tensor v = (arange(kChoices) == arange(kChoices).unsqueeze(1)).view({1, kChoices, 1, kChoices});
    const Tensor q = full({1, kRows, 1, kChoices}, 0.0);
    output("weights", biased_attention(Scope() / "attention", q, v, v, {.dropout = 0.25}));
  });
  const Values weights = Interpreter(program).run("main")["weights"];
  EXPECT_THAT(weights, Each(testing::AnyOf(0.0, testing::DoubleNear(1 / (0.75 * kChoices), 1e-12))));
  EXPECT_NEAR(std::ranges::count(weights, 0.0) / static_cast<double>(weights.size()), 0.25, 0.03);
}

TEST(BiasedAttention, StoresNoScoresUnlessItMust) {
  const auto record = [](double probability, bool training) {
    Recorder recorder({});
    recorder.record("main", [&] { output("out", attend_to_inputs({.dropout = probability})); }, training);
    return recorder.program();
  };
  EXPECT_TRUE(has_flash_attention(record(0, true)));
  EXPECT_TRUE(has_flash_attention(record(0.1, false)));
  EXPECT_FALSE(has_flash_attention(record(0.1, true)));
}

TEST(Argsort, IsStableAndInvertedByThePlaces) {
  constexpr int kRows = 3, kLength = 67;
  for (const DType dtype : {DType::i32, DType::f32, DType::boolean}) {
    const Program program = record_main([&] {
      const Tensor keys = input("keys", {kRows, kLength}, dtype);
      output("order", argsort(keys));
      output("places", sorted_places(keys));
    });
    const NamedValues inputs = random_inputs(program.functions[0], 2);
    Values order(kRows * kLength), places(order.size());
    for (int start = 0; start < kRows * kLength; start += kLength) {
      const std::span row(order.data() + start, kLength);
      std::iota(row.begin(), row.end(), 0);
      std::ranges::stable_sort(row, {}, [&](double position) { return inputs.at("keys")[start + position]; });
      for (int place = 0; place < kLength; ++place) places[start + row[place]] = place;
    }
    const NamedValues results = run_compiled(program, inputs);
    EXPECT_EQ(results.at("order"), order) << name_of(dtype);
    EXPECT_EQ(results.at("places"), places) << name_of(dtype);
  }
}

TEST(Argsort, PutsNansLast) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN(), kInfinity = std::numeric_limits<double>::infinity();
  const Program program = record_main([] { output("order", argsort(input("keys", {7}))); });
  EXPECT_THAT(run_compiled(program, {{"keys", {kNan, kInfinity, 0.0, kNan, -0.0, -kInfinity, 1}}})["order"],
              ElementsAre(5, 2, 4, 6, 1, 0, 3));
}

TEST(Argsort, DoesNotStoreThePairs) {
  constexpr int kLength = 4096;
  const Program program = record_main([] { output("order", argsort(input("keys", {2, kLength}))); });
  EXPECT_LT(compile(program, open_device("cpu", 2)->target()).arena_bytes, kLength * kLength / 16);
}

TEST(TakeRows, StaysWithinEachListAndSumsGradients) {
  const Program program = record_main([] {
    const Tensor x = input("x", {2, 3, 1}), rows = take_rows(x, input("index", {2, 4}, DType::i32));
    output("rows", rows);
    output("d_x", grad(rows.sum(), x));
  });
  NamedValues results =
      Interpreter(program).run("main", {{"x", {1, 2, 3, 4, 5, 6}}, {"index", {2, 2, 3, 0, -1, 1, 0, 1}}});
  EXPECT_THAT(results["rows"], ElementsAre(3, 3, 0, 1, 0, 5, 4, 5));
  EXPECT_THAT(results["d_x"], ElementsAre(1, 0, 2, 1, 2, 0));
}

TEST(Sequences, BadArgumentsAreNamed) {
  const auto error = [](const std::function<void()>& body) { return error_of([&] { record_main(body); }); };
  const auto attend = [](const Dims& queries, const Dims& keys) {
    const Tensor k = input("k", keys);
    biased_attention(Scope() / "attention", input("q", queries), k, k, {.dropout = 0.1, .causal = true});
  };
  EXPECT_THAT(error([&] { attend({1, 4, 2, 8}, {1, 4, 1, 8}); }),
              HasSubstr("only q's positions and v's head size may differ"));
  EXPECT_THAT(error([&] { attend({1, 4, 2, 8}, {1, 3, 2, 8}); }), HasSubstr("a key for each query"));
  EXPECT_THAT(error([] { attend_to_inputs({.bias = input("bias", {kKeys, kQueries})}); }), HasSubstr("must broadcast"));
  EXPECT_THAT(error([] { attend_to_inputs({.dropout = 1}); }), HasSubstr("below 1"));
  EXPECT_THAT(error([] { argsort(full({}, 1)); }), HasSubstr("a scalar cannot be sorted"));
  EXPECT_THAT(error([] { take_rows(input("x", {2, 3, 4}), input("index", {3, 2}, DType::i32)); }),
              HasSubstr("the same leading axes"));
}

}  // namespace
}  // namespace scoria

// Against PyTorch's values and gradients, which tests/peers/store_functions.py has stored.
#include <scoria/functions.h>

#include <cfloat>

#include "base/json.h"
#include "base/text.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

// x and y have ties and zeros, p is positive, i has ids below 4, and e has the edges.
std::map<std::string, Tensor> stored_cases(Tensor x, Tensor y, Tensor p, Tensor i, Tensor e) {
  return {
      {"abs", x.abs()},
      {"sign", x.sign()},
      {"floor", x.floor()},
      {"ceil", x.ceil()},
      {"trunc", x.trunc()},
      {"round", x.round()},
      {"square", x.square()},
      {"exp", x.exp()},
      {"exp2", x.exp2()},
      {"expm1", x.expm1()},
      {"sin", x.sin()},
      {"cos", x.cos()},
      {"tan", x.tan()},
      {"tanh", x.tanh()},
      {"sigmoid", x.sigmoid()},
      {"erf", x.erf()},
      {"relu", x.relu()},
      {"neg", x.neg()},
      {"sqrt", p.sqrt()},
      {"rsqrt", p.rsqrt()},
      {"reciprocal", p.reciprocal()},
      {"log", p.log()},
      {"log1p", p.log1p()},
      {"log2", p.log2()},
      {"log10", p.log10()},
      {"silu", x.silu()},
      {"gelu", x.gelu()},
      {"softplus", x.softplus()},
      {"logsigmoid", x.logsigmoid()},
      {"mish", x.mish()},
      {"leaky_relu", x.leaky_relu()},
      {"elu", x.elu()},
      {"ceil at edges", e.ceil()},
      {"trunc at edges", e.trunc()},
      {"round at edges", e.round()},
      {"expm1 at edges", e.expm1()},
      {"log1p at edges", e.log1p()},
      {"isnan at edges", e.isnan()},
      {"isinf at edges", e.isinf()},
      {"isfinite at edges", e.isfinite()},
      {"nan_to_num at edges", e.nan_to_num()},
      {"logical_not at edges", e.logical_not()},
      {"softplus at edges", e.softplus()},
      {"logsigmoid at edges", e.logsigmoid()},
      {"elu at edges", e.elu()},
      {"gelu_tanh", x.gelu_tanh()},
      {"add", x.add(y)},
      {"sub", x.sub(y)},
      {"mul", x.mul(y)},
      {"eq", x.eq(y)},
      {"ne", x.ne(y)},
      {"lt", x.lt(y)},
      {"le", x.le(y)},
      {"gt", x.gt(y)},
      {"ge", x.ge(y)},
      {"maximum", x.maximum(y)},
      {"minimum", x.minimum(y)},
      {"logaddexp", x.logaddexp(y)},
      {"logical_and", x.logical_and(y)},
      {"logical_or", x.logical_or(y)},
      {"logical_xor", x.logical_xor(y)},
      {"div", x.div(p)},
      {"fmod", x.fmod(p)},
      {"remainder", x.remainder(p)},
      {"p.pow(x)", p.pow(x)},
      {"x.clamp(-1.1, 0.6)", x.clamp(-1.1, 0.6)},
      {"x.clamp_min(0.1)", x.clamp_min(0.1)},
      {"x.clamp_max(0.1)", x.clamp_max(0.1)},
      {"x.lerp(y, 0.25)", x.lerp(y, 0.25)},
      {"x.masked_fill(y > 0, 7)", x.masked_fill(y > 0, 7)},
      {"x.where(y > 0, y)", x.where(y > 0, y)},
      {"x.max()", x.max()},
      {"x.min()", x.min()},
      {"x.argmin(1)", x.argmin(1)},
      {"x.any(2)", x.any(2)},
      {"x.all(2)", x.all(2)},
      {"x.prod(2)", x.prod(2)},
      {"x.var(1)", x.var(1)},
      {"x.std(2)", x.std(2)},
      {"x.logsumexp(1)", x.logsumexp(1)},
      {"x.softmax(-1)", x.softmax(-1)},
      {"x.log_softmax(0)", x.log_softmax(0)},
      {"x.cumsum(1)", x.cumsum(1)},
      {"x.cumprod(2)", x.cumprod(2)},
      {"(40 * x).logcumsumexp(2)", (40 * x).logcumsumexp(2)},
      {"i.cumsum(2)", i.cumsum(2)},
      {"x.roll(-5, 2)", x.roll(-5, 2)},
      {"x.movedim(0, -1)", x.movedim(0, -1)},
      {"x.tril()", x.tril()},
      {"x.triu(1)", x.triu(1)},
      {"x.tril(-1)", x.tril(-1)},
      {"x.diag_embed()", x.diag_embed()},
      {"x.repeat_interleave(2, 1)", x.repeat_interleave(2, 1)},
      {"x.gather(2, i)", x.gather(2, i)},
      {"x.take_along_dim(i, 2)", x.take_along_dim(i, 2)},
      {"x.index_select(2, i[0][0])", x.index_select(2, i[0][0])},
      {"x[0].t()[i - 4]", x[0].t()[i - 4]},
      {"x.scatter_add(2, i, y)", x.scatter_add(2, i, y)},
      {"x.index_add(2, i[0][0], y)", x.index_add(2, i[0][0], y)},
      {"x[0].mm(y[0].t())", x[0].mm(y[0].t())},
      {"x[0][0].dot(y[0][0])", x[0][0].dot(y[0][0])},
      {"x[0][0].outer(y[0][1])", x[0][0].outer(y[0][1])},
      {"x.view_as(y.flatten())", x.view_as(y.flatten())},
      {"x[0].expand_as(y)", x[0].expand_as(y)},
      {"(i - 2) % 3", (i - 2) % 3},
      {"(i * 37) ^ (i - 9)", (i * 37) ^ (i - 9)},
      {"(i - 2) & 6", (i - 2) & 6},
      {"(i - 2) << i", (i - 2) << i},
      {"(i - 9) >> i", (i - 9) >> i},
      {"~i", ~i},
      {"~(x > 0) ^ (y > 0)", ~(x > 0) ^ (y > 0)},
      {"x.norm()", x.norm()},
      {"bitwise or", (i - 2) | 5},
      {"addcmul", x.addcmul(y, p, 2)},
      {"addcdiv", x.addcdiv(y, p, 2)},
      {"biased variance", x.var({0, 2}, false, true)},
      {"deviation of equals", (0 * x).std(1)},
      {"normalize", normalize(x * (y > 0), 1)},
      {"max values", x.max(2).values},
      {"max indices", x.max(2).indices},
      {"min values", x.min(2).values},
      {"min indices", x.min(2).indices},
      {"cummax values", x.cummax(2).values},
      {"cummax indices", x.cummax(2).indices},
      {"cummin values", x.cummin(2).values},
      {"cummin indices", x.cummin(2).indices},
      {"cummax at edges", e.cummax(0).indices},
      {"logcumsumexp from nothing", x.masked_fill(y < 0, -INFINITY).detach().logcumsumexp(2)},
      {"sort", x.sort(1).values},
      {"long sort", x.flatten().sort(0, true).values},
      {"argsort at edges", e.argsort()},
      {"argsort down at edges", e.argsort(0, true)},
      {"argsort of i64", ((i.to(DType::i64) - 2) << (12 * i.flip(2))).flatten().argsort()},
      {"topk", p.topk(2).values},
      {"long topk", p.flatten().topk(19, 0, false).values},
      {"topk indices", p.topk(2, 1).indices},
      {"bucketize", bucketize(x, tensor({-1, 0, 1}))},
      {"bucketize right", bucketize(x, tensor({-1, 0, 1}), true)},
      {"linear_scan", linear_scan(x, y, 2)},
      {"linear_scan in reverse", linear_scan(x, y, 2, true)},
      {"chunk", x.chunk(2, 1)[1]},
      {"split", x.split(3, 2)[1]},
      {"split by sizes", x.split({1, 3}, 2)[1]},
      {"unbind", x.unbind(1)[2]},
      {"slice", x.slice(2, -3, 9)},
      {"strided slice", x.slice(2, 1, 4, 2)},
      {"ragged slice", x.slice(1, 0, 3, 2)},
      {"flip", x.flip({0, 2})},
      {"repeat", x[0].repeat({2, 1, 3})},
      {"diagonal", x.diagonal(2, 1)},
      {"stack", stack({x, y}, -2)},
      {"index_copy", x.index_copy(1, 2 - arange(2), y.narrow(1, 0, 2))},
      {"scatter", x.scatter(2, p.topk(2).indices, y.narrow(2, 0, 2))},
      {"scatter of a number", x.scatter(2, i, 5)},
      {"long scatter", x.flatten().scatter(0, p.flatten().argsort(), y.flatten())},
      {"long scatter_add", x.flatten().scatter_add(0, 5 * i.flatten(), y.flatten())},
      {"bincount", i.flatten().bincount(6)},
      {"one_hot", one_hot(i, 4)},
      {"addmm", x[0].addmm(y[0].narrow(1, 0, 3), p[0], 2, 3)},
      {"baddbmm", x.baddbmm(y.narrow(2, 0, 3), p)},
      {"einsum bik,bjk->bij of x, y", einsum("bik,bjk->bij", {x, y})},
      {"einsum ...k,jk->j... of x, y[0]", einsum("...k,jk->j...", {x, y[0]})},
      {"einsum bik,bik->b of x, y", einsum("bik,bik->b", {x, y})},
      {"einsum i,j of x[0][0], y[0][1]", einsum("i,j", {x[0][0], y[0][1]})},
      {"einsum bii->b of x.narrow(2, 0, 3)", einsum("bii->b", {x.narrow(2, 0, 3)})},
      {"einsum bik,bjk,bjl->il of x, y, p", einsum("bik,bjk,bjl->il", {x, y, p})},
      {"einsum bik,bi->kbi of x, y.select(2, 0)", einsum("bik,bi->kbi", {x, y.select(2, 0)})},
      {"einsum bik,bjk->bij of x, y.narrow(0, 0, 1).sin()", einsum("bik,bjk->bij", {x, y.narrow(0, 0, 1).sin()})},
      {"arange", arange(7, -2, -3)},
      {"arange of floats", arange(0, 1, 0.25)},
      {"linspace", linspace(-1, 2, 5)},
      {"eye", eye(3) + ones({3, 1}) + zeros({3})},
      {"full_like", full_like(x, 2.5) + ones_like(i)},
      {"mse_loss", mse_loss(x, y)},
      {"binary cross-entropy", binary_cross_entropy_with_logits(50 * x, y.sigmoid())},
  };
}

Values numbers_in(const Json& text) {
  Values values;
  for (const std::string& word : split(text.get<std::string>(), ' ')) values.push_back(std::stod(word));
  return values;
}

MATCHER(IsAsPyTorchHasIt, "") {
  const auto [ours, theirs] = arg;
  // Tiny results must be right in their own digits, unless they are rounding of a zero or below f32's range.
  const double least = std::abs(theirs) < 1e-14 ? 1e-5 : std::abs(theirs) < 1e-7 ? 1e-15 : 2e-5;
  return ours == theirs || (std::isnan(ours) && std::isnan(theirs)) ||
         std::abs(ours - theirs) <= 2e-5 * std::abs(theirs) + least;
}

TEST(Functions, HavePyTorchsValuesAndGradients) {
  const Json stored = parse_json(read_file(source_directory() / "tests/engine/graph/functions.json"));
  NamedValues inputs, expected;
  for (const auto& [name, text] : stored.at("inputs").items()) inputs[name] = numbers_in(text);
  const Program program = record_main([&] {
    const Dims shape{2, 3, 4};
    const std::map<std::string, Tensor> floats{
        {"x", input("x", shape)}, {"y", input("y", shape)}, {"p", input("p", shape)}};
    const auto cases =
        stored_cases(floats.at("x"), floats.at("y"), floats.at("p"), input("i", shape, DType::i32), input("e", {14}));
    EXPECT_EQ(cases.size() + 1, stored.size());
    for (const auto& [name, result] : cases) {
      const Json& theirs = stored.at(name);
      EXPECT_EQ((std::ostringstream() << result.shape()).str(), theirs.at("shape").get<std::string>()) << name;
      output(name, result);
      expected[name] = numbers_in(theirs.at("values"));
      const Tensor loss = (result.flatten() * (arange(result.numel()) % 5 + 1)).sum();
      for (const auto& [letter, operand] : floats) {
        if (!theirs.contains(letter)) continue;
        output(fmt::format("{} by {}", name, letter), grad(loss, operand));
        expected[fmt::format("{} by {}", name, letter)] = numbers_in(theirs.at(letter));
      }
    }
  });
  const auto device = open_device("cpu", 2);
  Session session(compile(deserialize_program(serialize(program)), device->target()), *device);
  const NamedValues defined = Interpreter(program).run("main", inputs),
                    compiled = run_function(session, "main", inputs);
  for (const auto& [name, values] : expected) {
    EXPECT_THAT(defined.at(name), testing::Pointwise(IsAsPyTorchHasIt(), values)) << name;
    EXPECT_THAT(compiled.at(name), testing::Pointwise(IsAsPyTorchHasIt(), values)) << "compiled " << name;
  }
}

TEST(Functions, DrawsHaveTheirDistributions) {
  const Program program = record_main([] {
    output("integers", (randint(Scope() / "a", -1, 3, {4000}) + 1).bincount(4) / 4000);
    output("weighted", multinomial(Scope() / "b", tensor({1, 0, 3}).expand({4000, 3}), 1).flatten().bincount(3) / 4000);
  });
  NamedValues shares = Interpreter(program).run("main");
  EXPECT_THAT(shares["integers"], testing::Each(testing::DoubleNear(0.25, 0.03)));
  EXPECT_THAT(shares["weighted"],
              testing::ElementsAre(testing::DoubleNear(0.25, 0.03), 0, testing::DoubleNear(0.75, 0.03)));
}

TEST(Functions, MisuseIsNamed) {
  const auto error = [](const std::function<void(Tensor)>& use) {
    return error_of([&] { record_main([&] { use(input("x", {2, 6})); }); });
  };
  EXPECT_THAT(error([](Tensor x) { x[x > 0]; }), HasSubstr("use where(mask"));
  EXPECT_THAT(error([](Tensor x) { x.topk(7); }), HasSubstr("has no 7 elements"));
  EXPECT_THAT(error([](Tensor x) { x ^ 1; }), HasSubstr("needs integers"));
  EXPECT_THAT(error([](Tensor x) { x.split({2, 2}, 1); }), HasSubstr("do not add up"));
  EXPECT_THAT(error([](Tensor x) { [[maybe_unused]] const auto [a, b] = x.chunk(3, 1); }), HasSubstr("as many pieces"));
  EXPECT_THAT(error([](Tensor x) { einsum("ij,ji->i", {x, x}); }), HasSubstr("'i' is 2 in one operand, and 6"));
  EXPECT_THAT(error([](Tensor x) { einsum("ijk->i", {x}); }), HasSubstr("does not name the axes"));
  EXPECT_THAT(error([](Tensor x) { einsum("ij->ik", {x}); }), HasSubstr("must name axes of the operands"));
}

}  // namespace
}  // namespace scoria

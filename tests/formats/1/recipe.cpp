// Version 1 of the recipe API, with each of its functions. It must compile and give the same losses in every release.
#include <scoria/recipe.h>
#include <scoria/segments.h>
#include <scoria/sequences.h>
#include <scoria/vision.h>
using namespace scoria;

static_assert(kRecipeApiVersion >= 1);

const Hyper<int> width{"width", sized(4, 4), {4, 8}};
const Hyper<double> lr{"lr", 0.1, {0.01, 1}};
const Hyper<float> decay{"decay", 0.5F};
const Hyper<bool> gated{"gated", true};
const Hyper<const char*> label{"label", "rate"};

Tensor ramp(Scope name, const Shape& shape) {
  return arange(shape.numel()).reshape(shape) / 8 + 0.1 * rand(name, shape);
}

Tensor maths(Tensor x) {
  Tensor y = sin(x) * cos(x) + tanh(x) - sigmoid(x) + erf(x) + silu(x) + gelu(x) + square(relu(x));
  y += log(1 + exp(-abs(x))) + sqrt(2 + x * x) * rsqrt(3 + pow(x, 2)) + pow(1.5, clamp(x, -1, 1));
  y -= lerp(maximum(x, 0), minimum(x, 0), 0.25);
  const Tensor i = arange(width);
  y *= where(((i < 1) | (i >= 3)) & !(i == 2) & (i != 5) & (i <= 3) & (i > -1), 1, 0.5);
  y /= 4 + floor_divide(i, 2) + remainder(i, 3) + floor(i / 2) + sign(i - 1.5);
  return y;
}

Tensor views(Tensor x) {
  const auto [low, high] = x.halves(-1);
  const Tensor turned = cat({high, low}, -1).unflatten(-1, {2, -1}).permute({0, 1, 3, 2}).t().flatten(2);
  const Tensor first =
      x.narrow(2, 0, 1) + x.select(2, 1).unsqueeze(2) + x.transpose(0, 2)[2].t().view({x.size(0), -1, 1});
  const Tensor picked = gather(x, 2, zeros_like(first).argmax(2, true).expand(x.shape()));
  return turned + first + picked + x.amax(2, true) - x.amin(2, true) + mean(x, 2, true) + sum(x, 2, true) / x.dim();
}

Tensor reductions(Tensor x) {
  return softmax(x, -1) + log_softmax(x, -1) + logsumexp(x, -1, true) + norm(x, -1, true) + layer_norm(x) + rms_norm(x);
}

Tensor mixing(Scope s, Tensor x) {
  const Tensor heads = x.unsqueeze(2), torch_order = heads.transpose(1, 2);
  const Tensor windowed = attention(heads, heads, heads, {.causal = true, .window = 4, .scale = 0.5});
  const Tensor plain = scaled_dot_product_attention(torch_order, torch_order, torch_order, {.causal = true});
  const Tensor biased =
      biased_attention(s / "biased", heads, heads, heads, {.bias = full({1, 1, 1, 1}, 0.5), .causal = true});
  const Tensor filtered = conv1d(pad(x, 1, 2, 0), param(s / "taps", {width, width, 3}, uniform(-0.3, 0.3)));
  return (windowed + biased).squeeze(2) + plain.squeeze(1) + filtered;
}

// These two give a gain for each channel, from parameters alone.
Tensor from_an_image(Scope s) {
  Tensor image = upsample_nearest2d(param(s / "pixels", {2, 2, 2, width}, normal(0, 1)), 2);
  image = batch_norm(s / "batch", conv2d(s / "layer", image, width, 3, {.padding = 1, .bias = true}));
  image = conv2d(group_norm(s / "group", image, 2), param(s / "depthwise", {width, 1, 1, 1}, ones), {.groups = width});
  return stochastic_depth(s / "depth", max_pool2d(image, 2) + avg_pool2d(image, 2), 0.25).mean({0, 1, 2});
}

Tensor from_a_graph(Scope s) {
  const Tensor rows = param(s / "rows", {6, width}, computed(ramp)), ids = remainder(arange(6), 2);
  const Tensor pooled = segment_sum(rows, ids, 2) / segment_sizes(ids, 2).unsqueeze(1) + segment_mean(rows, ids, 2) +
                        segment_max(rows, ids, 2) - segment_min(rows, ids, 2) + segment_std(rows, ids, 2);
  const Tensor shuffled = take_rows(rows, argsort(ids)) + embedding(sorted_places(ids), rows);
  return index_add(pooled, first_occurrence(ids), shuffled).mean(0) / 20;
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  require(tokens.dtype() == DType::i32 && tokens.size(1) <= context_length(), "the tokens do not fit");
  Tensor x = embedding(s / "table", tokens, vocab, width);
  for (const Scope block : s.blocks("block", 1)) {
    x = x + 0.1 * (maths(x) + views(x) + reductions(x)) / (1 + block.index());
    x = x + dropout(block / "dropout", mixing(block, rms_norm(block / "norm", x)), 0.1);
  }
  if (gated) x = x * (1 + from_an_image(s / "image") / 4 + from_a_graph(s / "graph"));
  if (training()) x = x + 0.01 * randn(s / "noise", x.shape()) + cache(s / "scratch", {width});
  const Tensor square_weight = param(s / "square", {width, width}, computed(ramp));
  x = x + matmul(linear(x, square_weight), square_weight.detach()).to(compute_type()) / 50;
  return transient(linear(s / "head", layer_norm(s / "last", x), vocab, {.init = normal(0, 0.5), .bias = true}));
}

Tensor loss(Tensor logits, Tensor targets) { return cross_entropy(logits, targets, Reduction::sum) / targets.numel(); }

void update(Params params, Clock clock) {
  const Tensor rate = lr * (1 - clock.progress / 2), steps = state(Scope() / "steps", {}, constant(1));
  assign(steps, steps + 1);
  report(label, rate);
  for (const Param p : params.matching("table|head*")) {
    const Tensor momentum = p.state("momentum");
    p.assign(p.value() - rate * assign(momentum, decay * momentum + p.grad()));
  }
  for (const Param p : params.rest()) {
    const Tensor average = p.state("average", copy_of_param);
    repeat(2, [&](int) { p.assign(p.value() - rate * p.grad() / (steps + clock.step)); });
    assign(average, lerp(average, p.value(), 0.5));
  }
}

Tensor eval_weight(Param p) { return p.value(); }

SCORIA_RECIPE(forward, update, .loss = loss, .eval_weight = eval_weight);

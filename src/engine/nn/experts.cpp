#include <scoria/experts.h>
#include <scoria/functions.h>

#include <cmath>

#include "engine/graph/build.h"
#include "engine/nn/layers.h"

namespace scoria {
namespace {

Tensor within_best_groups(Tensor ranking, const RouterOptions& options) {
  const int64_t experts = ranking.size(-1);
  const Tensor runs = ranking.unflatten(-1, {options.groups, experts / options.groups});
  const Tensor best = topk(topk(runs, 2).values.sum(-1), options.open_groups).indices;
  const Tensor is_open = any(arange(options.groups).unsqueeze(-1) == best.unsqueeze(-2), -1, /*keepdim=*/true);
  return where(is_open, runs, -INFINITY).view_as(ranking);
}

void check_sizes(int64_t experts, int64_t active, const RouterOptions& options) {
  if (active < 1 || active > experts) reject("route: a token cannot use {} of {} experts", active, experts);
  if (options.groups == 1 && options.open_groups == 1) return;
  if (options.groups < 1 || experts % options.groups != 0 || experts / options.groups < 2)
    reject("route: {} experts do not form {} equal groups of at least two", experts, options.groups);
  if (options.open_groups > options.groups || options.open_groups * (experts / options.groups) < active)
    reject("route: {} of {} groups cannot give a token {} experts", options.open_groups, options.groups, active);
}

// All axes but the first and the last.
Axes inner_axes(Tensor x) {
  Axes axes;
  for (int axis = 1; axis + 1 < x.dim(); ++axis) axes.push_back(axis);
  return axes;
}

// The sum over experts of f p, where f is the expert's load beside an even one and p its mean share of the scores
// (Fedus et al., 2021). It is 1 when both are even, and its gradient lowers the scores of busy experts.
Tensor balance_loss(Tensor scores, Tensor counts, bool of_each_row) {
  Tensor shares = scores / scores.sum(-1, /*keepdim=*/true);
  if (shares.dim() > 2) shares = shares.mean(inner_axes(shares));
  if (!of_each_row) std::tie(shares, counts) = std::pair(shares.mean(0), counts.sum(0));
  return (shares * counts / counts.mean(-1, /*keepdim=*/true)).sum(-1).mean();
}

Tensor balance_bias(Scope name, int64_t experts) { return state(name / "e_score_correction_bias", {experts}); }

// The counts are summed as gradients are: over a step's micro-batches, and over all ranks.
void count_load(Scope name, int router, Tensor counts, double rate) {
  Recorder& recorder = Recorder::current();
  const StateInfo info{{fmt::format("{}.expert_load", name.name()), DType::f32, dims_of(counts)},
                       StateKind::temporary,
                       router,
                       /*is_gradient_sum=*/true};
  const int sum = recorder.declare(info, zeros);
  assign(recorder.read(sum), recorder.read(sum) + counts);
  recorder.at_end_of_step(info.name, [&recorder, name, sum, rate, origin = recorder.origin()] {
    recorder.origin() = {origin.file, origin.line};
    const At at(Site(nullptr, 0));
    const Tensor load = recorder.read(sum), even = load.mean();
    report((name / "most_load").name(), load.amax() / even);
    report((name / "least_load").name(), load.amin() / even);
    assign(load, full({}, 0.0));
    if (rate == 0) return;
    // Whole numbers, so that no rounding can decide a sign (Wang et al., 2024).
    const Tensor whole = load.to(DType::i64), step = rate * sign((whole.sum() - whole * load.numel()).to(DType::f32));
    const Tensor bias = balance_bias(name, load.numel());
    assign(bias, bias + (step - step.mean()));
  });
}

}  // namespace

Tensor Routing::spread(Tensor x, Site site) const {
  const At at(site);
  Shape shape = experts.shape();
  shape.push_back(x.size(-1));
  return x.unsqueeze(-2).expand(shape);
}

Routing route(Scope name, Tensor x, int64_t experts, int64_t active, const RouterOptions& options, Site site) {
  const At at(site);
  require(x.dim() >= 2, "route: x must be [batch, ..., channels]");
  require(options.has_balance_bias || options.balance_rate == 0, "route: a balance_rate needs the bias that it moves");
  check_sizes(experts, active, options);
  const Tensor weight = linear_weight(name / "weight", {experts, x.size(-1)}, options.layer);
  Tensor logits = contract(x, weight.t(), 0, 1, /*stays_f32=*/true);
  if (options.layer.bias) logits += param(name / "bias", {experts}, zeros, options.layer.dtype);
  const Tensor scores = options.sigmoid ? sigmoid(logits) : softmax(logits, -1);
  Tensor ranking = options.has_balance_bias ? scores + balance_bias(name, experts) : scores;
  if (options.open_groups < options.groups) ranking = within_best_groups(ranking, options);
  const Tensor chosen = first_sorted(ranking, active, /*descends=*/true);
  Tensor weights = gather(scores, -1, chosen);
  if (options.normalizes) weights /= weights.sum(-1, /*keepdim=*/true) + 1e-20;
  if (training()) {
    require(Recorder::current().loop_indices().empty(), "route: a loop cannot count its experts' load; use a C++ loop");
    const Tensor uses = where(chosen.unsqueeze(-1) == arange(experts), 1.0, 0.0), counts = uses.sum(inner_axes(uses));
    count_load(name, Recorder::current().index_of_parameter((name / "weight").name()), counts.sum(0),
               options.balance_rate);
    if (options.balance_loss != 0)
      add_loss("balance_loss", options.balance_loss * balance_loss(scores, counts, options.balances_each_row));
  }
  return {chosen, options.scale * weights, experts};
}

Tensor expert_linear(Tensor x, Tensor weights, Tensor ids, Site site) {
  const At at(site);
  require(weights.dim() == 3, "expert_linear: the weights must be [experts, outputs, inputs]");
  require(ids.dim() > 0 && ids.numel() <= INT32_MAX,
          "expert_linear: the ids need an axis, and fewer than 2^31 elements");
  if (const Dims needed = rows_selected(dims_of(ids), {1, weights.size(2)}); dims_of(x) != needed) {
    reject("expert_linear: x is {}, but the ids and the weights need {}; see Routing::spread", to_string(dims_of(x)),
           to_string(needed));
  }
  ids = as_ids(ids, "expert_linear");
  const Tensor y = multiply_by_experts(x, weights.t(), ids);
  const Node choice = node_of(ids);
  if (choice.is<ops::Argsort>() && input_of(choice, 0).size(-1) <= weights.size(0)) return y;
  return where(((ids >= 0) & (ids < weights.size(0))).unsqueeze(-1), y, 0);
}

Tensor expert_linear(Scope name, Tensor x, const Routing& routing, int64_t outputs, const LayerOptions& options,
                     Site site) {
  const At at(site);
  const Tensor y =
      expert_linear(x, linear_weight(name, {routing.count, outputs, x.size(-1)}, options), routing.experts);
  return options.bias ? y + embedding(routing.experts, param(name / "bias", {routing.count, outputs}, zeros)) : y;
}

}  // namespace scoria

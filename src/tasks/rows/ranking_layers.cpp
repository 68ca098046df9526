// The layers and losses of <scoria/ranking.h>.
#include <scoria/ranking.h>

#include <cmath>

#include "engine/graph/build.h"

namespace scoria::rec {
namespace {

Tensor after_first_layer(Scope name, Tensor x) {
  return glorot_linear(name / 2, sigmoid(glorot_linear(name / 1, sigmoid(x), 40)), 1);
}

Scores scores_of(Tensor logits, const Batch& batch, bool is_padded) {
  const int64_t count = batch.labels.size(1);
  if (logits.dim() != 2 || logits.size(1) != count)
    reject("the rows have {} labels, and this model predicts {}; tabular, mmoe and ple take any number", count,
           logits.size(-1));
  const auto of_binary = [&](Tensor x, Tensor labels) -> Scores {
    // A sure mistake's small probability has all its digits this way, and few as 1 - sigmoid(x).
    const Tensor for_label = where(labels > 0.5, x, -x);
    return {sigmoid(x), (is_padded ? log_loss(sigmoid(for_label), full({}, 1.0)) : softplus(-for_label)).sum(1)};
  };
  if (batch.columns.scales.empty()) return of_binary(logits, batch.labels);
  std::vector<Tensor> predictions;
  Tensor losses = full({}, 0.0);
  for (int task = 0; const auto& [mean, deviation] : batch.columns.scales) {
    const Tensor x = logits.narrow(1, task, 1), label = batch.labels.narrow(1, task++, 1);
    const Scores own = deviation == 0 ? of_binary(x, label)
                                      : Scores{mean + deviation * x, square(x - (label - mean) / deviation).sum(1)};
    predictions.push_back(own.probabilities);
    losses += own.losses;
  }
  return {cat(predictions, 1), losses};
}

}  // namespace

Tensor small_perceptron(Scope name, Tensor x, Site site) {
  const At at(site);
  return after_first_layer(name, glorot_linear(name / 0, x, 80));
}

// With the first layer's weights as [A B C D], its sum is (A + C) item + (B - C) query + D (item * query). That is
// three products in place of four, and a query for the whole row needs its own only once.
Tensor activation_unit(Scope name, Tensor items, Tensor query, Site site) {
  const At at(site);
  const int64_t width = items.size(2);
  const Tensor weight = param(name / 0, {80, 4 * width}, xavier_uniform(4 * width, 80));
  const auto part = [&](int64_t number) { return weight.narrow(1, number * width, width); };
  const Tensor of_query = linear(query, part(1) - part(2)) + param(name / 0 / "bias", {80}, zeros);
  return after_first_layer(name, linear(items, part(0) + part(2)) + linear(items * query, part(3)) + of_query);
}

// The gates lie as in PyTorch and PaddlePaddle: reset, update, candidate.
Tensor gru(Scope name, Tensor x, int64_t size, Tensor is_item, Site site) {
  const At at(site);
  const Init init = uniform(-inverse_root(size), inverse_root(size));
  const Tensor input_weight = param(name / "input", {3 * size, x.size(2)}, init),
               weight = param(name / "state", {3 * size, size}, init);
  // Time comes first before the product, where the values to move are a third as many.
  const Tensor given = linear(x.transpose(0, 1).flatten(0, 1), input_weight).unflatten(0, {x.size(1), x.size(0)});
  const Tensor input_bias = param(name / "input_bias", {3 * size}, init),
               bias = param(name / "state_bias", {3 * size}, init);
  // A turn ends with the next one's product, which the backward pass then finds in the carry and does not repeat.
  const auto turn = [&](const std::vector<Tensor>& carry, const std::vector<Tensor>& now) {
    const Tensor h = carry[0], own = carry[1] + bias, read = now[0] + input_bias;
    const auto gate = [&](Tensor all, int64_t number) { return all.narrow(1, number * size, size); };
    const Tensor candidate = tanh(gate(read, 2) + sigmoid(gate(read, 0) + gate(own, 0)) * gate(own, 2));
    const Tensor next = lerp(candidate, h, sigmoid(gate(read, 1) + gate(own, 1)));
    const Tensor kept = now.size() > 1 ? where(now[1], next, h) : next;
    return Scanned{{kept, linear(kept, weight)}, {kept}};
  };
  return scan(turn, {full({x.size(0), size}, 0.0), full({x.size(0), 3 * size}, 0.0)},
              is_item.defined() ? std::vector{given, is_item.transpose(0, 1)} : std::vector{given}, 0)
      .outputs[0]
      .transpose(0, 1);
}

Tensor glorot_linear(Scope name, Tensor x, int64_t outputs, double bias, Site site) {
  const At at(site);
  const Tensor product = linear(name, x, outputs, {.init = xavier_uniform(x.size(-1), outputs)});
  return product + param(name / "bias", {outputs}, constant(bias));
}

Tensor constant_linear(Scope name, int number, Tensor x, int64_t outputs, Site site) {
  const At at(site);
  double first = 0.1;
  for (int i = 0; i < number; ++i) first /= 10;
  const Tensor product = linear(name, x, outputs, {.init = constant(first)});
  return product + param(name / "bias", {outputs}, constant(0.1));
}

Tensor gated_sum(Tensor experts, Tensor logits, Site site) {
  const At at(site);
  return (experts * softmax(logits, 1).unsqueeze(2)).sum(1);
}

Tensor lead_of(Tensor logits, Site site) {
  const At at(site);
  return logits.narrow(-1, 1, 1) - logits.narrow(-1, 0, 1);
}

Tensor cosine(Tensor a, Tensor b, Site site) {
  const At at(site);
  return (a * b).sum(-1) * rsqrt(maximum(square(a).sum(-1) * square(b).sum(-1), 1e-16));
}

Scores with_logits(Tensor logits, const Batch& batch, Site site) {
  const At at(site);
  return scores_of(logits, batch, /*is_padded=*/false);
}

Scores with_padded_logits(Tensor logits, const Batch& batch, Site site) {
  const At at(site);
  return scores_of(logits, batch, /*is_padded=*/!batch.columns.is_table());
}

}  // namespace scoria::rec

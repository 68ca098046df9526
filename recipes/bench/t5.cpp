// T5, from sequence to sequence. Names are those of transformers' T5ForConditionalGeneration.
#include "encoders.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(64, 512)};
const Hyper<int> layers{"layers", sized(2, 6)};  // Of the encoder, and of the decoder.
const Hyper<int> heads{"heads", sized(2, 8)};
const Hyper<int> vocab{"vocab", sized(256, 32128)};
const Hyper<int> length{"length", sized(32, 1024)};
const Hyper<double> drop{"dropout", 0.1};
const Hyper<double> lr{"lr", sized(3e-3, 1e-3)};

constexpr int kBuckets = 32;
constexpr double kFarthest = 128;

Init for_inputs(double count) { return normal(0, 1 / std::sqrt(count)); }

Tensor normalize(Scope s, Tensor x) { return rms_norm(s, x, 1e-6); }

// Half of the buckets hold one distance each, and the rest widen geometrically.
Tensor bucket_of(Tensor distance, int buckets) {
  const int exact = buckets / 2;
  const Tensor share = log(maximum(distance, exact) / exact) / std::log(kFarthest / exact);
  constexpr double kRoundingSlack = 1e-4;  // Some distances lie exactly on a border.
  const Tensor wide = exact + floor(share * (buckets - exact) + kRoundingSlack).to(DType::i32);
  return where(distance < exact, distance, minimum(wide, buckets - 1));
}

// [heads, queries, keys], which all layers of a stack share.
Tensor position_bias(Scope stack, bool causal) {
  const int64_t n = length;
  const Tensor ahead = arange(2 * n) - (n - 1);
  const Tensor bucket = causal ? bucket_of(maximum(-ahead, 0), kBuckets)
                               : bucket_of(abs(ahead), kBuckets / 2) + where(ahead > 0, kBuckets / 2, 0);
  const Tensor by_offset = embedding(stack / "block.0.layer.0.SelfAttention.relative_attention_bias.weight", bucket,
                                     kBuckets, heads, {.init = for_inputs(dim)});
  // Reading repeated rows with a period that is one shorter shifts each by one, with no lookup for each pair.
  const Tensor repeated = by_offset.t().unsqueeze(1).expand({heads, n, 2 * n}).flatten(1);
  return repeated.narrow(1, n - 1, n * (2 * n - 1)).unflatten(1, {n, -1}).narrow(2, 0, n);
}

Tensor attend(Scope s, Tensor x, Tensor source, Tensor bias = {}, bool causal = false) {
  // The queries' initial weights stand in for the usual scale.
  const int head_dim = dim / heads;
  const Tensor q = split_heads(project(s / "q", x, dim, for_inputs(dim * head_dim)), heads);
  const Tensor k = split_heads(project(s / "k", source, dim, for_inputs(dim)), heads);
  const Tensor v = split_heads(project(s / "v", source, dim, for_inputs(dim)), heads);
  const Tensor mixed = biased_attention(s, q, k, v, {.bias = bias, .dropout = drop, .causal = causal, .scale = 1});
  return project(s / "o", mixed.flatten(2), dim, for_inputs(dim));
}

Tensor feed_forward(Scope s, Tensor x) {
  x = dropout(s, relu(project(s / "wi", x, 4 * dim, for_inputs(dim))), drop);
  return project(s / "wo", x, dim, for_inputs(4 * dim));
}

// With `encoded`, it is the decoder.
Tensor stack(Scope s, Tensor x, Tensor encoded = {}) {
  const bool decodes = encoded.defined();
  const Tensor bias = position_bias(s, decodes);
  x = dropout(s, x, drop);
  for (const Scope block : s.blocks("block", layers)) {
    int parts = 0;
    const auto add = [&](auto branch) {
      const Scope part = block / "layer" / parts++;
      x += dropout(part, branch(part, normalize(part / "layer_norm", x)), drop);
    };
    add([&](Scope part, Tensor h) { return attend(part / "SelfAttention", h, h, bias, decodes); });
    if (decodes) add([&](Scope part, Tensor h) { return attend(part / "EncDecAttention", h, encoded); });
    add([&](Scope part, Tensor h) { return feed_forward(part / "DenseReluDense", h); });
  }
  return dropout(s, normalize(s / "final_layer_norm", x), drop);
}

void workload(Scope root) {
  const int64_t batch = batch_size(4, 16);
  count_items(batch, "sequences");
  train(
      [&] {
        const Tensor tokens = random_ids("input_ids", {batch, length}, vocab);
        const Tensor labels = random_ids("labels", {batch, length}, vocab);
        const Tensor table = param(root / "shared.weight", {vocab, dim}, normal(0, 1));
        const Tensor encoded = stack(root / "encoder", embedding(tokens, table));
        const Tensor previous = cat({full({batch, 1}, 0), labels.narrow(1, 0, length - 1)}, 1);
        const Tensor decoded = stack(root / "decoder", embedding(previous, table), encoded);
        const Tensor logits = linear(decoded / std::sqrt(dim), table);
        expose("logits", logits);
        return cross_entropy(transient(logits), labels);
      },
      [](Params params) { adam(params, lr); });
}

SCORIA_WORKLOAD(workload);

// Reformer, whose layers attend in turn within chunks of positions and within chunks of similar vectors. Names are
// those of transformers' ReformerForMaskedLM.
#include "encoders.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(32, 256)};
const Hyper<int> layers{"layers", sized(2, 6)};
const Hyper<int> heads{"heads", sized(2, 12)};
const Hyper<int> head_dim{"head_dim", sized(16, 64)};
const Hyper<int> vocab{"vocab", sized(64, 320)};
const Hyper<int> chunks{"chunks", sized(4, 64)};  // They are also the rows of the axial positions.
const Hyper<int> chunk_length{"chunk_length", sized(16, 64)};
const Hyper<int> buckets{"buckets", sized(8, 128)};
const Hyper<double> drop{"dropout", 0.05};
const Hyper<double> lr{"lr", sized(1e-2, 1e-3)};

constexpr double kOwnScore = -1e5;  // A position attends to itself only if it has nothing else.

Tensor normalize(Scope s, Tensor x) { return layer_norm(s / "layer_norm", x, 1e-12); }

Tensor embed(Scope s, Tensor tokens) {
  const auto axial = [&](int axis, const Shape& shape) {
    const Tensor weights = param(s / "position_embeddings.weights" / axis, shape, normal(0, 1));
    return weights.expand({chunks, chunk_length, shape[2]});
  };
  const Tensor rows = axial(0, {chunks, 1, dim / 4}), columns = axial(1, {1, chunk_length, dim - dim / 4});
  const Tensor kept_columns = dropout(s / "columns", full({tokens.size(0), 1, chunk_length, 1}, 1.0), drop);
  const Tensor words = embedding(s / "word_embeddings.weight", tokens, vocab, dim, {.init = kSmallWeights});
  return dropout(s, words, drop) + (cat({rows, columns}, -1) * kept_columns).flatten(1, 2);
}

// From [sequences, positions, ...] to [sequences * chunks, chunk_length, ...].
Tensor chunked(Tensor x) { return x.unflatten(1, {chunks, chunk_length}).flatten(0, 1); }

// The same, with each chunk after a copy of the one before it. The last precedes the first.
Tensor chunked_with_previous(Tensor x) {
  x = x.unflatten(1, {chunks, chunk_length});
  return cat({cat({x.narrow(1, -1, 1), x.narrow(1, 0, chunks - 1)}, 1), x}, 2).flatten(0, 1);
}

Tensor into_heads(Scope s, Tensor x) { return split_heads(project(s, x, heads * head_dim), heads); }

Tensor attend_locally(Scope s, Tensor x) {
  const Tensor q = into_heads(s / "query", x), k = into_heads(s / "key", x), v = into_heads(s / "value", x);
  return biased_attention(s, chunked(q), chunked_with_previous(k), chunked_with_previous(v), {.dropout = drop})
      .reshape({x.size(0), x.size(1), -1});
}

// Each head sorts the positions by the random direction that their query lies nearest to.
Tensor attend_by_hash(Scope s, Tensor x) {
  const Tensor queries = into_heads(s / "query_key", x).transpose(1, 2);
  const Tensor values = into_heads(s / "value", x).transpose(1, 2);
  const Tensor rotations = randn(s / "rotations", {heads, head_dim, buckets / 2});
  expose((s / "rotations").name(), rotations);
  const Tensor rotated = matmul(queries.detach(), rotations);
  const Tensor bucket = cat({rotated, -rotated}, -1).argmax(-1), order = argsort(bucket);

  const auto sorted = [&](Tensor rows) { return take_rows(rows, order).flatten(0, 1).unsqueeze(2); };
  const Tensor q = sorted(queries), v = sorted(values);
  const Tensor is_own = arange(2 * chunk_length) == arange(chunk_length).unsqueeze(1) + chunk_length;
  const Tensor mixed = biased_attention(s, chunked(q), chunked_with_previous(rms_norm(q, 1e-6)),
                                        chunked_with_previous(v), {.bias = where(is_own, kOwnScore, 0.0)});
  return take_rows(mixed.reshape(queries.shape()), sorted_places(bucket)).transpose(1, 2).flatten(2);
}

Tensor attend(Scope s, Tensor x, bool hashes) {
  x = (hashes ? attend_by_hash : attend_locally)(s / "self_attention", normalize(s, x));
  return dropout(s, project(s / "output.dense", x, dim), drop);
}

Tensor feed_forward(Scope s, Tensor x) {
  x = relu(dropout(s / "dense", dense(s / "dense.dense", normalize(s, x), 2 * dim), drop));
  return dropout(s / "output", dense(s / "output.dense", x, dim), drop);
}

Tensor predict(Scope root, Tensor tokens) {
  // The two streams of a reversible network.
  Tensor attended = embed(root / "reformer.embeddings", tokens), fed = attended;
  const Scope encoder = root / "reformer.encoder";
  for (const Scope layer : encoder.blocks("layers", layers)) {
    attended += attend(layer / "attention", fed, layer.index() % 2 == 1);
    fed += feed_forward(layer / "feed_forward", attended);
  }
  return dense(root / "lm_head.decoder", dropout(encoder, normalize(encoder, cat({attended, fed}, -1)), drop), vocab);
}

void workload(Scope root) {
  require(chunks >= 2 && buckets % 2 == 0, "reformer needs at least 2 chunks, and an even number of buckets");
  const int64_t batch = batch_size(2, 32), length = chunks * chunk_length;
  count_items(batch, "sequences");
  train(
      [&] {
        const Tensor logits = predict(root, random_ids("input_ids", {batch, length}, vocab));
        expose("logits", logits);
        return cross_entropy(logits, random_ids("labels", {batch, length}, vocab));
      },
      [](Params params) { adam(params, lr); });
}

SCORIA_WORKLOAD(workload);

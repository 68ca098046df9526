// BERT with its masked-language-model head. Names are those of transformers' BertForMaskedLM.
#include "encoders.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(64, 768)};
const Hyper<int> layers{"layers", sized(2, 12)};
const Hyper<int> heads{"heads", sized(2, 12)};
const Hyper<int> vocab{"vocab", sized(256, 30522)};
const Hyper<int> length{"length", sized(32, 512)};
const Hyper<double> drop{"dropout", 0.1};
const Hyper<double> lr{"lr", sized(3e-3, 1e-4)};

constexpr int kMostPositions = 512, kSegments = 2;

Tensor normalize(Scope s, Tensor x) { return layer_norm(s / "LayerNorm", x, 1e-12); }

Tensor embed(Scope s, Tensor tokens) {
  const auto table = [&](const char* name, int rows) { return param(s / name / "weight", {rows, dim}, kSmallWeights); };
  const Tensor x = embedding(tokens, table("word_embeddings", vocab)) + table("token_type_embeddings", kSegments)[0] +
                   table("position_embeddings", kMostPositions).narrow(0, 0, length);
  return dropout(s, normalize(s, x), drop);
}

Tensor add_and_normalize(Scope s, Tensor x, Tensor branch) {
  return normalize(s, x + dropout(s, dense(s / "dense", branch, dim), drop));
}

Tensor attend(Scope s, Tensor x) {
  const auto into_heads = [&](const char* name) { return split_heads(dense(s / name, x, dim), heads); };
  const Tensor q = into_heads("query"), k = into_heads("key"), v = into_heads("value");
  return biased_attention(s, q, k, v, {.dropout = drop}).flatten(2);
}

Tensor predict(Scope root, Tensor tokens) {
  Tensor x = embed(root / "bert.embeddings", tokens);
  for (const Scope layer : root.blocks("bert.encoder.layer", layers)) {
    x = add_and_normalize(layer / "attention.output", x, attend(layer / "attention.self", x));
    x = add_and_normalize(layer / "output", x, gelu(dense(layer / "intermediate.dense", x, 4 * dim)));
  }
  const Scope head = root / "cls.predictions";
  x = normalize(head / "transform", gelu(dense(head / "transform.dense", x, dim)));
  return project(root / "bert.embeddings.word_embeddings", x, vocab) + param(head / "bias", {vocab}, zeros);
}

void workload(Scope root) {
  const int64_t batch = batch_size(4, 32);
  count_items(batch, "sequences");
  train(
      [&] {
        const Tensor logits = predict(root, random_ids("input_ids", {batch, length}, vocab));
        expose("logits", logits);
        return cross_entropy(transient(logits), random_ids("labels", {batch, length}, vocab));
      },
      [](Params params) { adam(params, lr); });
}

SCORIA_WORKLOAD(workload);

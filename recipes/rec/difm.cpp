// DIFM (Lu et al., 2020): a factorization machine whose fields are weighed, row by row, by two networks.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 20};
const Hyper<const char*> weighing_sizes{"fen_layers_size", "256,256,27"};
const Hyper<const char*> dense_sizes{"dense_layers_size", "256,20"};
const Hyper<int> head_size{"att_factor_dim", 80};
const Hyper<int> heads{"att_head_num", 16};

Columns columns() {
  return {.slots = declare_hyper("sparse_field_num", 26, {}, {}),
          .dense = declare_hyper("dense_feature_dim", 13, {}, {}),
          .ids = declare_hyper("sparse_feature_num", 1000001, {}, {})};
}

Tensor layer(Scope s, Tensor x, int64_t outputs, const Batch& batch) {
  x = linear(s, x, outputs, {.init = truncated_normal(inverse_root(x.size(1))), .bias = true});
  return batch_norm(s / "norm", relu(x), batch.weights);
}

// The last size follows from the rows.
Tensor layers(Scope s, Tensor x, const Sizes& sizes, int64_t last, const Batch& batch) {
  for (int i = 0; i < sizes.size(); ++i) x = layer(s / i, x, i + 1 < sizes.size() ? sizes[i] : last, batch);
  return x;
}

Tensor self_attention(Scope s, Tensor x) {
  const auto project = [&](const char* name) {
    return linear(s / name, x, int64_t{heads} * head_size, {.init = truncated_normal(1)});
  };
  const auto by_head = [&](const char* name) { return project(name).unflatten(2, {heads, -1}); };
  const Tensor q = by_head("q"), k = by_head("k"), v = by_head("v");
  return attention(q, k, v, {.causal = false}).flatten(2) + project("residual");
}

Scores forward(Scope s, const Batch& batch) {
  const Embedding table(s / "embedding", batch.columns.ids, width), weights(s / "first_order", batch.columns.ids, 1);
  const Tensor first_order =
      cat({glorot_linear(s / "wide", batch.dense, 1), pooled(weights(batch.ids), batch).squeeze(2)}, 1);
  const Tensor of_dense = layers(s / "dense", batch.dense, dense_sizes, width, batch);
  const Tensor fields = cat({of_dense.unsqueeze(1), pooled(table(batch.ids), batch)}, 1);
  const int64_t count = fields.size(1);
  const Tensor by_bits = layers(s / "bits", fields.flatten(1), weighing_sizes, count, batch);
  const Tensor by_vectors = layer(s / "vectors", self_attention(s / "attention", fields).flatten(1), count, batch);
  const Tensor shares = softmax(by_bits + by_vectors, 1);
  return with_padded_logits((first_order * shares).sum(1, true) + pairwise_sum(fields * shares.unsqueeze(2)) +
                                layer(s / "deep", of_dense, 1, batch) + param(s / "bias", {1}, zeros),
                            batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .inert_keys = "sparse_inputs_slots dense_input_dim");

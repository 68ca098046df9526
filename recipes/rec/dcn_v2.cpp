// DCN V2 (Wang et al., 2021): layers that cross features explicitly, before a perceptron or beside it.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 40};
const Hyper<const char*> fc_sizes{"fc_sizes", "768,768"};
const Hyper<int> cross_num{"cross_num", 2};
const Hyper<bool> is_stacked{"is_Stacked", false};
const Hyper<bool> use_low_rank_mixture{"use_low_rank_mixture", false};
const Hyper<int> low_rank{"low_rank", 32};
const Hyper<int> experts{"num_experts", 4};
const Hyper<double> dropout_rate{"dropout", 0.5};

Columns columns() {
  Columns columns = slot_columns();
  columns.takes_log_of_dense = true;
  return columns;
}

// Each expert is U tanh(C tanh(V x)). The gates add up to 1, so one product with all of U sums the experts.
Tensor mixture(Scope s, Scope gates, Tensor x) {
  const int64_t size = x.size(1), ranks = int64_t{experts} * low_rank;
  const auto init = [](int64_t side) { return normal(0, inverse_root((side + experts) * low_rank / 2)); };
  const Tensor shares = softmax(linear(gates, x, experts, {.init = xavier_uniform(size, 1), .bias = true}), 1);
  Tensor low = tanh(linear(s / "v", x, ranks, {.init = init(size)})).unflatten(1, {experts, low_rank});
  low = tanh(matmul(low.transpose(0, 1), param(s / "c", {experts, low_rank, low_rank}, init(low_rank)).t()));
  low = low.transpose(0, 1) * shares.unsqueeze(2);
  return linear(s / "u", low.flatten(1), size, {.init = init(size), .bias = true});
}

Scores forward(Scope s, const Batch& batch) {
  const Embedding table(s / "embedding", batch.columns.ids, width, {truncated_normal(0.1 * inverse_root(width)), true});
  const Tensor of_dense = glorot_linear(s / "dense_embedding", batch.dense, batch.dense.size(1) * width);
  const Tensor first = cat({pooled(table(batch.ids), batch).flatten(1), of_dense}, 1);

  Tensor crossed = first;
  for (const Scope layer : s.blocks("cross", cross_num))
    crossed += first * (use_low_rank_mixture ? mixture(layer, s / "gates", crossed)
                                             : glorot_linear(layer, crossed, first.size(1)));

  // PaddleRec drops out both before and after each ReLU.
  const double dropped = 1 - (1 - dropout_rate) * (1 - dropout_rate);
  const Tensor deep = hidden_layers(s / "mlp", is_stacked ? crossed : first, fc_sizes, dropped);
  return with_padded_logits(dense_layer(s / "out", is_stacked ? deep : cat({deep, crossed}, 1), 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .clip_norm = 10, .decayed = "mlp.*[0-9]", .decay = 1e-7, .loss_name = "log_loss",
                 .own_columns = columns);

// FinalMLP (Mao et al., 2023): two perceptrons on differently gated fields, joined by a bilinear form.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 10};
const Hyper<const char*> first_sizes{"mlp1_sizes", "400,400,400"};
const Hyper<const char*> second_sizes{"mlp2_sizes", "100"};
const Hyper<int> gate_size{"gate_size", 800};
const Hyper<int> heads{"num_heads", 5};
const Hyper<double> dropout_rate{"dropout", 0.4};
const Hyper<double> table_penalty{"table_l2", 0.001};

// The gate has no context, so it is the same for every row.
Tensor stream(Scope s, Tensor x, const Sizes& sizes, const Batch& batch) {
  const Tensor hidden = relu(glorot_linear(s / "gate.0", param(s / "context", {1, width}, zeros), gate_size, 0.01));
  x *= 2 * sigmoid(glorot_linear(s / "gate.1", hidden, x.size(1)));
  for (int i = 0; i < sizes.size(); ++i) {
    x = batch_norm(s / i / "norm", glorot_linear(s / i, x, sizes[i]), batch.weights);
    x = dropout(s / i / "dropout", relu(x), dropout_rate);
  }
  return x;
}

Scores forward(Scope s, const Batch& batch) {
  const Init init = normal(0, 1e-4);
  const Tensor fields =
      field_vectors(s / "embedding", batch, width, {init, /*pads=*/true, /*is_dense=*/table_penalty > 0}, init)
          .flatten(1);
  const Tensor a = stream(s / "first", fields, first_sizes, batch),
               b = stream(s / "second", fields, second_sizes, batch);
  const Tensor by_head = a.unflatten(1, {heads, -1}).transpose(0, 1),
               other = b.unflatten(1, {heads, -1}).transpose(0, 1);
  const Tensor forms = param(s / "bilinear", {heads, by_head.size(2), other.size(2)},
                             normal(0, inverse_root(a.size(1) * other.size(2))));
  const Tensor joined = (matmul(by_head, forms) * other).transpose(0, 1).flatten(1).sum(1, true);
  return with_logits(glorot_linear(s / "out", cat({a, b}, 1), 1) + joined, batch);
}

SCORIA_REC_MODEL(.rank = forward, .penalties = {{"embedding", table_penalty}});

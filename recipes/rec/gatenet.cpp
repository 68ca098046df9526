// GateNet (Huang et al., 2020): a perceptron with gates on its fields and on its layers.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};
const Hyper<const char*> fc_sizes{"fc_sizes", "512,256,128,32"};
const Hyper<bool> gates_fields{"use_embedding_gate", true};
const Hyper<bool> gates_layers{"use_hidden_gate", true};

Scores forward(Scope s, const Batch& batch) {
  Tensor fields = pooled(Embedding(s / "embedding", batch.columns.ids, width)(batch.ids), batch);
  if (gates_fields)
    fields *= sigmoid(fields.sum(2, true) * param(s / "field_gates", {fields.size(1), 1}, normal(0, 1)));
  Tensor x = cat({fields.flatten(1), batch.dense}, 1);
  const Sizes sizes(fc_sizes);
  for (int i = 0; i < sizes.size(); ++i) {
    x = relu(dense_layer(s / "mlp" / i, x, sizes[i]));
    if (gates_layers)
      x *= tanh(linear(s / "mlp" / i / "gate", x, sizes[i], {.init = normal(0, inverse_root(sizes[i]))}));
  }
  return with_padded_logits(dense_layer(s / "out", x, 1), batch);
}

SCORIA_REC_MODEL(.rank = forward);

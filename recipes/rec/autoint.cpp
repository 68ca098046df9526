// AutoInt (Song et al., 2019): self-attention among the fields.
#include <scoria/ranking.h>

#include <cmath>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"embedding_dim", 16};
const Hyper<const char*> attention_sizes{"attn_layer_sizes", "64,64,64"};
const Hyper<const char*> fc_sizes{"fc_sizes", ""};
const Hyper<int> heads{"head_num", 2};
const Hyper<bool> use_residual{"use_residual", true};
const Hyper<bool> scaling{"scaling", true};
const Hyper<bool> use_wide{"use_wide", true};

Columns columns() {
  const int fields = declare_hyper("num_field", 39, {}, {});
  return {.dense = fields,
          .fields = {{"ids", declare_hyper("feature_number", 1000001, {}, {}), fields}},
          .line = "click ids dense_feature",
          .dense_scales_ids = true};
}

Tensor interact(Scope s, Tensor x, int64_t size) {
  const auto project = [&](const char* name) {
    return relu(linear(s / name, x, size, {.init = xavier_uniform(x.size(2), size)}));
  };
  const auto by_head = [&](const char* name) { return project(name).unflatten(2, {heads, -1}); };
  const Tensor q = by_head("q"), k = by_head("k"), v = by_head("v");
  const Tensor mixed = attention(q, k, v, {.causal = false, .scale = scaling ? 0.0 : 1.0}).flatten(2);
  return layer_norm(s / "norm", relu(use_residual ? mixed + project("residual") : mixed), 1e-8);
}

// As in PaddleRec, nothing follows the first layer, and the norms keep their first statistics.
Tensor perceptron(Scope s, Tensor x, const Sizes& sizes) {
  for (int i = 0; i < sizes.size(); ++i) {
    x = glorot_linear(s / i, x, sizes[i]);
    if (i == 0) continue;
    x *= param(s / i / "norm.weight", {sizes[i]}, ones) / std::sqrt(1.001);
    x = relu(x + param(s / i / "norm.bias", {sizes[i]}, zeros));
  }
  return glorot_linear(s / "out", x, 1);
}

Scores forward(Scope s, const Batch& batch) {
  const Tensor fields = field_vectors(s / "embedding", batch, width, {normal(0, 0.01)}, normal(0, 0.01));
  const Sizes sizes(attention_sizes), deep_sizes(fc_sizes);
  Tensor x = fields;
  for (int i = 0; i < sizes.size(); ++i) x = interact(s / "attention" / i, x, sizes[i]);
  Tensor logits = glorot_linear(s / "out", x.flatten(1), 1);
  if (use_wide) logits += field_vectors(s / "first_order", batch, 1, {normal(0, 0.001)}, zeros).sum(1);
  if (deep_sizes.size() > 0) logits += perceptron(s / "mlp", fields.flatten(1), deep_sizes);
  return with_padded_logits(logits, batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .inert_keys = "use_sparse");

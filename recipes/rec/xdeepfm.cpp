// xDeepFM (Lian et al., 2018): layers of weighted sums of the products of fields, beside a perceptron.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};
const Hyper<const char*> cin_sizes{"layer_sizes_cin", "128,32"};
const Hyper<const char*> dnn_sizes{"layer_sizes_dnn", "512,256,128"};

Tensor quiet_layer(Scope s, Tensor x, int64_t outputs) {
  return linear(s, x, outputs, {.init = normal(0, 0.1 * inverse_root(x.size(1))), .bias = true});
}

// Over [rows, width, fields].
Tensor compressed_interactions(Scope s, Tensor first, const Sizes& sizes) {
  std::vector<Tensor> sums;
  Tensor x = first;
  for (int i = 0; i < sizes.size(); ++i) {
    const Tensor products = (first.unsqueeze(3) * x.unsqueeze(2)).flatten(2);
    x = linear(s / i, products, sizes[i], {.init = normal(0, inverse_root(products.size(2)))});
    sums.push_back(x.sum(1));
  }
  return quiet_layer(s / "out", cat(sums, 1), 1);
}

Scores forward(Scope s, const Batch& batch) {
  const EmbeddingOptions small{truncated_normal(0.1 * inverse_root(width))};
  const Tensor first_order = field_vectors(s / "first_order", batch, 1, small, ones).sum(1);
  const Tensor fields = field_vectors(s / "embedding", batch, width, small, ones);
  const Tensor crossed = compressed_interactions(s / "cin", fields.t(), cin_sizes);
  const Sizes sizes(dnn_sizes);
  Tensor deep = fields.flatten(1);
  for (int i = 0; i < sizes.size(); ++i) deep = relu(quiet_layer(s / "mlp" / i, deep, sizes[i]));
  return with_padded_logits(first_order + crossed + quiet_layer(s / "out", deep, 1) + param(s / "bias", {1}, zeros),
                            batch);
}

SCORIA_REC_MODEL(.rank = forward, .algorithm = Model::Algorithm::lazy_adam,
                 .penalties = {{"*.[0-9]", 1e-4}, {"*out", 1e-4}}, .inert_keys = "fc_sizes");

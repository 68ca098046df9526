// DeepFEFM (Pande, 2020): each pair of fields meets through a symmetric matrix of its own.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};
const Hyper<const char*> fc_sizes{"fc_sizes", "512,256,128,32"};
const Hyper<double> dropout_rate{"dropout", 0.2};

// Field i meets all later fields in one product, with their matrices side by side.
Tensor interactions(Scope s, Tensor fields, Init init) {
  const int64_t count = fields.size(1);
  require(count > 1, "this model needs two fields or more");
  const Tensor halves = param(s, {count * (count - 1) / 2, width, width}, init), matrices = halves + halves.t();
  std::vector<Tensor> pieces;
  for (int64_t i = 0, first = 0, later = count - 1; later > 0; ++i, first += later--) {
    const Tensor turned = linear(fields.narrow(1, i, 1).squeeze(1), matrices.narrow(0, first, later).flatten(0, 1));
    pieces.push_back((turned.unflatten(1, {later, width}) * fields.narrow(1, i + 1, later)).sum(2));
  }
  return cat(pieces, 1);
}

Scores forward(Scope s, const Batch& batch) {
  const Init init = truncated_normal(0.1 * inverse_root(width));
  const EmbeddingOptions options{init, /*pads=*/true, /*is_dense=*/true};
  const Embedding weights(s / "first_order", batch.columns.ids, 1, options),
      table(s / "embedding", batch.columns.ids, width, options);
  const Tensor dense = batch.columns.is_table() ? batch.dense : clamp(batch.dense, 0, 1);  // As PaddleRec's reader.
  const Tensor of_dense = dense * param(s / "first_order.dense", {batch.dense.size(1)}, init);
  const Tensor of_ids = pooled(table(batch.ids), batch);
  // PaddleRec keeps the ids above a million for Criteo's dense values, in steps of 1e-5.
  const Tensor fields = batch.columns.is_table() ? field_vectors(s / "embedding", batch, width, options, init)
                                                 : cat({of_ids, table((dense * 1e5 + 1e6 + 2).to(DType::i32))}, 1);
  const Tensor pairs = interactions(s / "pairs", fields, init);
  // PaddleRec drops out both before and after each ReLU, and the logit too.
  const Tensor deep = hidden_layers(s / "mlp", cat({of_ids.flatten(1), of_dense, pairs}, 1), fc_sizes,
                                    1 - (1 - dropout_rate) * (1 - dropout_rate));
  const Tensor logit = dropout(s / "out.dropout", dense_layer(s / "out", deep, 1), dropout_rate);
  const Tensor first_order = pooled(weights(batch.ids), batch).sum(1) + of_dense.sum(1, true);
  return with_padded_logits(first_order + pairs.sum(1, true) + logit, batch);
}

SCORIA_REC_MODEL(.rank = forward, .penalties = {{"first_order*", 1e-6},
                                                {"embedding", 1e-6},
                                                {"pairs", 1e-7},
                                                {"mlp.*[0-9]", 1e-7},
                                                {"out", 1e-7}});

// Neural collaborative filtering (He et al., 2017): a product of user and item, a perceptron on them, or both.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<const char*> mode{"mode", "NCF_NeuMF"};
const Hyper<int> width{"mf_dim", 8};
const Hyper<const char*> fc_layers{"fc_layers", "64,32,16,8"};

Columns columns() {
  return {.fields = {{"user", declare_hyper("num_users", 6040, {}, {})},
                     {"item", declare_hyper("num_items", 3706, {}, {})}},
          .line = "user+group_id,item,click"};
}

// The user is the first slot, and the item the second. Of a table, the perceptron reads the other columns too.
std::vector<Tensor> vectors_of(Scope s, const Batch& batch, int64_t size) {
  const auto of = [&](int field) {
    const Tensor ids = ids_of(batch, field);
    return Embedding(s / field, batch.columns.fields[field].count, size, {normal(0, 0.01)})(ids).sum(1);
  };
  return {of(0), of(1)};
}

Scores forward(Scope s, const Batch& batch) {
  const std::string kind(mode);
  require(kind == "NCF_NeuMF" || kind == "NCF_GMF" || kind == "NCF_MLP", "mode must be NCF_NeuMF, NCF_GMF or NCF_MLP");
  std::vector<Tensor> parts;
  if (kind != "NCF_MLP") {
    const std::vector<Tensor> vectors = vectors_of(s / "factors", batch, width);
    parts.push_back(vectors[0] * vectors[1]);
  }
  if (kind != "NCF_GMF") {
    const Sizes sizes(fc_layers);
    Tensor x = cat(vectors_of(s / "inputs", batch, sizes[0] / 2), 1);
    if (batch.columns.is_table()) x = cat({x, flat_features(s, batch)}, 1);
    for (int i = 1; i < sizes.size(); ++i) x = relu(dense_layer(s / "mlp" / i, x, sizes[i]));
    parts.push_back(x);
  }
  return with_padded_logits(glorot_linear(s / "out", cat(parts, 1), 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns);

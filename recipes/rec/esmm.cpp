// ESMM (Ma et al., 2018): the chance of a click, times that of a purchase after one, is that of a purchase.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 12};
const Hyper<const char*> click_sizes{"ctr_fc_sizes", "256,64"};
const Hyper<const char*> purchase_sizes{"cvr_fc_sizes", "256,64"};

// Ali-CCP's.
Columns columns() {
  const int ids = declare_hyper("sparse_feature_number", 737946, {}, {}), length = declare_hyper("max_len", 3, {}, {});
  Columns columns{.labels = "ctr,ctcvr", .line = "skip,ctr,ctcvr,skip,slots"};
  for (const char* name :
       {"101", "109_14", "110_14", "127_14", "150_14", "121", "122", "124", "125", "126", "127", "128",
        "129", "205",    "206",    "207",    "210",    "216", "508", "509", "702", "853", "301"})
    columns.fields.push_back({name, ids, length});
  return columns;
}

Tensor chance(Scope s, Tensor x, const Sizes& sizes) {
  return sigmoid(lead_of(dense_layer(s / "out", hidden_layers(s, x, sizes), 2)));
}

Scores forward(Scope s, const Batch& batch) {
  require(batch.labels.size(1) == 2, "this model needs two labels: a click, and a purchase that can only follow one");
  const Embedding table(s / "embedding", batch.columns.ids, width, {.pads = true});
  Tensor x = pooled(table(batch.ids), batch, Reduction::sum).flatten(1);
  if (batch.columns.dense > 0) x = cat({x, batch.dense}, 1);
  const Tensor click = chance(s / "ctr", x, click_sizes);
  return with_log_loss(cat({click, click * chance(s / "cvr", x, purchase_sizes)}, 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns);

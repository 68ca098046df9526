// Logistic regression: a weight for each id, times its value.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<double> l1_penalty{"reg", 0.001};

Columns columns() {
  const int fields = declare_hyper("num_field", 39, {}, {});
  return {.dense = fields,
          .labels = "label",
          .fields = {{"feat_idx", declare_hyper("sparse_feature_number", 1086460, {}, {}) + 1, fields}},
          .dense_name = "feat_value",
          .dense_scales_ids = true};
}

Scores forward(Scope s, const Batch& batch) {
  const Tensor terms =
      field_vectors(s / "weights", batch, 1, {truncated_normal(0.1), /*pads=*/true, /*is_dense=*/true}, zeros);
  const auto [probabilities, losses] = with_padded_logits(terms.sum(1) + param(s / "bias", {1}, zeros), batch);
  // PaddleRec's loss is the batch's sum, and the penalty is weighed against that.
  return {probabilities, losses * batch.weights.sum()};
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .penalties = {{"weights", 0, l1_penalty}});

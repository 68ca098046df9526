// ESCM2 (Wang et al., 2022): ESMM on a mixture of experts, with a loss on purchases that is corrected for the clicks.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 12};
const Hyper<const char*> mode{"counterfact_mode", "DR"};
const Hyper<double> whole_weight{"global_w", 0.5};
const Hyper<double> corrected_weight{"counterfactual_w", 0.5};
const Hyper<int> expert_num{"expert_num", 8};
const Hyper<int> expert_size{"expert_size", 16};
const Hyper<int> tower_size{"tower_size", 8};

// Ali-CCP's.
Columns columns() {
  const int ids = declare_hyper("sparse_feature_number", 737946, {}, {}), length = declare_hyper("max_len", 3, {}, {});
  Columns columns{.labels = "ctr,cvr,ctcvr", .line = "skip,ctr,cvr+ctcvr,skip,slots"};
  for (const char* name :
       {"101", "109_14", "110_14", "127_14", "150_14", "121", "122", "124", "125", "126", "127", "128",
        "129", "205",    "206",    "207",    "210",    "216", "508", "509", "702", "853", "301"})
    columns.fields.push_back({name, ids, length});
  return columns;
}

Tensor chance(Scope s, Tensor x, Tensor experts) {
  const Tensor mixed = gated_sum(experts, glorot_linear(s / "gate", x, expert_num, 0.1));
  return sigmoid(lead_of(glorot_linear(s / "out", relu(glorot_linear(s / "tower", mixed, tower_size, 0.1)), 2, 0.1)));
}

Scores forward(Scope s, const Batch& batch) {
  const int64_t labels = batch.labels.size(1);
  require(labels == (batch.columns.is_table() ? 2 : 3) && batch.columns.scales.empty(),
          "this model needs two labels: a click, and a purchase that can only follow one");
  const Embedding table(s / "embedding", batch.columns.ids, width, {.pads = true});
  Tensor x = pooled(table(batch.ids), batch, Reduction::sum).flatten(1);
  if (batch.columns.dense > 0) x = cat({x, batch.dense}, 1);
  std::vector<Tensor> all(expert_num);
  for (int i = 0; i < expert_num; ++i) all[i] = relu(glorot_linear(s / "expert" / i, x, expert_size, 0.1));
  const Tensor experts = stack(all, 1), click = chance(s / "ctr", x, experts), after = chance(s / "cvr", x, experts);
  const Tensor clicked = batch.labels.narrow(1, 0, 1), bought = batch.labels.narrow(1, labels - 1, 1);
  Tensor corrected = log_loss(after, bought);
  if (std::string(mode) == "DR") {
    // Doubly robust: a third tower guesses the loss, and the clicked rows mend its guess.
    const Tensor guess = chance(s / "imputation", x, experts), error = corrected - guess;
    corrected = guess + (error + square(error)) * minimum(clicked / maximum(click, 1e-6), 15).detach();
  } else {
    corrected *= clicked * batch.weights.sum() * minimum(1 / maximum(click * clicked.sum(), 1e-6), 15).detach();
  }
  const Tensor losses =
      log_loss(click, clicked) + corrected_weight * corrected + whole_weight * log_loss(click * after, bought);
  return {labels == 3 ? cat({click, after, click * after}, 1) : cat({click, click * after}, 1), losses.squeeze(1)};
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns,
                 .inert_keys = "ctr_fc_sizes cvr_fc_sizes feature_size gate_num");

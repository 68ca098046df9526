// The model for any table, with nothing to tune. It has three members, each with its own tables and loss, and takes the
// mean of their logits. Each is the best on some tables, and their mean is seldom worse than that one.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 16, {4, 64}};
const Hyper<const char*> fc_sizes{"fc_sizes", "128,64"};
const Hyper<double> dropout_rate{"dropout", 0.2, {0, 0.6}};
// Hides so many of the ids from the deep members, which then learn what to say of a user or an item that is new.
const Hyper<double> id_dropout{"id_dropout", 0.0, {0, 0.3}};
const Hyper<bool> uses_counts{"uses_counts", true};
// From 1: a slot whose counts the linear member reads. How active a user is lasts, where an item's fame fades.
const Hyper<int> user_slot{"user_slot", 0};
// These weigh against the loss summed over all training rows, as a prior does, so they matter less in a larger table.
const Hyper<double> weight_prior{"weight_prior", 0.6, {0.1, 10}};
const Hyper<double> plain_prior{"plain_prior", 40, {3, 300}};
const Hyper<double> normed_prior{"normed_prior", 1000, {30, 10000}};
const Hyper<double> layer_prior{"layer_prior", 10, {0.1, 100}};
const Hyper<double> linear_share{"linear_share", 0.15, {0, 0.6}};

// Under Adam it acts as a larger rate, so that each id's own effect is learnt before the rest overfits.
constexpr double kWeightScale = 6;

struct Rows {
  const Batch& batch;
  double count;
  Tensor amounts;  // The dense values, and how common each field's ids are.
};

// How many other training rows have each id, [rows, slots, 1]. The first epoch counts them. Until it ends, the counts
// so far are scaled up.
Tensor repeats_of(Scope s, const Batch& batch, double rows) {
  const Tensor counts = state(s / "counts", {batch.columns.ids, 1}), seen = state(s / "counted_rows", {});
  const Tensor ids = where(batch.ids > 0, batch.ids, -1), own = embedding(ids, counts), is_counting = seen < rows;
  if (!training()) return own;
  assign(counts, index_add(counts, ids, where(is_counting, 1.0, 0.0).expand(own.shape())));
  assign(seen, seen + where(is_counting, batch.weights.sum(), 0));
  return where(is_counting, own * rows / maximum(seen, 1), relu(own - 1));
}

// Every row decays in every step. If a row paid only when it is read, Adam would take a rare id's one gradient at its
// full rate, and learn noise. So that this costs little, `convert` makes a batch about a hundredth of the rows.
Tensor look_up(Scope s, const Rows& rows, int64_t size, Init init, double prior) {
  const Embedding table(s, rows.batch.columns.ids, size, {init, /*pads=*/true, /*is_dense=*/true});
  decay(s, prior / rows.count);
  return table(rows.batch.ids);
}

struct Member {
  Tensor logits;

  void add_linear_terms(Scope s, const Rows& rows, Tensor amounts) {
    const int64_t outputs = rows.batch.labels.size(1);
    const Tensor of_ids =
        look_up(s / "weights", rows, outputs, zeros, weight_prior * kWeightScale * kWeightScale).sum(1);
    logits = kWeightScale * (of_ids + linear(s / "dense", amounts, outputs, {.init = zeros, .bias = true}));
  }

  // DeepFM. With norms, decay keeps the vectors small and so their steps large, and what is seldom seen is forgotten.
  void add_deep_terms(Scope s, const Rows& rows, bool is_normed) {
    const Batch& batch = rows.batch;
    Tensor vectors = look_up(s / "embedding", rows, width, normal(0, 0.01), is_normed ? normed_prior : plain_prior);
    if (id_dropout > 0)
      vectors = where(dropout(s / "ids", full(batch.ids.shape(), 1.0), id_dropout).unsqueeze(2) > 0, vectors, 0);
    const Tensor fields = pooled(vectors, batch);
    const Tensor scaled =
        rows.amounts.unsqueeze(2) * param(s / "dense_embedding", {rows.amounts.size(1), width}, normal(0, 0.01));
    const auto layer = [&](Scope name, Tensor x, int64_t outputs) {
      x = linear(name, x, outputs, {.init = uniform(-inverse_root(x.size(1)), inverse_root(x.size(1))), .bias = true});
      if (!is_normed) decay(name, layer_prior / rows.count);
      return x;
    };
    Tensor x = cat({fields.flatten(1), rows.amounts}, 1);
    const Sizes sizes(fc_sizes);
    for (int i = 0; i < sizes.size(); ++i) {
      x = layer(s / i, x, sizes[i]);
      x = is_normed ? dropout(s / i, relu(batch_norm(s / i / "norm", x, batch.weights)), dropout_rate) : relu(x);
    }
    const int64_t outputs = batch.labels.size(1);
    const Tensor deep =
        layer(s / "out", x, outputs) + pairwise_sum(cat({fields, scaled}, 1)) * param(s / "pairs", {outputs}, ones);
    logits = logits.defined() ? logits + deep : deep;
  }
};

Scores forward(Scope s, const Batch& batch) {
  Rows rows{batch, batch.columns.is_table() ? static_cast<double>(batch.columns.training_rows) : 1e5};
  const Tensor counts = pooled(log1p(repeats_of(s, batch, rows.count)), batch).squeeze(2) / 4;
  rows.amounts = uses_counts ? cat({batch.dense, counts}, 1) : batch.dense;
  Member simple, plain, normed;
  simple.add_linear_terms(s / "linear", rows,
                          user_slot > 0 ? cat({batch.dense, counts.narrow(1, user_slot - 1, 1)}, 1) : batch.dense);
  plain.add_linear_terms(s / "plain", rows, rows.amounts);
  plain.add_deep_terms(s / "plain", rows, /*is_normed=*/false);
  normed.add_deep_terms(s / "normed", rows, /*is_normed=*/true);

  Tensor losses = full({}, 0.0);
  for (const Member& member : {simple, plain, normed}) losses += with_logits(member.logits, batch).losses;
  report_baseline(with_logits(simple.logits, batch).probabilities);
  const Tensor mean = lerp(lerp(plain.logits, normed.logits, 0.55), simple.logits, linear_share);
  return {with_logits(mean, batch).probabilities, losses};
}

SCORIA_REC_MODEL(.rank = forward, .averaged_epochs = 1);

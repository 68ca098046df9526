// Skip-gram with negative sampling (Mikolov et al., 2013). It is scored on analogies: a is to b as c is to what?
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> words{"sparse_feature_number", 354051};
const Hyper<int> width{"sparse_feature_dim", 300};
const Hyper<int> negatives{"neg_num", 5};
const Hyper<int> window{"window_size", 5};

Columns columns() { return {.slots = 3, .ids = words, .negatives = negatives, .window = window}; }

Interests forward(Scope s, const Histories& batch) {
  const Embedding table(s / "embedding", words, width, {uniform(-0.5 / width, 0.5 / width)});
  if (!training()) {
    const Tensor given = table(batch.items);
    return {given.narrow(1, 1, 1) - given.narrow(1, 0, 1) + given.narrow(1, 2, 1),
            table,
            {},
            normalize(table.weights(), 1)};
  }
  const Embedding contexts(s / "context", words, width, {zeros}), biases(s / "context.bias", words, 1, {zeros});
  const Tensor word = table(batch.items.narrow(1, 0, 1)).squeeze(1);
  const Tensor right = (word * contexts(batch.targets)).sum(1) + biases(batch.targets).squeeze(1);
  const Tensor wrong = linear(word, contexts(batch.negatives)) + biases(batch.negatives).squeeze(1);
  return {word.unsqueeze(1), table, softplus(-right) + softplus(wrong).mean(1)};
}

SCORIA_REC_MODEL(.retrieve = forward, .columns = columns, .algorithm = Model::Algorithm::sgd,
                 .inert_keys = "with_shuffle_batch optimizer.decay_steps optimizer.decay_rate");

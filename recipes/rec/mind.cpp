// MIND (Li et al., 2019): routes a user's history into several interests, each of which retrieves items.
#include <scoria/rec.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> item_count{"item_count", 367983};
const Hyper<int> width{"embedding_dim", 64};
const Hyper<int> hidden_size{"hidden_size", 64};
const Hyper<int> negatives{"neg_samples", 100};
const Hyper<int> max_length{"maxlen", 30};
const Hyper<double> attention_power{"pow_p", 1.0};
const Hyper<int> rounds{"capsual.iters", 3};
const Hyper<int> interest_count{"capsual.max_k", 4};
const Hyper<double> routing_deviation{"capsual.init_std", 1.0};

Columns columns() { return {.slots = max_length, .ids = item_count, .negatives = negatives}; }

Tensor squash(Tensor x) {
  const Tensor size = square(x).sum(-1, true);
  return size / (1 + size) * rsqrt(size + 1e-8) * x;
}

// As in PaddleRec, the last round shares each item out among the interests, and the others each interest among items.
Tensor route(Scope s, Tensor history, Tensor is_item) {
  const Init init = normal(0, routing_deviation);
  const Tensor low = matmul(history, param(s / "bilinear", {width, hidden_size}, init)), fixed = low.detach();
  Tensor logits = state(s / "routing_logits", {interest_count, max_length}, init);
  for (int round = 1; round < rounds; ++round)
    logits += matmul(squash(matmul(softmax(where(is_item, logits, -0x1p32), 2), fixed)), fixed.t());
  const Tensor high = squash(matmul(softmax(where(is_item, logits.detach(), -0x1p32), 1), low));
  return relu(linear(s / "out", high, hidden_size, {.init = xavier_uniform(hidden_size, hidden_size), .bias = true}));
}

Interests forward(Scope s, const Histories& batch) {
  require(hidden_size == width, "hidden_size must equal embedding_dim, since interests are compared with items");
  const Embedding items(s / "embedding", item_count, width, {xavier_uniform(item_count, width), /*pads=*/true});
  const Tensor interests = route(s / "capsule", items(batch.items), (batch.items >= 0).unsqueeze(1));
  if (!training()) return {interests, items};

  // The next item chooses among the interests, and is then told from the negatives.
  const Tensor target = items(batch.targets), fits = (interests * target.unsqueeze(1)).sum(2, true);
  const Tensor user = (softmax(attention_power == 1 ? fits : pow(fits, attention_power), 1) * interests).sum(1);
  const Tensor right = (user * target).sum(1) - batch.log_q_of_targets;
  const Tensor is_right = batch.negatives == batch.targets.unsqueeze(1);
  const Tensor wrong = where(is_right, -1e30, linear(user, items(batch.negatives)) - batch.log_q_of_negatives);
  return {interests, items, logsumexp(cat({right.unsqueeze(1), wrong}, 1), 1) - right};
}

SCORIA_REC_MODEL(.retrieve = forward, .columns = columns);

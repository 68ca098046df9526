// PPO on a language model: a policy continues prompts, and learns to please a reward model while it stays near its
// first self. All four models are Pythia-160M, under the names of transformers' GPTNeoX.
#include "agents.h"
#include "decoding.h"
#include "teacher.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(32, 768)};
const Hyper<int> layers{"layers", sized(1, 12)};
const Hyper<int> heads{"heads", sized(2, 12)};
const Hyper<int> vocab{"vocab", sized(64, 50304)};
const Hyper<int> prompt{"prompt", sized(8, 64)};
const Hyper<int> response{"response", sized(4, 53)};
const Hyper<int> epochs{"epochs", sized(2, 4)};
const Hyper<double> lr{"lr", sized(3e-3, 3e-6)};

constexpr double kTemperature = 0.7, kDriftCost = 0.05;

using Mix = Callback<Tensor, Scope, Tensor, Tensor, Tensor>;

// A quarter of each head turns with the position.
Tensor rotate(Tensor x, Tensor positions) {
  const int64_t half = x.size(-1) / 8;
  const Tensor angle = positions.view({-1, 1, 1}) * wave_frequencies(half, half);
  const auto [low, high] = x.narrow(-1, 0, 2 * half).halves(-1);
  return cat(
      {low * cos(angle) - high * sin(angle), high * cos(angle) + low * sin(angle), x.narrow(-1, 2 * half, 6 * half)},
      -1);
}

Tensor read(Scope model, Tensor tokens, Tensor positions, Mix mix) {
  const Scope s = model / "gpt_neox";
  Tensor x = embedding(s / "embed_in.weight", tokens, vocab, dim, {.init = kTwinWeights});
  for (int i = 0; i < layers; ++i) {
    const Scope layer = s / "layers" / i;
    const auto map = [&](const char* name, Tensor y, int outputs) {
      return dense(layer / name, y, outputs, kTwinWeights);
    };
    const Tensor all = map("attention.query_key_value", layer_norm(layer / "input_layernorm", x), 3 * dim)
                           .unflatten(-1, {heads, 3, -1});
    const Tensor q = rotate(all.select(3, 0), positions), k = rotate(all.select(3, 1), positions);
    const Tensor attended = map("attention.dense", mix(layer, q, k, all.select(3, 2)).flatten(2), dim);
    const Tensor hidden = gelu(map("mlp.dense_h_to_4h", layer_norm(layer / "post_attention_layernorm", x), 4 * dim));
    x += attended + map("mlp.dense_4h_to_h", hidden, dim);
  }
  return layer_norm(s / "final_layer_norm", x);
}

Tensor read(Scope model, Tensor tokens) {
  return read(model, tokens, arange(tokens.size(1)),
              [](Scope, Tensor q, Tensor k, Tensor v) { return attention(q, k, v, {.causal = true}); });
}

Tensor logits_of(Scope model, Tensor x) { return project(model / "embed_out", x, vocab, kTwinWeights) / kTemperature; }

// Of each token of the response.
Tensor log_probabilities(Scope model, Tensor tokens) {
  const Tensor logits = logits_of(model, read(model, tokens).narrow(1, prompt - 1, response));
  return -cross_entropy(logits, tokens.narrow(1, prompt, response), Reduction::none);
}

Tensor scores_of(Scope model, Tensor tokens, int64_t first, int64_t count) {
  return project(model / "score", read(model, tokens).narrow(1, first, count), 1, kTwinWeights).squeeze(2);
}

void workload(Scope root) {
  require(prompt > 0 && response > 1 && dim % (8 * heads) == 0,
          "it needs a prompt, a response of 2 or more, and a dim that 8 heads divide");
  const int64_t batch = batch_size(32, 64), length = prompt + response;
  count_items(static_cast<double>(batch * prompt), "tokens");
  const Scope policy = root / "policy", critic = root / "value";
  const KvCache past{length};
  const auto tokens = [&] { return cache(root / "tokens", {batch, length}, DType::i32); };
  const auto kept = [&](const char* name) { return cache(root / name, {batch, response}); };
  const auto append = [&](Tensor so_far, Tensor position, Tensor x) {
    const Tensor logits = logits_of(policy, x.select(1, x.size(1) - 1));
    assign(tokens(), so_far.index_copy(1, position, sample(root, logits)));
  };

  stage("prompt", 1, [&](Tensor) {
    const Tensor given = random_ids("prompts", {batch, prompt}, vocab);
    const auto mix = [&](Scope layer, Tensor q, Tensor k, Tensor v) { return past.of_prompt(layer, q, k, v); };
    append(cat({given, full({batch, response}, 0)}, 1), full({}, prompt), read(policy, given, arange(prompt), mix));
  });

  stage("decode", response - 1, [&](Tensor done) {
    const Tensor position = prompt + done, last = tokens().index_select(1, position);
    const auto mix = [&](Scope layer, Tensor q, Tensor k, Tensor v) { return past.of_token(layer, position, q, k, v); };
    append(tokens(), position + 1, read(policy, last, position, mix));
  });

  stage("judge", 1, [&](Tensor) {
    const Tensor own = assign(kept("log_probabilities"), log_probabilities(policy, tokens()));
    const Tensor values = assign(kept("values"), scores_of(critic, tokens(), prompt - 1, response));
    const Tensor drift = own - log_probabilities(teacher() / "policy", tokens());
    const Tensor score = scores_of(teacher() / "value", tokens(), length - 1, 1);
    const Tensor rewards = where(arange(response) == response - 1, score, 0) - kDriftCost * drift;
    assign(kept("advantages"), advantages_of(rewards, values, zeros_like(score), zeros_like(values) + 1, 0.95));
    report("return", score.mean());
    expose("tokens", tokens());
    expose("log_probabilities", own);
    expose("score", score);
  });

  stage("learn", epochs, [&](Tensor) {
    const Experience old{kept("log_probabilities"), kept("values"), kept("advantages")};
    const Tensor loss =
        old.loss(log_probabilities(policy, tokens()), scores_of(critic, tokens(), prompt - 1, response), 0.1);
    report("loss", loss);
    adam(gradients(loss).matching("policy.*|value.*"), lr);
  });
}

SCORIA_WORKLOAD(workload);

// Llama 2 7B reads a prompt, and then samples one token at a time from the likeliest ten, with a KV cache.
#include "decoding.h"
#include "llama.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(128, 4096)};
const Hyper<int> layers{"layers", sized(2, 32)};
const Hyper<int> heads{"heads", sized(4, 32)};
const Hyper<int> kv_heads{"kv_heads", sized(4, 32)};
const Hyper<int> hidden_dim{"hidden_dim", sized(344, 11008)};
const Hyper<int> vocab{"vocab", sized(512, 32000)};
const Hyper<int> prompt{"prompt", sized(8, 128)};
const Hyper<int> length{"length", sized(24, 400)};  // With the prompt.
const Hyper<int> top_k{"top_k", 10};

Tensor keep_likeliest(Tensor logits) {
  return where(logits >= topk(logits, top_k).values.narrow(-1, -1, 1), logits, -1e30);
}

void workload(Scope root) {
  require(prompt > 0 && length > prompt + 1, "length must exceed prompt by at least 2, and prompt must be positive");
  const Llama llama{dim, layers, heads, kv_heads, hidden_dim, vocab};
  const int64_t batch = batch_size(1, 1);
  count_items(static_cast<double>(batch * length), "tokens");
  const KvCache past{length};
  const auto choose_next = [&](Tensor x, const char* name) {
    const Tensor logits = llama.logits(root, x.select(1, x.size(1) - 1));
    expose(name, logits);
    assign(cache(root / "token", {batch, 1}, DType::i32), sample(root, keep_likeliest(logits)));
  };

  stage("prompt", 1, [&](Tensor) {
    const auto mix = [&](Scope layer, Tensor q, Tensor k, Tensor v) { return past.of_prompt(layer, q, k, v); };
    const Tensor x = llama.embed(root, random_ids("prompt", {batch, prompt}, vocab));
    choose_next(llama.decode(root, x, arange(prompt), mix), "first_logits");
  });

  stage("decode", length - prompt - 1, [&](Tensor done) {
    const Tensor position = prompt + done;
    const auto mix = [&](Scope layer, Tensor q, Tensor k, Tensor v) { return past.of_token(layer, position, q, k, v); };
    const Tensor x = llama.embed(root, cache(root / "token", {batch, 1}, DType::i32));
    choose_next(llama.decode(root, x, position, mix), "last_logits");
  });
}

SCORIA_WORKLOAD(workload);

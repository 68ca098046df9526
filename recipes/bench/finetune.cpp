// Fine-tunes Llama 3.1, 8B or 70B: all of it, or low-rank adapters on q, v, the output and the MLP.
#include "llama.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<bool> large{"large", false};  // 70B.
const Hyper<int> dim{"dim", sized(64, large ? 8192 : 4096)};
const Hyper<int> layers{"layers", sized(2, large ? 80 : 32)};
const Hyper<int> heads{"heads", sized(4, large ? 64 : 32)};
const Hyper<int> kv_heads{"kv_heads", sized(2, 8)};
const Hyper<int> hidden_dim{"hidden_dim", sized(224, large ? 28672 : 14336)};
const Hyper<int> vocab{"vocab", sized(512, 128256)};
const Hyper<int> length{"length", sized(16, 512)};
const Hyper<int> rank{"rank", 8};  // 0 trains every weight.
const Hyper<int> accumulation{"accumulation", sized(2, 8)};
const Hyper<double> lr{"lr", sized(3e-3, rank > 0 ? 3e-4 : 2e-5)};

void workload(Scope root) {
  const Llama llama{dim, layers, heads, kv_heads, hidden_dim, vocab, 500000, 8, rank, 2.0 * rank};
  const int64_t batch = batch_size(2, rank > 0 ? 8 : 2);
  count_items(static_cast<double>(batch * length * accumulation), "tokens");
  train(
      [&] {
        const Tensor x = llama.embed(root, random_ids("tokens", {batch, length}, vocab));
        const Tensor logits = llama.logits(root, llama.decode(root, x));
        expose("logits", logits);
        return cross_entropy(training() ? transient(logits) : logits, random_ids("targets", {batch, length}, vocab));
      },
      [](Params params) { adam(params, lr, {.weight_decay = 0.01}); }, accumulation);
}

SCORIA_WORKLOAD(workload);

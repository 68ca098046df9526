// The stock GPT and its optimizer, at the start of their schedule.
#include <scoria/workload.h>

#include "../gpt.cpp"  // NOLINT(bugprone-suspicious-include)
using namespace scoria::bench;

const Hyper<int> vocab_size{"vocab", sized(512, 8192)};

void workload(Scope root) {
  const int64_t batch = batch_size(4, 128);
  count_items(static_cast<double>(batch * context_length()), "tokens");
  const auto ids = [&](const char* name) { return random_ids(name, {batch, context_length()}, vocab_size); };
  train(
      [&] {
        const Tensor logits = transient(forward(root, ids("tokens"), vocab_size));
        return cross_entropy(logits, ids("targets"));
      },
      [](Params params) { update(params, {step_number(), full({}, 0.0)}); });
}

SCORIA_WORKLOAD(workload);

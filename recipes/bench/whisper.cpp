// Whisper's encoder as a classifier of clips. Names are those of transformers' WhisperForAudioClassification.
#include <scoria/convolution.h>

#include "encoders.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(64, 384)};
const Hyper<int> layers{"layers", sized(2, 4)};
const Hyper<int> heads{"heads", sized(2, 6)};
const Hyper<int> bands{"bands", sized(16, 80)};
const Hyper<int> frames{"frames", sized(64, 3000)};
const Hyper<double> lr{"lr", sized(1e-3, 1e-4)};

constexpr int kProjection = 256, kClasses = 2;

Tensor convolve(Scope s, Tensor x, int stride) {
  const Tensor weight = param(s / "weight", {dim, x.size(-1), 3}, kSmallWeights);
  return gelu(conv1d(x, weight, {.stride = stride, .padding = 1}) + param(s / "bias", {dim}, zeros));
}

Tensor sinusoids(Scope /*name*/, const Shape& shape) {
  return waves(arange(shape[0]), wave_frequencies(shape[1] / 2, shape[1] / 2 - 1));
}

Tensor attend(Scope s, Tensor x) {
  const Tensor q = dense(s / "q_proj", x, dim), k = project(s / "k_proj", x, dim), v = dense(s / "v_proj", x, dim);
  const Tensor mixed = attention(split_heads(q, heads), split_heads(k, heads), split_heads(v, heads));
  return dense(s / "out_proj", mixed.flatten(2), dim);
}

Tensor encode(Scope s, Tensor spectrogram) {
  Tensor x = convolve(s / "conv2", convolve(s / "conv1", spectrogram.t(), 1), 2);
  x += param(s / "embed_positions.weight", {x.size(1), dim}, computed(sinusoids)).detach();
  for (const Scope layer : s.blocks("layers", layers)) {
    x += attend(layer / "self_attn", layer_norm(layer / "self_attn_layer_norm", x));
    x += dense(layer / "fc2", gelu(dense(layer / "fc1", layer_norm(layer / "final_layer_norm", x), 4 * dim)), dim);
  }
  return layer_norm(s / "layer_norm", x);
}

void workload(Scope root) {
  const int64_t batch = batch_size(8, 64);
  count_items(batch, "clips");
  train(
      [&] {
        const Tensor encoded = encode(root / "encoder", random_normal("input_features", {batch, bands, frames}));
        const Tensor logits =
            dense(root / "classifier", dense(root / "projector", encoded, kProjection).mean(1), kClasses);
        expose("encoded", encoded);
        expose("logits", logits);
        return cross_entropy(logits, random_ids("labels", {batch}, kClasses));
      },
      [](Params params) { adam(params, lr); });
}

SCORIA_WORKLOAD(workload);

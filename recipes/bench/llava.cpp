// LLaVA 1.5 (Liu et al., 2023): CLIP's ViT-L/14 sees an image, and Llama 7B reads its patches before the text.
#include <scoria/convolution.h>

#include "llama.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> image_size{"image_size", sized(56, 336)};
const Hyper<int> vision_dim{"vision_dim", sized(64, 1024)};
const Hyper<int> vision_layers{"vision_layers", sized(2, 24)};
const Hyper<int> vision_heads{"vision_heads", sized(4, 16)};
const Hyper<int> dim{"dim", sized(64, 4096)};
const Hyper<int> layers{"layers", sized(2, 32)};
const Hyper<int> heads{"heads", sized(4, 32)};
const Hyper<int> hidden_dim{"hidden_dim", sized(176, 11008)};
const Hyper<int> vocab{"vocab", sized(512, 32064)};
const Hyper<int> length{"length", sized(16, 64)};  // Of the text.
const Hyper<double> lr{"lr", sized(2e-3, 5e-5)};

constexpr int kPatch = 14;

Tensor small_weight(Scope name, const Shape& shape) { return param(name, shape, normal(0, 0.02)); }

Tensor dense(Scope s, Tensor x, int outputs) {
  return linear(x, small_weight(s / "weight", {outputs, x.size(-1)})) + param(s / "bias", {outputs}, zeros);
}

// The patches after the last layer but one.
Tensor see(Scope s, Tensor images) {
  const Tensor filters = small_weight(s / "embeddings.patch_embedding.weight", {vision_dim, 3, kPatch, kPatch});
  const Tensor patches = conv2d(images, filters, {.stride = kPatch}).flatten(1, 2);
  const Tensor first = small_weight(s / "embeddings.class_embedding", {vision_dim});
  Tensor x = cat({first.expand({images.size(0), 1, vision_dim}), patches}, 1);
  x += small_weight(s / "embeddings.position_embedding.weight", {x.size(1), vision_dim});
  Tensor before = x = layer_norm(s / "pre_layrnorm", x);
  for (int i = 0; i < vision_layers; ++i) {
    const Scope layer = s / "encoder.layers" / i;
    before = x;
    Tensor h = layer_norm(layer / "layer_norm1", x);
    const auto heads_of = [&](const char* name) {
      return dense(layer / "self_attn" / name, h, vision_dim).unflatten(-1, {vision_heads, -1});
    };
    const Tensor q = heads_of("q_proj"), k = heads_of("k_proj"), v = heads_of("v_proj");
    x += dense(layer / "self_attn.out_proj", attention(q, k, v).flatten(2), vision_dim);
    h = dense(layer / "mlp.fc1", layer_norm(layer / "layer_norm2", x), 4 * vision_dim);
    x += dense(layer / "mlp.fc2", h * sigmoid(1.702 * h), vision_dim);
  }
  layer_norm(s / "post_layernorm", x);  // The model has it, and reads neither it nor the last layer.
  return before.narrow(1, 1, patches.size(1));
}

void workload(Scope root) {
  const Llama llama{dim, layers, heads, heads, hidden_dim, vocab};
  const Scope language = root / "language_model", projector = root / "multi_modal_projector";
  const int64_t batch = batch_size(1, 1);
  count_items(static_cast<double>(batch), "samples");
  train(
      [&] {
        const Tensor text = llama.embed(language, random_ids("tokens", {batch, length}, vocab));
        Tensor seen = see(root / "vision_tower", random_normal("images", {batch, image_size, image_size, 3}));
        seen = dense(projector / "linear_2", gelu(dense(projector / "linear_1", seen, dim)), dim);
        const Tensor x = llama.decode(language, cat({seen, text}, 1));
        const Tensor logits = llama.logits(language, x.narrow(1, seen.size(1), length));
        expose("logits", logits);
        return cross_entropy(logits, random_ids("targets", {batch, length}, vocab));
      },
      [](Params params) { adam(params, lr, {.weight_decay = 0.01}); });
}

SCORIA_WORKLOAD(workload);

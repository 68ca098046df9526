// Stable Diffusion 2: a U-Net learns the noise in an image's latents, given its caption. The image and text encoders
// are frozen. Names are those of diffusers and transformers, under "unet", "vae" and "text_encoder".
#include <scoria/vision.h>
#include <scoria/workload.h>

#include <vector>
using namespace scoria;
using namespace scoria::bench;

const Hyper<double> lr{"lr", sized(1e-3, 1e-4)};

const std::vector<int> kUnetWidths = sized<std::vector<int>>({16, 32}, {320, 640, 1280, 1280});
const std::vector<int> kVaeWidths = sized<std::vector<int>>({8, 16}, {128, 256, 512, 512});
const int kLayersInLevel = sized(1, 2), kGroups = sized(4, 32), kHeadSize = sized(8, 64);
const int kTextLayers = sized(2, 23), kTextWidth = sized(16, 1024), kVocabulary = sized(64, 49408);
constexpr int kLatentChannels = 4, kTimesteps = 1000;

Tensor attend(Tensor q, Tensor k, Tensor v, bool causal = false) {
  const auto heads = [](Tensor x) { return x.unflatten(-1, {-1, kHeadSize}); };
  return attention(heads(q), heads(k), heads(v), {.causal = causal}).flatten(-2);
}

// The layers that the three networks share.
struct Layers {
  DType dtype;  // Of the weights.
  double epsilon;

  Tensor project(Scope s, Tensor x, int64_t outputs) const {
    return linear(s / "weight", x, outputs, {.dtype = dtype});
  }
  Tensor affine(Scope s, Tensor x, int64_t outputs) const {
    const Tensor product = project(s, x, outputs);
    return product + param(s / "bias", {outputs}, zeros);
  }
  Tensor conv(Scope s, Tensor x, int outputs, int kernel = 3, int stride = 1) const {
    return conv2d(s, x, outputs, kernel, {.stride = stride, .padding = kernel / 2, .dtype = dtype, .bias = true});
  }
  Tensor activate(Scope s, Tensor x) const { return silu(group_norm(s, x, kGroups, epsilon)); }
  Tensor residual(Scope s, Tensor x, int width, Tensor time = {}) const {
    Tensor y = conv(s / "conv1", activate(s / "norm1", x), width);
    if (time.defined()) y += affine(s / "time_emb_proj", time, width).reshape({-1, 1, 1, width});
    y = conv(s / "conv2", activate(s / "norm2", y), width);
    return y + (x.size(-1) == width ? x : conv(s / "conv_shortcut", x, width, 1));
  }
};

// ---- The frozen encoders ----

Tensor encode_text(Scope s, Tensor tokens) {
  const Layers nn{compute_type(), 1e-5};
  const LayerOptions table{.init = normal(0, 0.02), .dtype = nn.dtype};
  Tensor x = embedding(s / "embeddings.token_embedding.weight", tokens, kVocabulary, kTextWidth, table);
  x += param(s / "embeddings.position_embedding.weight", {tokens.size(1), kTextWidth}, table.init, table.dtype);
  for (int i = 0; i < kTextLayers; ++i) {
    const Scope layer = s / "encoder.layers" / i;
    const auto map = [&](const char* name, Tensor y) { return nn.affine(layer / "self_attn" / name, y, kTextWidth); };
    Tensor y = layer_norm(layer / "layer_norm1", x);
    const Tensor q = map("q_proj", y), k = map("k_proj", y), v = map("v_proj", y);
    x += map("out_proj", attend(q, k, v, /*causal=*/true));
    y = gelu(nn.affine(layer / "mlp.fc1", layer_norm(layer / "layer_norm2", x), 4 * kTextWidth));
    x += nn.affine(layer / "mlp.fc2", y, kTextWidth);
  }
  return layer_norm(s / "final_layer_norm", x);
}

// One head of all 512 channels, which is too wide for attention's tiles and does better as two matmuls.
Tensor attend_to_pixels(const Layers& nn, Scope s, Tensor x) {
  const int64_t width = x.size(-1);
  const Tensor y = group_norm(s / "group_norm", x, kGroups, nn.epsilon).flatten(1, 2);
  const Tensor q = nn.affine(s / "to_q", y, width), k = nn.affine(s / "to_k", y, width);
  const Tensor v = nn.affine(s / "to_v", y, width), weights = softmax(matmul(q, k.t()) / std::sqrt(width), -1);
  return x + nn.affine(s / "to_out.0", matmul(weights, v), width).reshape(x.shape());
}

// A draw from the encoder's distribution, scaled to about unit variance.
Tensor encode_image(Scope vae, Tensor x) {
  const Layers nn{compute_type(), 1e-6};
  const Scope s = vae / "encoder";
  x = nn.conv(s / "conv_in", x, kVaeWidths[0]);
  for (int level = 0; level < std::ssize(kVaeWidths); ++level) {
    const Scope down = s / "down_blocks" / level;
    for (int i = 0; i < kLayersInLevel; ++i) x = nn.residual(down / "resnets" / i, x, kVaeWidths[level]);
    if (level + 1 == std::ssize(kVaeWidths)) break;
    x = conv2d(down / "downsamplers.0.conv", pad(pad(x, 1, 0, 1), 2, 0, 1), kVaeWidths[level], 3,
               {.stride = 2, .dtype = nn.dtype, .bias = true});
  }
  x = nn.residual(s / "mid_block.resnets.0", x, kVaeWidths.back());
  x = nn.residual(s / "mid_block.resnets.1", attend_to_pixels(nn, s / "mid_block.attentions.0", x), kVaeWidths.back());
  x = nn.conv(s / "conv_out", nn.activate(s / "conv_norm_out", x), 2 * kLatentChannels);
  const auto [center, log_variance] = nn.conv(vae / "quant_conv", x, 2 * kLatentChannels, 1).halves(-1);
  return 0.18215 * (center + exp(clamp(log_variance, -30, 20) / 2) * random_normal("draw", center.shape()));
}

// ---- The U-Net ----

constexpr Layers kUnet{DType::f32, 1e-5};

Tensor embed_time(Scope s, Tensor timesteps) {
  const int half = kUnetWidths[0] / 2;
  const Tensor angles = timesteps.unsqueeze(1) * exp(arange(half) * (-std::log(10000) / half));
  const Tensor hidden = silu(kUnet.affine(s / "linear_1", cat({cos(angles), sin(angles)}, 1), 8 * half));
  return kUnet.affine(s / "linear_2", hidden, 8 * half);
}

Tensor attend_to(Scope s, Tensor x, Tensor context) {
  const int64_t width = x.size(-1);
  const Tensor q = kUnet.project(s / "to_q", x, width), k = kUnet.project(s / "to_k", context, width);
  return kUnet.affine(s / "to_out.0", attend(q, k, kUnet.project(s / "to_v", context, width)), width);
}

Tensor transform(Scope outer, Tensor image, Tensor text) {
  const int64_t width = image.size(-1);
  const Scope s = outer / "transformer_blocks.0";
  Tensor x = kUnet.affine(outer / "proj_in", group_norm(outer / "norm", image, kGroups, 1e-6).flatten(1, 2), width);
  const Tensor normed = layer_norm(s / "norm1", x);
  x += attend_to(s / "attn1", normed, normed);
  x += attend_to(s / "attn2", layer_norm(s / "norm2", x), text);
  const auto [value, gate] = kUnet.affine(s / "ff.net.0.proj", layer_norm(s / "norm3", x), 8 * width).halves(-1);
  x += kUnet.affine(s / "ff.net.2", value * gelu(gate), width);
  return image + kUnet.affine(outer / "proj_out", x, width).reshape(image.shape());
}

Tensor predict_noise(Scope s, Tensor x, Tensor timesteps, Tensor text) {
  const int lowest = static_cast<int>(kUnetWidths.size()) - 1;
  const Tensor time = silu(embed_time(s / "time_embedding", timesteps));
  x = kUnet.conv(s / "conv_in", x, kUnetWidths[0]);
  std::vector<Tensor> skips{x};
  // The layers on the way down, in the middle and on the way up are one run of blocks.
  auto block = s.blocks((lowest + 1) * (2 * kLayersInLevel + 1) + 2).begin();
  const auto add_layer = [&](Scope part, int layer, int width, bool attends) {
    x = kUnet.residual(part / "resnets" / layer, x, width, time);
    if (attends) x = transform(part / "attentions" / layer, x, text);
    ++block;
  };
  for (int level = 0; level <= lowest; ++level) {
    const Scope down = s / "down_blocks" / level;
    for (int layer = 0; layer < kLayersInLevel; ++layer) {
      add_layer(down, layer, kUnetWidths[level], level < lowest);
      skips.push_back(x);
    }
    if (level == lowest) break;
    x = kUnet.conv(down / "downsamplers.0.conv", x, kUnetWidths[level], 3, 2);
    skips.push_back(x);
  }
  for (int layer = 0; layer < 2; ++layer) add_layer(s / "mid_block", layer, kUnetWidths[lowest], layer == 0);
  for (int level = lowest; level >= 0; --level) {
    const Scope up = s / "up_blocks" / (lowest - level);
    for (int layer = 0; layer <= kLayersInLevel; ++layer) {
      x = cat({x, skips.back()}, -1);
      skips.pop_back();
      add_layer(up, layer, kUnetWidths[level], level < lowest);
    }
    if (level > 0) x = kUnet.conv(up / "upsamplers.0.conv", upsample_nearest2d(x, 2), kUnetWidths[level]);
  }
  return kUnet.conv(s / "conv_out", kUnet.activate(s / "conv_norm_out", x), kLatentChannels);
}

// ---- Training ----

// The square root of the variance that each timestep adds rises in a straight line.
Tensor add_noise(Tensor latents, Tensor noise, Tensor timesteps) {
  const double first = std::sqrt(0.00085), last = std::sqrt(0.012);
  const Tensor each = arange(kTimesteps), added = square(first + each * ((last - first) / (kTimesteps - 1)));
  const Tensor kept = exp(where(each <= timesteps.unsqueeze(1), log(1 - added), 0).sum(1)).reshape({-1, 1, 1, 1});
  return sqrt(kept) * latents + sqrt(1 - kept) * noise;
}

void workload(Scope root) {
  const int64_t batch = batch_size(2, 32), side = sized(16, 512), caption = sized(8, 77);
  count_items(static_cast<double>(batch), "images");
  train(
      [&] {
        const Tensor images = 2 * random_uniform("images", {batch, side, side, 3}) - 1;
        const Tensor latents = encode_image(root / "vae", images).detach();
        const Tensor tokens = random_ids("tokens", {batch, caption}, kVocabulary);
        const Tensor text = encode_text(root / "text_encoder", tokens).detach();
        const Tensor noise = random_normal("noise", latents.shape());
        const Tensor timesteps = random_ids("timesteps", {batch}, kTimesteps);
        const Tensor prediction = predict_noise(root / "unet", add_noise(latents, noise, timesteps), timesteps, text);
        expose("latents", latents);
        expose("text", text);
        expose("prediction", prediction);
        return square(prediction - noise).mean();
      },
      [](Params params) { adam(params, lr, {.weight_decay = 0.01}); });
}

SCORIA_WORKLOAD(workload);

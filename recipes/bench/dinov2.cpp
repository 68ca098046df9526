// DINOv2: a vision transformer learns, from masked and from small crops, what the average of its past selves makes of
// two large crops. The backbone's names are those of the checkpoints for transformers' Dinov2Model.
#include "teacher.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(32, 1536)};
const Hyper<int> layers{"layers", sized(2, 40)};
const Hyper<int> heads{"heads", sized(2, 24)};
const Hyper<bool> swiglu{"swiglu", true};
const Hyper<int> patch{"patch", sized(4, 14)};
// Patches along a side: of the large crops, of the small ones, and of the table of positions.
const Hyper<int> global_grid{"global_grid", sized(4, 16)};
const Hyper<int> local_grid{"local_grid", sized(2, 7)};
const Hyper<int> position_grid{"position_grid", global_grid};
const Hyper<int> local_crops{"local_crops", sized(4, 8)};
const Hyper<int> head_width{"head_width", sized(64, 2048)};
const Hyper<int> bottleneck{"bottleneck", sized(16, 384)};
const Hyper<int> patch_bottleneck{"patch_bottleneck", sized(16, 256)};
const Hyper<int> prototypes{"prototypes", sized(128, 131072)};
const Hyper<double> drop_path{"drop_path", 0.4};
const Hyper<double> layer_scale{"layer_scale", sized(0.1, 1e-5)};
const Hyper<double> lr{"lr", sized(3e-3, 2e-4)};

constexpr int kGlobalCrops = 2;
constexpr double kMaskedShare = 0.3, kStudentTemperature = 0.1, kTeacherTemperature = 0.04, kSpreadWeight = 0.1;

// ---- Backbone. Activations are [images, crops, tokens, dim]. ----

Tensor twin_dense(Scope s, Tensor x, int64_t outputs, Site site = {}) {
  return dense(s, x, outputs, kTwinWeights, site);
}
Tensor normalize(Scope s, Tensor x) { return layer_norm(s, x, 1e-6); }

// [to, from]: the weights of PyTorch's bicubic resizing, which repeats the border.
Tensor bicubic(int from, int to) {
  constexpr double kSlope = -0.75;
  const Tensor taps = arange(from + 4) - 2;
  const Tensor d = abs((arange(to).unsqueeze(1) + 0.5) * from / to - 0.5 - taps);
  const Tensor near = ((kSlope + 2) * d - (kSlope + 3)) * d * d + 1, far = kSlope * (((d - 5) * d + 8) * d - 4);
  const Tensor weights = where(d < 1, near, where(d < 2, far, 0));
  return where(clamp(taps, 0, from - 1) == arange(from).unsqueeze(1), weights.unsqueeze(1), 0).sum(-1);
}

Tensor positions(Scope s, int grid) {
  const int64_t patches = position_grid * position_grid;
  const Tensor table = param(s / "position_embeddings", {1, 1 + patches, dim}, kTwinWeights)[0];
  if (grid == position_grid) return table;
  const Tensor line = bicubic(position_grid, grid);
  const Tensor plane = line.view({grid, 1, -1, 1}) * line.view({1, grid, 1, -1});
  return cat({table.narrow(0, 0, 1), matmul(plane.view({-1, patches}), table.narrow(0, 1, patches))});
}

// `pixels` is [images, crops, 3, side, side].
Tensor embed(Scope s, Tensor pixels, Tensor is_masked = {}) {
  const int64_t images = pixels.size(0), crops = pixels.size(1), grid = pixels.size(-1) / patch;
  const Tensor patches = pixels.view({images, crops, 3, grid, patch, grid, patch}).permute({0, 1, 3, 5, 2, 4, 6});
  const Scope projection = s / "patch_embeddings.projection";
  const Tensor weight = param(projection / "weight", {dim, 3, patch, patch}, kTwinWeights);
  Tensor x = linear(patches.flatten(4).flatten(2, 3), weight.flatten(1)) + param(projection / "bias", {dim}, zeros);
  const Tensor mask_token = param(s / "mask_token", {1, dim}, zeros);
  if (is_masked.defined()) x = where(is_masked.unsqueeze(-1), mask_token, x);
  const Tensor class_token = param(s / "cls_token", {1, 1, dim}, zeros).expand({images, crops, 1, dim});
  return cat({class_token, x}, 2) + positions(s, grid);
}

Tensor attend(Scope layer, Tensor x) {
  const Tensor h = normalize(layer / "norm1", x).flatten(0, 1);
  const auto into_heads = [&](const char* name) {
    return split_heads(twin_dense(layer / "attention.attention" / name, h, dim), heads);
  };
  const Tensor q = into_heads("query"), k = into_heads("key"), v = into_heads("value");
  return twin_dense(layer / "attention.output.dense", attention(q, k, v).reshape(x.shape()), dim);
}

Tensor feed_forward(Scope layer, Tensor x) {
  x = normalize(layer / "norm2", x);
  if (!swiglu) return twin_dense(layer / "mlp.fc2", gelu(twin_dense(layer / "mlp.fc1", x, 4 * dim)), dim);
  const int hidden = (8 * dim / 3 + 7) / 8 * 8;
  const auto [gate, up] = twin_dense(layer / "mlp.weights_in", x, 2 * hidden).halves(-1);
  return twin_dense(layer / "mlp.weights_out", silu(gate) * up, dim);
}

// With stochastic depth, the branch is computed only for a random part of each image's crops.
Tensor add_branch(Scope layer, Tensor x, Tensor (*branch)(Scope, Tensor), const char* gain_name, double drop) {
  const Tensor gain = param(layer / gain_name / "lambda1", {dim}, constant(layer_scale));
  const int64_t crops = x.size(1), kept = std::fmax(1, std::round(crops * (1 - drop)));
  if (kept == crops) return x + gain * branch(layer, x);
  const auto pick = [](Tensor from, Tensor index) {
    return gather(from, 1, index.unsqueeze(2).unsqueeze(3).expand({-1, -1, from.size(2), dim}));
  };
  const Tensor lots = rand(layer / gain_name, {x.size(0), crops});
  const Tensor result = gain * branch(layer, pick(x, argsort(lots).narrow(1, 0, kept)));
  // The places of the dropped crops lie beyond the result, and read zeros.
  return x + pick(result, sorted_places(lots)) * (static_cast<double>(crops) / kept);
}

// Crops of several sizes pass each layer together, so that sharded weights are gathered once.
template <int kSizes>
void encode(Scope s, Tensor (&tokens)[kSizes], double drop) {
  for (const Scope layer : s.blocks("encoder.layer", layers)) {
    for (Tensor& x : tokens) {
      x = add_branch(layer, x, attend, "layer_scale1", drop);
      x = add_branch(layer, x, feed_forward, "layer_scale2", drop);
    }
  }
  for (Tensor& x : tokens) x = normalize(s / "layernorm", x);
}

// ---- Losses ----

Tensor unit_rows(Tensor x) { return x * rsqrt(square(x).sum(-1, true) + 1e-16); }

Tensor prototype_scores(Scope s, Tensor x, int narrowest) {
  x = gelu(twin_dense(s / "mlp.2", gelu(twin_dense(s / "mlp.0", x, head_width)), head_width));
  x = unit_rows(twin_dense(s / "mlp.4", x, narrowest));
  const Tensor directions = param(s / "last_layer.weight_v", {prototypes, narrowest}, kTwinWeights);
  return linear(x, param(s / "last_layer.weight_g", {prototypes, 1}, ones) * unit_rows(directions));
}

// Sinkhorn and Knopp's iteration: each token's shares sum to 1, and the batch uses all prototypes about equally.
Tensor assignments(Tensor scores) {
  Tensor shares = exp(scores / kTeacherTemperature);
  repeat(3, [&](int) {
    shares /= shares.sum({0, 1}, true);
    shares /= shares.sum(-1, true);
  });
  return shares.detach();
}

Tensor log_shares(Tensor scores) { return log_softmax(scores / kStudentTemperature, -1); }

// Each of the student's crops against each of the teacher's, except against itself.
Tensor image_loss(Tensor scores, Tensor targets) {
  const Tensor logs = log_shares(scores);
  const Tensor all_pairs = (logs.sum(1) * targets.sum(1)).sum(),
               own = (logs.narrow(1, 0, kGlobalCrops) * targets).sum();
  return (own - all_pairs) / (scores.size(0) * kGlobalCrops * (scores.size(1) - 1));
}

// The KoLeo regularizer, which pushes each of [images, dim] away from its nearest neighbor.
Tensor spread_loss(Tensor x) {
  x = unit_rows(x);
  const Tensor index = arange(x.size(0));
  const Tensor nearest = where(index == index.unsqueeze(1), -2, matmul(x, x.t())).argmax(1);
  return -log(norm(x - embedding(nearest, x) + 1e-8, -1) + 1e-8).mean();
}

Tensor distillation_loss(Scope root, int64_t batch) {
  const int64_t patches = global_grid * global_grid, masked = std::round(kMaskedShare * patches);
  const Tensor large =
      random_normal("global_crops", {batch, kGlobalCrops, 3, global_grid * patch, global_grid * patch});
  const Tensor small = random_normal("local_crops", {batch, local_crops, 3, local_grid * patch, local_grid * patch});
  // The first crop loses the patches that draw the lowest lots.
  const Tensor lots = random_uniform("mask_lots", {batch, patches});
  const Tensor is_masked = (sorted_places(lots) < masked).unsqueeze(1) & (arange(kGlobalCrops) == 0).unsqueeze(1);
  const Tensor masked_tokens = (1 + argsort(lots).narrow(1, 0, masked)).unsqueeze(-1).expand({-1, -1, dim});
  const auto patch_scores = [&](Scope s, Tensor x) {
    return prototype_scores(s / "ibot_head", gather(x.select(1, 0), 1, masked_tokens), patch_bottleneck);
  };

  Tensor student[] = {embed(root / "embeddings", large, is_masked), embed(root / "embeddings", small)};
  encode(root, student, training() ? drop_path : 0.0);
  expose("global_tokens", student[0]);
  expose("local_tokens", student[1]);
  const Tensor classes = cat({student[0].select(2, 0), student[1].select(2, 0)}, 1);
  const Tensor of_images = prototype_scores(root / "dino_head", classes, bottleneck);
  const Tensor of_patches = patch_scores(root, student[0]);

  Tensor taught[] = {embed(teacher() / "embeddings", large)};
  encode(teacher(), taught, 0);
  const Tensor image_targets =
      assignments(prototype_scores(teacher() / "dino_head", taught[0].select(2, 0), bottleneck));
  const Tensor patch_targets = assignments(patch_scores(teacher(), taught[0]));

  const Tensor patch_loss = -(patch_targets * log_shares(of_patches)).sum(-1).mean() / kGlobalCrops;
  const Tensor spread = spread_loss(classes.select(1, 0)) + spread_loss(classes.select(1, 1));
  const Tensor loss = image_loss(of_images, image_targets) + patch_loss + kSpreadWeight * spread;
  expose("loss", loss);
  return loss;
}

void workload(Scope root) {
  require(drop_path >= 0 && drop_path < 1, "drop_path must be at least 0 and below 1");
  const int64_t batch = batch_size(4, 32);
  count_items(kGlobalCrops * batch, "crops");
  train([&] { return distillation_loss(root, batch); },
        [](Params params) {
          adamw_on_matrices(clip_norm(params, 3), lr, 0.04);
          follow_student(params, 0.994);
        });
}

SCORIA_WORKLOAD(workload);

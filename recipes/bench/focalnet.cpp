// FocalNet-Base with the large receptive field: timm's focalnet_base_lrf, with its names and initial weights.
#include "convnet.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<double> lr{"lr", sized(0.03, 1e-3)};
const Hyper<double> drop_rate{"drop_rate", 0.1};  // Of the last block.

constexpr int kFocalLevels = 3;
constexpr Init kInit = normal(0, 0.02);

std::vector<Stage> stages() {
  if (small_run()) return {{1, 16}, {2, 32}};
  return {{2, 128}, {2, 256}, {18, 512}, {2, 1024}};
}

Tensor pointwise(Scope s, Tensor x, int outputs) { return conv2d(s, x, outputs, 1, {.init = kInit, .bias = true}); }

Tensor downsample(Scope s, Tensor x, int width, int side) {
  return layer_norm(s / "norm", conv2d(s / "proj", x, width, side, {.stride = side, .init = kInit, .bias = true}));
}

// Scales each pixel's query by a gated sum of ever wider contexts, the last of which is the whole image.
Tensor modulate(Scope s, Tensor x, int width) {
  x = pointwise(s / "f", x, 2 * width + kFocalLevels + 1);
  const auto gate = [&](int level) { return x.narrow(-1, 2 * width + level, 1); };
  Tensor context = x.narrow(-1, width, width), gathered;
  for (int level = 0; level < kFocalLevels; ++level) {
    context = gelu(conv2d(s / "focal_layers" / level / 0, context, width, 2 * level + 3,
                          {.padding = level + 1, .groups = width, .init = kInit}));
    gathered = level == 0 ? context * gate(level) : gathered + context * gate(level);
  }
  gathered += gelu(context.mean({1, 2}, true)) * gate(kFocalLevels);
  return pointwise(s / "proj", x.narrow(-1, 0, width) * pointwise(s / "h", gathered, width), width);
}

Tensor mlp(Scope s, Tensor x, int width) {
  return pointwise(s / "fc2", gelu(pointwise(s / "fc1", x, 4 * width)), width);
}

Tensor forward(Scope root, Tensor x) {
  x = downsample(root / "stem", x, stages()[0].width, 4);
  for_each_block(stages(), [&](BlockPlace at) {
    const Scope stage = root / "layers" / at.stage, s = stage / "blocks" / at.layer;
    const double dropped = drop_rate * at.height;
    if (x.size(-1) != at.width) x = downsample(stage / "downsample", x, at.width, 2);
    x = x + stochastic_depth(s, modulate(s / "modulation", layer_norm(s / "norm1", x), at.width), dropped);
    x = x + stochastic_depth(s, mlp(s / "mlp", layer_norm(s / "norm2", x), at.width), dropped);
  });
  return affine(root / "head.fc", layer_norm(root / "norm", x).mean({1, 2}), count_classes(), kInit);
}

void workload(Scope root) {
  train_classifier(
      128, [&](Tensor images) { return forward(root, images); },
      [](Params params) { sgd(params, lr, {.momentum = 0.9, .weight_decay = 2e-5}); }, /*smoothing=*/0.1);
}

SCORIA_WORKLOAD(workload);

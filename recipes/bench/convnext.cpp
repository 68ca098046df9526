// ConvNeXt-Large, with torchvision's names and initial weights.
#include "convnet.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<double> lr{"lr", sized(0.1, 0.01)};
const Hyper<double> drop_rate{"drop_rate", sized(0.1, 0.5)};  // Of the last block.

constexpr double kEpsilon = 1e-6;
constexpr Init kInit = normal(0, 0.02);

std::vector<Stage> stages() {
  if (small_run()) return {{1, 16}, {2, 32}};
  return {{3, 192}, {3, 384}, {27, 768}, {3, 1536}};
}

Tensor merge_patches(Scope s, Tensor x, int width, int side) {
  return conv2d(s, x, width, side, {.stride = side, .init = kInit, .bias = true});
}

Tensor branch(Scope s, Tensor x, int width) {
  x = conv2d(s / "block.0", x, width, 7, {.padding = 3, .groups = width, .init = kInit, .bias = true});
  x = gelu(affine(s / "block.3", layer_norm(s / "block.2", x, kEpsilon), 4 * width, kInit));
  x = affine(s / "block.5", x, width, kInit);
  return x * param(s / "layer_scale", {width, 1, 1}, constant(1e-6)).flatten();
}

Tensor forward(Scope root, Tensor x) {
  const Scope features = root / "features";
  x = layer_norm(features / "0.1", merge_patches(features / "0.0", x, stages()[0].width, 4), kEpsilon);
  for_each_block(stages(), [&](BlockPlace at) {
    const Scope entry = features / (2 * at.stage), s = features / (2 * at.stage + 1) / at.layer;
    if (x.size(-1) != at.width) x = merge_patches(entry / 1, layer_norm(entry / 0, x, kEpsilon), at.width, 2);
    x = x + stochastic_depth(s, branch(s, x, at.width), drop_rate * at.height);
  });
  return affine(root / "classifier.2", layer_norm(root / "classifier.0", x.mean({1, 2}), kEpsilon), count_classes(),
                kInit);
}

void workload(Scope root) {
  train_classifier(128, [&](Tensor images) { return forward(root, images); }, [](Params params) { sgd(params, lr); });
}

SCORIA_WORKLOAD(workload);

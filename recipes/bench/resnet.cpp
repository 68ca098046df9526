// ResNet-50 and ResNet-152, version 1.5, with torchvision's initial weights. Names are those of transformers'
// ResNetForImageClassification, so its published weights load.
#include "convnet.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> depth{"depth", 50};
const Hyper<bool> uses_adam{"adam", false};  // Otherwise plain SGD.
const Hyper<double> lr{"lr", uses_adam ? sized(3e-3, 1e-3) : sized(0.1, 0.01)};

std::vector<Stage> stages() {
  require(depth == 50 || depth == 152, "depth must be 50 or 152");
  if (small_run()) return {{1, 32}, {depth == 50 ? 2 : 4, 64}};
  return {{3, 256}, {depth == 50 ? 4 : 8, 512}, {depth == 50 ? 6 : 36, 1024}, {3, 2048}};
}

Tensor conv_norm(Scope s, Tensor x, int outputs, int kernel, int stride = 1) {
  x = conv2d(s / "convolution", x, outputs, kernel,
             {.stride = stride, .padding = kernel / 2, .init = by_fan_out(outputs, kernel)});
  return batch_norm(s / "normalization", x);
}

Tensor bottleneck(Scope s, Tensor x, int width, int stride) {
  Tensor y = relu(conv_norm(s / "layer" / 0, x, width / 4, 1));
  y = relu(conv_norm(s / "layer" / 1, y, width / 4, 3, stride));
  y = conv_norm(s / "layer" / 2, y, width, 1);
  return relu(y + (x.size(-1) == width ? x : conv_norm(s / "shortcut", x, width, 1, stride)));
}

Tensor forward(Scope root, Tensor x) {
  x = relu(conv_norm(root / "resnet.embedder.embedder", x, sized(16, 64), 7, 2));
  x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
  for_each_block(stages(), [&](BlockPlace at) {
    const int stride = at.stage > 0 && at.layer == 0 ? 2 : 1;
    x = bottleneck(root / "resnet.encoder.stages" / at.stage / "layers" / at.layer, x, at.width, stride);
  });
  const double bound = 1 / std::sqrt(x.size(-1));
  return affine(root / "classifier.1", x.mean({1, 2}), count_classes(), uniform(-bound, bound));
}

void workload(Scope root) {
  train_classifier(
      256, [&](Tensor images) { return forward(root, images); },
      [](Params params) { uses_adam ? adam(params, lr) : sgd(params, lr); });
}

SCORIA_WORKLOAD(workload);

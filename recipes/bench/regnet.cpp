// RegNetY-128GF, with torchvision's names and initial weights.
#include <string>

#include "convnet.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<double> lr{"lr", sized(0.3, 0.01)};

std::vector<Stage> stages() {
  if (small_run()) return {{1, 16}, {2, 32}};
  return {{2, 528}, {7, 1056}, {17, 2904}, {1, 7392}};
}

Tensor conv_norm(Scope s, Tensor x, int outputs, int kernel, int stride = 1, int groups = 1) {
  x = conv2d(s / 0, x, outputs, kernel,
             {.stride = stride, .padding = kernel / 2, .groups = groups, .init = by_fan_out(outputs, kernel)});
  return batch_norm(s / 1, x);
}

Tensor squeeze_excite(Scope s, Tensor x, int squeezed) {
  const int width = static_cast<int>(x.size(-1));
  Tensor gate = conv2d(s / "fc1", x.mean({1, 2}, true), squeezed, 1, {.init = by_fan_out(squeezed, 1), .bias = true});
  gate = conv2d(s / "fc2", relu(gate), width, 1, {.init = by_fan_out(width, 1), .bias = true});
  return x * sigmoid(gate);
}

Tensor block(Scope s, Tensor x, int width, int stride) {
  Tensor y = relu(conv_norm(s / "f.a", x, width, 1));
  y = relu(conv_norm(s / "f.b", y, width, 3, stride, width / sized(8, 264)));
  y = conv_norm(s / "f.c", squeeze_excite(s / "f.se", y, static_cast<int>(x.size(-1) / 4)), width, 1);
  return relu(y + (stride == 1 ? x : conv_norm(s / "proj", x, width, 1, stride)));
}

Tensor forward(Scope root, Tensor x) {
  x = relu(conv_norm(root / "stem", x, sized(16, 32), 3, 2));
  for_each_block(stages(), [&](BlockPlace at) {
    const std::string stage = "block" + std::to_string(at.stage + 1), layer = stage + "-" + std::to_string(at.layer);
    x = block(root / "trunk_output" / stage.c_str() / layer.c_str(), x, at.width, at.layer == 0 ? 2 : 1);
  });
  return affine(root / "fc", x.mean({1, 2}), count_classes(), normal(0, 0.01));
}

void workload(Scope root) {
  train_classifier(64, [&](Tensor images) { return forward(root, images); }, [](Params params) { sgd(params, lr); });
}

SCORIA_WORKLOAD(workload);

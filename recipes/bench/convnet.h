#pragma once

// What the convolutional classifiers share.

#include <scoria/vision.h>
#include <scoria/workload.h>

#include <vector>

namespace scoria::bench {

// Blocks of one width and resolution.
struct Stage {
  int depth, width;
};

struct BlockPlace {
  int stage, layer;
  int width;
  double height;  // From 0 for the network's first block to 1 for its last.
};

// One loop over the blocks of all stages, so that no two have the same number.
template <class Body>
void for_each_block(const std::vector<Stage>& stages, Body body) {
  int count = 0;
  for (const Stage stage : stages) count += stage.depth;
  int stage = 0, layer = 0;
  for (const Scope block : Scope().blocks(count)) {
    body(BlockPlace{stage, layer, stages[stage].width, block.index() / (count - 1.0)});
    if (++layer < stages[stage].depth) continue;
    layer = 0;
    ++stage;
  }
}

// He's initial weights, for a convolution before a ReLU.
inline Init by_fan_out(int outputs, int kernel) { return normal(0, std::sqrt(2.0 / outputs) / kernel); }

// With PyTorch's names.
inline Tensor affine(Scope s, Tensor x, int64_t outputs, Init init) {
  const Tensor product = linear(s / "weight", x, outputs, {.init = init});
  return product + param(s / "bias", {outputs}, zeros);
}

inline int count_classes() { return sized(10, 1000); }

// Trains `logits_of(images)` on ImageNet's shapes. `smoothing` is the share of each label that all classes get.
inline void train_classifier(int64_t full_batch, Callback<Tensor, Tensor> logits_of, Callback<void, Params> update,
                             double smoothing = 0) {
  const int64_t batch = batch_size(8, full_batch), side = sized(32, 224);
  count_items(static_cast<double>(batch), "images");
  train(
      [&] {
        const Tensor logits = logits_of(random_normal("images", {batch, side, side, 3}));
        expose("logits", logits);
        const Tensor loss = cross_entropy(logits, random_ids("labels", {batch}, count_classes()));
        return smoothing == 0 ? loss : lerp(loss, -log_softmax(logits, -1).mean(), smoothing);
      },
      update);
}

}  // namespace scoria::bench

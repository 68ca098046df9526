// V-JEPA: from a small part of a clip, predict the features that the average of the encoder's past selves gives to the
// rest. Names are those of the reference's encoder and predictor.
#include "teacher.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> dim{"dim", sized(48, 1280)};
const Hyper<int> layers{"layers", sized(2, 32)};
const Hyper<int> heads{"heads", sized(2, 16)};
const Hyper<int> predictor_dim{"predictor_dim", sized(32, 384)};
const Hyper<int> predictor_layers{"predictor_layers", sized(1, 12)};
const Hyper<int> patch{"patch", sized(4, 16)};
const Hyper<int> grid{"grid", sized(6, 14)};   // Patches along a side.
const Hyper<int> times{"times", sized(2, 8)};  // Pairs of frames.
const Hyper<double> lr{"lr", sized(3e-3, 2e-4)};

constexpr int kFramesInPatch = 2;

// Rectangles that hide the same places in every frame, as shares of a side. The encoder gets the share `seen` of the
// patches, and `predicted` are predicted. These two are the means of the reference's, in a batch of 24.
struct MaskKind {
  int rectangles;
  double height, width, seen, predicted;
};
constexpr MaskKind kMasks[] = {{8, 6 / 14.0, 5 / 14.0, 0.24, 0.47}, {2, 12 / 14.0, 11 / 14.0, 0.07, 0.70}};
constexpr int kMaskCount = 2;

int64_t patch_count() { return times * grid * grid; }
int64_t share_of(int64_t count, double share) { return std::fmax(1, std::round(share * count)); }

// The numbers of the patches, [clips, count] each.
struct Mask {
  Tensor seen, predicted;
};

// `corners` is [clips, rectangles, 2], from 0 to 1.
Mask make_mask(const MaskKind& kind, Tensor corners) {
  const auto covers = [&](int axis, double share) {
    const int64_t extent = share_of(grid, share);
    const Tensor offset = arange(grid) - floor(corners.narrow(2, axis, 1) * (grid - extent + 1));
    return (offset >= 0) & (offset < extent);
  };
  const Tensor is_hidden = (covers(0, kind.height).unsqueeze(3) & covers(1, kind.width).unsqueeze(2)).amax(1, true);
  const Tensor order = argsort(is_hidden.expand({-1, times, -1, -1}).flatten(1));
  const int64_t predicted = share_of(patch_count(), kind.predicted);
  return {order.narrow(1, 0, share_of(patch_count(), kind.seen)), order.narrow(1, -predicted, predicted)};
}

// [patches, width]: a third each for the time, the row and the column.
Tensor positions(int64_t width) {
  const Tensor index = arange(patch_count()), frequencies = wave_frequencies((width + 5) / 6, (width + 5) / 6);
  const Tensor row = floor_divide(index, grid);
  return cat({waves(floor_divide(row, grid), frequencies), waves(remainder(row, grid), frequencies),
              waves(remainder(index, grid), frequencies)},
             -1)
      .narrow(1, 0, width);
}

Tensor pick(Tensor x, Tensor patches) { return gather(x, 1, patches.unsqueeze(-1).expand({-1, -1, x.size(-1)})); }
Tensor normalize(Scope s, Tensor x) { return layer_norm(s, x, 1e-6); }

Tensor transform(Scope block, Tensor x) {
  const int64_t width = x.size(-1);
  const Tensor qkv =
      dense(block / "attn.qkv", normalize(block / "norm1", x), 3 * width, kTwinWeights).unflatten(2, {3, heads, -1});
  const Tensor mixed = attention(qkv.select(2, 0), qkv.select(2, 1), qkv.select(2, 2));
  x += dense(block / "attn.proj", mixed.flatten(2), width, kTwinWeights);
  const Tensor hidden = gelu(dense(block / "mlp.fc1", normalize(block / "norm2", x), 4 * width, kTwinWeights));
  return x + dense(block / "mlp.fc2", hidden, width, kTwinWeights);
}

Tensor embed(Scope s, Tensor patches) {
  const Tensor weight = param(s / "patch_embed.proj.weight", {dim, 3, kFramesInPatch, patch, patch}, kTwinWeights);
  return linear(patches, weight.flatten(1)) + param(s / "patch_embed.proj.bias", {dim}, zeros);
}

template <int kCount>
void encode(Scope s, Tensor (&tokens)[kCount]) {
  for (const Scope block : s.blocks("blocks", layers)) {
    for (Tensor& x : tokens) x = transform(block, x);
  }
  for (Tensor& x : tokens) x = normalize(s / "norm", x);
}

// Replaces the features of the seen patches by guesses at those of the predicted ones.
void predict(Scope s, Tensor (&tokens)[kMaskCount], const Mask (&masks)[kMaskCount]) {
  const Tensor table = positions(predictor_dim);
  for (int i = 0; i < kMaskCount; ++i) {
    const Tensor seen = dense(s / "predictor_embed", tokens[i], predictor_dim) + embedding(masks[i].seen, table);
    const Tensor blank = param(s / "mask_tokens" / i, {1, 1, predictor_dim}, zeros);
    tokens[i] = cat({seen, blank + embedding(masks[i].predicted, table)}, 1);
  }
  for (const Scope block : s.blocks("predictor_blocks", predictor_layers)) {
    for (Tensor& x : tokens) x = transform(block, x);
  }
  for (int i = 0; i < kMaskCount; ++i) {
    const Tensor blanks = tokens[i].narrow(1, masks[i].seen.size(1), masks[i].predicted.size(1));
    tokens[i] = dense(s / "predictor_proj", normalize(s / "predictor_norm", blanks), dim);
  }
}

Tensor prediction_loss(Scope root, int64_t batch) {
  const Tensor clips = random_normal("clips", {batch, 3, times * kFramesInPatch, grid * patch, grid * patch});
  const Tensor patches = clips.view({batch, 3, times, kFramesInPatch, grid, patch, grid, patch})
                             .permute({0, 2, 4, 6, 1, 3, 5, 7})
                             .reshape({batch, patch_count(), -1});
  const Tensor table = positions(dim);
  Mask masks[kMaskCount];
  Tensor tokens[kMaskCount];
  for (int i = 0; i < kMaskCount; ++i) {
    masks[i] = make_mask(kMasks[i], random_uniform((root / "corners" / i).name(), {batch, kMasks[i].rectangles, 2}));
    expose((root / "seen" / i).name(), masks[i].seen);
    expose((root / "predicted" / i).name(), masks[i].predicted);
    tokens[i] = embed(root / "encoder", pick(patches, masks[i].seen)) + embedding(masks[i].seen, table);
  }
  encode(root / "encoder", tokens);
  predict(root / "predictor", tokens, masks);

  Tensor taught[] = {embed(teacher() / "encoder", patches) + table};
  encode(teacher() / "encoder", taught);
  const Tensor targets = layer_norm(taught[0]).detach();
  Tensor loss = full({}, 0.0);
  for (int i = 0; i < kMaskCount; ++i) {
    expose((root / "guesses" / i).name(), tokens[i]);
    loss += abs(tokens[i] - pick(targets, masks[i].predicted)).mean() / kMaskCount;
  }
  expose("loss", loss);
  return loss;
}

void workload(Scope root) {
  const int64_t batch = batch_size(2, 24);
  count_items(batch, "clips");
  train([&] { return prediction_loss(root, batch); },
        [](Params params) {
          adamw_on_matrices(params, lr, 0.04);
          follow_student(params.matching("encoder.*"), 0.998);
        });
}

SCORIA_WORKLOAD(workload);

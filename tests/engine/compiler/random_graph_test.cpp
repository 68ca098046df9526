#include <random>

#include "base/environment.h"
#include "support/emulation.h"
#include "support/programs.h"

namespace scoria {
namespace {

// Grows a graph from random operations on what it has made so far. Values stay near 1, and every step is smooth or
// depends only on inputs, so that f32 and fp64 must agree.
class RandomGraph {
 public:
  // `with_layers` mixes in residual blocks, of the kinds whose matmuls a GPU's passes rearrange.
  explicit RandomGraph(unsigned seed, bool with_layers = false)
      : random_(seed), name_(Scope() / static_cast<int>(seed)), with_layers_(with_layers) {}

  void record() {
    const Tensor first = input("x", {pick({1, 2, 3, 4}), pick({5, 8, 33, 144}), pick({1, 6, 16, 40})});
    const Tensor kept = state(name_ / "kept", first.shape()), other = state(name_ / "other", first.shape());
    made_ = {kept, other, first};
    if (with_layers_) {
      made_.push_back(sin(first.sum() + input("rows", {pick({1, 3}), pick({70, 144}), pick({6, 8, 16})})));
      for ([[maybe_unused]] const Scope block : name_.blocks(4)) {
        const Tensor x = made_.back(), next = x + 0.5 * layer(branch(below(2) == 0 ? x : rms_norm(x, 0.5)), x.size(-1));
        made_.push_back(next);
      }
    }
    for (int step = 0; step < (with_layers_ ? 3 : 12); ++step) {
      const Tensor next = grow(recent());
      if (next.numel() <= 60000 && next.dim() > 0) made_.push_back(next);
    }
    const Tensor loss = sin(made_.back()).mean() * cos(recent()).mean();
    output("last", made_.back());
    output("some", recent());
    if (below(2) == 0) output("loss", loss);
    output("gradient", grad(loss, first) * first.numel());
    for (const Param p : gradients(loss)) {
      if (std::string(p.name()).starts_with(std::string(name_.name()) + ".")) p.assign(p.value() + p.grad());
    }
    assign(kept, below(2) == 0 ? other : kept + like(kept));
    assign(other, below(2) == 0 ? kept : cat({other.narrow(1, 1, other.size(1) - 1), like(kept).narrow(1, 0, 1)}, 1));
  }

 private:
  int below(int64_t count) { return static_cast<int>(random_() % count); }
  int64_t pick(const Dims& choices) { return choices[below(std::ssize(choices))]; }
  Tensor recent() { return made_[made_.size() - 1 - std::min(below(std::ssize(made_)), below(3))]; }
  Tensor weight(const Shape& shape) { return param(name_ / ++names_, shape, zeros); }

  Tensor ids(const Shape& shape) {
    return input("ids" + std::to_string(++names_), {shape.begin(), shape.end()}, DType::i32) - 1;
  }

  // Something that broadcasts against x.
  Tensor like(Tensor x) {
    const Tensor other = made_[below(std::ssize(made_))];
    if (other.numel() == x.numel()) return other.reshape(x.shape());
    Shape shape = x.shape();
    for (int axis = 0; axis < x.dim(); ++axis) shape[axis] = below(2) == 0 ? 1 : shape[axis];
    return weight(shape).expand(x.shape());
  }

  Tensor layer(Tensor x, int64_t outputs) { return linear(x, weight({outputs, x.size(-1)})) / std::sqrt(x.size(-1)); }

  Tensor branch(Tensor x) {
    const int64_t width = pick({4, 6, 8, 12, 16});
    const Tensor y = linear(x, weight({2 * width, x.size(-1)}));
    switch (below(6)) {
      case 0:
        return square(relu(0.5 * y));
      case 1: {
        const Tensor gate = sin(y);
        return gate * layer(x, 2 * width) + like(y);
      }
      case 2: {
        const auto [low, high] = (below(2) == 0 ? y : y.unflatten(-1, {width / 2, 4})).halves(-1);
        return (tanh(low) * high).flatten(2);
      }
      case 3: {
        const auto [low, high] = y.halves(-1);
        const Tensor angle = like(low);
        return cat({low * cos(angle) - high * sin(angle), high * cos(angle) + low * sin(angle)}, -1);
      }
      case 4:
        return y + sigmoid(layer(x, 1)) * like(y);
      default: {
        const Tensor other = linear(sin(x), weight({2 * width, x.size(-1)}));
        return tanh(y + other);
      }
    }
  }

  Tensor grow(Tensor x) {
    const int axis = below(x.dim());
    const int64_t extent = x.size(axis), start = below(extent);
    Shape shape = x.shape();
    switch (below(18)) {
      case 0:
        return x + like(x);
      case 1:
        return x * like(x);
      case 2:
        return tanh(x) / (2 + cos(like(x)));
      case 3:
        return where(ids(shape) > 0, x, like(x));
      case 4:
        return x.transpose(axis, below(x.dim()));
      case 5:
        return x.flatten(below(axis + 1), axis);
      case 6:
        return extent % 2 == 0 && x.dim() < 5 ? x.unflatten(axis, {-1, 2}) : x.narrow(axis, start, 1);
      case 7:
        return x.narrow(axis, start, 1 + below(extent - start));
      case 8:
        return cat({x, sin(x).narrow(axis, 0, start + 1)}, axis);
      case 9:
        return x.mean(axis, below(2) == 0);
      case 10:
        return x - x.mean({0, axis}, true);
      case 11:
        return softmax(x, axis) + rms_norm(x, 0.5);
      case 12:
        return linear(x, weight({pick({3, 16, 24}), x.size(-1)})) / std::sqrt(x.size(-1));
      case 13:
        return x.dim() < 2 || x.size(-1) > 200 ? x : matmul(x.t(), x) / x.size(-2);
      case 14:
        shape[axis] = 1 + below(3);
        return gather(x, axis, ids(shape));
      case 15:
        return x.dim() < 5 ? embedding(ids({pick({2, 4}), 3}), x) : x;
      case 16:
        return tanh(transient(x)) * x;
      default:
        return x + rand(name_ / "noise", shape) + arange(x.size(-1)) / x.size(-1);
    }
  }

  std::mt19937 random_;
  Scope name_;
  bool with_layers_;
  int names_ = 0;
  std::vector<Tensor> made_;
};

class RandomGraphs : public testing::TestWithParam<int> {
 protected:
  static bool in_bf16() { return GetParam() % 4 == 3; }

  // SCORIA_TEST_SEED moves the seeds on, to search further.
  static void check(Device& device, Target target, bool with_layers = false) {
    const bool is_narrow = in_bf16() || with_layers;
    const int first = std::stoi(environment_variable("SCORIA_TEST_SEED").value_or("0")) + 6 * GetParam();
    Recorder recorder({.precision = is_narrow ? DType::bf16 : DType::f32});
    for (int seed = first; seed < first + 6; ++seed)
      recorder.record("seed " + std::to_string(seed), [&] { RandomGraph(seed, with_layers).record(); });
    target.transient_bytes = 1;
    expect_compiled_as_interpreted(recorder.program(), device, target, is_narrow ? 5e-2 : 1e-4);
  }
};

TEST_P(RandomGraphs, CompiledMatchesInterpreted) {
  const auto device = open_device("cpu", 3);
  Target target = device->target();
  target.lanes = 4 << (GetParam() % 3);
  target.batch_block_rows = GetParam() % 2 == 0 ? 16 : 0;
  check(*device, target);
}

// SCORIA_TEST_GPU_LIBRARIES names a folder with a real runtime, whose first GPU is then taken instead.
TEST_P(RandomGraphs, OnAGpuMatchesInterpreted) {
  const std::vector<std::string> targets = emulated_targets();
  const auto libraries = environment_variable("SCORIA_TEST_GPU_LIBRARIES");
  if (libraries) ::setenv("SCORIA_GPU_LIBRARIES", libraries->c_str(), 1);
  const gpu::GpuInfo gpu = libraries ? gpu::survey_gpus().gpus.at(0)
                                     : emulated_gpu(targets[(targets.size() - 1 + 3 * GetParam()) % targets.size()]);
  const auto device = gpu::make_device(gpu, {.forced_method = 0});
  check(*device, device->target());
}

TEST_P(RandomGraphs, OfLayersOnAGpuMatchInterpreted) {
  if (!is_full_run() || GetParam() >= 4) GTEST_SKIP() << "a full run takes the first four";
  const std::vector<std::string> targets = emulated_targets();
  const auto device = gpu::make_device(emulated_gpu(targets[GetParam() % targets.size()]), {.forced_method = 0});
  check(*device, device->target(), /*with_layers=*/true);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomGraphs, testing::Range(0, 12));

}  // namespace
}  // namespace scoria

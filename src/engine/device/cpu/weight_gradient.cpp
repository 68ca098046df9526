// A dense convolution's weight gradient: dW[output, channel, tap] = Σ over pixels of dy[pixel, output] x[pixel + tap,
// channel]. That is a matmul whose depth is the pixels. Its right operand is packed straight from x, so the windows are
// never stored, and a task's sums stay in its cache until all of its pixels are done.
#include <algorithm>
#include <array>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

// With these, a task's sums and packed operands take under 800 KB on AVX-512, and 300 KB on AVX2.
constexpr int64_t kSteps = 128, kMostPanels = 9, kMostOutputs = 22 * kStripRows;
// Packing the windows costs as much as multiplying them by about this many rows.
constexpr int64_t kFewestOutputs = 4 * kStripRows;

class WeightGradient {
 public:
  WeightGradient(const ConvolutionOp& op, Workshop& workshop)
      : op_(op),
        workshop_(&workshop),
        simd_(workshop.isa.simd(op.operands)),
        outputs_(ceil_div(op.shape.outputs, ceil_div(op.shape.outputs, kMostOutputs))),
        channels_(simd_.columns * even_share(op.shape.channels / simd_.columns, kMostPanels / op.shape.taps())),
        across_(ceil_div(op.shape.channels, channels_)),
        tiles_(across_ * ceil_div(op.shape.outputs, outputs_)),
        parts_(std::min(ceil_div(workshop.pool.threads(), tiles_), ceil_div(op.shape.output_pixels(), most_pixels()))),
        zeros_(channels_) {
    ScratchLayout layout;
    left_ = layout.take(round_up(outputs_, kStripRows) * kSteps);
    right_ = layout.take(columns() * kSteps);
    sums_ = layout.take(outputs_ * columns());
    workshop.reserve_scratch(layout.words());
    if (parts_ > 1) workshop.reserve_shared(parts_ * op.shape.weights());
  }

  void operator()(void* const* operands) const {
    auto *result = static_cast<float*>(operands[2]), *partial = reinterpret_cast<float*>(workshop_->shared());
    const int64_t weights = op_.shape.weights(), pixels = op_.shape.output_pixels();
    workshop_->pool.parallel_for(tiles_ * parts_, [&](int64_t task, int thread) {
      const int64_t part = task / tiles_;
      const Tile tile = tile_at(task % tiles_);
      Word* scratch = workshop_->scratch(thread);
      sum_pixels(operands, tile, pixels * part / parts_, pixels * (part + 1) / parts_, scratch);
      place(reinterpret_cast<const float*>(scratch + sums_), tile, parts_ == 1 ? result : partial + part * weights,
            parts_ == 1 && op_.accumulate);
    });
    if (parts_ == 1) return;
    workshop_->in_shares(weights, [&](int64_t i) {
      float sum = op_.accumulate ? result[i] : 0;
      for (int64_t part = 0; part < parts_; ++part) sum += partial[part * weights + i];
      result[i] = sum;
    });
  }

 private:
  struct Tile {
    int64_t first_output, outputs, first_channel, channels;
  };

  static int64_t even_share(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }
  int64_t most_pixels() const { return kSteps * simd_.per_word(); }
  int64_t columns() const { return op_.shape.taps() * channels_; }

  Tile tile_at(int64_t index) const {
    const int64_t output = index / across_ * outputs_, channel = index % across_ * channels_;
    return {output, std::min(outputs_, op_.shape.outputs - output), channel,
            std::min(channels_, op_.shape.channels - channel)};
  }

  // The sums are [output, tap, channel].
  void sum_pixels(void* const* operands, const Tile& tile, int64_t begin, int64_t end, Word* scratch) const {
    const Lines dy{operands[0], op_.operands, 1, op_.shape.outputs};
    const int64_t width = op_.shape.taps() * tile.channels, block = even_share(end - begin, most_pixels());
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first), steps = simd_.steps(count);
      simd_.pack_left(dy.from(tile.first_output, first), tile.outputs, count, scratch + left_);
      for (int64_t tap = 0; tap < op_.shape.taps(); ++tap)
        pack_tap(operands[1], tile, tap, first, count, scratch + right_ + tap * tile.channels * steps);
      for (int64_t row = 0; row < tile.outputs; row += kStripRows) {
        float* sums = reinterpret_cast<float*>(scratch + sums_) + row * width;
        simd_.multiply({std::min<int64_t>(kStripRows, tile.outputs - row), width, steps, scratch + left_ + row * steps,
                        1, kStripRows, scratch + right_, steps * simd_.columns, first == begin ? nullptr : sums, width,
                        sums, width});
      }
    }
  }

  // What that tap sees from `count` pixels of dy.
  void pack_tap(const void* x, const Tile& tile, int64_t tap, int64_t first, int64_t count, Word* panels) const {
    const Window &down = op_.shape.down, &across = op_.shape.across;
    const Lines pixels{x, op_.operands, 1, op_.shape.channels};
    const int64_t width = across.positions(), height = down.positions(), left = tap % across.taps - across.padding;
    std::array<const void*, 2 * kSteps> seen;
    for (int64_t done = 0; done < count;) {
      const int64_t line = (first + done) / width, row = line % height * down.stride + tap / across.taps - down.padding;
      const int64_t corner = (line / height * down.extent + row) * across.extent;
      for (int64_t position = (first + done) % width; position < width && done < count; ++position) {
        const int64_t column = left + position * across.stride;
        const bool is_inside = row >= 0 && row < down.extent && column >= 0 && column < across.extent;
        seen[done++] = is_inside ? pixels.from(tile.first_channel, corner + column).data : zeros_.data();
      }
    }
    if (count % simd_.per_word() != 0) seen[count] = zeros_.data();
    simd_.pack_gathered(seen.data(), op_.operands, tile.channels, simd_.steps(count), panels);
  }

  void place(const float* sums, const Tile& tile, float* weight, bool adds) const {
    const int64_t taps = op_.shape.taps(), channels = tile.channels;
    for (int64_t output = 0; output < tile.outputs; ++output) {
      float* to = weight + ((tile.first_output + output) * op_.shape.channels + tile.first_channel) * taps;
      for (int64_t tap = 0; tap < taps; ++tap, sums += channels) {
        for (int64_t c = 0; c < channels; ++c) to[c * taps + tap] = adds ? to[c * taps + tap] + sums[c] : sums[c];
      }
    }
  }

  ConvolutionOp op_;
  Workshop* workshop_;
  Simd simd_;
  int64_t outputs_, channels_;  // Of a whole tile.
  int64_t across_, tiles_;
  int64_t parts_;  // With fewer tiles than threads, the pixels are shared out too.
  std::vector<Word> zeros_;
  int64_t left_, right_, sums_;  // In a thread's scratch.
};

}  // namespace

Kernel prepare_weight_gradient(const ConvolutionOp& op, Workshop& workshop) {
  const ConvolutionShape& shape = op.shape;
  if (shape.role != ConvolutionRole::weight_gradient || shape.groups != 1 || shape.taps() > kMostPanels ||
      shape.outputs < kFewestOutputs || shape.channels % workshop.isa.simd(op.operands).columns != 0)
    return {};
  return WeightGradient(op, workshop);
}

}  // namespace scoria::cpu

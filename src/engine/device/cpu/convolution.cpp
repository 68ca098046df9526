// Copies the windows of a block of pixels into rows, and multiplies those as a matrix.
#include <algorithm>
#include <cstring>

#include "engine/compiler/correlations.h"
#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

// A block of windows should stay in cache, yet have the rows that repay packing the weights.
constexpr int64_t kBlockBytesOfThread = 512 << 10, kFewestRowsOfThread = 192;

template <class Element>
class WindowProduct {
 public:
  WindowProduct(const ConvolutionOp& op, const Correlation& correlation, Workshop& workshop)
      : op_(op),
        correlation_(correlation),
        workshop_(&workshop),
        is_of_weight_(op.shape.role == ConvolutionRole::weight_gradient) {
    const int64_t depth = correlation.depth(),
                  row_bytes = correlation.groups * std::max<int64_t>(depth, 1) * size_of(op.operands);
    const int64_t most = std::max(kBlockBytesOfThread / row_bytes, kFewestRowsOfThread) * workshop.pool.threads();
    block_ = ceil_div(correlation.pixels(), ceil_div(correlation.pixels(), most));
    ScratchLayout layout;
    windows_ = layout.take_bytes(block_ * row_bytes);
    weights_ = layout.take_bytes(correlation.groups * correlation.writes * depth *
                                 size_of(is_of_weight_ ? DType::f32 : op.operands));
    results_ =
        layout.take_bytes(is_of_weight_ ? 0 : block_ * correlation.groups * correlation.writes * size_of(op.output));
    workshop.reserve_shared(layout.words());
    if (depth == 0) return;
    whole_ = prepare_matmul(product_of(block_), workshop);
    if (correlation.pixels() % block_ != 0) rest_ = prepare_matmul(product_of(correlation.pixels() % block_), workshop);
  }

  void operator()(void* const* operands) const {
    Word* shared = workshop_->shared();
    auto* windows = reinterpret_cast<Element*>(shared + windows_);
    if (is_of_weight_) {
      std::fill_n(shared + weights_, op_.shape.weights(), 0);
    } else {
      auto* arranged = reinterpret_cast<Element*>(shared + weights_);
      for_each_weight([&](int64_t own, int64_t given) { arranged[own] = static_cast<Element*>(operands[1])[given]; });
    }
    for (int64_t first = 0; first < correlation_.pixels(); first += block_) {
      const int64_t count = std::min(block_, correlation_.pixels() - first);
      const Kernel& multiply = count == block_ ? whole_ : rest_;
      const auto* source = static_cast<const Element*>(operands[is_of_weight_ ? 1 : 0]);
      workshop_->in_shares(count, [&](int64_t i) {
        gather(source, first + i, windows + i * correlation_.groups * correlation_.depth());
      });
      if (is_of_weight_) {
        void* const product[]{static_cast<Element*>(operands[0]) + first * op_.shape.outputs, windows,
                              shared + weights_};
        multiply(product);
        continue;
      }
      void* const product[]{windows, shared + weights_, shared + results_};
      if (multiply) multiply(product);
      workshop_->in_shares(
          count, [&](int64_t i) { place(shared + results_, first, count, i, static_cast<char*>(operands[2])); });
    }
    if (!is_of_weight_) return;
    const auto* sums = reinterpret_cast<const float*>(shared + weights_);
    auto* result = static_cast<float*>(operands[2]);
    for_each_weight(
        [&](int64_t own, int64_t given) { result[given] = sums[own] + (op_.accumulate ? result[given] : 0); });
  }

 private:
  // Windows are [pixels, groups, taps, reads], and weights or their sums [groups, writes, taps, reads].
  MatmulOp product_of(int64_t pixels) const {
    const int64_t depth = correlation_.depth(), groups = correlation_.groups, writes = correlation_.writes;
    const MatrixLayout windows{depth, groups * depth, 1};
    if (!is_of_weight_)
      return {groups, pixels, writes, depth, op_.operands, windows, {writes * depth, 1, depth}, op_.output};
    return {groups, writes, depth, pixels, op_.operands, {writes, 1, groups * writes}, windows, DType::f32, true};
  }

  // Calls visit(offset as arranged, offset as given).
  template <class Visit>
  void for_each_weight(Visit visit) const {
    workshop_->in_shares(correlation_.groups * correlation_.writes, [&](int64_t line) {
      const int64_t first = line / correlation_.writes * correlation_.weight_group +
                            line % correlation_.writes * correlation_.weight_write;
      for (int64_t tap = 0; tap < correlation_.taps(); ++tap) {
        const int64_t own = (line * correlation_.taps() + tap) * correlation_.reads,
                      given = first + correlation_.weight_tap(tap);
        for (int64_t c = 0; c < correlation_.reads; ++c) visit(own + c, given + c * correlation_.weight_read);
      }
    });
  }

  void gather(const Element* source, int64_t pixel, Element* to) const {
    const CorrelationAxis &down = correlation_.down, &across = correlation_.across;
    const int64_t line = pixel / across.count, reads = correlation_.reads, channels = correlation_.groups * reads;
    const int64_t top = down.first_source + line % down.count * down.source_step;
    const int64_t left = across.first_source + pixel % across.count * across.source_step;
    const int64_t first = std::clamp<int64_t>(-left, 0, across.taps);
    const int64_t end = std::clamp(across.source_extent - left, first, across.taps);
    // With one group, a row of a window is one piece of the source.
    const int64_t piece = correlation_.groups == 1 ? end - first : 1;
    for (int64_t group = 0; group < correlation_.groups; ++group) {
      for (int64_t row = top; row < top + down.taps; ++row, to += across.taps * reads) {
        const bool is_inside = row >= 0 && row < down.source_extent;
        if (!is_inside || end - first < across.taps) std::fill_n(to, across.taps * reads, 0);
        const int64_t corner = (line / down.count * down.source_extent + row) * across.source_extent + left;
        for (int64_t tap = first; is_inside && tap < end; tap += piece)
          std::copy_n(source + (corner + tap) * channels + group * reads, piece * reads, to + tap * reads);
      }
    }
  }

  // Row i of a block of `count`, whose results are [groups, count, writes].
  void place(const Word* results, int64_t first, int64_t count, int64_t i, char* result) const {
    const int64_t bytes = correlation_.writes * size_of(op_.output);
    char* to = result + correlation_.result_pixel(first + i) * correlation_.groups * bytes;
    if (correlation_.taps() == 0) return static_cast<void>(std::memset(to, 0, correlation_.groups * bytes));
    for (int64_t group = 0; group < correlation_.groups; ++group)
      std::memcpy(to + group * bytes, reinterpret_cast<const char*>(results) + (group * count + i) * bytes, bytes);
  }

  ConvolutionOp op_;
  Correlation correlation_;
  Workshop* workshop_;
  bool is_of_weight_;
  int64_t block_;  // Pixels.
  Kernel whole_, rest_;
  int64_t windows_, weights_, results_;  // In the shared scratch.
};

}  // namespace

Kernel prepare_convolution(const ConvolutionOp& op, Workshop& workshop) {
  std::vector<Kernel> correlations;
  for (const Correlation& correlation : correlations_of(op.shape)) {
    correlations.push_back(op.operands == DType::f32 ? Kernel(WindowProduct<uint32_t>(op, correlation, workshop))
                                                     : Kernel(WindowProduct<uint16_t>(op, correlation, workshop)));
  }
  return in_turn(std::move(correlations));
}

}  // namespace scoria::cpu

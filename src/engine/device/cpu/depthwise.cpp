// A task copies a band of rows of a few channels to its scratch, as f32 with the padding written out, and slides the
// weights over that.
#include <algorithm>

#include "engine/compiler/correlations.h"
#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

// A band should stay in the second-level cache.
constexpr int64_t kBandCells = (256 << 10) / (kCell * sizeof(float));

class Depthwise {
 public:
  Depthwise(const ConvolutionOp& op, const Correlation& correlation, Workshop& workshop)
      : op_(op),
        correlation_(correlation),
        workshop_(&workshop),
        simd_(workshop.isa.f32),
        is_of_weight_(op.shape.role == ConvolutionRole::weight_gradient),
        blocks_(ceil_div(correlation.groups, kCell)),
        width_(span(correlation.across, correlation.across.count)) {
    const int64_t most =
        std::max<int64_t>(kBandCells / (std::max<int64_t>(width_, 1) * correlation.down.source_step), 1);
    bands_ = ceil_div(correlation.down.count, most);
    band_ = ceil_div(correlation.down.count, bands_);
    bands_ = ceil_div(correlation.down.count, band_);
    parts_ = std::min(correlation.batch * bands_, ceil_div(4 * int64_t{workshop.pool.threads()}, blocks_));
    ScratchLayout layout;
    source_ = layout.take(span(correlation.down, band_) * width_ * kCell);
    weights_ = layout.take(correlation.taps() * kCell);
    results_ = layout.take(band_ * correlation.across.count * kCell);
    workshop.reserve_scratch(layout.words());
    if (is_of_weight_) workshop.reserve_shared(parts_ * blocks_ * correlation.taps() * kCell);
  }

  void operator()(void* const* operands) const {
    workshop_->pool.parallel_for(parts_ * blocks_, [&](int64_t task, int thread) {
      auto* scratch = reinterpret_cast<float*>(workshop_->scratch(thread));
      const int64_t channel = task % blocks_ * kCell, part = task / blocks_, all = correlation_.batch * bands_;
      Band band{.channel = channel, .channels = std::min(kCell, correlation_.groups - channel)};
      if (is_of_weight_) {
        std::fill_n(sums_of(task), correlation_.taps() * kCell, 0);
      } else {
        read_weights(operands[1], band, scratch + weights_);
      }
      for (int64_t i = part_start(all, part, parts_); i < part_start(all, part + 1, parts_); ++i) {
        band.image = i / bands_;
        band.row = i % bands_ * band_;
        band.rows = std::min(band_, correlation_.down.count - band.row);
        read_source(operands[is_of_weight_ ? 1 : 0], band, scratch + source_);
        is_of_weight_ ? add_to_sums(operands[0], band, scratch, sums_of(task)) : convolve(band, scratch, operands[2]);
      }
    });
    if (is_of_weight_) add_parts(static_cast<float*>(operands[2]));
  }

 private:
  struct Band {
    int64_t channel, channels;
    int64_t image, row, rows;  // Of results.
  };

  // Of the source, for so many results.
  static int64_t span(const CorrelationAxis& axis, int64_t count) { return (count - 1) * axis.source_step + axis.taps; }

  float* sums_of(int64_t task) const {
    return reinterpret_cast<float*>(workshop_->shared()) + task * correlation_.taps() * kCell;
  }

  void read_cell(const void* tensor, int64_t pixel, const Band& band, float* cell) const {
    const char* from =
        static_cast<const char*>(tensor) + (pixel * correlation_.groups + band.channel) * size_of(op_.operands);
    simd_.convert(from, op_.operands, cell, DType::f32, band.channels);
    std::fill(cell + band.channels, cell + kCell, 0);
  }

  void read_weights(const void* weights, const Band& band, float* cells) const {
    for (int64_t tap = 0; tap < correlation_.taps(); ++tap) {
      const int64_t first = band.channel * correlation_.weight_group + correlation_.weight_tap(tap);
      for (int64_t c = 0; c < kCell; ++c) {
        const double weight =
            c < band.channels ? load_element(op_.operands, weights, first + c * correlation_.weight_group) : 0;
        cells[tap * kCell + c] = static_cast<float>(weight);
      }
    }
  }

  void read_source(const void* source, const Band& band, float* cell) const {
    const CorrelationAxis &down = correlation_.down, &across = correlation_.across;
    const int64_t top = down.first_source + band.row * down.source_step;
    for (int64_t row = top; row < top + span(down, band.rows); ++row) {
      for (int64_t column = across.first_source; column < across.first_source + width_; ++column, cell += kCell) {
        if (row >= 0 && row < down.source_extent && column >= 0 && column < across.source_extent) {
          read_cell(source, (band.image * down.source_extent + row) * across.source_extent + column, band, cell);
        } else {
          std::fill_n(cell, kCell, 0);
        }
      }
    }
  }

  void convolve(const Band& band, float* scratch, void* result) const {
    const CorrelationAxis &down = correlation_.down, &across = correlation_.across;
    const int64_t pixel_bytes = correlation_.groups * size_of(op_.output);
    for (int64_t row = 0; row < band.rows; ++row) {
      simd_.slide({.count = across.count,
                   .rows = down.taps,
                   .columns = across.taps,
                   .moving = scratch + source_ + row * down.source_step * width_ * kCell,
                   .next = across.source_step,
                   .row = width_,
                   .column = 1,
                   .fixed = scratch + weights_,
                   .sums = scratch + results_});
      const int64_t first = correlation_.result_pixel((band.image * down.count + band.row + row) * across.count);
      char* to = static_cast<char*>(result) + first * pixel_bytes + band.channel * size_of(op_.output);
      for (int64_t i = 0; i < across.count; ++i, to += across.result_step * pixel_bytes)
        simd_.convert(scratch + results_ + i * kCell, DType::f32, to, op_.output, band.channels);
    }
  }

  // Here the gradient of the results takes the weights' part, and slides by a tap at a time.
  void add_to_sums(const void* d_y, const Band& band, float* scratch, float* sums) const {
    const CorrelationAxis &down = correlation_.down, &across = correlation_.across;
    const int64_t first = (band.image * down.count + band.row) * across.count;
    for (int64_t i = 0; i < band.rows * across.count; ++i)
      read_cell(d_y, first + i, band, scratch + results_ + i * kCell);
    for (int64_t tap_row = 0; tap_row < down.taps; ++tap_row) {
      simd_.slide({.count = across.taps,
                   .rows = band.rows,
                   .columns = across.count,
                   .moving = scratch + source_ + tap_row * width_ * kCell,
                   .next = 1,
                   .row = down.source_step * width_,
                   .column = across.source_step,
                   .fixed = scratch + results_,
                   .sums = sums + tap_row * across.taps * kCell,
                   .adds = true});
    }
  }

  void add_parts(float* result) const {
    workshop_->pool.parallel_for(blocks_, [&](int64_t block, int) {
      float* total = sums_of(block);
      for (int64_t part = 1; part < parts_; ++part)
        std::transform(total, total + correlation_.taps() * kCell, sums_of(part * blocks_ + block), total, std::plus());
      for (int64_t c = 0; c < std::min(kCell, correlation_.groups - block * kCell); ++c) {
        float* to = result + (block * kCell + c) * correlation_.taps();
        for (int64_t tap = 0; tap < correlation_.taps(); ++tap)
          to[tap] = total[tap * kCell + c] + (op_.accumulate ? to[tap] : 0);
      }
    });
  }

  ConvolutionOp op_;
  Correlation correlation_;
  Workshop* workshop_;
  Simd simd_;
  bool is_of_weight_;
  int64_t blocks_;                      // Of channels.
  int64_t width_;                       // Of a band of the source, in cells.
  int64_t bands_, band_;                // In an image, and the rows of results in each.
  int64_t parts_;                       // Of all images' bands. A task has one part of one block.
  int64_t source_, weights_, results_;  // In a thread's scratch.
};

}  // namespace

Kernel prepare_depthwise(const ConvolutionOp& op, Workshop& workshop) {
  std::vector<Kernel> correlations;
  for (const Correlation& correlation : correlations_of(op.shape))
    correlations.emplace_back(Depthwise(op, correlation, workshop));
  return in_turn(std::move(correlations));
}

}  // namespace scoria::cpu

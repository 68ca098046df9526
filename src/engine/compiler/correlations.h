#pragma once

// How devices run a convolution: as correlations, in which each result is a dot product of the weights with a window of
// neighbouring pixels of one source. An input gradient has a correlation for each remainder of a position by the
// stride, so that it multiplies no inserted zeros.

#include <vector>

#include "engine/graph/convolution_shape.h"

namespace scoria::inline compiler {

// Along one axis. With tap j, result i reads the source at first_source + i * source_step + j, and the weight at
// first_tap + j * tap_step. It lies at first_result + i * result_step.
struct CorrelationAxis {
  int64_t count, taps;
  int64_t source_extent, first_source, source_step;
  int64_t result_extent, first_result, result_step;
  int64_t kernel_extent, first_tap, tap_step;
};

struct Correlation {
  int64_t batch, groups;
  int64_t reads, writes;                            // A group's channels, in the source and in the result.
  int64_t weight_group, weight_read, weight_write;  // The weight's strides.
  CorrelationAxis down, across;

  int64_t pixels() const { return batch * down.count * across.count; }
  // None if no window reaches these results, which are then zeros.
  int64_t taps() const { return down.taps * across.taps; }
  int64_t depth() const { return taps() * reads; }
  // Where one of the correlation's pixels lies among the result's.
  int64_t result_pixel(int64_t pixel) const {
    const int64_t line = pixel / across.count;
    const int64_t row =
        line / down.count * down.result_extent + down.first_result + line % down.count * down.result_step;
    return row * across.result_extent + across.first_result + pixel % across.count * across.result_step;
  }
  // The weight's offset for one of the correlation's taps.
  int64_t weight_tap(int64_t tap) const {
    return (down.first_tap + tap / across.taps * down.tap_step) * across.kernel_extent + across.first_tap +
           tap % across.taps * across.tap_step;
  }
};

// Between them they write each result once. A weight gradient has the output's correlation.
std::vector<Correlation> correlations_of(const ConvolutionShape& shape);

}  // namespace scoria::inline compiler

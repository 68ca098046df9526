#include "engine/compiler/correlations.h"

#include <algorithm>

#include "engine/graph/types.h"

namespace scoria::inline compiler {
namespace {

CorrelationAxis forward(const Window& window) {
  return {.count = window.positions(),
          .taps = window.taps,
          .source_extent = window.extent,
          .first_source = -window.padding,
          .source_step = window.stride,
          .result_extent = window.positions(),
          .first_result = 0,
          .result_step = 1,
          .kernel_extent = window.taps,
          .first_tap = 0,
          .tap_step = 1};
}

// The positions first, first + stride and so on are read by every stride-th tap, and by the last of those first.
CorrelationAxis backward(const Window& window, int64_t first) {
  const int64_t lowest_tap = (first + window.padding) % window.stride;
  const int64_t taps = ceil_div(window.taps - lowest_tap, window.stride);
  return {.count = ceil_div(window.extent - first, window.stride),
          .taps = taps,
          .source_extent = window.positions(),
          .first_source = (first + window.padding) / window.stride - (taps - 1),
          .source_step = 1,
          .result_extent = window.extent,
          .first_result = first,
          .result_step = window.stride,
          .kernel_extent = window.taps,
          .first_tap = lowest_tap + (taps - 1) * window.stride,
          .tap_step = -window.stride};
}

}  // namespace

std::vector<Correlation> correlations_of(const ConvolutionShape& shape) {
  const int64_t channels = shape.channels / shape.groups, outputs = shape.outputs / shape.groups;
  const int64_t of_channel = shape.taps(), of_output = channels * of_channel, of_group = outputs * of_output;
  if (shape.role != ConvolutionRole::input_gradient) {
    return {{shape.batch, shape.groups, channels, outputs, of_group, of_channel, of_output, forward(shape.down),
             forward(shape.across)}};
  }
  std::vector<Correlation> correlations;
  for (int64_t row = 0; row < std::min(shape.down.stride, shape.down.extent); ++row) {
    for (int64_t column = 0; column < std::min(shape.across.stride, shape.across.extent); ++column) {
      correlations.push_back({shape.batch, shape.groups, outputs, channels, of_group, of_output, of_channel,
                              backward(shape.down, row), backward(shape.across, column)});
    }
  }
  return correlations;
}

}  // namespace scoria::inline compiler

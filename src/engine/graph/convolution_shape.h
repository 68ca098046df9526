#pragma once

#include <compare>
#include <cstdint>

namespace scoria {

// A convolution relates x [batch, height, width, channels], the weight [outputs, channels / groups, taps, taps] and
// y [batch, height, width, outputs]. Each of the three has an operation that makes it, or its gradient, of the others.
enum class ConvolutionRole : uint8_t {
  output,           // (x, weight).
  input_gradient,   // (d_y, weight).
  weight_gradient,  // (d_y, x). Always f32.
};

// Along one axis, position i of y reads x at i * stride - padding + tap. Outside x there are zeros.
struct Window {
  int64_t extent = 1;  // Of x.
  int64_t taps = 1, stride = 1, padding = 0;

  int64_t positions() const { return (extent + 2 * padding - taps) / stride + 1; }
  auto operator<=>(const Window&) const = default;
};

struct ConvolutionShape {
  ConvolutionRole role = ConvolutionRole::output;
  int64_t batch = 1, channels = 1, outputs = 1, groups = 1;
  Window down, across;

  int64_t taps() const { return down.taps * across.taps; }
  int64_t weights() const { return outputs * (channels / groups) * taps(); }
  int64_t output_pixels() const { return batch * down.positions() * across.positions(); }
  double flops() const { return 2 * static_cast<double>(output_pixels()) * static_cast<double>(weights()); }
  bool is_depthwise() const { return groups == channels && groups == outputs; }
  auto operator<=>(const ConvolutionShape&) const = default;
};

}  // namespace scoria

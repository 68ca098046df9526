#include <scoria/convolution.h>

#include "engine/graph/convolution.h"
#include "engine/graph/rules.h"

namespace scoria {
namespace {

// Kernels count pixels in 32 bits. Elements are counted in 64.
constexpr double kMostPixels = 1 << 30;

Tensor add_convolution(const ConvolutionShape& shape, ConvolutionRole role, Tensor first, Tensor second) {
  const Window &down = shape.down, &across = shape.across;
  Dims dims{shape.batch, down.positions(), across.positions(), shape.outputs};
  if (role == ConvolutionRole::input_gradient) dims = {shape.batch, down.extent, across.extent, shape.channels};
  if (role == ConvolutionRole::weight_gradient)
    dims = {shape.outputs, shape.channels / shape.groups, down.taps, across.taps};
  return add_node(ops::Convolution{role, shape.groups, down.stride, down.padding, across.stride, across.padding},
                  DType::f32, dims, {first.to(DType::f32), second.to(DType::f32)});
}

// Whether each window begins where the last one ends.
bool tiles(const Window& window) {
  return window.padding == 0 && (window.taps == window.stride || window.positions() == 1);
}

Tensor multiply_patches(const ConvolutionShape& shape, Tensor x, Tensor weight) {
  const int64_t height = shape.down.positions(), width = shape.across.positions();
  x = x.narrow(1, 0, height * shape.down.taps).narrow(2, 0, width * shape.across.taps);
  if (shape.taps() > 1) {
    x = x.reshape({shape.batch, height, shape.down.taps, width, shape.across.taps, shape.channels});
    x = x.permute({0, 1, 3, 5, 2, 4}).flatten(3);
  }
  return matmul(x, weight.flatten(1).t());
}

// With one axis, the height is 1.
Tensor convolve(Tensor x, Tensor weight, const ConvolutionOptions& options, int axes) {
  const std::string given =
      fmt::format("conv{}d: x is {} and the weight {}", axes, to_string(dims_of(x)), to_string(dims_of(weight)));
  if (x.dim() != axes + 2 || weight.dim() != axes + 2) {
    reject("{0}; they must be [batch, {1}, channels] and [outputs, channels / groups, {1}]", given,
           axes == 1 ? "positions" : "height, width");
  }
  const auto [stride, padding, groups] = options;
  if (stride < 1 || groups < 1 || padding < 0) {
    reject("conv{}d: stride {} and groups {} must be at least 1, and padding {} at least 0", axes, stride, groups,
           padding);
  }
  if (weight.size(1) * groups != x.size(-1)) {
    reject("{}; with groups = {}, the last axis of x must hold {} channels", given, groups, weight.size(1) * groups);
  }
  if (weight.size(0) % groups != 0) reject("{}; groups = {} must divide the weight's outputs", given, groups);
  const ConvolutionShape shape{.batch = x.size(0),
                               .channels = x.size(-1),
                               .outputs = weight.size(0),
                               .groups = groups,
                               .down = axes == 1 ? Window{} : Window{x.size(1), weight.size(2), stride, padding},
                               .across = {x.size(-2), weight.size(-1), stride, padding}};
  auto pixels = static_cast<double>(shape.batch);
  for (const Window& window : {shape.down, shape.across}) {
    const int64_t padded = window.extent + 2 * window.padding;
    if (window.taps > padded) reject("{}; with padding = {}, the window is larger than x", given, padding);
    pixels *= static_cast<double>(padded);
  }
  if (pixels > kMostPixels) reject("{}; with its padding, x has more than 2^30 positions: use a smaller batch", given);
  if (axes == 1) {
    x = x.unsqueeze(1);
    weight = weight.unsqueeze(2);
  }
  const Tensor y = groups == 1 && tiles(shape.down) && tiles(shape.across)
                       ? multiply_patches(shape, x, weight)
                       : add_convolution(shape, ConvolutionRole::output, x, weight);
  return axes == 1 ? y.squeeze(1) : y;
}

struct ConvolutionRules final : RulesOf<ops::Convolution> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (!multiplies_floats() || op.role > ConvolutionRole::weight_gradient || node.rank() != 4 || in(0).rank() != 4 ||
        in(1).rank() != 4)
      return false;
    const ConvolutionShape shape = convolution_of(node, in(0).shape, in(1).shape);
    auto pixels = static_cast<double>(shape.batch);
    for (const Window& window : {shape.down, shape.across}) {
      if (window.stride < 1 || window.padding < 0 || static_cast<double>(window.padding) > kMostPixels ||
          window.taps > window.extent + 2 * window.padding)
        return false;
      pixels *= static_cast<double>(window.extent + 2 * window.padding);
    }
    const Dims& weight = shape.role == ConvolutionRole::weight_gradient ? node.shape : in(1).shape;
    const Dims& y = shape.role == ConvolutionRole::output ? node.shape : in(0).shape;
    return pixels <= kMostPixels && shape.groups >= 1 && shape.outputs % shape.groups == 0 &&
           shape.channels % shape.groups == 0 && weight[1] == shape.channels / shape.groups &&
           y == Dims{shape.batch, shape.down.positions(), shape.across.positions(), shape.outputs};
  }

  Label label(size_t input, int axis) const override {
    return op.role == ConvolutionRole::weight_gradient ? only_if(axis == 0, -1) : only_if(axis == 0 && input == 0, 0);
  }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    for (const int i : {1, 0}) backward.give_factor(node, i, [&] { return convolution_gradient(node, i, dy); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const Array &first = *x[0], &second = *x[1];
    const ConvolutionShape shape = convolution_of(node, first.shape, second.shape);
    const Window &down = shape.down, &across = shape.across;
    const int64_t channels = shape.channels / shape.groups, outputs = shape.outputs / shape.groups;
    const std::vector<double>&a = first.values, &b = second.values;
    for_each_index({shape.batch, down.positions(), across.positions(), down.taps, across.taps}, [&](const Dims& at) {
      const int64_t row = at[1] * down.stride - down.padding + at[3];
      const int64_t column = at[2] * across.stride - across.padding + at[4];
      if (row < 0 || row >= down.extent || column < 0 || column >= across.extent) return;
      const int64_t x_pixel = (at[0] * down.extent + row) * across.extent + column;
      const int64_t y_pixel = (at[0] * down.positions() + at[1]) * across.positions() + at[2];
      for (int64_t o = 0; o < shape.outputs; ++o) {
        for (int64_t c = 0; c < channels; ++c) {
          const int64_t of_x = x_pixel * shape.channels + o / outputs * channels + c, y = y_pixel * shape.outputs + o;
          const int64_t weight = ((o * channels + c) * down.taps + at[3]) * across.taps + at[4];
          if (shape.role == ConvolutionRole::output) out.values[y] += a[of_x] * b[weight];
          if (shape.role == ConvolutionRole::input_gradient) out.values[of_x] += a[y] * b[weight];
          if (shape.role == ConvolutionRole::weight_gradient) out.values[weight] += a[y] * b[of_x];
        }
      }
    });
  }
};

}  // namespace

SCORIA_RULES(Convolution, ConvolutionRules)

ConvolutionShape convolution_of(const Node& node, const Dims& first, const Dims& second) {
  const auto& op = node.as<ops::Convolution>();
  const ConvolutionRole role = op.role;
  const Dims& x = role == ConvolutionRole::output           ? first
                  : role == ConvolutionRole::input_gradient ? node.shape
                                                            : second;
  const Dims& weight = role == ConvolutionRole::weight_gradient ? node.shape : second;
  return {.role = role,
          .batch = x[0],
          .channels = x[3],
          .outputs = weight[0],
          .groups = op.groups,
          .down = {x[1], weight[2], op.stride_down, op.padding_down},
          .across = {x[2], weight[3], op.stride_across, op.padding_across}};
}

// The three roles are the derivatives of one sum of products of x, the weight and y. The gradient of the result
// therefore takes the result's place among them.
Tensor convolution_gradient(const Node& node, int input, Tensor d_result) {
  const Tensor first = input_of(node, 0), second = input_of(node, 1);
  const ConvolutionShape shape = convolution_of(node, dims_of(first), dims_of(second));
  const Tensor x = shape.role == ConvolutionRole::output           ? first
                   : shape.role == ConvolutionRole::input_gradient ? d_result
                                                                   : second;
  const Tensor weight = shape.role == ConvolutionRole::weight_gradient ? d_result : second;
  const Tensor y = shape.role == ConvolutionRole::output ? d_result : first;
  if (input == 0 && shape.role != ConvolutionRole::output)
    return add_convolution(shape, ConvolutionRole::output, x, weight);
  if (input == 1 && shape.role != ConvolutionRole::weight_gradient)
    return add_convolution(shape, ConvolutionRole::weight_gradient, y, x);
  return add_convolution(shape, ConvolutionRole::input_gradient, y, weight);
}

Tensor conv2d(Tensor x, Tensor weight, const ConvolutionOptions& options, Site site) {
  const At at(site);
  return convolve(x, weight, options, 2);
}

Tensor conv1d(Tensor x, Tensor weight, const ConvolutionOptions& options, Site site) {
  const At at(site);
  return convolve(x, weight, options, 1);
}

}  // namespace scoria

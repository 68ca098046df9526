#include "engine/graph/convolution.h"

#include <scoria/convolution.h>

#include "engine/graph/build.h"

namespace scoria {
namespace {

using Role = ConvolutionRole;

// Kernels count pixels in 32 bits. Elements are counted in 64.
constexpr double kMostPixels = 1 << 30;

Tensor add_convolution(const ConvolutionShape& shape, Role role, Tensor first, Tensor second) {
  const Window &down = shape.down, &across = shape.across;
  Dims dims{shape.batch, down.positions(), across.positions(), shape.outputs};
  if (role == Role::input_gradient) dims = {shape.batch, down.extent, across.extent, shape.channels};
  if (role == Role::weight_gradient) dims = {shape.outputs, shape.channels / shape.groups, down.taps, across.taps};
  return add_node(Op::convolution, DType::f32, dims, {first.to(DType::f32), second.to(DType::f32)},
                  {static_cast<int64_t>(role), shape.groups, down.stride, down.padding, across.stride, across.padding});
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
                       : add_convolution(shape, Role::output, x, weight);
  return axes == 1 ? y.squeeze(1) : y;
}

}  // namespace

ConvolutionShape convolution_of(const Node& node, const Dims& first, const Dims& second) {
  const auto role = static_cast<Role>(node.ints[0]);
  const Dims& x = role == Role::output ? first : role == Role::input_gradient ? node.shape : second;
  const Dims& weight = role == Role::weight_gradient ? node.shape : second;
  return {.role = role,
          .batch = x[0],
          .channels = x[3],
          .outputs = weight[0],
          .groups = node.ints[1],
          .down = {x[1], weight[2], node.ints[2], node.ints[3]},
          .across = {x[2], weight[3], node.ints[4], node.ints[5]}};
}

// The three roles are the derivatives of one sum of products of x, the weight and y. The gradient of the result
// therefore takes the result's place among them.
Tensor convolution_gradient(const Node& node, int input, Tensor d_result) {
  const Tensor first = input_of(node, 0), second = input_of(node, 1);
  const ConvolutionShape shape = convolution_of(node, dims_of(first), dims_of(second));
  const Tensor x = shape.role == Role::output ? first : shape.role == Role::input_gradient ? d_result : second;
  const Tensor weight = shape.role == Role::weight_gradient ? d_result : second;
  const Tensor y = shape.role == Role::output ? d_result : first;
  if (input == 0 && shape.role != Role::output) return add_convolution(shape, Role::output, x, weight);
  if (input == 1 && shape.role != Role::weight_gradient) return add_convolution(shape, Role::weight_gradient, y, x);
  return add_convolution(shape, Role::input_gradient, y, weight);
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

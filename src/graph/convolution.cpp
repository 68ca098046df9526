#include <scoria/convolution.h>

#include "graph/build.h"

namespace scoria {
namespace {

// The windows along one axis, side by side in a new last axis.
Tensor windows(Tensor x, int axis, int64_t taps, int64_t stride, int64_t padding) {
  const int64_t count = (x.size(axis) + 2 * padding - taps) / stride + 1;
  Shape before = x.shape(), after = x.shape();
  before[axis] = padding;
  after[axis] = padding + stride;
  x = cat({x, full(after, 0.0)}, axis);
  if (padding > 0) x = cat({full(before, 0.0), x}, axis);
  std::vector<Tensor> pieces;
  pieces.reserve(taps);
  for (int64_t tap = 0; tap < taps; ++tap)
    pieces.push_back(
        x.narrow(axis, tap, count * stride).unflatten(axis, {count, stride}).select(axis + 1, 0).unsqueeze(-1));
  return cat(pieces.data(), static_cast<int>(taps), -1);
}

Tensor convolve(Tensor x, Tensor weight, const ConvolutionOptions& options, int padding_down) {
  const int64_t groups = options.groups;
  if (x.dim() != 4 || weight.dim() != 4 || options.stride < 1 || options.padding < 0 || groups < 1 ||
      weight.size(1) * groups != x.size(3) || weight.size(0) % groups != 0) {
    reject("convolution: the weight {} and the options do not fit x {}, whose channels come last",
           to_string(dims_of(weight)), to_string(dims_of(x)));
  }
  x = windows(x.to(DType::f32), 1, weight.size(2), options.stride, padding_down);
  x = windows(x, 2, weight.size(3), options.stride, options.padding);
  const Shape shape{x.size(0), x.size(1), x.size(2), weight.size(0)};
  if (groups == 1) return matmul(x.flatten(3), weight.flatten(1).t());
  const Tensor rows = x.flatten(0, 2).flatten(1).unflatten(1, {groups, -1}).transpose(0, 1);
  return matmul(rows, weight.flatten(1).unflatten(0, {groups, -1}).t()).transpose(0, 1).reshape(shape);
}

}  // namespace

Tensor conv2d(Tensor x, Tensor weight, const ConvolutionOptions& options, Site site) {
  const At at(site);
  return convolve(x, weight, options, options.padding);
}

Tensor conv1d(Tensor x, Tensor weight, const ConvolutionOptions& options, Site site) {
  const At at(site);
  return convolve(x.unsqueeze(1), weight.unsqueeze(2), options, 0).squeeze(1);
}

}  // namespace scoria

#pragma once

// Convolutions as PyTorch defines them, but with the channels last. Add a bias with `+`.

#include <scoria/tensor.h>

#pragma GCC visibility push(default)
namespace scoria {

struct ConvolutionOptions {
  int stride = 1;
  int padding = 0;  // Zeros on each side.
  int groups = 1;   // As many as there are channels and outputs make it depthwise.
};

// x is [batch, height, width, channels], and weight is [outputs, channels / groups, height, width].
Tensor conv2d(Tensor x, Tensor weight, const ConvolutionOptions& options = {}, Site site = {});
// x is [batch, positions, channels], and weight is [outputs, channels / groups, positions].
Tensor conv1d(Tensor x, Tensor weight, const ConvolutionOptions& options = {}, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop

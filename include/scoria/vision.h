#pragma once

// Layers for images, as PyTorch defines them, but with the channels last: [batch, height, width, channels].

#include <scoria/convolution.h>
#include <scoria/nn.h>

#pragma GCC visibility push(default)
namespace scoria {

// Lengthens one axis with `value`.
Tensor pad(Tensor x, int axis, int64_t before, int64_t after, double value = 0, Site site = {});
// Repeats each pixel `factor` times, down and across.
Tensor upsample_nearest2d(Tensor x, int factor, Site site = {});

struct PoolingOptions {
  int stride = 0;   // 0: the window's size.
  int padding = 0;  // On each side, and at most half the window.
};
// Of equal values, the first in reading order gets the whole gradient.
Tensor max_pool2d(Tensor x, int window, const PoolingOptions& options = {}, Site site = {});
// The padding counts as zeros.
Tensor avg_pool2d(Tensor x, int window, const PoolingOptions& options = {}, Site site = {});

struct ConvolutionLayerOptions {
  int stride = 1, padding = 0, groups = 1;
  Init init{Init::Kind::custom};  // By default uniform, with deviation 1 / sqrt(the inputs of one output).
  DType dtype = DType::f32;
  bool bias = false;  // "<name>.bias", starting at zero.
};
// With the parameter "<name>.weight", of `kernel` by `kernel` pixels.
Tensor conv2d(Scope name, Tensor x, int64_t outputs, int kernel, const ConvolutionLayerOptions& options = {},
              Site site = {});

// Both norms take [batch, any axes, channels], and have the parameters "<name>.weight" and "<name>.bias".

struct BatchNormOptions {
  double epsilon = 1e-5;
  double momentum = 0.1;  // The share of each batch in the running statistics.
};
// Training uses the statistics of the whole batch, over all devices, and updates the state "<name>.running_mean" and
// "<name>.running_var". Outside training, that state is used.
Tensor batch_norm(Scope name, Tensor x, const BatchNormOptions& options = {}, Site site = {});
Tensor group_norm(Scope name, Tensor x, int groups, double epsilon = 1e-5, Site site = {});

// Dropout of whole examples, for a residual branch. Does nothing outside training.
Tensor stochastic_depth(Scope name, Tensor x, double probability, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop

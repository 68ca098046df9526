#pragma once

// Layers and losses, composed from the operations of tensor.h.

#include <scoria/state.h>

#pragma GCC visibility push(default)
namespace scoria {

Tensor silu(Tensor x, Site site = {});
Tensor gelu(Tensor x, Site site = {});
Tensor logsumexp(Tensor x, int axis, bool keepdim = false, Site site = {});
Tensor softmax(Tensor x, int axis, Site site = {});
Tensor log_softmax(Tensor x, int axis, Site site = {});
// The square root of the sum of squares.
Tensor norm(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {});

// Over the last axis, with no gain. The default is f32's epsilon, as in PyTorch.
Tensor rms_norm(Tensor x, double epsilon = 0x1p-23, Site site = {});
Tensor layer_norm(Tensor x, double epsilon = 1e-5, Site site = {});
// With the parameters "<name>.weight" and, for layer_norm, "<name>.bias".
Tensor rms_norm(Scope name, Tensor x, double epsilon = 0x1p-23, Site site = {});
Tensor layer_norm(Scope name, Tensor x, double epsilon = 1e-5, Site site = {});

// Does nothing outside training.
Tensor dropout(Scope name, Tensor x, double probability, Site site = {});

struct LayerOptions {
  // By default a linear layer is uniform with deviation 1 / sqrt(inputs), and an embedding is standard normal.
  Init init{Init::Kind::custom};
  DType dtype = DType::f32;
  bool bias = false;    // For linear: "<name>.bias", starting at zero.
  bool sparse = false;  // For an embedding: its gradient is only the rows that were read. See Param::sparse_grad.
};
// x times the transpose of weight [outputs, inputs].
Tensor linear(Tensor x, Tensor weight, Site site = {});
// These declare their weight as the parameter `name`.
Tensor linear(Scope name, Tensor x, int64_t outputs, const LayerOptions& options = {}, Site site = {});
Tensor embedding(Scope name, Tensor ids, int64_t rows, int64_t width, const LayerOptions& options = {}, Site site = {});

// PyTorch's axis order, [batch, heads, positions, head size].
Tensor scaled_dot_product_attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options = {}, Site site = {});

enum class Reduction { mean, sum, none };
// Classes lie on the last axis. A negative target is ignored: its loss is zero, and the mean leaves it out.
Tensor cross_entropy(Tensor logits, Tensor targets, Reduction reduction = Reduction::mean, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop

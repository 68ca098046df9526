#pragma once

// Between a convolution's node and its shape.

#include <scoria/tensor.h>

#include "engine/graph/graph.h"

namespace scoria {

// `first` and `second` are the shapes of the node's inputs.
ConvolutionShape convolution_of(const Node& node, const Dims& first, const Dims& second);
inline ConvolutionShape convolution_of(const Function& function, const Node& node) {
  return convolution_of(node, function.nodes[node.inputs[0]].shape, function.nodes[node.inputs[1]].shape);
}

// The gradient for one input of a convolution's node, in any role.
Tensor convolution_gradient(const Node& node, int input, Tensor d_result);

}  // namespace scoria

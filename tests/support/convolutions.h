#pragma once

#include <scoria/convolution.h>

#include "engine/graph/build.h"
#include "engine/graph/convolution.h"
#include "support/programs.h"

namespace scoria {

struct ConvolutionCase {
  Dims x, weight;
  ConvolutionOptions options;
  bool starts_oddly = false;  // Then x lies one element into its buffer.
};

// A function for each case gives y and both gradients; every second one adds the weight's to a sum. Operands are
// stored as `type`.
inline Program record_convolutions(const std::vector<ConvolutionCase>& cases, DType type,
                                   DType precision = DType::f32) {
  Recorder recorder({.precision = precision});
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto& [x_dims, weight_dims, options, starts_oddly] = cases[i];
    const std::string name = fmt::format("{}: {} by {}", i, to_string(x_dims), to_string(weight_dims));
    recorder.record(name, [&] {
      const Tensor stored = input("x", {product(x_dims) + 1}, type).narrow(0, starts_oddly ? 1 : 0, product(x_dims));
      const Tensor x = stored.reshape(to_shape(x_dims)).to(DType::f32).detach();
      const Tensor weight = input("weight", weight_dims, type).to(DType::f32).detach();
      const Tensor y = x.dim() == 3 ? conv1d(x, weight, options) : conv2d(x, weight, options);
      // Unlike grad(), this leaves d_y in its type.
      const Tensor d_y = input("d_y", dims_of(y), type);
      const Node node = node_of(x.dim() == 3 ? input_of(node_of(y), 0) : y);
      const Tensor d_result = d_y.reshape(to_shape(node.shape));
      output("y", y);
      output("d_x", convolution_gradient(node, 0, d_result));
      const Tensor d_weight = convolution_gradient(node, 1, d_result);
      if (i % 2 == 0) return output("d_weight", d_weight);
      const Tensor sum = state(Scope() / fmt::format("sum{}", i).c_str(), d_weight.shape());
      assign(sum, sum + d_weight);
    });
  }
  return recorder.program();
}

// Small ones, with odd sizes.
inline std::vector<ConvolutionCase> odd_convolutions() {
  return {{{2, 7, 9, 5}, {11, 5, 3, 3}, {.padding = 1}},
          {{3, 11, 10, 3}, {16, 3, 7, 7}, {.stride = 2, .padding = 3}},
          {{2, 6, 7, 24}, {36, 8, 3, 2}, {.stride = 2, .padding = 1, .groups = 3}, true},
          {{2, 5, 6, 16}, {8, 16, 1, 1}, {.stride = 2}},
          {{1, 10, 4, 4}, {8, 1, 2, 3}, {.stride = 3, .padding = 4, .groups = 4}},
          {{2, 9, 19, 44}, {44, 1, 7, 7}, {.padding = 3, .groups = 44}},
          {{3, 8, 9, 7}, {7, 1, 3, 1}, {.stride = 2, .padding = 1, .groups = 7}, true},
          {{2, 301, 6}, {1, 6, 3}, {.stride = 2, .padding = 1}}};
}

}  // namespace scoria

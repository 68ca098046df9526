#include <algorithm>

#include "support/convolutions.h"

namespace scoria {
namespace {

using testing::HasSubstr;

// The windows along one axis, side by side in a new last axis.
Tensor windows(Tensor x, int axis, int64_t taps, int64_t stride, int64_t padding) {
  const int64_t count = (x.size(axis) + 2 * padding - taps) / stride + 1;
  Shape zeros = x.shape();
  zeros[axis] = padding + stride;
  x = cat({full(zeros, 0.0), x, full(zeros, 0.0)}, axis);
  std::vector<Tensor> pieces;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Tensor shifted = x.narrow(axis, stride + tap, count * stride);
    pieces.push_back(shifted.unflatten(axis, {count, stride}).select(axis + 1, 0).unsqueeze(-1));
  }
  return cat(pieces.data(), static_cast<int>(taps), -1);
}

Tensor composed(Tensor x, Tensor weight, const ConvolutionOptions& options) {
  const int axes = x.dim() - 2;
  for (int axis = 1; axis <= axes; ++axis) x = windows(x, axis, weight.size(axis + 1), options.stride, options.padding);
  const Tensor rows = x.flatten(axes + 1).unflatten(-1, {options.groups, 1, -1});
  return (rows * weight.flatten(1).unflatten(0, {options.groups, -1})).sum(-1).flatten(-2);
}

void expect_as_composed(const ConvolutionCase& c, bool is_matmul) {
  const Program program = record_main([&] {
    const Tensor x = input("x", c.x), weight = input("weight", c.weight);
    output("primitive", x.dim() == 3 ? conv1d(x, weight, c.options) : conv2d(x, weight, c.options));
    output("composed", composed(x, weight, c.options));
  });
  const Function& main = program.functions[0];
  NamedValues outputs = Interpreter(program).run("main", random_inputs(main, 1));
  ASSERT_EQ(main.nodes[main.outputs.at("primitive")].shape, main.nodes[main.outputs.at("composed")].shape);
  EXPECT_LT(relative_error(outputs["primitive"], outputs["composed"]), 1e-14) << to_string(c.x);
  EXPECT_EQ(std::ranges::count_if(main.nodes, &Node::is<ops::Convolution>), is_matmul ? 0 : 1) << to_string(c.x);
}

TEST(Convolution, MatchesItsComposedDefinition) {
  for (const ConvolutionCase& c : odd_convolutions()) expect_as_composed(c, /*is_matmul=*/false);
}

TEST(Convolution, WindowsThatTileTheInputAreAMatmul) {
  for (const ConvolutionCase& c : std::vector<ConvolutionCase>{{{2, 3, 5, 4}, {6, 4, 1, 1}},
                                                               {{2, 7, 10, 3}, {5, 3, 3, 3}, {.stride = 3}},
                                                               {{2, 3, 4, 2}, {5, 2, 3, 4}},
                                                               {{2, 9, 3}, {5, 3, 2}, {.stride = 2}}})
    expect_as_composed(c, /*is_matmul=*/true);
}

TEST(Convolution, BadArgumentsAreNamed) {
  const auto error_for = [](const Dims& x, const Dims& weight, const ConvolutionOptions& options) {
    return error_of([&] { record_main([&] { conv2d(input("x", x), input("weight", weight), options); }); });
  };
  EXPECT_THAT(error_for({2, 8, 3}, {4, 3, 3, 3}, {}), HasSubstr("must be [batch, height, width, channels]"));
  EXPECT_THAT(error_for({2, 3, 8, 8}, {4, 3, 3, 3}, {}), HasSubstr("the last axis of x must hold 3 channels"));
  EXPECT_THAT(error_for({2, 8, 8, 6}, {4, 2, 3, 3}, {.groups = 3}), HasSubstr("groups = 3 must divide"));
  EXPECT_THAT(error_for({2, 8, 8, 3}, {4, 3, 3, 3}, {.stride = 0}), HasSubstr("stride 0"));
  EXPECT_THAT(error_for({2, 8, 2, 3}, {4, 3, 5, 5}, {.padding = 1}), HasSubstr("the window is larger than x"));
  EXPECT_THAT(error_for({1 << 15, 256, 256, 1}, {4, 1, 3, 3}, {}), HasSubstr("more than 2^30 positions"));
}

}  // namespace
}  // namespace scoria

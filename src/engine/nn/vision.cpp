#include <fmt/ranges.h>
#include <scoria/vision.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/build.h"

namespace scoria {
namespace {

constexpr int kHeight = 1, kWidth = 2;

std::string shape_text(Tensor x) {
  const Shape shape = x.shape();
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", "));
}

void require_image(Tensor x, const char* operation) {
  if (x.dim() != 4) reject("{}: needs [batch, height, width, channels], not {}", operation, shape_text(x));
}

Tensor filled_like(Tensor x, int axis, int64_t length, double value) {
  Shape shape = x.shape();
  shape[axis] = length;
  return full(shape, value).to(x.dtype());
}

// For each place in a window along `axis`, the element that lies there in every window.
std::vector<Tensor> window_elements(Tensor x, int axis, int window, const PoolingOptions& options, double outside) {
  const int64_t stride = options.stride == 0 ? window : options.stride, length = x.size(axis);
  const int64_t windows = (length + 2 * options.padding - window) / stride + 1, steps = (length + stride - 1) / stride;
  const Tensor by_step = pad(x, axis, 0, steps * stride - length, outside).unflatten(axis, {steps, stride});
  std::vector<Tensor> phases, elements;
  phases.reserve(stride);
  for (int phase = 0; phase < stride; ++phase) phases.push_back(by_step.select(axis + 1, phase));
  // Only the phases that reach over an edge are padded, which spares a copy of the whole image.
  for (int64_t offset = -options.padding; offset < window - options.padding; ++offset) {
    const int64_t phase = (offset % stride + stride) % stride, first = (offset - phase) / stride;
    const int64_t start = std::max<int64_t>(first, 0), end = std::min(first + windows, steps);
    elements.push_back(start < end ? pad(phases[phase].narrow(axis, start, end - start), axis, start - first,
                                         first + windows - end, outside)
                                   : filled_like(x, axis, windows, outside));
  }
  return elements;
}

// Along each row first, so that `combine` meets equal values in reading order.
Tensor pool(Tensor x, int window, const PoolingOptions& options, const char* operation, double outside,
            Tensor (*combine)(Tensor earlier, Tensor later)) {
  require_image(x, operation);
  if (window < 1 || options.stride < 0 || options.padding < 0 || options.padding > window / 2) {
    reject("{}: a window of {} cannot have a stride of {} and a padding of {}; the padding is at most half the window",
           operation, window, options.stride, options.padding);
  }
  if (std::min(x.size(kHeight), x.size(kWidth)) + 2 * options.padding < window)
    reject("{}: a window of {} does not fit {}", operation, window, shape_text(x));
  x = x.to(DType::f32);
  for (const int axis : {kWidth, kHeight}) {
    const std::vector<Tensor> elements = window_elements(x, axis, window, options, outside);
    x = elements[0];
    for (int i = 1; i < window; ++i) x = combine(x, elements[i]);
  }
  return x;
}

// As [batch, positions, channels].
Tensor by_position(Tensor x, const char* operation) {
  if (x.dim() < 2) reject("{}: needs [batch, ..., channels], not {}", operation, shape_text(x));
  return x.to(DType::f32).reshape({x.size(0), -1, x.size(-1)});
}

// The mean is pivot + offset.
struct Moments {
  Tensor pivot, offset, variance;
  Tensor from_pivot;  // x - pivot.
};

// Both sums are taken in one pass over x, and so are those of the gradient. They are taken about the mean of a
// sixteenth of the positions, which lies within four deviations of the true one, so little cancels.
template <class Average>
Moments moments_of(Tensor x, Average average) {
  const Tensor pivot = average(x.narrow(1, 0, (x.size(1) + 15) / 16)).detach(), from_pivot = x - pivot;
  const Tensor offset = average(from_pivot);
  return {pivot, offset, average(square(from_pivot)) - square(offset), from_pivot};
}

Tensor normalize(Scope name, const Moments& moments, double epsilon) {
  const int64_t channels = moments.from_pivot.size(-1);
  const Tensor scale = param(name / "weight", {channels}, ones) * rsqrt(moments.variance + epsilon);
  const Tensor shift = param(name / "bias", {channels}, zeros) - moments.offset * scale;
  return moments.from_pivot * scale + shift;
}

}  // namespace

Tensor pad(Tensor x, int axis, int64_t before, int64_t after, double value, Site site) {
  const At at(site);
  if (before < 0 || after < 0) reject("pad: {} and {} must not be negative; cut with narrow", before, after);
  std::vector<Tensor> pieces{x};
  if (before > 0) pieces.insert(pieces.begin(), filled_like(x, axis, before, value));
  if (after > 0) pieces.push_back(filled_like(x, axis, after, value));
  return cat(pieces.data(), static_cast<int>(pieces.size()), axis);
}

Tensor upsample_nearest2d(Tensor x, int factor, Site site) {
  const At at(site);
  require_image(x, "upsample_nearest2d");
  require(factor >= 1, "upsample_nearest2d: the factor must be at least 1");
  const Tensor repeated = x.unsqueeze(3).unsqueeze(2).expand({-1, -1, factor, -1, factor, -1});
  return repeated.reshape({x.size(0), x.size(kHeight) * factor, x.size(kWidth) * factor, x.size(3)});
}

Tensor max_pool2d(Tensor x, int window, const PoolingOptions& options, Site site) {
  const At at(site);
  // `maximum` would share the gradient among equals. A NaN wins.
  return pool(
      x, window, options, "max_pool2d", -std::numeric_limits<double>::infinity(), [](Tensor earlier, Tensor later) {
        return where((later > earlier) | (later != later), later, earlier);  // NOLINT(misc-redundant-expression)
      });
}

Tensor avg_pool2d(Tensor x, int window, const PoolingOptions& options, Site site) {
  const At at(site);
  const Tensor sums = pool(x, window, options, "avg_pool2d", 0, [](Tensor a, Tensor b) { return a + b; });
  return sums / (int64_t{window} * window);
}

Tensor conv2d(Scope name, Tensor x, int64_t outputs, int kernel, const ConvolutionLayerOptions& options, Site site) {
  const At at(site);
  require_image(x, "conv2d");
  if (options.groups < 1 || x.size(-1) % options.groups != 0)
    reject("conv2d: {} channels cannot make {} groups", x.size(-1), options.groups);
  const int64_t inputs = x.size(-1) / options.groups;
  const double bound = std::sqrt(3.0 / static_cast<double>(inputs)) / kernel;
  const bool is_default = options.init.kind == Init::Kind::custom && options.init.function == nullptr;
  const Tensor weight = param(name / "weight", {outputs, inputs, kernel, kernel},
                              is_default ? uniform(-bound, bound) : options.init, options.dtype);
  const Tensor y = conv2d(x, weight, {.stride = options.stride, .padding = options.padding, .groups = options.groups});
  return options.bias ? y + param(name / "bias", {outputs}, zeros) : y;
}

Tensor batch_norm(Scope name, Tensor x, const BatchNormOptions& options, Site site) {
  const At at(site);
  const Tensor values = by_position(x, "batch_norm");
  const int64_t channels = x.size(-1), count = x.numel() / channels;
  const Tensor mean = state(name / "running_mean", {channels}),
               variance = state(name / "running_var", {channels}, ones);
  if (!training()) return normalize(name, {mean, zeros_like(mean), variance, x - mean}, options.epsilon);
  if (count == 1) reject("batch_norm: training needs more than one value a channel, not {}", shape_text(x));
  const Moments moments = moments_of(values, [](Tensor part) { return part.mean({0, 1}); });
  const double unbiased = static_cast<double>(count) / static_cast<double>(count - 1);
  assign(mean, lerp(mean, moments.pivot + moments.offset, options.momentum));
  assign(variance, lerp(variance, moments.variance * unbiased, options.momentum));
  return normalize(name, moments, options.epsilon).reshape(x.shape());
}

Tensor group_norm(Scope name, Tensor x, int groups, double epsilon, Site site) {
  const At at(site);
  const Tensor values = by_position(x, "group_norm");
  if (groups < 1 || x.size(-1) % groups != 0)
    reject("group_norm: {} channels cannot make {} groups", x.size(-1), groups);
  // By channel first, so that the pass over x reads whole rows.
  const Moments moments = moments_of(values, [&](Tensor part) {
    const Tensor of_channels = part.mean(1, true).unflatten(-1, {groups, -1});
    return of_channels.mean(-1, true).expand(of_channels.shape()).flatten(-2);
  });
  return normalize(name, moments, epsilon).reshape(x.shape());
}

Tensor stochastic_depth(Scope name, Tensor x, double probability, Site site) {
  const At at(site);
  require(probability >= 0 && probability < 1, "stochastic_depth: the probability must be at least 0 and below 1");
  if (!training() || probability == 0) return x;
  Shape each_example{x.size(0)};
  while (each_example.size() < x.dim()) each_example.push_back(1);
  return x * dropout(name, full(each_example, 1.0), probability);
}

}  // namespace scoria

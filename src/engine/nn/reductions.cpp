// Reductions, scans and sorting, from the primitives of those names.
#include <scoria/functions.h>

#include "engine/graph/build.h"

namespace scoria {
namespace {

// 0, 1, ... along one axis of x.
Tensor positions_in(Tensor x, int axis) {
  Shape line = to_shape(Dims(x.dim(), 1));
  line[axis] = x.size(axis);
  return arange(x.size(axis)).reshape(line);
}

Tensor::Selected selected(Tensor x, int axis, Tensor index, bool keepdim) {
  const Tensor values = gather(x, axis, index);
  return keepdim ? Tensor::Selected{values, index} : Tensor::Selected{values.squeeze(axis), index.squeeze(axis)};
}

}  // namespace

Tensor max(Tensor x, Site site) { return x.amax({}, false, site); }
Tensor min(Tensor x, Site site) { return x.amin({}, false, site); }

Tensor::Selected max(Tensor x, int axis, bool keepdim, Site site) {
  const At at(site);
  return selected(x, axis, x.argmax(axis, true), keepdim);
}

Tensor::Selected min(Tensor x, int axis, bool keepdim, Site site) {
  const At at(site);
  return selected(x, axis, argmin(x, axis, true), keepdim);
}

Tensor argmin(Tensor x, int axis, bool keepdim, Site site) {
  const At at(site);
  return (-x).argmax(axis, keepdim);
}

Tensor any(Tensor x, const Axes& axes, bool keepdim, Site site) {
  const At at(site);
  return (x != 0).amax(axes, keepdim) != 0;
}

Tensor all(Tensor x, const Axes& axes, bool keepdim, Site site) {
  const At at(site);
  return !any(x == 0, axes, keepdim);
}

Tensor prod(Tensor x, int axis, bool keepdim, Site site) {
  const At at(site);
  const Tensor last = cumprod(x, axis).narrow(axis, -1, 1);
  return keepdim ? last : last.squeeze(axis);
}

Tensor var(Tensor x, const Axes& axes, bool unbiased, bool keepdim, Site site) {
  const At at(site);
  const Tensor squares = square(x - x.mean(axes, true)).sum(axes, keepdim);
  return squares / (static_cast<double>(x.numel()) / static_cast<double>(squares.numel()) - (unbiased ? 1 : 0));
}

Tensor Tensor::std(const Axes& axes, bool unbiased, bool keepdim, Site site) const {
  const At at(site);
  // At zero the gradient is zero, as in PyTorch.
  const Tensor variance = var(axes, unbiased, keepdim);
  return scoria::where(variance == 0, 0, scoria::where(variance == 0, 1, variance).sqrt());
}

Tensor normalize(Tensor x, int axis, double epsilon, Site site) {
  const At at(site);
  return x / clamp_min(norm(x, axis, true), epsilon);
}

Tensor cumsum(Tensor x, int axis, Site site) {
  const At at(site);
  return prefix_scan({ScanKind::sum, axis}, x);
}

Tensor cumprod(Tensor x, int axis, Site site) {
  const At at(site);
  return linear_scan(x, where(positions_in(x, axis) == 0, x, 0), axis);
}

Tensor::Selected cummax(Tensor x, int axis, Site site) {
  const At at(site);
  const Tensor values = prefix_scan({ScanKind::max, axis}, x);
  return {values, prefix_scan({ScanKind::max, axis}, where((x == values) | isnan(x), positions_in(x, axis), 0))};
}

Tensor::Selected cummin(Tensor x, int axis, Site site) {
  const At at(site);
  const auto [values, indices] = cummax(-x, axis);
  return {-values, indices};
}

// With m the running maximum, the sum of exp(x - m) so far shrinks by exp(m[t - 1] - m[t]) from each t to the next.
Tensor logcumsumexp(Tensor x, int axis, Site site) {
  const At at(site);
  const Tensor shift = clamp(cummax(x, axis).values, -3e38, 3e38).detach();
  const Tensor factors = exp(minimum(shifted(shift, axis, /*is_down=*/false) - shift, 0));
  return shift + log(linear_scan(factors, exp(x - shift), axis));
}

Tensor linear_scan(Tensor a, Tensor b, int axis, bool reverse, Site site) {
  const At at(site);
  const Shape shape = to_shape(broadcast_shapes(dims_of(a), dims_of(b), "linear_scan"));
  a = a.expand(shape);
  return prefix_scan({ScanKind::linear, axis, reverse}, b.expand(shape),
                     reverse ? shifted(a, axis, /*is_down=*/false) : a);
}

Tensor argsort(Tensor x, int axis, bool descending, Site site) {
  const At at(site);
  return sort(x, axis, descending).indices;
}

Tensor::Selected sort(Tensor x, int axis, bool descending, Site site) {
  const At at(site);
  require(x.dim() > 0, "a scalar cannot be sorted");
  return topk(x, x.size(axis), axis, descending);
}

Tensor::Selected topk(Tensor x, int64_t k, int axis, bool largest, Site site) {
  const At at(site);
  if (k < 1 || k > x.size(axis)) reject("topk: axis {} of {} has no {} elements", axis, to_string(dims_of(x)), k);
  const Tensor rows = movedim(x, axis, -1), order = first_sorted(rows, k, largest);
  return {movedim(gather(rows, -1, order), -1, axis), movedim(order, -1, axis)};
}

Tensor bucketize(Tensor values, Tensor bounds, bool right, Site site) {
  const At at(site);
  require(bounds.dim() == 1, "bucketize: the bounds must have one axis");
  return bounds.numel() - (right ? values.unsqueeze(-1) < bounds : values.unsqueeze(-1) <= bounds).sum(-1);
}

}  // namespace scoria

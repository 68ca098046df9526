// Making, cutting and joining tensors.
#include <scoria/functions.h>

#include <algorithm>
#include <numeric>

#include "engine/graph/build.h"

namespace scoria {

Tensor arange(Number start, Number end, Number step) {
  const At at(start.site);
  const double count = std::ceil((end.value - start.value) / step.value);
  if (std::isnan(count) || count < 1 || count > INT32_MAX)
    reject("arange: from {} to {} by {} gives no tensor", start.value, end.value, step.value);
  const Tensor values = arange(static_cast<int64_t>(count)) * step + start;
  return is_float(end.dtype) ? values.to(DType::f32) : values;
}

Tensor linspace(double start, double end, int64_t count, Site site) {
  const At at(site);
  // Each half is counted from its own end, so that both ends are exact.
  const Tensor i = arange(count);
  const double step = count > 1 ? (end - start) / static_cast<double>(count - 1) : 0;
  return where(i < (count + 1) / 2, start + step * i, end - step * (count - 1 - i));
}

Tensor eye(int64_t size, Site site) {
  const At at(site);
  return one_hot(arange(size), size).to(DType::f32);
}

Tensor ones_like(Tensor x, Site site) { return full_like(x, {1, site}); }
Tensor full_like(Tensor x, Number value) { return full(x.shape(), value).to(x.dtype(), value.site); }

Tensor tensor(const std::vector<double>& values, Site site) {
  const At at(site);
  std::vector<Tensor> pieces;
  pieces.reserve(values.size());
  for (const double value : values) pieces.push_back(full({1}, value));
  return cat(pieces);
}

Tensor one_hot(Tensor ids, int64_t classes, Site site) {
  const At at(site);
  return (as_ids(ids, "one_hot").unsqueeze(-1) == arange(classes)).to(DType::i32);
}

Tensor randint(Scope name, int low, int high, const Shape& shape, Site site) {
  const At at(site);
  if (low >= high || int64_t{high} - low > INT32_MAX) reject("randint: it cannot draw from [{}, {})", low, high);
  // One draw has 23 bits, which would favour some of a wide range.
  const auto digit = [&] { return (rand(name, shape) * 0x1p23).to(DType::i64); };
  const Tensor upper = digit() << 23;
  return low + ((upper + digit()) % (high - low)).to(DType::i32);
}

// The earliest of exponential arrivals, whose rates are the weights.
Tensor multinomial(Scope name, Tensor weights, int64_t count, Site site) {
  const At at(site);
  return topk(weights / -log(rand(name, weights.shape())), count).indices;
}

Tensor::Pieces<2> split_with_sizes(Tensor x, const std::vector<int64_t>& sizes, int axis, Site site) {
  const At at(site);
  if (std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) != x.size(axis))
    reject("split: the sizes {} do not add up to axis {} of {}", to_string(sizes), axis, to_string(dims_of(x)));
  Tensor::Pieces<2> pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) pieces.push_back(x.narrow(axis, std::exchange(start, start + size), size));
  return pieces;
}

Tensor::Pieces<2> split(Tensor x, int64_t size, int axis, Site site) {
  const At at(site);
  require(size > 0, "split: the size must be positive");
  Dims sizes(ceil_div(x.size(axis), size), size);
  sizes.back() = (x.size(axis) - 1) % size + 1;
  return split_with_sizes(x, sizes, axis);
}

Tensor::Pieces<2> chunk(Tensor x, int count, int axis, Site site) {
  const At at(site);
  require(count > 0, "chunk: the count must be positive");
  return split(x, ceil_div(x.size(axis), count), axis);
}

Tensor::Pieces<2> unbind(Tensor x, int axis, Site site) {
  const At at(site);
  Tensor::Pieces<2> pieces = split(x, 1, axis);
  for (Tensor& piece : pieces) piece = piece.squeeze(axis);
  return pieces;
}

Tensor slice(Tensor x, int axis, int64_t start, int64_t end, int64_t step, Site site) {
  const At at(site);
  axis = resolve_axis(axis, dims_of(x), "slice");
  const int64_t size = x.size(axis);
  const auto within = [&](int64_t place) { return std::clamp<int64_t>(place < 0 ? place + size : place, 0, size); };
  const int64_t first = within(start), length = within(end) - first;
  if (step < 1 || length < 1)
    reject("slice: [{}:{}:{}] of an axis of {} is empty, and a tensor cannot be", start, end, step, size);
  if (step == 1 || step >= length) return x.narrow(axis, first, step == 1 ? length : 1);
  // A view, if whole strides around the chosen places fit.
  const int64_t count = ceil_div(length, step), base = std::min(first, size - count * step);
  if (base < 0) return slices_at(x, axis, first + step * arange(count));
  return x.narrow(axis, base, count * step).unflatten(axis, {count, step}).select(axis + 1, first - base);
}

Tensor movedim(Tensor x, int from, int to, Site site) {
  const At at(site);
  return with_axis_moved(x, from, to);
}

Tensor flip(Tensor x, const Axes& axes, Site site) {
  const At at(site);
  for (const int64_t axis : axes) {
    const int64_t size = x.size(static_cast<int>(axis));
    x = slices_at(x, static_cast<int>(axis), size - 1 - arange(size));
  }
  return x;
}

Tensor roll(Tensor x, int64_t shift, int axis, Site site) {
  const At at(site);
  const int64_t size = x.size(axis), moved = (shift % size + size) % size;
  return moved == 0 ? x : cat({x.narrow(axis, size - moved, moved), x.narrow(axis, 0, size - moved)}, axis);
}

Tensor tile(Tensor x, const Shape& counts, Site site) {
  const At at(site);
  while (x.dim() < counts.size()) x = x.unsqueeze(0);
  for (int back = 1; back <= counts.size(); ++back) {
    const int axis = x.dim() - back;
    if (counts[-back] != 1) x = repeat_interleave(x.unsqueeze(axis), counts[-back], axis).flatten(axis, axis + 1);
  }
  return x;
}

Tensor repeat_interleave(Tensor x, int64_t count, int axis, Site site) {
  const At at(site);
  axis = resolve_axis(axis, dims_of(x), "repeat_interleave");
  require(count > 0, "a tensor must be repeated at least once");
  Shape shape = x.unsqueeze(axis + 1).shape();
  shape[axis + 1] = count;
  return x.unsqueeze(axis + 1).expand(shape).flatten(axis, axis + 1);
}

Tensor tril(Tensor x, int64_t offset, Site site) {
  const At at(site);
  return masked_fill(x, arange(x.size(-1)) > arange(x.size(-2)).unsqueeze(1) + offset, 0);
}

Tensor triu(Tensor x, int64_t offset, Site site) {
  const At at(site);
  return masked_fill(x, arange(x.size(-1)) < arange(x.size(-2)).unsqueeze(1) + offset, 0);
}

Tensor diagonal(Tensor x, int first, int second, Site site) {
  const At at(site);
  first = resolve_axis(first, dims_of(x), "diagonal");
  second = resolve_axis(second, dims_of(x), "diagonal");
  require(first != second, "diagonal: the axes must differ");
  const Tensor rows = movedim(movedim(x, first, -1), second - (second > first ? 1 : 0), -1);
  return slice(rows.flatten(-2), -1, 0, std::min(x.size(first), x.size(second)) * (x.size(second) + 1),
               x.size(second) + 1);
}

Tensor diag_embed(Tensor x, Site site) {
  const At at(site);
  return masked_fill(x.unsqueeze(-1), eye(x.size(-1)) == 0, 0);
}

Tensor stack(const std::vector<Tensor>& pieces, int axis, Site site) {
  const At at(site);
  std::vector<Tensor> raised;
  for (const Tensor piece : pieces) {
    if (dims_of(piece) != dims_of(pieces[0]))
      reject("stack: {} and {} differ", to_string(dims_of(pieces[0])), to_string(dims_of(piece)));
    raised.push_back(piece.unsqueeze(axis));
  }
  return cat(raised, axis);
}

}  // namespace scoria

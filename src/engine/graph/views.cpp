#include <algorithm>
#include <numeric>

#include "engine/graph/build.h"

namespace scoria {
namespace {

Dims identity_order(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Replaces a -1 by the extent that gives `elements` in all. Empty if there is none.
std::optional<Dims> fill_in_extent(Dims dims, int64_t elements) {
  const auto unknown = std::ranges::find(dims, -1);
  if (unknown != dims.end()) *unknown = 1;
  check_extents(dims, "reshape");
  if (unknown != dims.end()) *unknown = elements / product(dims);
  return product(dims) == elements ? std::optional(dims) : std::nullopt;
}

}  // namespace

Tensor Tensor::reshape(const Shape& target, Site site) const {
  const At at(site);
  const Node source = node_of(*this);
  const auto dims = fill_in_extent(to_dims(target), source.elements());
  if (!dims) reject("reshape: {} cannot become {}", to_string(source.shape), to_string(to_dims(target)));
  if (*dims == source.shape) return *this;
  if (source.op == Op::reshape) return input_of(source, 0).reshape(to_shape(*dims));
  if (source.op == Op::broadcast && input_of(source, 0).dim() == 0) return input_of(source, 0).expand(to_shape(*dims));
  return add_node(Op::reshape, source.dtype, *dims, {*this});
}

Tensor Tensor::flatten(int first, int last, Site site) const {
  const At at(site);
  Dims dims = dims_of(*this);
  if (dims.empty()) return reshape({1});
  first = resolve_axis(first, dims, "flatten");
  last = resolve_axis(last, dims, "flatten");
  if (first > last) reject("flatten: axis {} comes after axis {}", first, last);
  dims[first] = product(dims, first, last + 1);
  dims.erase(dims.begin() + first + 1, dims.begin() + last + 1);
  return reshape(to_shape(dims));
}

Tensor Tensor::unflatten(int axis, const Shape& extents, Site site) const {
  const At at(site);
  Dims dims = dims_of(*this);
  axis = resolve_axis(axis, dims, "unflatten");
  const auto parts = fill_in_extent(to_dims(extents), dims[axis]);
  if (!parts) reject("unflatten: axis {} of {} cannot become {}", axis, to_string(dims), to_string(to_dims(extents)));
  dims.insert(dims.erase(dims.begin() + axis), parts->begin(), parts->end());
  return reshape(to_shape(dims));
}

Tensor Tensor::unsqueeze(int axis, Site site) const {
  const At at(site);
  Dims dims = dims_of(*this);
  if (axis < -dim() - 1 || axis > dim()) reject("unsqueeze: {} has no place for an axis {}", to_string(dims), axis);
  dims.insert(dims.begin() + (axis < 0 ? axis + dim() + 1 : axis), 1);
  return reshape(to_shape(dims));
}

Tensor Tensor::squeeze(int axis, Site site) const {
  const At at(site);
  Dims dims = dims_of(*this);
  axis = resolve_axis(axis, dims, "squeeze");
  if (dims[axis] == 1) dims.erase(dims.begin() + axis);
  return reshape(to_shape(dims));
}

Tensor Tensor::permute(const Axes& axes, Site site) const {
  const At at(site);
  const Node source = node_of(*this);
  Dims order, dims;
  for (const int64_t axis : axes) {
    order.push_back(resolve_axis(axis, source.shape, "permute"));
    dims.push_back(source.shape[order.back()]);
  }
  if (!std::ranges::is_permutation(order, identity_order(source.rank()))) {
    reject("permute: {} must name each axis of {} once", to_string(to_dims(axes)), to_string(source.shape));
  }
  Tensor base = *this;
  if (source.op == Op::permute) {
    base = input_of(source, 0);
    for (int64_t& axis : order) axis = source.ints[axis];
  }
  return std::ranges::is_sorted(order) ? base : add_node(Op::permute, source.dtype, dims, {base}, order);
}

Tensor Tensor::transpose(int a, int b, Site site) const {
  const At at(site);
  const Dims dims = dims_of(*this);
  Axes order;
  for (const int64_t axis : identity_order(dims.size())) order.push_back(axis);
  std::swap(order[resolve_axis(a, dims, "transpose")], order[resolve_axis(b, dims, "transpose")]);
  return permute(order);
}

Tensor Tensor::expand(const Shape& target, Site site) const {
  const At at(site);
  Dims from = dims_of(*this), dims = to_dims(target);
  bool possible = dims.size() >= from.size();
  if (possible) from.insert(from.begin(), dims.size() - from.size(), 1);
  for (size_t axis = 0; possible && axis < dims.size(); ++axis) {
    if (dims[axis] == -1) dims[axis] = from[axis];
    possible = from[axis] == dims[axis] || from[axis] == 1;
  }
  if (!possible) reject("expand: {} cannot become {}", to_string(dims_of(*this)), to_string(to_dims(target)));
  if (from == dims) return reshape(to_shape(dims));
  if (const Node source = node_of(*this); source.op == Op::broadcast) return input_of(source, 0).expand(to_shape(dims));
  return add_node(Op::broadcast, dtype(), dims, {reshape(numel() == 1 ? Shape{} : to_shape(from))});
}

Tensor Tensor::narrow(int axis, int64_t start, int64_t length, Site site) const {
  const At at(site);
  Dims dims = dims_of(*this);
  axis = resolve_axis(axis, dims, "narrow");
  const int64_t first = start < 0 ? start + dims[axis] : start;
  if (first < 0 || length < 1 || length > dims[axis] - first) {
    reject("narrow: axis {} of {} has no {} elements from {} on", axis, to_string(dims), length, start);
  }
  if (std::exchange(dims[axis], length) == length) return *this;
  return add_node(Op::slice, dtype(), dims, {*this}, {axis, first});
}

Tensor Tensor::select(int axis, int64_t index, Site site) const {
  const At at(site);
  if (index < -size(axis) || index >= size(axis)) {
    reject("index {} is outside axis {} of {}", index, axis, to_string(dims_of(*this)));
  }
  return narrow(axis, index, 1).squeeze(axis);
}

Halves Tensor::halves(int axis, Site site) const {
  const At at(site);
  if (size(axis) % 2 != 0) reject("halves: axis {} of {} is odd", axis, to_string(dims_of(*this)));
  const int64_t half = size(axis) / 2;
  return {narrow(axis, 0, half), narrow(axis, half, half)};
}

Tensor cat(std::initializer_list<Tensor> pieces, int axis, Site site) {
  return cat(pieces.begin(), static_cast<int>(pieces.size()), axis, site);
}

Tensor cat(const Tensor* pieces, int count, int axis, Site site) {
  const At at(site);
  if (count < 1) reject("cat: there is nothing to join");
  const Dims first = dims_of(pieces[0]);
  axis = resolve_axis(axis, first, "cat");
  std::vector<Tensor> inputs(pieces, pieces + count);
  Dims dims = first;
  dims[axis] = 0;
  DType dtype = pieces[0].dtype();
  for (const Tensor piece : inputs) {
    Dims other = dims_of(piece);
    if (other.size() == first.size()) dims[axis] += std::exchange(other[axis], first[axis]);
    if (other != first) {
      reject("cat: {} and {} differ on an axis other than {}", to_string(first), to_string(dims_of(piece)), axis);
    }
    if (piece.dtype() != dtype) dtype = is_float(dtype) || is_float(piece.dtype()) ? DType::f32 : DType::i64;
  }
  for (Tensor& piece : inputs) piece = piece.to(dtype);
  return count == 1 ? inputs[0] : add_node(Op::concat, dtype, dims, inputs, {axis});
}

}  // namespace scoria

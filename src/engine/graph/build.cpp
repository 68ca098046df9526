#include "engine/graph/build.h"

#include <algorithm>

namespace scoria {

At::At(Site site) : outermost_(Recorder::current().enter(site)) {}

At::~At() {  // NOLINT(bugprone-exception-escape): the recorder that the constructor found still lives.
  if (outermost_) Recorder::current().leave();
}

void require(bool condition, const char* message, Site site) {
  const At at(site);
  if (!condition) reject("{}", message);
}

Shape::Shape(std::initializer_list<int64_t> extents) {
  for (const int64_t extent : extents) push_back(extent);
}

int64_t Shape::numel() const { return product({begin(), end()}); }
int64_t Shape::operator[](int axis) const { return extents_[resolve_axis(axis, to_dims(*this), "shape")]; }
int64_t& Shape::operator[](int axis) { return extents_[resolve_axis(axis, to_dims(*this), "shape")]; }

void Shape::push_back(int64_t extent) {
  if (rank_ == kMaxRank) reject("a tensor can have at most {} axes", kMaxRank);
  extents_[rank_++] = extent;
}

int Tensor::node() const {
  if (!defined()) reject("this tensor was never given a value");
  if (function_ != Recorder::current().function_number()) {
    reject("this tensor comes from another recorded function; keep values between functions with state()");
  }
  if (Recorder::current().has_expired(node_))
    reject("this tensor was made in a loop's body; pass it out as a carry, an output or state");
  return node_;
}

Shape Tensor::shape() const { return to_shape(dims_of(*this)); }
DType Tensor::dtype() const { return Recorder::current().function().nodes[node()].dtype; }

int64_t Tensor::size(int axis, Site site) const {
  const At at(site);
  const Dims dims = dims_of(*this);
  return dims[resolve_axis(axis, dims, "size")];
}

Tensor add_node(Op op, DType dtype, Dims shape, const std::vector<Tensor>& inputs) {
  Node node{.op = std::move(op), .dtype = dtype, .shape = std::move(shape)};
  check_extents(node.shape, "the result");
  for (const Tensor input : inputs) node.inputs.push_back(input.node());
  return Recorder::current().add(std::move(node));
}

int state_behind(Tensor x) {
  for (Node node = node_of(x); is_view(node.op) || node.is<ops::Cast>(); node = node_of(x)) x = input_of(node, 0);
  return Recorder::current().state_of(x);
}

Dims dims_of(Tensor x) { return Recorder::current().function().nodes[x.node()].shape; }

Shape to_shape(const Dims& dims) {
  Shape shape;
  for (const int64_t extent : dims) shape.push_back(extent);
  return shape;
}

void check_extents(const Dims& dims, const char* operation) {
  double elements = 1;
  for (const int64_t extent : dims) {
    if (extent < 1) reject("{}: the shape {} has an extent below 1", operation, to_string(dims));
    elements *= static_cast<double>(extent);
  }
  if (elements > 0x1p48) reject("{}: the shape {} is too large for any memory", operation, to_string(dims));
}

int resolve_axis(int64_t axis, const Dims& shape, const char* operation) {
  const auto rank = std::ssize(shape);
  if (axis < -rank || axis >= rank) reject("{}: the shape {} has no axis {}", operation, to_string(shape), axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims broadcast_shapes(const Dims& a, const Dims& b, const char* operation) {
  Dims result = a.size() > b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t x = a[a.size() - back], y = b[b.size() - back];
    if (x != y && x != 1 && y != 1) {
      reject("{}: the shapes {} and {} do not broadcast; from the last axis on, extents must be equal or 1", operation,
             to_string(a), to_string(b));
    }
    result[result.size() - back] = std::max(x, y);
  }
  return result;
}

}  // namespace scoria

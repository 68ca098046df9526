#include <algorithm>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

// Replaces a -1 by the extent that gives `elements` in all. Empty if there is none.
std::optional<Dims> fill_in_extent(Dims dims, int64_t elements) {
  const auto unknown = std::ranges::find(dims, -1);
  if (unknown != dims.end()) *unknown = 1;
  check_extents(dims, "reshape");
  if (unknown != dims.end()) *unknown = elements / product(dims);
  return product(dims) == elements ? std::optional(dims) : std::nullopt;
}

struct ReshapeRules final : RulesOf<ops::Reshape> {
  using RulesOf::RulesOf;

  bool fits() const override { return keeps_type(1) && node.elements() == in(0).elements(); }

  Label label(size_t /*input*/, int /*axis*/) const override {
    return std::nullopt;  // A cut passes through by its strides, not by an axis; see engine/compiler/split.h.
  }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give(node, 0, [&] { return dy.reshape(operand(0).shape()); });
  }

  void evaluate(const Arrays& x, Array& out) const override { out.values = x[0]->values; }
};

}  // namespace

SCORIA_RULES(Reshape, ReshapeRules)

Tensor Tensor::reshape(const Shape& target, Site site) const {
  const At at(site);
  const Node source = node_of(*this);
  const auto dims = fill_in_extent(to_dims(target), source.elements());
  if (!dims) reject("reshape: {} cannot become {}", to_string(source.shape), to_string(to_dims(target)));
  if (*dims == source.shape) return *this;
  if (source.is<ops::Reshape>()) return input_of(source, 0).reshape(to_shape(*dims));
  if (source.is<ops::Broadcast>() && input_of(source, 0).dim() == 0) return input_of(source, 0).expand(to_shape(*dims));
  return add_node(ops::Reshape{}, source.dtype, *dims, {*this});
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

}  // namespace scoria

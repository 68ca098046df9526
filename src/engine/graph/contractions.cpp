// Operations that combine elements: reductions, lookups, matmul and attention.
#include <algorithm>
#include <cmath>

#include "engine/graph/build.h"

namespace scoria {
namespace {

Tensor reduce_axes(Tensor x, ReduceOp op, const Axes& axes, bool keepdim, const char* operation) {
  const Dims dims = dims_of(x);
  std::vector<bool> reduced(dims.size(), axes.size() == 0);
  for (const int64_t axis : axes) reduced[resolve_axis(axis, dims, operation)] = true;
  if (x.dtype() != DType::i64) x = x.to(is_float(x.dtype()) ? DType::f32 : DType::i32);
  for (int last = x.dim(); last > 0;) {
    int first = last;
    while (first > 0 && reduced[first - 1]) --first;
    if (first < last) x = reduce(x, op, first, last);
    last = first - 1;
  }
  Dims kept;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (!reduced[axis]) kept.push_back(dims[axis]);
  }
  return keepdim ? x : x.reshape(to_shape(kept));
}

Tensor as_ids(Tensor ids, const char* operation) {
  if (ids.dtype() == DType::i32) return ids;
  if (ids.dtype() != DType::i64) reject("{}: ids must be integers, not {}", operation, name_of(ids.dtype()));
  return clamp(ids, -1, INT32_MAX).to(DType::i32);
}

// The shape of the rows that `ids` select.
Dims rows_shape(Tensor ids, Tensor table, const char* operation) {
  Dims dims = dims_of(ids);
  const Dims table_dims = dims_of(table);
  if (table_dims.empty()) reject("{}: the table is a scalar", operation);
  dims.insert(dims.end(), table_dims.begin() + 1, table_dims.end());
  return dims;
}

// The first key that each query may see, and the last query that may see each key.
std::vector<Tensor> document_bounds(Tensor starts, const Dims& queries, const Dims& keys) {
  const int64_t length = keys[1];
  if (starts.dtype() != DType::boolean || dims_of(starts) != Dims{keys[0], length} || queries[1] != length) {
    reject("attention: document_starts is {}{}, but must be bool[{}, {}], with as many queries as keys",
           name_of(starts.dtype()), to_string(dims_of(starts)), keys[0], length);
  }
  const Tensor other = arange(length), own = other.unsqueeze(1), is_start = starts.unsqueeze(1);
  return {where(is_start & (other <= own), other, 0).amax(-1),
          where(is_start & (other > own), other, length).amin(-1) - 1};
}

}  // namespace

Tensor reduce(Tensor x, ReduceOp op, int first, int last) {
  Dims dims = dims_of(x);
  if (product(dims, first, last) == 1) return x;
  std::fill(dims.begin() + first, dims.begin() + last, 1);
  return add_node(Op::reduce, x.dtype(), dims, {x}, {static_cast<int64_t>(op), first, last});
}

Tensor sum_to(Tensor x, const Dims& shape) {
  if (dims_of(x) == shape) return x;
  if (shape.empty()) return x.sum();
  Axes axes;
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (shape[axis] == 1) axes.push_back(axis);
  }
  return x.sum(axes, true);
}

Tensor Tensor::sum(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  return reduce_axes(*this, ReduceOp::sum, axes, keepdim, "sum");
}

Tensor Tensor::mean(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  const Tensor total = reduce_axes(to(DType::f32), ReduceOp::sum, axes, keepdim, "mean");
  return total / (static_cast<double>(numel()) / static_cast<double>(total.numel()));
}

Tensor Tensor::amax(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  return reduce_axes(*this, ReduceOp::max, axes, keepdim, "amax");
}

Tensor Tensor::amin(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  return -reduce_axes(-*this, ReduceOp::max, axes, keepdim, "amin");
}

Tensor Tensor::argmax(int axis, bool keepdim, Site site) const {
  const At at(site);
  Dims line(dim(), 1);
  line[resolve_axis(axis, dims_of(*this), "argmax")] = size(axis);
  // A NaN is the largest, and the first of equals wins, as in PyTorch.
  const Tensor is_largest = (*this == amax(axis, true)) | (*this != *this);
  return where(is_largest, arange(size(axis)).reshape(to_shape(line)), size(axis)).amin(axis, keepdim);
}

Tensor embedding(Tensor ids, Tensor table, Site site) {
  const At at(site);
  return add_node(Op::take, table.dtype(), rows_shape(ids, table, "embedding"), {table, as_ids(ids, "embedding")});
}

Tensor gather(Tensor x, int axis, Tensor index, Site site) {
  const At at(site);
  Dims dims = dims_of(x);
  axis = resolve_axis(axis, dims, "gather");
  if (index.dim() == x.dim()) dims[axis] = index.size(axis);
  if (dims != dims_of(index)) {
    reject("gather: the index {} must match {} on every axis but {}", to_string(dims_of(index)), to_string(dims_of(x)),
           axis);
  }
  return add_node(Op::gather, x.dtype(), dims, {x, as_ids(index, "gather")}, {axis});
}

Tensor index_add(Tensor table, Tensor ids, Tensor rows, Site site) {
  const At at(site);
  if (const Dims needed = rows_shape(ids, table, "index_add"); dims_of(rows) != needed) {
    reject("index_add: the rows are {}, but the ids and the table need {}", to_string(dims_of(rows)),
           to_string(needed));
  }
  return table + add_node(Op::scatter_add, DType::f32, dims_of(table), {as_ids(ids, "index_add"), rows.to(DType::f32)});
}

Tensor first_occurrence(Tensor ids, Site site) {
  const At at(site);
  if (ids.dim() != 1 || ids.dtype() != DType::i32)
    reject("first_occurrence: the ids must be i32[count], not {}{}", name_of(ids.dtype()), to_string(dims_of(ids)));
  return add_node(Op::first_occurrence, DType::i32, dims_of(ids), {ids});
}

Tensor contract(Tensor a, Tensor b, int64_t batch_axes, int64_t inner_axes) {
  Dims dims = dims_of(a);
  const Dims right = dims_of(b);
  dims.resize(dims.size() - inner_axes);
  dims.insert(dims.end(), right.begin() + batch_axes + inner_axes, right.end());
  return add_node(Op::matmul, DType::f32, dims, {a.to(DType::f32), b.to(DType::f32)}, {batch_axes, inner_axes});
}

Tensor matmul(Tensor a, Tensor b, Site site) {
  const At at(site);
  const Dims left = dims_of(a), right = dims_of(b);
  if (left.empty() || right.empty()) reject("matmul: an operand is a scalar; use * instead");
  const int64_t inner = right[right.size() == 1 ? 0 : right.size() - 2];
  if (left.back() != inner) {
    reject("matmul: {} times {} has inner sizes {} and {}, which must be equal", to_string(left), to_string(right),
           left.back(), inner);
  }
  if (right.size() <= 2) return contract(a, b, 0, 1);
  if (left.size() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  const Dims batch = broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2}, "matmul");
  const auto over_batch = [&](Tensor x) {
    Shape shape = to_shape(batch);
    shape.push_back(x.size(-2));
    shape.push_back(x.size(-1));
    return x.expand(shape);
  };
  return contract(over_batch(a), over_batch(b), std::ssize(batch), 1);
}

Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options, Site site) {
  const At at(site);
  const Dims queries = dims_of(q), keys = dims_of(k), values = dims_of(v);
  const std::string shapes = fmt::format("q {}, k {}, v {}", to_string(queries), to_string(keys), to_string(values));
  if (queries.size() != 4 || keys.size() != 4 || values.size() != 4 || queries[0] != keys[0])
    reject("attention: got {}; each must be [batch, positions, heads, head size]", shapes);
  if (queries[3] != keys[3]) reject("attention: got {}; q and k must have one head size", shapes);
  if (!std::equal(keys.begin(), keys.end() - 1, values.begin()))
    reject("attention: got {}; k and v may differ only in their head size", shapes);
  if (queries[2] % keys[2] != 0) reject("attention: got {}; the key heads must divide the query heads", shapes);
  if (options.causal && keys[1] < queries[1]) reject("attention: got {}; causal needs a key for each query", shapes);
  if (!options.causal && options.window >= 0) reject("attention: a window needs causal = true");
  const bool windowed = options.window >= 0 && options.window < keys[1] - 1;
  const double scale = options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<double>(keys[3]));
  std::vector<Tensor> inputs{q.to(DType::f32), k.to(DType::f32), v.to(DType::f32)};
  if (options.document_starts.defined()) {
    if (!options.causal) reject("attention: document_starts needs causal = true");
    for (const Tensor bound : document_bounds(options.document_starts, queries, keys)) inputs.push_back(bound);
  }
  return add_node(Op::attention, DType::f32, {queries[0], queries[1], queries[2], values[3]}, inputs,
                  {options.causal ? 1 : 0, windowed ? options.window : -1}, scale);
}

Tensor log_sum_of(Tensor attended) {
  return add_node(Op::result, DType::f32, {attended.size(0), attended.size(2), attended.size(1)}, {attended}, {1});
}

AttentionResult attention_with_logsumexp(Tensor q, Tensor k, Tensor v, const AttentionOptions& options, Site site) {
  const At at(site);
  const Tensor out = attention(q, k, v, options);
  return {out, log_sum_of(out)};
}

}  // namespace scoria

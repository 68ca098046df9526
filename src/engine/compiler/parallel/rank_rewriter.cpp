#include "engine/compiler/parallel/rank_rewriter.h"

#include <numeric>
#include <utility>

namespace scoria {
namespace {

Dims ints_of(CollectiveKind kind, RankGroup group, int64_t units = 1, bool overwrites = false) {
  return {static_cast<int64_t>(kind), group.first, group.stride, group.size, units, overwrites ? 1 : 0};
}

}  // namespace

NodeId RankRewriter::filled(DType dtype, const Dims& shape, double value) {
  return shape.empty() ? constant(dtype, value) : make(Op::broadcast, dtype, shape, {constant(dtype, value)});
}

NodeId RankRewriter::shaped(NodeId x, const Dims& shape) {
  return node(x).shape == shape ? x : make(Op::reshape, node(x).dtype, shape, {x});
}

NodeId RankRewriter::swapped(NodeId x, int axis, int other) {
  Dims order(node(x).rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[other]);
  return axis == other ? x : permuted(x, order);
}

NodeId RankRewriter::slice(NodeId x, int axis, int64_t start, int64_t length) {
  Dims shape = node(x).shape;
  return std::exchange(shape[axis], length) == length ? x : make(Op::slice, node(x).dtype, shape, {x}, {axis, start});
}

NodeId RankRewriter::concat(const std::vector<NodeId>& pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  Dims shape = node(pieces[0]).shape;
  shape[axis] = 0;
  for (const NodeId piece : pieces) shape[axis] += node(piece).shape[axis];
  return make(Op::concat, node(pieces[0]).dtype, shape, pieces, {axis});
}

NodeId RankRewriter::apply(ScalarOp op, const std::vector<NodeId>& operands) {
  return make(Op::scalar, node(operands[0]).dtype, node(operands[0]).shape, operands, {static_cast<int64_t>(op)});
}

NodeId RankRewriter::plus(NodeId x, double number) {
  return apply(ScalarOp::add, {x, constant(node(x).dtype, number)});
}

NodeId RankRewriter::kept_if(NodeId x, bool keeps) {
  const DType stored = node(x).dtype, dtype = is_float(stored) ? DType::f32 : stored;
  const std::vector inputs{constant(DType::boolean, keeps ? 1 : 0), as(x, dtype), constant(dtype, 0)};
  return as(make(Op::scalar, dtype, node(x).shape, inputs, {static_cast<int64_t>(ScalarOp::where)}), stored);
}

NodeId RankRewriter::collective(CollectiveKind kind, NodeId x, RankGroup group, int64_t units, int64_t rows) {
  Dims shape = node(x).shape;
  if (rows > 0) shape[0] = rows;
  return make(Op::collective, node(x).dtype, shape, {x}, ints_of(kind, group, units));
}

NodeId RankRewriter::all_reduce_in_place(NodeId x, RankGroup group) {
  return make(Op::collective, node(x).dtype, node(x).shape, {x}, ints_of(CollectiveKind::all_reduce, group, 1, true));
}

NodeId RankRewriter::send(NodeId x, int from, int to) {
  return make(Op::collective, node(x).dtype, {}, {x}, ints_of(CollectiveKind::send, {from, to - from, 2}));
}

NodeId RankRewriter::receive(const Node& like, int from, int to) {
  return make(Op::collective, like.dtype, like.shape, {}, ints_of(CollectiveKind::receive, {from, to - from, 2}));
}

}  // namespace scoria

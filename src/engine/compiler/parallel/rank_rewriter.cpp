#include "engine/compiler/parallel/rank_rewriter.h"

#include <numeric>
#include <utility>

namespace scoria::inline compiler {

NodeId RankRewriter::filled(DType dtype, const Dims& shape, double value) {
  return shape.empty() ? constant(dtype, value) : make(ops::Broadcast{}, dtype, shape, {constant(dtype, value)});
}

NodeId RankRewriter::shaped(NodeId x, const Dims& shape) {
  return node(x).shape == shape ? x : make(ops::Reshape{}, node(x).dtype, shape, {x});
}

NodeId RankRewriter::swapped(NodeId x, int axis, int other) {
  Dims order(node(x).rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[other]);
  return axis == other ? x : permuted(x, order);
}

NodeId RankRewriter::slice(NodeId x, int axis, int64_t start, int64_t length) {
  Dims shape = node(x).shape;
  return std::exchange(shape[axis], length) == length ? x : make(ops::Slice{axis, start}, node(x).dtype, shape, {x});
}

NodeId RankRewriter::concat(const std::vector<NodeId>& pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  Dims shape = node(pieces[0]).shape;
  shape[axis] = 0;
  for (const NodeId piece : pieces) shape[axis] += node(piece).shape[axis];
  return make(ops::Concat{axis}, node(pieces[0]).dtype, shape, pieces);
}

NodeId RankRewriter::apply(ScalarOp op, const std::vector<NodeId>& operands) {
  return make(ops::Scalar{op}, node(operands[0]).dtype, node(operands[0]).shape, operands);
}

NodeId RankRewriter::plus(NodeId x, double number) {
  return apply(ScalarOp::add, {x, constant(node(x).dtype, number)});
}

NodeId RankRewriter::kept_if(NodeId x, bool keeps) {
  const DType stored = node(x).dtype, dtype = is_float(stored) ? DType::f32 : stored;
  const std::vector inputs{constant(DType::boolean, keeps ? 1 : 0), as(x, dtype), constant(dtype, 0)};
  return as(make(ops::Scalar{ScalarOp::where}, dtype, node(x).shape, inputs), stored);
}

NodeId RankRewriter::collective(CollectiveKind kind, NodeId x, RankGroup group, int64_t units, int64_t rows) {
  Dims shape = node(x).shape;
  if (rows > 0) shape[0] = rows;
  return make(ops::Collective{kind, group, units}, node(x).dtype, shape, {x});
}

NodeId RankRewriter::all_reduce_in_place(NodeId x, RankGroup group) {
  return make(ops::Collective{CollectiveKind::all_reduce, group, 1, true}, node(x).dtype, node(x).shape, {x});
}

NodeId RankRewriter::send(NodeId x, int from, int to) {
  return make(ops::Collective{CollectiveKind::send, {from, to - from, 2}}, node(x).dtype, {}, {x});
}

NodeId RankRewriter::receive(const Node& like, int from, int to) {
  return make(ops::Collective{CollectiveKind::receive, {from, to - from, 2}}, like.dtype, like.shape, {});
}

}  // namespace scoria::inline compiler

#include "engine/compiler/parallel/context.h"

#include <array>

namespace scoria::inline compiler {
namespace {

constexpr int kPositions = 1, kPositionsOfLogSum = 2;

bool is_backward(const Node& attention) { return attention.is<ops::AttentionBackward>(); }

}  // namespace

std::vector<NodeId> ContextAttention::attend(const Node& attention) {
  chunk_ = attention.shape[kPositions] / 2;
  std::vector<NodeId> results = rotates(attention) ? on_ring(attention) : on_gathered(attention);
  for (size_t i = 0; i < (is_backward(attention) ? results.size() : 1); ++i)
    results[i] = out_.as(results[i], attention.dtype);
  return results;
}

std::vector<int64_t> ContextAttention::chunks_of(int member) const {
  return {member, 2 * members_.group.size - 1 - member};
}

std::vector<NodeId> ContextAttention::call(const Node& attention, int half, NodeId k, NodeId v, Span keys,
                                           bool is_causal) {
  Node node = attention;
  const size_t floats = node.float_inputs();
  for (size_t i = 0; i < floats; ++i) {
    if (i == 1 || i == 2) continue;
    node.inputs[i] =
        out_.slice(node.inputs[i], node.takes_log_sum_at(i) ? kPositionsOfLogSum : kPositions, half * chunk_, chunk_);
  }
  node.inputs[1] = k;
  node.inputs[2] = v;
  if (node.inputs.size() > floats) {
    const Span queries{chunks_of(members_.member)[half] * chunk_, chunk_};
    const auto bound = [&](NodeId whole, Span own, Span other) {
      return out_.plus(out_.slice(whole, kPositions, own.start, own.length), -static_cast<double>(other.start));
    };
    node.inputs[floats] = bound(node.inputs[floats], queries, keys);
    node.inputs[floats + 1] = bound(node.inputs[floats + 1], keys, queries);
  }
  node.shape[kPositions] = chunk_;
  (is_backward(node) ? std::get<ops::AttentionBackward>(node.op).forward : std::get<ops::Attention>(node.op)).causal =
      is_causal;
  const NodeId first = out_.add(node);
  if (!is_backward(node))
    return {first, out_.make(ops::Result{1}, DType::f32, {node.shape[0], node.shape[2], chunk_}, {first})};
  return {first, out_.make(ops::Result{1}, node.dtype, out_.node(k).shape, {first}),
          out_.make(ops::Result{2}, node.dtype, out_.node(v).shape, {first})};
}

void ContextAttention::accumulate(NodeId& total, NodeId term) {
  term = out_.as(term, DType::f32);
  total = total == kNoNode ? term : out_.apply(ScalarOp::add, {total, term});
}

// A causal chunk of queries is the end of the keys up to it, which is how the kernels align the two.
std::vector<NodeId> ContextAttention::on_gathered(const Node& attention) {
  const std::array<Dims, 2> wholes{out_.node(attention.inputs[1]).shape, out_.node(attention.inputs[2]).shape};
  const bool is_causal = attention.attention().causal;
  std::array<std::vector<NodeId>, 2> halves;
  std::array<NodeId, 2> totals{kNoNode, kNoNode};
  for (const int half : {0, 1}) {
    const int64_t seen = is_causal ? (chunks_of(members_.member)[half] + 1) * chunk_ : wholes[0][kPositions];
    const NodeId k = out_.slice(attention.inputs[1], kPositions, 0, seen),
                 v = out_.slice(attention.inputs[2], kPositions, 0, seen);
    halves.at(half) = call(attention, half, k, v, {0, seen}, is_causal);
    for (size_t i = 0; is_backward(attention) && i < totals.size(); ++i) {
      std::vector<NodeId> pieces{out_.as(halves.at(half)[i + 1], DType::f32)};
      Dims unseen = wholes.at(i);
      unseen[kPositions] -= seen;
      if (unseen[kPositions] > 0) pieces.push_back(out_.filled(DType::f32, unseen, 0));
      accumulate(totals.at(i), out_.concat(pieces, kPositions));
    }
  }
  std::vector<NodeId> results{out_.concat({halves[0][0], halves[1][0]}, kPositions)};
  if (!is_backward(attention)) return {results[0], out_.concat({halves[0][1], halves[1][1]}, kPositionsOfLogSum)};
  for (size_t i = 0; i < totals.size(); ++i) {
    const Dims& whole = wholes.at(i);
    results.push_back(redistribute(out_, members_, totals.at(i), whole, kPartial, members_.along(whole, kPositions)));
  }
  return results;
}

// Each is a result and its log_sum, over some of the keys.
void ContextAttention::merge(std::vector<NodeId>& so_far, const std::vector<NodeId>& next) {
  const NodeId result = out_.as(next[0], DType::f32);
  if (so_far.empty()) {
    so_far = {result, next[1]};
    return;
  }
  using enum ScalarOp;
  const NodeId peak = out_.apply(maximum, {so_far[1], next[1]});
  const NodeId before = out_.apply(exp, {out_.apply(subtract, {so_far[1], peak})});
  const NodeId added = out_.apply(exp, {out_.apply(subtract, {next[1], peak})});
  const NodeId total = out_.apply(add, {before, added});
  Dims of_rows = out_.node(result).shape;
  of_rows.back() = 1;
  const NodeId share = out_.shaped(out_.swapped(out_.apply(divide, {added, total}), 1, 2), of_rows);
  so_far = {out_.apply(add, {so_far[0], out_.apply(multiply, {out_.apply(subtract, {result, so_far[0]}), share})}),
            out_.apply(add, {peak, out_.apply(log, {total})})};
}

// The next keys and values are on their way while these are used. Their gradients follow them, and a last shift brings
// those home.
std::vector<NodeId> ContextAttention::on_ring(const Node& attention) {
  const int size = members_.group.size;
  const auto shifted = [&](NodeId x) { return out_.collective(CollectiveKind::shift, x, members_.group); };
  const bool is_causal = attention.attention().causal;
  std::array<NodeId, 2> held{attention.inputs[1], attention.inputs[2]}, d_held{kNoNode, kNoNode}, d_queries = d_held;
  std::array<std::vector<NodeId>, 2> merged;
  for (int turn = 0; turn < size; ++turn) {
    const std::array now = held;
    if (turn + 1 < size) held = {shifted(now[0]), shifted(now[1])};
    std::array<std::vector<NodeId>, 2> d_now{{{kNoNode, kNoNode}, {kNoNode, kNoNode}}};  // Keys and values, by half.
    for (const int theirs : {0, 1}) {
      const int64_t key_chunk = chunks_of((members_.member + size - turn) % size)[theirs];
      const NodeId k = out_.slice(now[0], kPositions, theirs * chunk_, chunk_),
                   v = out_.slice(now[1], kPositions, theirs * chunk_, chunk_);
      for (const int half : {0, 1}) {
        const int64_t query_chunk = chunks_of(members_.member)[half];
        if (is_causal && key_chunk > query_chunk) continue;
        const std::vector<NodeId> results =
            call(attention, half, k, v, {key_chunk * chunk_, chunk_}, is_causal && key_chunk == query_chunk);
        if (!is_backward(attention)) {
          merge(merged.at(half), results);
          continue;
        }
        accumulate(d_queries.at(half), results[0]);
        for (const int i : {0, 1}) accumulate(d_now.at(i)[theirs], results[i + 1]);
      }
      for (const int i : {0, 1}) {
        NodeId& gradient = d_now.at(i)[theirs];
        if (gradient == kNoNode) gradient = out_.filled(DType::f32, Dims(out_.node(i == 0 ? k : v).shape), 0);
      }
    }
    for (size_t i = 0; is_backward(attention) && i < d_held.size(); ++i) {
      accumulate(d_held.at(i), out_.concat(d_now.at(i), kPositions));
      d_held.at(i) = shifted(d_held.at(i));
    }
  }
  if (is_backward(attention)) return {out_.concat({d_queries[0], d_queries[1]}, kPositions), d_held[0], d_held[1]};
  return {out_.concat({merged[0][0], merged[1][0]}, kPositions),
          out_.concat({merged[0][1], merged[1][1]}, kPositionsOfLogSum)};
}

}  // namespace scoria::inline compiler

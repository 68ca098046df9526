// Cuts a long row's maximum and softmax into segments, so that the matmul which makes the row can take them.
//
// No workgroup owns a whole row of the logits, but each owns segments of it. With m and S those of one segment,
//
//   max(x)          = max(m)                 m = max(x)
//   sum(exp(x - s)) = sum(S exp(m - s))      S = sum(exp(x - m)), for any shift s
//   x[target]       = sum(T)                 T = sum(x where its position is the target, and else 0)
//
// The right column is a row epilogue, and the left works on a hundredth of the data. So an evaluation never writes its
// logits, training reads them once, and the scale of a float8 operand needs no pass of its own.
#include <algorithm>
#include <map>

#include "engine/compiler/grouping.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

// Every family's usual tiles are this wide.
constexpr int64_t kSegment = 128;
// Keeps the shift of a segment finite, as logsumexp does with that of a row.
constexpr double kLargestShift = 3e38;

// For each node, whether the epilogue of a matmul could make it: element by element, and with no reduction in between.
std::vector<bool> find_made_by_matmul(const Function& function) {
  std::vector<NodeId> last_needed(function.nodes.size(), kNoNode);  // Of the reductions and library operations.
  std::vector<bool> is_made(function.nodes.size());
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    for (const NodeId input : node.inputs) last_needed[id] = std::max(last_needed[id], last_needed[input]);
    if (is_library(node.op) || node.is<ops::Reduce>()) last_needed[id] = id;
    const auto passes_on = [&](NodeId input) {
      return is_made[input] && last_needed[input] == last_needed[id] && function.nodes[input].shape == node.shape;
    };
    is_made[id] = node.is<ops::Matmul>() ? node.origin.phase != Phase::weight_gradient
                                         : is_elementwise(node.op) && std::ranges::any_of(node.inputs, passes_on);
  }
  return is_made;
}

class Segmenter {
 public:
  explicit Segmenter(const Function& function)
      : function_(function), is_made_(find_made_by_matmul(function)), out_(function) {}

  Function run() {
    const std::vector<int> uses = count_uses(function_);
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (const NodeId x = softmax_input(id); x != kNoNode) has_gradient_[x] |= uses[old(id).inputs[0]] > 1;
    }
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      out_.set_origin(old(id).origin);
      out_[id] = rewritten(id);
    }
    return prune(out_.finish());
  }

 private:
  const Node& old(NodeId id) const { return function_.nodes[id]; }
  NodeId unmarked(NodeId id) const { return old(id).is<ops::Mark>() ? unmarked(old(id).inputs[0]) : id; }
  static bool reduces_rows(const Node& node) {
    return node.is<ops::Reduce>() && node.as<ops::Reduce>().first == node.rank() - 1;
  }

  // The x of sum(exp(x - s)).
  NodeId softmax_input(NodeId id) const {
    if (!reduces_rows(old(id)) || !old(id).is_sum()) return kNoNode;
    const Node& weights = old(old(id).inputs[0]);
    if (!is_scalar_op(weights, ScalarOp::exp)) return kNoNode;
    const Node& shifted = old(weights.inputs[0]);
    const bool fits = is_scalar_op(shifted, ScalarOp::subtract) && old(shifted.inputs[0]).shape == weights.shape &&
                      old(shifted.inputs[1]).shape == old(id).shape;
    return fits ? unmarked(shifted.inputs[0]) : kNoNode;
  }

  bool is_worth_cutting(NodeId x) const {
    if (x == kNoNode || !is_made_[x] || old(x).dtype != DType::f32 || old(x).rank() == 0) return false;
    const int64_t length = old(x).shape.back();
    // The kernel of a softmax's gradient must read the row anyway, and holds a short one in registers.
    const bool is_read_once = has_gradient_.contains(x) && has_gradient_.at(x) && length <= kTeamElements;
    return length > kSegment && length % kSegment == 0 && !is_read_once;
  }

  NodeId rewritten(NodeId id) {
    const Node& node = old(id);
    if (reduces_rows(node) && !node.is_sum() && is_worth_cutting(unmarked(node.inputs[0])))
      return combined(ReduceOp::max, maxima(unmarked(node.inputs[0])), node);
    if (const NodeId x = softmax_input(id); is_worth_cutting(x)) return sum_of_exponentials(x, node);
    if (node.is<ops::Gather>() && node.as<ops::Gather>().axis == node.rank() - 1 && node.shape.back() == 1) {
      const NodeId x = unmarked(node.inputs[0]);
      const bool is_last_reader = has_gradient_.contains(x) && !has_gradient_.at(x);
      if (is_last_reader && is_worth_cutting(x) && node.elements() * old(x).shape.back() == old(x).elements() &&
          old(node.inputs[1]).dtype == DType::i32)
        return chosen(x, node);
    }
    return out_.add(out_.translated(id));
  }

  NodeId sum_of_exponentials(NodeId x, const Node& sum) {
    const NodeId raised = apply(ScalarOp::maximum, {maxima(x), out_.constant(DType::f32, -kLargestShift)});
    const NodeId own_shift = apply(ScalarOp::minimum, {raised, out_.constant(DType::f32, kLargestShift)});
    const auto weights = [&](NodeId of, NodeId shift) {
      return apply(ScalarOp::exp, {apply(ScalarOp::subtract, {of, shift})});
    };
    const NodeId sums = reduced(ReduceOp::sum, weights(segments(x), own_shift), 2);
    const NodeId shift = out_[old(old(sum.inputs[0]).inputs[0]).inputs[1]];
    return combined(ReduceOp::sum, apply(ScalarOp::multiply, {sums, weights(own_shift, by_row(shift))}), sum);
  }

  NodeId chosen(NodeId x, const Node& gather) {
    const int64_t length = old(x).shape.back();
    const NodeId position =
        out_.reshape(out_.make(ops::Iota{}, DType::i32, {length}, {}), {1, length / kSegment, kSegment});
    const NodeId cut = segments(x), target = by_row(out_[gather.inputs[1]]);
    const NodeId is_target =
        out_.make(ops::Scalar{ScalarOp::equal}, DType::boolean, out_.node(cut).shape, {position, target});
    const NodeId terms = apply(ScalarOp::where, {is_target, cut, out_.constant(DType::f32, 0)});
    return combined(ReduceOp::sum, reduced(ReduceOp::sum, terms, 2), gather);
  }

  // As [rows, segments, elements].
  NodeId segments(NodeId x) {
    const int64_t length = old(x).shape.back();
    return out_.make(ops::Reshape{}, DType::f32, {old(x).elements() / length, length / kSegment, kSegment}, {out_[x]});
  }
  NodeId by_row(NodeId x) { return out_.reshape(x, {out_.node(x).elements(), 1, 1}); }
  NodeId maxima(NodeId x) {
    if (!maxima_.contains(x)) maxima_[x] = reduced(ReduceOp::max, segments(x), 2);
    return maxima_[x];
  }

  NodeId reduced(ReduceOp op, NodeId x, int64_t axis) {
    Dims shape = out_.node(x).shape;
    shape[axis] = 1;
    return out_.make(ops::Reduce{op, axis, axis + 1}, DType::f32, shape, {x});
  }
  NodeId combined(ReduceOp op, NodeId of_segments, const Node& like) {
    return out_.reshape(reduced(op, of_segments, 1), like.shape);
  }
  // The first input has the result's shape.
  NodeId apply(ScalarOp op, const std::vector<NodeId>& inputs) {
    return out_.make(ops::Scalar{op}, DType::f32, out_.node(inputs[0]).shape, inputs);
  }

  const Function& function_;
  std::vector<bool> is_made_;
  Rewriter out_;
  std::map<NodeId, bool> has_gradient_;  // By the input of a softmax.
  std::map<NodeId, NodeId> maxima_;
};

}  // namespace

Function reduce_by_segments(const Function& function) { return Segmenter(function).run(); }

}  // namespace scoria::inline compiler

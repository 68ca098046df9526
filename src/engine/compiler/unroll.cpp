#include "engine/compiler/unroll.h"

#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

class Unroller {
 public:
  Unroller(const Function& function, const Region& region)
      : function_(function),
        region_(region),
        rules_(function, region.extent),
        out_(function),
        parts_(ceil_div(region.extent, region.block), std::vector<NodeId>(function.nodes.size(), kNoNode)) {}

  Function run() {
    choose_sweeps();
    for (sweep_ = 0; sweep_ <= std::ranges::max(sweeps_); ++sweep_) {
      for (NodeId id = 0; id < count_nodes(function_); ++id) {
        if (sweeps_[id] != sweep_ || region_.splits[id]) continue;
        for (const NodeId input : function_.nodes[id].inputs) whole(input);
        out_.keep(id);
      }
      for (block_ = 0; block_ < std::ssize(parts_); ++block_) {
        repeated_.clear();
        for (NodeId id = 0; id < count_nodes(function_); ++id) {
          if (sweeps_[id] == sweep_ && region_.splits[id]) parts_[block_][id] = emit_part(id);
        }
      }
    }
    for (const NodeId root : roots_of(function_)) whole(root);
    return prune(out_.finish());
  }

 private:
  // Whether a node reads the same block of an input, and so need not wait for the others.
  bool reads_same_block(NodeId id, size_t input) const {
    const auto& given = region_.splits[function_.nodes[id].inputs[input]];
    return region_.splits[id] && given && rules_.of_input(function_.nodes[id], input, *region_.splits[id]) == given;
  }

  int wait(NodeId id, size_t input) const {
    return region_.splits[function_.nodes[id].inputs[input]] && !reads_same_block(id, input) ? 1 : 0;
  }

  int earliest_sweep(NodeId id) const {
    const std::vector<NodeId>& inputs = function_.nodes[id].inputs;
    int sweep = 0;
    for (size_t i = 0; i < inputs.size(); ++i) sweep = std::max(sweep, sweeps_[inputs[i]] + wait(id, i));
    return sweep;
  }

  // Running a node early pays if it frees an input at least as large as its result.
  bool shrinks(NodeId id) const {
    const Node& node = function_.nodes[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (reads_same_block(id, i) && function_.nodes[node.inputs[i]].elements() >= node.elements()) return true;
    }
    return region_.splits[id]->is_partial();
  }

  // What crosses from one sweep to a later one is stored for all blocks, so nodes that grow run as late as they can.
  void choose_sweeps() {
    const NodeId count = count_nodes(function_);
    sweeps_.assign(count, 0);
    int last_sweep = 0;
    NodeId last_member = 0;
    for (NodeId id = 0; id < count; ++id) {
      sweeps_[id] = earliest_sweep(id);
      if (!region_.splits[id]) continue;
      last_sweep = std::max(last_sweep, sweeps_[id]);
      // Halves keep the function's order. A backward node that ran early would bring its block's recomputation with it.
      if (region_.marks_halves) sweeps_[id] = last_sweep;
      last_member = id;
    }
    std::vector<int> latest(count, last_sweep + 1);
    for (NodeId id = count - 1; id >= 0; --id) {
      if (region_.splits[id]) latest[id] = std::min(latest[id], last_sweep);
      const std::vector<NodeId>& inputs = function_.nodes[id].inputs;
      for (size_t i = 0; i < inputs.size(); ++i)
        latest[inputs[i]] = std::min(latest[inputs[i]], latest[id] - wait(id, i));
    }
    for (NodeId id = 0; id < count; ++id) {
      if (region_.marks_halves && region_.splits[id]) continue;
      const bool is_late = region_.splits[id] ? !shrinks(id) : id > last_member;
      sweeps_[id] = is_late ? latest[id] : earliest_sweep(id);
    }
  }

  int64_t block_start() const { return block_ * region_.block; }
  int64_t block_length() const { return std::min(region_.block, region_.extent - block_start()); }

  static Dims with_extent(Dims shape, Split split, int64_t extent) {
    shape[split.axis] = split.outer * extent * split.inner;
    return shape;
  }

  // A view in which the cut dimension, with what lies inside it, is the axis after `split.axis`.
  NodeId exposed(NodeId x, Split split) {
    Dims shape = out_.node(x).shape;
    shape[split.axis] /= split.outer;
    shape.insert(shape.begin() + split.axis, split.outer);
    return out_.reshape(x, shape);
  }

  NodeId slice(NodeId x, Split split) {
    const Dims shape = with_extent(out_.node(x).shape, split, block_length());
    const int axis = split.outer > 1 ? split.axis + 1 : split.axis;
    if (split.outer > 1) x = exposed(x, split);
    Dims sliced = out_.node(x).shape;
    sliced[axis] = block_length() * split.inner;
    return out_.reshape(out_.derive(ops::Slice{axis, block_start() * split.inner}, {x}, sliced), shape);
  }

  NodeId part(NodeId id) {
    if (!region_.never_kept[id] || sweeps_[id] == sweep_) return parts_[block_][id];
    if (!repeated_.contains(id)) repeated_[id] = emit_part(id);
    return repeated_[id];
  }

  NodeId emit_part(NodeId id) {
    const Node& old = function_.nodes[id];
    const Split split = *region_.splits[id];
    Node node = old;
    for (size_t i = 0; i < old.inputs.size(); ++i) {
      const auto needed = rules_.of_input(old, i, split);
      node.inputs[i] = reads_same_block(id, i) ? part(old.inputs[i]) : whole(old.inputs[i]);
      if (needed && !reads_same_block(id, i)) node.inputs[i] = slice(node.inputs[i], *needed);
    }
    if (!split.is_partial()) node.shape = with_extent(node.shape, split, block_length());
    if (region_.marks_halves) node.origin.half = static_cast<int32_t>(block_);
    if (split.axis == node.position_axis) node.position_axis = -1;  // A block is no whole sequence.
    if (split.is_partial() && is_float(node.dtype)) node.dtype = DType::f32;
    return out_.add(node);
  }

  NodeId whole(NodeId id) {
    if (out_[id] != kNoNode) return out_[id];
    const Node& old = function_.nodes[id];
    const Split split = *region_.splits[id];
    std::vector<NodeId> pieces;
    pieces.reserve(parts_.size());
    for (const std::vector<NodeId>& block : parts_) pieces.push_back(block[id]);
    if (split.is_partial()) {
      NodeId total = pieces[0];
      for (size_t i = 1; i < pieces.size(); ++i) total = out_.sum(total, pieces[i]);
      return out_[id] = out_.cast(total, old.dtype);
    }
    if (split.outer == 1)
      return out_[id] =
                 out_.add({ops::Concat{split.axis}, old.dtype, old.shape, pieces, old.origin, old.position_axis});
    for (NodeId& piece : pieces) piece = exposed(piece, split);
    Dims shape = out_.node(pieces[0]).shape;
    shape[split.axis + 1] = region_.extent * split.inner;
    return out_[id] = out_.reshape(out_.derive(ops::Concat{split.axis + 1}, pieces, shape), old.shape);
  }

  const Function& function_;
  const Region& region_;
  SplitRules rules_;
  Rewriter out_;
  std::vector<int> sweeps_;
  std::vector<std::vector<NodeId>> parts_;  // By block, then by old node.
  std::map<NodeId, NodeId> repeated_;       // What the current block has computed again.
  int sweep_ = 0;
  int64_t block_ = 0;
};

}  // namespace

Function unroll(const Function& function, const Region& region) { return Unroller(function, region).run(); }

}  // namespace scoria::inline compiler

// Makes one matmul of a sum of them:  A1 B1 + A2 B2 = [A1 A2] [B1; B2].
//
// Layers that share an input, as query and key or gate and up do, give such a sum for its gradient. Each term that goes
// spares a write and a read of the result. An Ai that a generated kernel makes is written straight into its columns of
// the joint operand, where its weight's gradient reads it too. Any other Ai is copied, and so are the Bi, so a term
// joins only if that costs less than it spares.
#include <algorithm>
#include <map>
#include <set>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

// Between the first and the last Ai. It bounds how long their readers wait, and keeps the pass linear.
constexpr NodeId kFarthestOperands = 256;

struct JointProduct {
  std::vector<NodeId> matmuls, other_terms;
  NodeId root = kNoNode;  // The last addition.
};

class Joiner {
 public:
  explicit Joiner(const Function& function) : function_(function), uses_(count_uses(function)), out_(function) {}

  Function run() {
    std::vector<bool> inside_sum(function_.nodes.size());
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      if (is_addition(id) && !inside_sum[id]) consider(id, terms_of(id, inside_sum));
    }
    out_.in_order([&](NodeId id) { emit(id); });
    return prune(out_.finish());
  }

 private:
  const Node& old(NodeId id) const { return function_.nodes[id]; }
  NodeId left(NodeId matmul) const { return old(matmul).inputs[0]; }

  bool is_addition(NodeId id) const {
    return is_scalar_op(old(id), ScalarOp::add) &&
           std::ranges::all_of(old(id).inputs, [&](NodeId input) { return old(input).shape == old(id).shape; });
  }

  std::vector<NodeId> terms_of(NodeId root, std::vector<bool>& inside_sum) const {
    std::vector<NodeId> additions{root}, terms;
    for (size_t next = 0; next < additions.size(); ++next) {
      inside_sum[additions[next]] = true;
      for (const NodeId input : old(additions[next]).inputs)
        (is_addition(input) && uses_[input] == 1 ? additions : terms).push_back(input);
    }
    std::ranges::sort(terms);
    return terms;
  }

  // The matmul of 16 bits that a term widens, if nothing else reads either.
  NodeId matmul_behind(NodeId term) const {
    if (!old(term).is<ops::Cast>() || uses_[term] > 1) return kNoNode;
    const NodeId id = old(term).inputs[0];
    const bool fits = is_narrow_layer(function_, old(id)) && uses_[id] == 1;
    return fits ? id : kNoNode;
  }

  bool can_be_made_in_place(NodeId operand) const {
    while (old(operand).is<ops::Reshape>() && uses_[old(operand).inputs[0]] == 1) operand = old(operand).inputs[0];
    return is_elementwise(old(operand).op);
  }

  // In elements of 16 bits, were it one term more.
  int64_t saving(NodeId matmul) const {
    const int64_t of_left = can_be_made_in_place(left(matmul)) ? 0 : 2 * old(left(matmul)).elements();
    return 2 * old(matmul).elements() - of_left - kCostOfWeightCopy * old(old(matmul).inputs[1]).elements();
  }

  // One that stays apart has other strides, so its weight's gradient cannot share the others' read of their input.
  bool is_worth_joining(NodeId matmul) const { return saving(matmul) + old(matmul).elements() > 0; }

  // Whatever reads an Ai will wait for the last of them. So no Ai may need another, and no exchange may be delayed.
  bool can_wait(const std::set<NodeId>& operands) const {
    const NodeId first = *operands.begin(), last = *operands.rbegin();
    if (last - first > kFarthestOperands || last >= first_joined_) return false;
    std::set<NodeId> waiting = operands;
    for (NodeId id = first; id <= last; ++id) {
      if (std::ranges::none_of(old(id).inputs, [&](NodeId input) { return waiting.contains(input); })) continue;
      if (operands.contains(id) || old(id).is<ops::Collective>()) return false;
      waiting.insert(id);
    }
    return true;
  }

  void consider(NodeId root, const std::vector<NodeId>& terms) {
    JointProduct joint{.root = root};
    std::set<NodeId> operands;
    int64_t saved = -2 * old(root).elements();
    for (const NodeId term : terms) {
      const NodeId matmul = matmul_behind(term);
      if (matmul != kNoNode && is_worth_joining(matmul) && old(matmul).origin.block == old(root).origin.block &&
          operands.insert(left(matmul)).second) {
        joint.matmuls.push_back(matmul);
        saved += saving(matmul);
      } else {
        joint.other_terms.push_back(term);
      }
    }
    if (saved <= 0 || !can_wait(operands)) return;
    first_joined_ = *operands.begin();
    for (const NodeId operand : operands) joint_of_[operand] = joints_.size();
    joint_of_[root] = joints_.size();
    joints_.push_back(joint);
  }

  // Once all are made, each Ai is replaced by its columns of the joint operand.
  void emit_operand(NodeId id, const JointProduct& joint) {
    made_[id] = out_.add(out_.translated(id));
    std::vector<NodeId> pieces;
    for (const NodeId matmul : joint.matmuls) {
      if (!made_.contains(left(matmul))) return;
      pieces.push_back(made_[left(matmul)]);
    }
    const int64_t axis = old(id).rank() - 1;
    out_.set_origin(old(joint.matmuls.back()).origin);
    const NodeId whole = wholes_[joint.root] = out_.joined(pieces, axis);
    int64_t start = 0;
    for (const NodeId matmul : joint.matmuls) {
      const Node& piece = old(left(matmul));
      out_[left(matmul)] = out_.derive(ops::Slice{axis, start}, {whole}, piece.shape);
      start += piece.shape.back();
    }
  }

  void emit_sum(const JointProduct& joint) {
    Node product = old(joint.matmuls.back());
    out_.set_origin(product.origin);
    std::vector<NodeId> weights;
    weights.reserve(joint.matmuls.size());
    for (const NodeId matmul : joint.matmuls) weights.push_back(out_[old(matmul).inputs[1]]);
    product.inputs = {wholes_.at(joint.root), out_.joined(weights, 0)};
    NodeId sum = out_.cast(out_.add(product), DType::f32);
    for (const NodeId term : joint.other_terms) sum = out_.sum(out_[term], sum);
    out_[joint.root] = sum;
  }

  void emit(NodeId id) {
    const auto found = joint_of_.find(id);
    if (found == joint_of_.end()) {
      out_.keep(id);
    } else if (const JointProduct& joint = joints_[found->second]; id == joint.root) {
      emit_sum(joint);
    } else {
      emit_operand(id, joint);
    }
  }

  const Function& function_;
  std::vector<int> uses_;
  Rewriter out_;
  std::vector<JointProduct> joints_;
  NodeId first_joined_ = INT32_MAX;  // Sums are found from the last. Two whose operands mingle could wait in a circle.
  std::map<NodeId, size_t> joint_of_;       // By root, and by Ai.
  std::map<NodeId, NodeId> made_, wholes_;  // Each Ai itself, and by root the joint operand.
};

}  // namespace

Function join_products(const Function& function) { return Joiner(function).run(); }

}  // namespace scoria::inline compiler

#include <set>

#include "engine/compiler/parallel/rank_passes.h"
#include "engine/compiler/passes.h"

namespace scoria::inline compiler {
namespace {

// In place of the member that has a node's value.
constexpr int kSumOfAll = kEveryone - 1;

class OwnState {
 public:
  OwnState(const Function& function, const std::vector<int>& owners, const Membership& members)
      : function_(function), owners_(owners), members_(members), out_(function), holders_(function.nodes.size()) {}

  Function run() {
    for (NodeId id = 0; id < count_nodes(function_); ++id) visit(id);
    std::map<std::string, NodeId> outputs;
    std::map<int, NodeId> assignments;
    for (const auto& [state, id] : function_.assignments) {
      const NodeId value = holders_[id] == owners_[state] ? out_[id] : shared(id);
      if (owners_[state] == members_.member || owners_[state] == kEveryone) assignments[state] = value;
    }
    for (const auto& [name, id] : function_.outputs) outputs[name] = shared(id);
    Function result = out_.finish();
    result.outputs = std::move(outputs);
    result.assignments = std::move(assignments);
    // Every member must take part, even in a sum that it has no use for.
    for (const auto& [id, sum] : shared_) result.effects.push_back(sum);
    return prune(result);
  }

 private:
  // This member's term of the value.
  NodeId term(NodeId id) {
    const Node& node = function_.nodes[id];
    const int holder = holders_[id] == kEveryone ? 0 : holders_[id];
    return holder == kSumOfAll || holder == members_.member ? out_[id] : out_.filled(node.dtype, node.shape, 0);
  }

  NodeId shared(NodeId id) {
    if (holders_[id] == kEveryone) return out_[id];
    if (!shared_.contains(id))
      shared_[id] = redistribute(out_, members_, term(id), function_.nodes[id].shape, kPartial, {});
    return shared_[id];
  }

  void visit(NodeId id) {
    Node node = function_.nodes[id];
    out_.set_origin(node.origin);
    std::set<int> holders;
    for (const NodeId input : node.inputs) holders.insert(holders_[input]);
    holders.erase(kEveryone);
    if (node.is<ops::State>() && owners_[node.state()] != kEveryone) holders = {owners_[node.state()]};
    const bool is_mixed = holders.size() > 1 || holders.contains(kSumOfAll);
    const bool is_sum = is_mixed && is_scalar_op(node, ScalarOp::add);
    // What is shared by now, such as a norm of all gradients, need not be shared with what it scales.
    if (!is_sum) holders.erase(kSumOfAll);
    holders_[id] = is_sum ? kSumOfAll : holders.size() == 1 ? *holders.begin() : kEveryone;
    for (NodeId& input : node.inputs)
      input = is_sum ? term(input) : holders_[input] == holders_[id] ? out_[input] : shared(input);
    if (holders_[id] < 0 || holders_[id] == members_.member) out_[id] = out_.add(node);
  }

  const Function& function_;
  const std::vector<int>& owners_;
  const Membership& members_;
  RankRewriter out_;
  std::vector<int> holders_;
  std::map<NodeId, NodeId> shared_;
};

}  // namespace

Function keep_own_state(const Function& function, const std::vector<int>& owners, const Membership& members) {
  return members.group.size == 1 ? function : OwnState(function, owners, members).run();
}

}  // namespace scoria::inline compiler

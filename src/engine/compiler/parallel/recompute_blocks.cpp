#include <algorithm>

#include "engine/compiler/parallel/rank_passes.h"
#include "engine/compiler/passes.h"

namespace scoria::inline compiler {
namespace {

class BlockRecomputer {
 public:
  BlockRecomputer(const Function& function, const Recomputation& recomputation)
      : function_(function), recomputation_(recomputation), out_(function), facts_(function.nodes.size()) {}

  Function run() {
    for (const Node& node : function_.nodes) {
      if (node.is<ops::ExpertMatmul>()) facts_[node.inputs[2]].chooses_experts = true;
    }
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      classify(id);
      Node node = function_.nodes[id];
      for (NodeId& input : node.inputs) input = facts_[id].is_backward ? again(input, node.origin.block) : out_[input];
      out_[id] = out_.add(node);
    }
    return prune(out_.finish());
  }

 private:
  struct Facts {
    bool is_backward = false;
    bool reads_batch = false, reads_state = false;  // An activation does both, unlike a mask or a cast weight.
    bool chooses_experts = false;                   // It is small, and kept rows lie in the order that it gives.
    bool is_repeated = false;
    NodeId repeat = kNoNode;
  };

  bool is_costly(const Node& node) {
    if (node.is_product()) return ++matmuls_in_block_[node.origin.block] % 2 == 1;
    if (node.is<ops::Collective>()) return kind_of_collective(node) != CollectiveKind::all_gather;
    return node.is<ops::Attention>();
  }

  void classify(NodeId id) {
    const Node& node = function_.nodes[id];
    Facts& facts = facts_[id];
    facts.is_backward = node.origin.phase != Phase::forward && !is_stored_source(node.op);
    facts.reads_batch = node.is<ops::Input>();
    facts.reads_state = node.is<ops::State>();
    for (const NodeId input : node.inputs) {
      facts.is_backward |= facts_[input].is_backward;
      facts.reads_batch |= facts_[input].reads_batch;
      facts.reads_state |= facts_[input].reads_state;
    }
    const bool is_chosen = node.origin.block >= 0 && (node.origin.block + 1) % recomputation_.every_nth_block == 0;
    facts.is_repeated = is_chosen && !facts.is_backward && facts.reads_batch && facts.reads_state &&
                        !facts.chooses_experts && !(recomputation_.keeps_costly && is_costly(node));
  }

  // What the backward pass of `block` reads in place of `id`.
  NodeId again(NodeId id, int32_t block) {
    Node node = function_.nodes[id];
    if (!facts_[id].is_repeated || node.origin.block != block) return out_[id];
    if (facts_[id].repeat != kNoNode) return facts_[id].repeat;
    for (NodeId& input : node.inputs) input = again(input, block);
    node.origin.phase = Phase::backward;
    return facts_[id].repeat = out_.add(node);
  }

  const Function& function_;
  const Recomputation& recomputation_;
  Rewriter out_;
  std::vector<Facts> facts_;
  std::map<int32_t, int> matmuls_in_block_;
};

}  // namespace

Function recompute_blocks(const Function& function, const Recomputation& recomputation) {
  return recomputation.every_nth_block == 0 ? function : BlockRecomputer(function, recomputation).run();
}

}  // namespace scoria::inline compiler

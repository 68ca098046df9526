#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

class Accumulator {
 public:
  explicit Accumulator(const Function& function)
      : function_(function),
        uses_(count_uses(function)),
        out_(function),
        sums_of_term_(function.nodes.size()),
        inside_sum_(function.nodes.size()),
        lookups_(function.nodes.size()) {}

  Function run() {
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      if (is_addition(id) && !inside_sum_[id]) flatten(id);
      if (function_.nodes[id].is<ops::Take>()) lookups_[function_.nodes[id].inputs[0]].push_back(id);
    }
    // Stored sources exist from the start, wherever they are first read.
    for (const bool sources : {true, false}) {
      for (NodeId id = 0; id < count_nodes(function_); ++id) {
        if (is_stored_source(function_.nodes[id].op) == sources) emit(id);
      }
    }
    return out_.finish();
  }

 private:
  struct Sum {
    NodeId so_far = kNoNode;
    bool may_overwrite = false;  // Nothing else reads `so_far`.
  };

  bool is_addition(NodeId id) const {
    const Node& node = function_.nodes[id];
    return is_scalar_op(node, ScalarOp::add) && node.dtype == DType::f32 &&
           std::ranges::all_of(node.inputs, [&](NodeId input) { return function_.nodes[input].shape == node.shape; });
  }

  bool can_accumulate(NodeId id) const {
    const Node& node = function_.nodes[id];
    return node.takes_addend() && !node.is_scatter_max() && uses_[id] == 1;
  }

  void flatten(NodeId root) {
    std::vector<NodeId> additions{root}, terms;
    for (size_t next = 0; next < additions.size(); ++next) {
      for (const NodeId input : function_.nodes[additions[next]].inputs) {
        (is_addition(input) && uses_[input] == 1 ? additions : terms).push_back(input);
      }
    }
    for (const NodeId id : additions) inside_sum_[id] = true;
    if (std::ranges::none_of(terms, [&](NodeId term) { return can_accumulate(term); })) return;
    for (const NodeId id : additions) sums_[id] = {};
    for (const NodeId term : terms) sums_of_term_[term].push_back(root);
  }

  // Rows that are looked up in a table before others are added to it have been stored by then.
  int64_t lookups_before_adding(NodeId table, const Node& sum) const {
    if (sum.inputs[0] != table || !function_.nodes[sum.inputs[1]].is<ops::ScatterAdd>()) return 0;
    return std::ranges::count_if(lookups_[table], [&](NodeId lookup) { return lookup < sum.inputs[1]; });
  }

  bool may_overwrite(NodeId term, NodeId root) const {
    const Node& node = function_.nodes[term];
    if (!node.is<ops::State>()) return uses_[term] == 1 && !node.inputs.empty() && !is_view(node.op);
    const auto assigned = function_.assignments.find(node.state());
    return assigned != function_.assignments.end() && assigned->second == root &&
           uses_[term] == 1 + lookups_before_adding(term, function_.nodes[root]);
  }

  void emit(NodeId id) {
    const std::vector<NodeId>& roots = sums_of_term_[id];
    if (can_accumulate(id) && !roots.empty() && sums_[roots[0]].may_overwrite) {
      Node node = out_.translated(id);
      node.inputs.push_back(sums_[roots[0]].so_far);
      sums_[roots[0]].so_far = out_.add(node);
      return;
    }
    out_[id] = sums_.contains(id) ? sums_[id].so_far : out_.keep(id);
    for (const NodeId root : roots) {
      Sum& sum = sums_[root];
      sum = sum.so_far == kNoNode ? Sum{out_[id], may_overwrite(id, root)} : Sum{out_.sum(sum.so_far, out_[id]), true};
    }
  }

  const Function& function_;
  std::vector<int> uses_;
  Rewriter out_;
  std::vector<std::vector<NodeId>> sums_of_term_;  // The last addition of each.
  std::vector<bool> inside_sum_;
  std::vector<std::vector<NodeId>> lookups_;  // Of each table.
  std::map<NodeId, Sum> sums_;                // Has every addition that is replaced.
};

}  // namespace

Function accumulate_in_place(const Function& function) { return Accumulator(function).run(); }

}  // namespace scoria::inline compiler

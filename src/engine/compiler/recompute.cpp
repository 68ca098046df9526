// Chooses what the backward pass keeps of the forward one.
//
// Keeping every element-wise result would double the memory, and repeating one costs little where its readers are
// generated kernels. So at first only the outputs of library operations, row statistics and what passes between blocks
// are kept. But a library operation reads its operands from memory, so repeating one of those means writing it twice.
// Such a result is therefore kept after all if that frees as much as it takes, as a rotated query frees the plain one,
// and then as far as a small allowance goes.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// A result whose backward reader comes within so many library operations is simply kept.
constexpr int kShortWait = 2;
// Computing a result again may read this many f32 tensors of its size. It cuts long chains in a model with no blocks.
constexpr int64_t kMostReadSizes = 3;
// A block may keep one part in so many more than it must, to spare the writing of operands.
constexpr int64_t kAllowanceParts = 8;

class Recomputer {
 public:
  explicit Recomputer(const Function& function) : function_(function), out_(function), facts_(function.nodes.size()) {}

  Function run() {
    study_readers();
    for (NodeId id = 0; id < count_nodes(function_); ++id) choose(id);
    keep_what_frees_as_much();
    spend_allowances();
    for (NodeId id = 0; id < count_nodes(function_); ++id) schedule(id);
    release(std::nullopt);
    return prune(out_.finish());
  }

 private:
  struct Facts {
    bool is_backward = false;
    bool is_activation = false;  // As large as the batch makes it, unlike a weight or a row's statistic.
    bool leaves_block = false;
    bool is_operand = false;                                   // Of a library operation of the forward pass.
    int last_forward_run = 0, first_backward_run = INT32_MAX;  // Of its readers, counted in library operations.
    bool is_repeated = false;
    std::set<NodeId> sources;  // The kept activations that repeating it reads.
    int needs = 0;             // Backward readers, and repeated ones that are needed.
  };

  void study_readers() {
    std::vector<int> runs;
    const std::vector<bool> is_backward = find_backward(function_);
    int run = 0;
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Node& node = function_.nodes[id];
      runs.push_back(is_library(node.op) && !node.is<ops::Result>() ? run++ : run);
      Facts& facts = facts_[id];
      facts.is_backward = is_backward[id];
      facts.is_activation = is_library(node.op) || node.is<ops::Take>() || (node.is<ops::Input>() && node.rank() > 0);
      for (const NodeId input : node.inputs) {
        facts_[base_of(function_, input)].is_operand |= is_library(node.op) && !facts.is_backward;
        facts.is_activation |= facts_[input].is_activation && !node.is<ops::Reduce>();
      }
    }
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      const Node& node = function_.nodes[id];
      const Facts& reader = facts_[id];
      for (const NodeId input : node.inputs) {
        Facts& facts = facts_[input];
        if (reader.is_backward) {
          facts.first_backward_run = std::min(facts.first_backward_run, runs[id]);
          continue;
        }
        facts.last_forward_run =
            std::max({facts.last_forward_run, runs[id], is_view(node.op) ? reader.last_forward_run : 0});
        if (is_view(node.op)) facts.first_backward_run = std::min(facts.first_backward_run, reader.first_backward_run);
        facts.leaves_block |= node.origin.block != function_.nodes[input].origin.block;
      }
    }
  }

  void choose(NodeId id) {
    const Node& node = function_.nodes[id];
    Facts& facts = facts_[id];
    if (facts.is_backward || !facts.is_activation || node.inputs.empty() || is_library(node.op)) return;
    // A later lookup would keep the table from changing in place.
    const Node& first = function_.nodes[node.inputs[0]];
    if (node.is<ops::Take>() && first.is<ops::State>() && function_.assignments.contains(first.state())) return;
    for (const NodeId input : node.inputs) {
      const Facts& of_input = facts_[input];
      if (of_input.is_repeated) facts.sources.insert(of_input.sources.begin(), of_input.sources.end());
      if (!of_input.is_repeated && of_input.is_activation) facts.sources.insert(input);
    }
    int64_t bytes_read = 0;
    for (const NodeId source : facts.sources) bytes_read += function_.nodes[source].bytes();
    const int64_t wide_bytes = node.elements() * size_of(DType::f32);
    // What passes from block to block is kept, or each block would repeat all before it.
    const bool is_costly = bytes_read > (facts.leaves_block ? wide_bytes / 2 : kMostReadSizes * wide_bytes);
    facts.is_repeated = is_view(node.op) ? facts_[node.inputs[0]].is_repeated
                                         : !is_costly && facts.first_backward_run - facts.last_forward_run > kShortWait;
  }

  // Adds or takes away one reader's need of a node. Gives the bytes of kept activations whose fate that changes.
  int64_t change_needs(NodeId id, int change) {
    id = base_of(function_, id);
    Facts& facts = facts_[id];
    facts.needs += change;
    if (facts.is_backward || !facts.is_activation || facts.needs != (change > 0 ? 1 : 0)) return 0;
    return facts.is_repeated ? change_needs_of_inputs(id, change) : function_.nodes[id].bytes();
  }

  int64_t change_needs_of_inputs(NodeId id, int change) {
    int64_t bytes = 0;
    for (const NodeId input : function_.nodes[id].inputs) bytes += change_needs(input, change);
    return bytes;
  }

  bool will_be_repeated(NodeId id) const { return facts_[id].is_repeated && facts_[id].needs > 0; }

  void keep_what_frees_as_much() {
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (facts_[id].is_backward) change_needs_of_inputs(id, 1);
    }
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Node& node = function_.nodes[id];
      const bool is_rounded = node.is<ops::Cast>() && size_of(node.dtype) == 2;
      if (!will_be_repeated(id) || !(facts_[id].is_operand || is_rounded)) continue;
      facts_[id].is_repeated = change_needs_of_inputs(id, -1) < node.bytes();
      if (facts_[id].is_repeated) change_needs_of_inputs(id, 1);
    }
  }

  // Each block has its own, so that equal blocks choose alike and share their kernels.
  void spend_allowances() {
    std::map<int32_t, int64_t> allowances;
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Facts& facts = facts_[id];
      if (facts.needs > 0 && facts.is_activation && !facts.is_backward && !facts.is_repeated)
        allowances[function_.nodes[id].origin.block] += function_.nodes[id].bytes() / kAllowanceParts;
    }
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Node& node = function_.nodes[id];
      int64_t& allowance = allowances[node.origin.block];
      if (will_be_repeated(id) && facts_[id].is_operand && node.bytes() <= allowance) {
        allowance -= node.bytes();
        facts_[id].is_repeated = false;
      }
      if (is_view(node.op)) facts_[id].is_repeated = facts_[node.inputs[0]].is_repeated;
    }
  }

  // What a backward node reads in place of `id`.
  NodeId again(NodeId id) {
    if (!facts_[id].is_repeated) return out_[id];
    lately_read_.insert(id);
    if (const auto found = repeats_.find(id); found != repeats_.end()) return found->second;
    Node node = function_.nodes[id];
    for (NodeId& input : node.inputs) input = again(input);
    node.origin.phase = Phase::backward;
    return repeats_[id] = out_.add(node);
  }

  void emit(NodeId id) {
    Node node = function_.nodes[id];
    for (NodeId& input : node.inputs) input = facts_[id].is_backward ? again(input) : out_[input];
    out_[id] = out_.add(node);
  }

  // Whether repeating the node would be the first work on its sources, and so a kernel of its own.
  bool starts_afresh(NodeId id) const {
    if (!facts_[id].is_repeated || repeats_.contains(id)) return false;
    const Node& node = function_.nodes[id];
    // Only the last few steps are looked at: what lies further back may be shared with other parts of the model.
    const auto is_near_a_repeat = [&](const auto& self, NodeId from, int steps) -> bool {
      const Node& x = function_.nodes[from];
      if (lately_read_.contains(from)) return x.elements() >= node.elements() && x.origin.block == node.origin.block;
      return steps > 0 && facts_[from].is_repeated && std::ranges::any_of(x.inputs, [&](NodeId input) {
               return self(self, input, steps - (is_view(x.op) || x.is<ops::Cast>() ? 0 : 1));
             });
    };
    return !is_near_a_repeat(is_near_a_repeat, id, 2);
  }

  bool lacks_input(NodeId id) const {
    return std::ranges::any_of(function_.nodes[id].inputs, [&](NodeId input) { return out_[input] == kNoNode; });
  }

  bool must_wait(NodeId id) const {
    const Node& node = function_.nodes[id];
    return lacks_input(id) || (node.origin.phase == Phase::weight_gradient &&
                               std::ranges::any_of(node.inputs, [&](NodeId input) { return starts_afresh(input); }));
  }

  // A weight's gradient waits until the rest of the backward pass repeats its operand's makings anyway. One kernel then
  // serves both.
  void schedule(NodeId id) {
    const Node& node = function_.nodes[id];
    if (!must_wait(id) && is_library(node.op) && !node.is<ops::Result>()) release(node.origin.block);
    if (must_wait(id)) return waiting_.push_back(id);
    emit(id);
    if (is_library(node.op)) lately_read_.clear();
  }

  // Those that need wait no longer, and all that are not of `block`.
  void release(std::optional<int32_t> block) {
    for (const NodeId id : std::exchange(waiting_, {})) {
      if (block == function_.nodes[id].origin.block ? !must_wait(id) : !lacks_input(id)) {
        emit(id);
      } else {
        waiting_.push_back(id);
      }
    }
  }

  const Function& function_;
  Rewriter out_;
  std::vector<Facts> facts_;
  std::map<NodeId, NodeId> repeats_;
  std::set<NodeId> lately_read_;  // Of the repeated nodes, since the last library operation.
  std::vector<NodeId> waiting_;
};

}  // namespace

Function recompute(const Function& function) { return Recomputer(function).run(); }

}  // namespace scoria::inline compiler

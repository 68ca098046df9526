#include "engine/compiler/loops.h"

#include <algorithm>

#include "base/archive.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/loop_body.h"

namespace scoria::inline compiler {
namespace {

// Blocking gives each reader a slice of its own. For each node, this is the first view that equals it.
std::vector<NodeId> first_equal_views(const Function& function) {
  std::vector<NodeId> first(function.nodes.size());
  std::map<std::tuple<NodeId, std::string, Dims>, NodeId> known;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    first[id] = !is_view(node.op)
                    ? id
                    : known.try_emplace({first[node.inputs[0]], to_bytes(node.op), node.shape}, id).first->second;
  }
  return first;
}

// A carry lives if a wanted output reads it, or the next value of one that lives.
std::vector<bool> find_needed(const Function& body, int carries, const std::map<int, NodeId>& wanted) {
  std::vector<bool> needed(body.nodes.size());
  std::vector<NodeId> waiting{0};
  for (const auto& [output, id] : wanted) waiting.push_back(output < carries ? 1 + output : output_of(body, output));
  while (!waiting.empty()) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    if (needed[id]) continue;
    needed[id] = true;
    if (id >= 1 && id <= carries) waiting.push_back(output_of(body, id - 1));
    waiting.insert(waiting.end(), body.nodes[id].inputs.begin(), body.nodes[id].inputs.end());
  }
  return needed;
}

// `members` has the old node of each wanted output, and `first` is the earliest of those.
void emit_merged(const Function& function, NodeId first, const std::map<int, NodeId>& members, Rewriter& out) {
  const Node loop = out.translated(first);
  const auto& op = loop.as<ops::Loop>();
  const Function body = fitted_body(function, function.nodes[first]);
  const std::vector<bool> needed = find_needed(body, op.carries, members);
  ops::Loop merged{.count = op.count, .is_reversed = op.is_reversed};
  Function kept{.name = body.name};
  std::vector<NodeId> moved(body.nodes.size()), inputs;
  std::vector<int> outputs;
  for (NodeId id = 0; id < count_nodes(body); ++id) {
    if (!needed[id]) continue;
    moved[id] = count_nodes(kept);
    Node& node = kept.nodes.emplace_back(body.nodes[id]);
    for (NodeId& input : node.inputs) input = moved[input];
    if (!node.is<ops::Input>()) continue;
    node.op = ops::Input{moved[id]};
    if (id == 0) continue;
    inputs.push_back(loop.inputs[id - 1]);
    if (id <= op.carries) outputs.push_back(id - 1);
    if (id <= op.carries + op.sequences) ++(id <= op.carries ? merged.carries : merged.sequences);
  }
  for (const auto& [output, id] : members) {
    if (output >= op.carries) outputs.push_back(output);
  }
  for (size_t i = 0; i < outputs.size(); ++i) kept.outputs[std::to_string(i)] = moved[output_of(body, outputs[i])];
  merged.body = stored_body(kept);
  const NodeId all = out.add({merged, DType::i32, {}, inputs, loop.origin});
  for (const auto& [output, id] : members) {
    const int number = 1 + static_cast<int>(std::ranges::find(outputs, output) - outputs.begin());
    out[id] = out.add({ops::Result{number}, function.nodes[id].dtype, function.nodes[id].shape, {all}, loop.origin});
  }
}

class LoopSplitter {
 public:
  LoopSplitter(const Function& function, const Node& loop, Function body, Program& program)
      : op_(loop.as<ops::Loop>()),
        body_(std::move(body)),
        program_(program),
        index_(static_cast<int>(loop.inputs.size())),
        start_(body_),
        turn_(body_),
        varies_(body_.nodes.size()) {
    for (const NodeId input : loop.inputs) declare(function.nodes[input].dtype, function.nodes[input].shape);
    declare(DType::i32, {});
    for (const TensorInfo& result : results_of_loop(loop)) declare(result.dtype, result.shape);
    start_.set_origin(loop.origin);
    turn_.set_origin(loop.origin);
  }

  void run() {
    const NodeId index = read(turn_, index_);
    for (NodeId id = 0; id < count_nodes(body_); ++id) {
      const Node& node = body_.nodes[id];
      if (node.is<ops::Input>()) {
        visit_input(id, node.as<ops::Input>().index - 1, index);
        continue;
      }
      varies_[id] = std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return varies_[input]; });
      if (varies_[id]) std::ranges::for_each(node.inputs, [&](NodeId input) { in_turn(input); });
      (varies_[id] ? turn_ : start_).keep(id);
    }
    before_[index_] = start_.constant(DType::i32, op_.is_reversed ? static_cast<double>(op_.count - 1) : 0);
    std::map<int, NodeId> after;
    for (int i = 0; i < std::ssize(body_.outputs); ++i) {
      const int state = index_ + 1 + i;
      const NodeId value = in_turn(output_of(body_, i));
      if (i < op_.carries) before_[state] = read(start_, i);
      after[state] = i < op_.carries ? value : written(state, index, value);
    }
    after[index_] = turn_.sum(index, turn_.constant(DType::i32, op_.is_reversed ? -1 : 1));
    for (const auto& [out, assignments] : {std::pair{&start_, &before_}, {&turn_, &after}})
      program_.functions.push_back({.name = body_.name, .nodes = out->finish().nodes, .assignments = *assignments});
  }

 private:
  int declare(DType dtype, const Dims& shape) {
    program_.state.push_back({{"", dtype, shape}, StateKind::temporary});
    return static_cast<int>(program_.state.size() - 1);
  }
  NodeId read(Rewriter& out, int state) {
    return out.make(ops::State{state}, program_.state[state].dtype, program_.state[state].shape, {});
  }

  // `input` is the loop's, or -1 for the index.
  void visit_input(NodeId id, int input, NodeId index) {
    const Node& node = body_.nodes[id];
    varies_[id] = input < op_.carries + op_.sequences;
    if (!varies_[id]) start_[id] = read(start_, input);
    turn_[id] = input < 0 ? index : read(turn_, input < op_.carries ? index_ + 1 + input : input);
    if (varies_[id] && input >= op_.carries)
      turn_[id] = turn_.make(ops::Take{}, node.dtype, node.shape, {turn_[id], index});
  }

  NodeId in_turn(NodeId id) {
    const Node& node = body_.nodes[id];
    if (turn_[id] != kNoNode) return turn_[id];
    if (is_view(node.op)) in_turn(node.inputs[0]);
    if (is_view(node.op) || node.inputs.empty()) return turn_.keep(id);
    const int state = declare(node.dtype, node.shape);
    before_[state] = start_[id];
    return turn_[id] = read(turn_, state);
  }

  NodeId written(int state, NodeId index, NodeId value) {
    const NodeId stack = read(turn_, state);
    const Node all = turn_.node(stack);
    Dims one = all.shape;
    one[0] = 1;
    return turn_.make(ops::IndexCopy{0}, all.dtype, all.shape,
                      {turn_.reshape(index, {1}), turn_.reshape(value, one), stack});
  }

  const ops::Loop& op_;
  Function body_;
  Program& program_;
  int index_;  // Its state.
  Rewriter start_, turn_;
  std::vector<bool> varies_;
  std::map<int, NodeId> before_;
};

}  // namespace

Function merge_loops(const Function& function) {
  if (std::ranges::none_of(function.nodes, &Node::is<ops::Loop>)) return function;
  const std::vector<NodeId> same = first_equal_views(function);
  std::map<std::pair<std::string, std::vector<NodeId>>, NodeId> firsts;
  std::map<NodeId, std::map<int, NodeId>> members;  // By the first of them.
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    if (!function.nodes[id].is<ops::Loop>()) continue;
    Node node = function.nodes[id];
    const int output = std::exchange(std::get<ops::Loop>(node.op).output, 0);
    for (NodeId& input : node.inputs) input = same[input];
    NodeId& first = firsts.try_emplace({to_bytes(node.op), node.inputs}, id).first->second;
    // Each needs memory of its own.
    if (members[first].contains(output)) first = id;
    members[first][output] = id;
  }
  Rewriter out(function);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    if (members.contains(id)) emit_merged(function, id, members[id], out);
    if (!function.nodes[id].is<ops::Loop>()) out.keep(id);
  }
  return prune(out.finish());
}

std::vector<TensorInfo> results_of_loop(const Node& loop) {
  const auto& op = loop.as<ops::Loop>();
  const Function body = body_of(op);
  std::vector<TensorInfo> results;
  for (int i = 0; i < std::ssize(body.outputs); ++i) {
    const Node& value = body.nodes[output_of(body, i)];
    results.push_back({"", value.dtype, value.shape});
    if (i >= op.carries) results.back().shape.insert(results.back().shape.begin(), op.count);
  }
  return results;
}

Program program_of_loop(const Program& program, const Function& function, const Node& loop, const Target& target) {
  // The types are chosen here, so that a weight's cast can be taken out of the loop. So the result's precision is f32.
  Function body = simplify(body_of(loop.as<ops::Loop>()));
  if (program.precision != DType::f32) body = use_narrow_operands(body, program.precision, target.gpu.has_value());
  Program result{.files = program.files};
  LoopSplitter(function, loop, std::move(body), result).run();
  return result;
}

}  // namespace scoria::inline compiler

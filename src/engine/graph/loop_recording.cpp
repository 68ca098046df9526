#include "engine/graph/loop_recording.h"

#include "engine/graph/loop_body.h"

namespace scoria {

LoopRecording::LoopRecording(int64_t count, bool is_reversed)
    : count_(count), is_reversed_(is_reversed), origin_(Recorder::current().origin()), index_(full({}, 0).detach()) {
  if (std::ssize(Recorder::current().loop_indices()) == kDeepestLoop)
    reject("loops can lie at most {} deep", kDeepestLoop);
  if (count > INT32_MAX) reject("a loop can have at most {} turns", INT32_MAX);
  Recorder::current().enter_loop(index_);
}

Tensor LoopRecording::carry(Tensor first) { return carries_.emplace_back(Argument{first, first.detach()}).inside; }

Tensor LoopRecording::slice_of(Tensor sequence) {
  return sequences_.emplace_back(Argument{sequence, sequence.select(0, 0).detach()}).inside;
}

Tensor LoopRecording::sequence_of(Tensor slice) const {
  const auto found = std::ranges::find(sequences_, slice.node(), [](const Argument& x) { return x.inside.node(); });
  return found == sequences_.end() ? Tensor() : found->outside;
}

Function LoopRecording::extract(const std::vector<Tensor>& outputs, std::vector<Tensor>& inputs) {
  Recorder& recorder = Recorder::current();
  const std::vector<Node>& nodes = recorder.function().nodes;
  Function body{.name = "loop"};
  std::map<NodeId, NodeId> moved;
  const auto add_input = [&](NodeId id) {
    const int number = moved[id] = static_cast<int>(body.nodes.size());
    body.inputs.push_back({{std::to_string(number), nodes[id].dtype, nodes[id].shape}});
    body.nodes.push_back({ops::Input{number}, nodes[id].dtype, nodes[id].shape, {}, nodes[id].origin});
  };
  add_input(index_.node());
  for (const auto* arguments : {&carries_, &sequences_}) {
    for (const Argument& argument : *arguments) {
      add_input(argument.inside.node());
      inputs.push_back(argument.outside);
    }
  }
  varies_.assign(nodes.size(), false);
  for (NodeId id = index_.node(); id < std::ssize(nodes); ++id)
    varies_[id] =
        moved.contains(id) || std::ranges::any_of(nodes[id].inputs, [&](NodeId x) -> bool { return varies_[x]; });
  // A constant or a broadcast costs nothing inside, and would have to be stored outside.
  std::set<NodeId> inside;
  std::vector<NodeId> needed;
  std::ranges::transform(outputs, std::back_inserter(needed), &Tensor::node);
  while (!needed.empty()) {
    const NodeId id = needed.back();
    needed.pop_back();
    if (moved.contains(id)) continue;
    if (!varies_[id] && !nodes[id].is<ops::Constant>() && !nodes[id].is<ops::Broadcast>()) {
      add_input(id);
      inputs.push_back(recorder.handle(id));
    } else if (inside.insert(id).second) {
      needed.insert(needed.end(), nodes[id].inputs.begin(), nodes[id].inputs.end());
    }
  }
  for (const NodeId id : inside) {
    moved[id] = static_cast<NodeId>(body.nodes.size());
    for (NodeId& input : body.nodes.emplace_back(nodes[id]).inputs) input = moved.at(input);
  }
  for (size_t i = 0; i < outputs.size(); ++i) body.outputs[std::to_string(i)] = moved.at(outputs[i].node());
  return body;
}

void LoopRecording::finish(std::vector<Tensor> next, std::vector<Tensor> outputs) {
  Recorder& recorder = Recorder::current();
  recorder.origin() = origin_;
  const At at(Site(nullptr, 0));
  if (next.size() != carries_.size())
    reject("scan: the body takes {} carries, but gives {}", carries_.size(), next.size());
  for (size_t i = 0; i < next.size(); ++i) {
    const Tensor first = carries_[i].outside;
    if (dims_of(next[i]) != dims_of(first) || (is_float(next[i].dtype()) && !is_float(first.dtype()))) {
      reject("scan: carry {} begins as {}{}, but the body gives {}{}", i, name_of(first.dtype()),
             to_string(dims_of(first)), name_of(next[i].dtype()), to_string(dims_of(next[i])));
    }
    next[i] = next[i].to(first.dtype());
  }
  const size_t own_carries = carries_.size();
  const std::vector<Recorder::CarriedState> states = recorder.leave_loop();
  for (const auto& [state, in_turn, its_next] : states) {
    carries_.push_back({recorder.read(state), recorder.handle(in_turn)});
    next.push_back(recorder.handle(its_next));
  }
  std::map<std::string, int> reports;
  for (const auto& [name, id] : recorder.function().outputs) {
    if (id < index_.node()) continue;
    reports[name] = static_cast<int>(outputs.size());
    outputs.push_back(recorder.handle(id));
  }
  std::vector<Tensor> all = next, inputs;
  for (const Argument& carry : carries_) all.push_back(carry.inside);
  all.insert(all.end(), outputs.begin(), outputs.end());
  ops::Loop op{stored_body(extract(all, inputs)), count_, is_reversed_, static_cast<int>(carries_.size()),
               static_cast<int>(sequences_.size())};
  for (const Tensor value : all) {
    Dims shape = dims_of(value);
    if (op.output >= op.carries) shape.insert(shape.begin(), count_);
    results_.push_back(add_node(op, value.dtype(), to_dims(to_shape(shape)), inputs));
    ++op.output;
  }
  for (NodeId id = index_.node(); id < std::ssize(varies_); ++id) {
    if (varies_[id]) recorder.expire(id);
  }
  for (size_t i = 0; i < states.size(); ++i) recorder.assign(recorder.read(states[i].state), results_[own_carries + i]);
  for (const auto& [name, output] : reports) recorder.output(name, stacked(output).select(0, is_reversed_ ? 0 : -1));
}

}  // namespace scoria

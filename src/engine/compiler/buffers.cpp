#include "engine/compiler/buffers.h"

#include <algorithm>

#include "engine/compiler/loops.h"
#include "engine/compiler/parallel/collectives.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

class BufferAssigner {
 public:
  BufferAssigner(const Program& program, const Function& function, Fused& fused)
      : program_(program), function_(function), statements_(fused.statements) {
    storage_.buffer_of.assign(function.nodes.size(), -1);
    for (const StateInfo& state : program.state) add(Buffer::Kind::state, state.dtype, state.shape, state.name);
    for (NodeId id = 0; id < count_nodes(function); ++id) {
      if (fused.stored[id]) storage_.buffer_of[id] = buffer_for(id);
    }
  }

  Storage run() {
    for (const auto& [name, id] : function_.outputs) {
      Buffer& buffer = storage_.buffers[storage_.buffer_of[id]];
      buffer.kind = Buffer::Kind::output;
      buffer.name = name;
    }
    for (Statement& statement : statements_) {
      const auto several = results_.find(statement.target);
      statement.writes =
          several != results_.end() ? several->second : std::vector{storage_.buffer_of[statement.target]};
    }
    place_assignments();
    return std::move(storage_);
  }

 private:
  int add(Buffer::Kind kind, DType dtype, const Dims& shape, std::string name = "") {
    storage_.buffers.push_back({kind, dtype, product(shape), std::move(name)});
    return static_cast<int>(storage_.buffers.size() - 1);
  }

  // The first buffers are the program's state, in order.
  int buffer_for(NodeId id) {
    const Node& node = function_.nodes[id];
    if (node.is<ops::State>()) return node.state();
    if (node.is<ops::Input>())
      return add(Buffer::Kind::input, node.dtype, node.shape, function_.inputs[node.as<ops::Input>().index].name);
    if (node.is<ops::Result>()) return results_.at(node.inputs[0])[node.as<ops::Result>().number];
    if (node.addend() != kNoNode) return storage_.buffer_of[node.addend()];
    if (is_in_place(node)) return storage_.buffer_of[node.inputs[0]];
    const auto workspace = [&](DType dtype, const Dims& shape) { return add(Buffer::Kind::workspace, dtype, shape); };
    const int own = workspace(node.dtype, node.shape);
    if (node.is<ops::Attention>()) results_[id] = {own, workspace(DType::f32, {node.elements() / node.shape[3]})};
    if (node.is<ops::AttentionBackward>()) {
      const auto like_input = [&](int i) { return workspace(node.dtype, function_.nodes[node.inputs[i]].shape); };
      results_[id] = {own, like_input(1), like_input(2)};
    }
    if (node.is<ops::Loop>()) {
      results_[id] = {own};
      for (const TensorInfo& result : results_of_loop(node))
        results_[id].push_back(workspace(result.dtype, result.shape));
    }
    return own;
  }

  void place_assignments() {
    const auto count = std::ssize(statements_);
    std::vector<int64_t> first_write(storage_.buffers.size(), count), last_access(storage_.buffers.size(), -1);
    for (int64_t i = 0; i < count; ++i) {
      for (const auto& [id, rows] : statements_[i].reads) last_access[storage_.buffer_of[id]] = i;
      for (const int buffer : statements_[i].writes) {
        first_write[buffer] = std::min(first_write[buffer], i);
        last_access[buffer] = i;
      }
    }
    std::map<int, int> moved;
    for (const auto& [state, id] : function_.assignments) {
      const int buffer = storage_.buffer_of[id];
      if (buffer == state) continue;
      const int64_t write = first_write[buffer];
      if (last_access[state] < write ||
          (last_access[state] == write && reads_in_step(statements_[write], state, storage_))) {
        moved[buffer] = state;
        continue;
      }
      const int64_t elements = product(program_.state[state].shape);
      statements_.push_back({Statement::Kind::commit,
                             id,
                             id,
                             0,
                             std::max(id, statements_[last_access[state]].position),
                             {{id, elements}},
                             elements,
                             elements,
                             elements,
                             {state}});
    }
    const auto move = [&](int& buffer) { buffer = moved.contains(buffer) ? moved[buffer] : buffer; };
    std::ranges::for_each(storage_.buffer_of, move);
    for (Statement& statement : statements_) std::ranges::for_each(statement.writes, move);
    std::ranges::stable_sort(statements_, {}, &Statement::position);
  }

  const Program& program_;
  const Function& function_;
  std::vector<Statement>& statements_;
  Storage storage_;
  std::map<NodeId, std::vector<int>> results_;  // Of operations that have several.
};

}  // namespace

bool reads_in_step(const Statement& statement, int buffer, const Storage& storage) {
  return statement.kind == Statement::Kind::map && std::ranges::all_of(statement.reads, [&](const auto& read) {
           return storage.buffer_of[read.first] != buffer ||
                  (read.second == statement.elements && storage.buffers[buffer].elements == statement.elements);
         });
}

Storage assign_buffers(const Program& program, const Function& function, Fused& fused) {
  return BufferAssigner(program, function, fused).run();
}

}  // namespace scoria::inline compiler

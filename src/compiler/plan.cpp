#include "compiler/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "compiler/lowering.h"
#include "compiler/memory.h"
#include "compiler/passes.h"

namespace scoria {
namespace {

struct LoweredFunction {
  std::string name;
  std::vector<Buffer> buffers;
  std::vector<UnplacedLaunch> launches;
};

class Planner {
 public:
  Planner(const Program& program, const Target& target) : program_(program), target_(target) {}

  void add(const Function& recorded) {
    const Function function = optimize(recorded, program_.precision, target_);
    Fused fused = fuse(function);
    Storage storage = assign_buffers(program_, function, fused);
    LoweredFunction lowered{.name = function.name};
    for (const Group& group : group_statements(fused.statements, storage)) {
      const Statement& largest = **std::ranges::max_element(group.statements, {}, &Statement::work);
      UnplacedLaunch next = group.is_library() ? lower_library_call(function, largest, target_, storage)
                                               : generate(function, fused, storage, group, largest);
      next.launch.origin = function.nodes[largest.target].origin;
      next.launch.place = program_.place_of(next.launch.origin);
      next.launch.bytes_moved = bytes_moved(group, storage);
      lowered.launches.push_back(std::move(next));
    }
    lowered.buffers = std::move(storage.buffers);
    lowered_.push_back(std::move(lowered));
    FunctionPlan& planned = plan_.functions[function.name];
    for (const TensorInfo& input : function.inputs) planned.inputs[input.name] = {input};
    for (const auto& [name, id] : function.outputs)
      planned.outputs[name] = {{name, function.nodes[id].dtype, function.nodes[id].shape}};
  }

  Plan finish() {
    for (const LoweredFunction& function : lowered_) {
      for (const UnplacedLaunch& launch : function.launches) {
        for (const BufferOffset& operand : launch.operands) {
          if (function.buffers[operand.buffer].kind != Buffer::Kind::state) continue;
          const StateInfo& state = program_.state[operand.buffer];
          plan_.state[state.name] = {static_cast<const TensorInfo&>(state)};
        }
      }
    }
    const auto place_slots = [&](std::map<std::string, Slot>& slots) {
      for (auto& [name, slot] : slots)
        slot.offset = std::exchange(plan_.arena_bytes, plan_.arena_bytes + round_up(slot.bytes(), kAlignment));
    };
    place_slots(plan_.state);
    plan_.state_bytes = plan_.arena_bytes;
    for (auto& [name, function] : plan_.functions) {
      place_slots(function.inputs);
      place_slots(function.outputs);
    }
    const int64_t workspace = plan_.arena_bytes;
    for (LoweredFunction& function : lowered_)
      plan_.arena_bytes = std::max(plan_.arena_bytes, workspace + place(function, workspace));
    return std::move(plan_);
  }

 private:
  UnplacedLaunch generate(const Function& function, const Fused& fused, const Storage& storage, const Group& group,
                          const Statement& largest) {
    GeneratedKernel kernel = generate_kernel(function, fused.stored, storage, group, target_.lanes);
    // A kernel of one row and one of many can have the same text.
    const std::string key = fmt::format("{} {}", group.rows, kernel.source.text);
    const auto [entry, is_new] = kernel_numbers_.try_emplace(key, static_cast<int>(plan_.kernels.size()));
    if (is_new) plan_.kernels.push_back(std::move(kernel.source));
    std::vector<std::string> results;
    for (const Statement* statement : group.statements) {
      const std::string name = name_of(function.nodes[statement->target]);
      if (std::ranges::find(results, name) == results.end()) results.push_back(name);
    }
    const std::string name = fmt::format("kernel {}: {} {}", entry->second, fmt::join(results, ", "),
                                         to_string(function.nodes[largest.value].shape));
    return {{.op = GeneratedOp{entry->second, std::move(kernel.constants)}, .name = name}, std::move(kernel.operands)};
  }

  // Counts each buffer once. A generated kernel cannot touch more of one than the elements that it visits.
  static int64_t bytes_moved(const Group& group, const Storage& storage) {
    std::map<int, int64_t> touched;
    for (const Statement* statement : group.statements) {
      const int64_t most = group.is_library() ? INT64_MAX : statement->elements;
      for (const auto& [id, rows] : statement->reads) touched[storage.buffer_of[id]] = most;
      for (const int buffer : statement->writes) touched[buffer] = most;
    }
    int64_t bytes = 0;
    for (const auto& [id, most] : touched) {
      const Buffer& buffer = storage.buffers[id];
      if (buffer.kind != Buffer::Kind::row_scratch) bytes += std::min(buffer.elements, most) * size_of(buffer.dtype);
    }
    return bytes;
  }

  // Returns the workspace that the function needs.
  int64_t place(LoweredFunction& function, int64_t workspace) {
    std::vector<Lifetime> lifetimes;
    std::map<int, size_t> lifetime_of;
    for (int64_t time = 0; time < std::ssize(function.launches); ++time) {
      for (BufferOffset& operand : function.launches[time].operands) {
        const Buffer& buffer = function.buffers[operand.buffer];
        if (buffer.overwrites >= 0) operand.buffer = buffer.overwrites;
        if (buffer.kind != Buffer::Kind::workspace) continue;
        if (lifetime_of.try_emplace(operand.buffer, lifetimes.size()).second)
          lifetimes.push_back({buffer.bytes(), time});
        lifetimes[lifetime_of[operand.buffer]].last = time;
      }
    }
    const int64_t bytes = place_buffers(lifetimes);
    verify_placement(lifetimes, bytes);
    FunctionPlan& planned = plan_.functions[function.name];
    const auto offset_of = [&](int id) {
      const Buffer& buffer = function.buffers[id];
      if (buffer.kind == Buffer::Kind::workspace) return workspace + lifetimes[lifetime_of[id]].offset;
      if (buffer.kind == Buffer::Kind::state) return plan_.state.at(buffer.name).offset;
      return (buffer.kind == Buffer::Kind::input ? planned.inputs : planned.outputs).at(buffer.name).offset;
    };
    for (UnplacedLaunch& next : function.launches) {
      for (const BufferOffset& operand : next.operands)
        next.launch.operands.push_back(offset_of(operand.buffer) + operand.bytes);
      planned.launches.push_back(std::move(next.launch));
    }
    return bytes;
  }

  const Program& program_;
  const Target& target_;
  Plan plan_;
  std::vector<LoweredFunction> lowered_;
  std::unordered_map<std::string, int> kernel_numbers_;
};

}  // namespace

Function optimize(const Function& function, DType precision, const Target& target) {
  Function result = simplify(function);
  if (precision == DType::bf16) result = use_bf16_operands(result);
  // Nothing is simplified after this, which would merge what blocking computes twice on purpose.
  result = block_batch(block_transients(std::move(result), precision, target), target);
  return insert_copies(split_reductions(accumulate_in_place(result)));
}

Plan compile(const Program& program, const Target& target, const std::vector<std::string>& functions) {
  Planner planner(program, target);
  for (const Function& function : program.functions) {
    if (functions.empty() || std::ranges::find(functions, function.name) != functions.end()) planner.add(function);
  }
  return planner.finish();
}

}  // namespace scoria

#include "engine/compiler/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/merging.h"
#include "engine/compiler/loops.h"
#include "engine/compiler/lowering.h"
#include "engine/compiler/memory.h"
#include "engine/compiler/parallel/waits.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/compiler/traffic.h"

namespace scoria::inline compiler {
namespace {

struct LoweredFunction {
  std::string name;
  std::vector<Buffer> buffers;
  std::vector<UnplacedLaunch> launches;
  std::vector<PlannedLoop> loops;
};

void allow_tf32(Launch& launch) {
  const auto mark = [&](auto* op) {
    if (op == nullptr || op->operands != DType::f32) return;
    op->is_tf32 = true;
    launch.name += " in tf32";
  };
  if (MatmulOp* product = product_of(launch.op); product != nullptr && !product->stays_f32) mark(product);
  mark(std::get_if<ConvolutionOp>(&launch.op));
}

// In a smaller product, rounding the operands costs as much as it saves.
void use_int16(Launch& launch) {
  constexpr int64_t kLeastSide = 64;
  MatmulOp* op = product_of(launch.op);
  if (op == nullptr || op->stays_f32 || op->operands != DType::f32 || op->output != DType::f32 ||
      std::min({op->m, op->n, op->k}) < kLeastSide)
    return;
  op->is_int16 = true;
  launch.name += " in int16";
}

class Planner {
 public:
  Planner(const Program& program, const Target& target)
      : program_(program),
        target_(target),
        for_gpu_(target.gpu.has_value()),
        alignment_(for_gpu_ ? kGpuAlignment : kAlignment) {}

  void add(const Function& recorded) {
    const Function function = optimize(program_, recorded, target_);
    LoweredFunction& lowered = lowered_.emplace_back(lower_function(program_, function));
    for (UnplacedLaunch& launch : lowered.launches) add_scratch(launch, lowered.buffers);
    if (!for_gpu_ && std::ranges::count(program_.int16_functions, function.name) > 0) {
      for (UnplacedLaunch& next : lowered.launches) use_int16(next.launch);
    }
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
        slot.offset = std::exchange(plan_.arena_bytes, plan_.arena_bytes + round_up(slot.bytes(), alignment_));
    };
    place_slots(plan_.state);
    plan_.state_bytes = plan_.arena_bytes;
    for (auto& [name, function] : plan_.functions) {
      place_slots(function.inputs);
      place_slots(function.outputs);
    }
    const int64_t workspace = plan_.workspace_offset = plan_.arena_bytes;
    for (LoweredFunction& function : lowered_)
      plan_.arena_bytes = std::max(plan_.arena_bytes, workspace + place(function, workspace));
    return std::move(plan_);
  }

 private:
  LoweredFunction lower_function(const Program& program, const Function& function) {
    Fused fused = fuse(function, for_gpu_);
    Storage storage = assign_buffers(program, function, fused);
    LoweredFunction lowered{.name = function.name};
    const std::vector<Group> groups = group_statements(function, fused.statements, storage, target_.gpu);
    for (auto group = groups.begin(); group != groups.end();) {
      lowered.launches.push_back(lower(function, fused, storage, *group));
      const std::span<const Group> of_rows(
          group + 1, std::find_if_not(group + 1, groups.end(), std::mem_fn(&Group::is_row_epilogue)));
      if (!of_rows.empty()) {
        for (const Group* left : gpu::add_row_epilogues(lowered.launches.back(), function, fused.stored, storage,
                                                        of_rows, target_.gpu->wave))
          lowered.launches.push_back(lower(function, fused, storage, *left));
      }
      group += 1 + std::ssize(of_rows);
    }
    for (UnplacedLaunch& launch : lowered.launches) describe_operands(launch, storage.buffers);
    insert_waits(lowered.launches);
    if (for_gpu_) gpu::merge_launches(lowered.launches, storage.buffers, busiest_bytes_);
    lowered.buffers = std::move(storage.buffers);
    for (UnplacedLaunch& launch : std::exchange(lowered.launches, {})) {
      if (launch.loop == kNoNode) {
        lowered.launches.push_back(std::move(launch));
      } else {
        add_loop(program_of_loop(program, function, function.nodes[launch.loop], target_), launch.operands,
                 function.nodes[launch.loop].as<ops::Loop>().count, lowered);
      }
    }
    return lowered;
  }

  // The first of the loop's state lies in `operands`.
  void add_loop(const Program& loop, const std::vector<BufferOffset>& operands, int64_t count, LoweredFunction& into) {
    std::vector<int> buffers;
    for (size_t i = 0; i < loop.state.size(); ++i) {
      buffers.push_back(i < operands.size() ? operands[i].buffer : static_cast<int>(into.buffers.size()));
      if (i >= operands.size())
        into.buffers.push_back({.dtype = loop.state[i].dtype, .elements = product(loop.state[i].shape)});
    }
    for (const bool is_turn : {false, true}) {
      LoweredFunction part = lower_function(loop, optimize(loop, loop.functions[is_turn ? 1 : 0], target_));
      buffers.resize(loop.state.size());
      for (const Buffer& buffer : std::span(part.buffers).subspan(buffers.size())) {
        buffers.push_back(static_cast<int>(into.buffers.size()));
        into.buffers.push_back(buffer);
      }
      const int64_t first = std::ssize(into.launches);
      if (is_turn) into.loops.push_back({first, first + std::ssize(part.launches), count});
      for (const PlannedLoop& inner : part.loops)
        into.loops.push_back({first + inner.first, first + inner.end, inner.count});
      for (UnplacedLaunch& next : part.launches) {
        for (BufferOffset& operand : next.operands)
          operand.buffer = operand.buffer == kNoBuffer ? kNoBuffer : buffers[operand.buffer];
        next.launch.repeats *= is_turn ? count : 1;
        into.launches.push_back(std::move(next));
      }
    }
  }

  UnplacedLaunch lower(const Function& function, const Fused& fused, Storage& storage, const Group& group) {
    const Statement& largest = **std::ranges::max_element(group.statements, {}, &Statement::work);
    const Statement& main = group.is_library() ? *group.statements[0] : largest;
    UnplacedLaunch next = group.is_library() ? lower_library_call(function, main, storage, for_gpu_)
                                             : generate(function, fused, storage, group, main);
    if (target_.allows_tf32) allow_tf32(next.launch);
    if (group.is_library() && group.statements.size() > 1)
      gpu::add_epilogue(next, function, fused.stored, storage, group);
    note_writes(next, group, storage);
    next.launch.origin = function.nodes[main.target].origin;
    next.launch.place = program_.place_of(next.launch.origin);
    next.launch.bytes_moved = bytes_moved(function, group, storage);
    if (const auto* attention = std::get_if<AttentionOp>(&next.launch.op); attention != nullptr && for_gpu_)
      next.launch.bytes_moved += 2 * gpu::stored_score_bytes(*attention, *target_.gpu);
    return next;
  }

  // Also names each buffer by the one whose memory it takes over.
  static void describe_operands(UnplacedLaunch& next, const std::vector<Buffer>& buffers) {
    for (BufferOffset& operand : next.operands) {
      Extent& extent = next.launch.extents.emplace_back(Extent{.dtype = DType::boolean, .use = Extent::Use::scratch});
      if (operand.buffer == kNoBuffer) continue;
      const Buffer& buffer = buffers[operand.buffer];
      extent = {buffer.dtype, buffer.bytes() - operand.bytes,
                next.written.contains(operand.buffer) ? Extent::Use::written : Extent::Use::read};
      if (buffer.overwrites < 0) continue;
      if (extent.use == Extent::Use::written) next.written.insert(buffer.overwrites);
      operand.buffer = buffer.overwrites;
    }
  }

  void add_scratch(UnplacedLaunch& next, std::vector<Buffer>& buffers) const {
    for (size_t i = 0; i < next.operands.size(); ++i) {
      if (next.operands[i].buffer != kNoBuffer) continue;
      int64_t& bytes = next.launch.extents[i % next.launch.extents.size()].bytes;
      if (bytes == 0) {
        bytes = for_gpu_ ? gpu::scratch_bytes(next.launch, *target_.gpu)
                         : target_.attention_scratch_bytes(std::get<AttentionOp>(next.launch.op));
      }
      next.operands[i].buffer = static_cast<int>(buffers.size());
      buffers.push_back({.dtype = DType::boolean, .elements = std::max<int64_t>(bytes, 1)});
    }
  }

  UnplacedLaunch generate(const Function& function, const Fused& fused, Storage& storage, const Group& group,
                          const Statement& largest) {
    GeneratedKernel kernel = for_gpu_ ? gpu::generate_kernel(function, fused.stored, storage, group, target_.gpu->wave)
                                      : generate_kernel(function, fused.stored, storage, group, target_.lanes);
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
    return {{.op = GeneratedOp{entry->second}, .constants = std::move(kernel.constants), .name = name},
            std::move(kernel.operands)};
  }

  // Returns the workspace that the function needs.
  int64_t place(LoweredFunction& function, int64_t workspace) {
    std::vector<Lifetime> lifetimes;
    std::map<int, size_t> lifetime_of;
    for (int64_t time = 0; time < std::ssize(function.launches); ++time) {
      for (const BufferOffset& operand : function.launches[time].operands) {
        const Buffer& buffer = function.buffers[operand.buffer];
        if (buffer.kind != Buffer::Kind::workspace) continue;
        if (lifetime_of.try_emplace(operand.buffer, lifetimes.size()).second)
          lifetimes.push_back({round_up(buffer.bytes(), alignment_), time});
        lifetimes[lifetime_of[operand.buffer]].last = time;
      }
    }
    // What passes into or out of a loop is needed in every turn.
    for (const PlannedLoop& loop : std::views::reverse(function.loops)) {
      for (Lifetime& life : lifetimes) {
        if (life.first < loop.first && life.last >= loop.first) life.last = std::max(life.last, loop.end - 1);
        if (life.first < loop.end && life.last >= loop.end) life.first = std::min(life.first, loop.first);
      }
    }
    const int64_t bytes = place_buffers(lifetimes);
    verify_placement(lifetimes, bytes);
    FunctionPlan& planned = plan_.functions[function.name];
    planned.loops = function.loops;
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
  bool for_gpu_;
  int64_t alignment_;
  int64_t busiest_bytes_ = 0;  // The most workspace that a function so far has alive at once.
  Plan plan_;
  std::vector<LoweredFunction> lowered_;
  std::unordered_map<std::string, int> kernel_numbers_;
};

void run_range(const FunctionPlan& function, int64_t first, int64_t end, size_t next_loop,
               const std::function<void(int64_t)>& visit) {
  for (int64_t i = first; i < end;) {
    while (next_loop < function.loops.size() && function.loops[next_loop].first < i) ++next_loop;
    if (next_loop == function.loops.size() || function.loops[next_loop].first > i) {
      visit(i++);
      continue;
    }
    const PlannedLoop& loop = function.loops[next_loop];
    for (int64_t turn = 0; turn < loop.count; ++turn) run_range(function, loop.first, loop.end, next_loop + 1, visit);
    i = loop.end;
  }
}

}  // namespace

void FunctionPlan::for_each_run(const std::function<void(int64_t)>& visit) const {
  run_range(*this, 0, std::ssize(launches), 0, visit);
}

Plan compile(const Program& program, const Target& target, const std::vector<std::string>& functions) {
  Planner planner(program, target);
  for (const Function& function : program.functions) {
    if (functions.empty() || std::ranges::find(functions, function.name) != functions.end()) planner.add(function);
  }
  return planner.finish();
}

}  // namespace scoria::inline compiler

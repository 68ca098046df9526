// Level 2: every kind of collective among one rank for each device, on data that tells ranks and places apart.
#include <algorithm>

#include "base/error.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/gpu/gpu_device.h"
#include "engine/device/roll_call.h"
#include "engine/device/world.h"
#include "engine/runtime/exchange_plan.h"
#include "fleet/messages.h"
#include "fleet/ranks.h"
#include "tools/doctor/probe.h"

namespace scoria::inline doctor {
namespace {

using Kind = CollectiveKind;

constexpr int64_t kMostGpuBytes = 128 << 20, kMostCpuBytes = 4 << 20;
constexpr int kTimedRuns = 5;

struct Trial {
  const char* name;
  Kind kind;
};

constexpr std::array<Trial, 6> kTrials{{{"all_reduce", Kind::all_reduce},
                                        {"all_reduce_max", Kind::all_reduce_max},
                                        {"all_gather", Kind::all_gather},
                                        {"reduce_scatter", Kind::reduce_scatter},
                                        {"shift", Kind::shift},
                                        {"send", Kind::send}}};

// Whole numbers below 4,096, whose sums are exact in any order.
float value_of(const CollectiveOp& op, int member, uint64_t index) {
  const uint64_t mixed = (index * 4099 + op.group.rank(member) * 8 + op.elements() + 1) * 0x9e3779b97f4a7c15;
  return static_cast<float>((mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9 >> 52);
}

int64_t part_of(const CollectiveOp& op, int member) { return op.start_of(member + 1) - op.start_of(member); }

std::vector<float> values_of(const CollectiveOp& op, int member, int64_t first, int64_t count) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = value_of(op, member, first + i);
  return values;
}

std::vector<float> input_of(const CollectiveOp& op, int self) {
  return values_of(op, self, 0, op.kind == Kind::all_gather ? part_of(op, self) : op.elements());
}

std::vector<float> result_of(const CollectiveOp& op, int self) {
  const int members = op.group.size;
  if (op.kind == Kind::send || op.kind == Kind::receive) return input_of(op, 0);
  if (op.kind == Kind::shift) return input_of(op, (self + members - 1) % members);
  const bool is_part = op.kind == Kind::reduce_scatter;
  std::vector<float> result(op.kind == Kind::all_gather ? 0 : is_part ? part_of(op, self) : op.elements());
  for (int member = 0; member < members; ++member) {
    if (op.kind == Kind::all_gather) {
      std::ranges::copy(input_of(op, member), std::back_inserter(result));
      continue;
    }
    std::ranges::transform(result, values_of(op, member, is_part ? op.start_of(self) : 0, std::ssize(result)),
                           result.begin(),
                           [&](float a, float b) { return op.kind == Kind::all_reduce_max ? std::max(a, b) : a + b; });
  }
  return result;
}

// Even ranks send to the next. Nothing for one that is left over.
std::optional<CollectiveOp> op_of(Kind kind, int64_t elements, const World& world) {
  if (kind != Kind::send) return CollectiveOp{kind, DType::f32, {0, 1, world.size()}, elements};
  const int sender = world.rank() / 2 * 2;
  if (sender + 1 == world.size()) return std::nullopt;
  return CollectiveOp{world.rank() == sender ? Kind::send : Kind::receive, DType::f32, {sender, 1, 2}, elements};
}

bool is_right(Session& session, const CollectiveOp& op, int self) {
  const std::vector<float> input = input_of(op, self), expected = result_of(op, self);
  std::vector<float> result(expected.size());
  session.write(session.plan().state.at("input"), input.data(), 4 * std::ssize(input));
  session.run("exchange");
  session.read(session.plan().state.at("result"), result.data(), 4 * std::ssize(result));
  return result == expected;
}

// The libraries treat small messages in another way than large ones, and parts that are uneven need other calls.
void try_kind(const Trial& trial, int64_t large_elements, Device& device, World& world) {
  bool is_all_right = true;
  double seconds = 0;
  for (const int64_t elements : {int64_t{2} * world.size(), int64_t{1024} * world.size() + 1, large_elements}) {
    const std::optional<CollectiveOp> op = op_of(trial.kind, elements, world);
    Session session(exchange_plan(op, elements), device);
    if (op) is_all_right &= is_right(session, *op, op->group.member(world.rank()));
    if (elements != large_elements) continue;
    world.barrier();
    seconds = device.seconds_of([&] {
      for (int run = 0; run < kTimedRuns; ++run) session.run("exchange");
    });
  }
  Json wrong = Json::array();
  const std::vector<int> are_right = world.all_gather<int>(is_all_right ? 1 : 0);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (are_right[rank] == 0) wrong.push_back(rank);
  }
  seconds = std::ranges::max(world.all_gather(seconds));
  if (world.rank() != 0) return;
  tell_parent("collective", {{"name", trial.name},
                             {"wrong", wrong},
                             {"gbps", bus_gigabytes(trial.kind, world.size(), large_elements) /
                                          std::max(seconds / kTimedRuns, 1e-9)}});
}

// All ranks take the least that any can spare.
int64_t large_elements(const Device& device, int64_t memory_mb, World& world) {
  auto bytes = std::min<int64_t>(device.kind() == "cpu" ? kMostCpuBytes : kMostGpuBytes,
                                 static_cast<int64_t>(device.available_bytes() / 4));
  if (memory_mb > 0) bytes = std::min(bytes, (memory_mb << 20) / 8);
  bytes = std::ranges::min(world.all_gather(bytes));
  return std::max<int64_t>(bytes / 4 / world.size(), 2048) * world.size();
}

void probe_as_rank(const ProbeOptions& options) {
  World& world = World::current();
  world.set_timeout(options.seconds);
  const std::optional<gpu::GpuInfo> gpu = gpu_named(options.devices.at(world.rank()));
  const std::unique_ptr<Device> device =
      gpu ? gpu::make_device(*gpu, {.forced_method = 0, .uses_libraries = false}, &world)
          : cpu::make_device(cpu::chosen_isa(), 1, &world);
  const int64_t elements = large_elements(*device, options.memory_mb, world);
  for (const Trial& trial : kTrials) {
    if (world.rank() == 0) tell_parent("stage", trial.name);
    try_kind(trial, elements, *device, world);
  }
}

}  // namespace

void probe_collectives(const ProbeOptions& options) {
  if (options.kind == "collectives") {
    LocalRanks ranks{static_cast<int>(options.devices.size()), "auto", {"probe", "collectives-rank"}};
    ranks.arguments.insert(ranks.arguments.end(), options.devices.begin(), options.devices.end());
    ranks.arguments.insert(ranks.arguments.end(), {"--memory", std::to_string(options.memory_mb), "--seconds",
                                                   fmt::format("{}", options.seconds)});
    return tell_parent("status", run_local_ranks(ranks));
  }
  try {
    probe_as_rank(options);
  } catch (const Stall& stall) {
    tell_parent("stall", stall.what());
    throw;
  }
}

}  // namespace scoria::inline doctor

#include "train/planning.h"

#include <algorithm>

#include "base/console.h"
#include "base/environment.h"
#include "base/host.h"
#include "base/text.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/compiler/parallel/collectives.h"
#include "train/agreement.h"

namespace scoria::inline train {

PlannedRun plan_rank(Program program, const Layout& layout, int rank, const Target& target,
                     std::vector<std::string> functions) {
  if (functions.empty()) std::ranges::transform(program.functions, std::back_inserter(functions), &Function::name);
  PlannedRun run{.layout = layout, .rank = rank};
  if (layout.is_plain()) {
    run.plan = compile(program, target, functions);
    for (const StateInfo& state : program.state) run.shards[state.name] = {state.shape, Dims(state.shape.size())};
  } else {
    RankProgram part = partition(program, functions, layout, rank, target);
    run.plan = compile(part.program, target);
    run.plan.keeps_state_on_host = layout.keeps_state_on_host && target.gpu;
    run.shards = std::move(part.shards);
    run.of_rank = std::move(part.program);
  }
  run.program = std::move(program);
  return run;
}

PlannedRun plan_within(int64_t bytes, int64_t batch, const Target& target,
                       const std::function<PlannedRun(int64_t batch)>& plan_at,
                       const std::function<std::optional<int64_t>(const Plan& plan, int64_t most)>& smaller) {
  for (const int64_t wanted = batch;;) {
    PlannedRun run = plan_at(batch);
    const Plan& plan = run.plan;
    const int64_t room = bytes - communicator_bytes(plan, target), workspace = plan.arena_bytes - plan.state_bytes;
    int64_t next = batch;
    if (device_bytes(plan) > room && batch > 1) {
      // The workspace grows with the batch.
      const double share = static_cast<double>(room - device_bytes(plan) + workspace) / static_cast<double>(workspace);
      next = smaller(plan, std::clamp<int64_t>(static_cast<int64_t>(share * static_cast<double>(batch)), 1, batch - 1))
                 .value_or(batch);
    }
    next = least_of_ranks(next);
    if (std::exchange(batch, next) != next) continue;
    if (batch != wanted && device_bytes(plan) <= room)
      note("a micro-batch has {} rows, not {}, to fit in {}", batch, wanted, format_bytes(room));
    return run;
  }
}

Plan with_kernels_compiled(Plan plan, const Device& device) {
  if (World::current().local_size() == 1) return plan;
  make_directories(scoria_home());
  const FileLock turn(scoria_home() / ("compiling-on-" + host_name()));
  find_or_compile(plan.kernels, device.target(), usable_cpus());
  return plan;
}

}  // namespace scoria::inline train

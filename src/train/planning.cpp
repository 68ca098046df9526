#include "train/planning.h"

#include <algorithm>
#include <utility>

#include "base/console.h"
#include "base/text.h"
#include "engine/compiler/parallel/collectives.h"
#include "engine/runtime/session.h"
#include "train/agreement.h"

namespace scoria {
namespace {

// The largest that divides a step and is expected to fit, since the workspace grows with the batch.
int64_t smaller_batch(const Plan& plan, const RunSettings& settings, int64_t room, int ranks) {
  const double share =
      static_cast<double>(room - plan.state_bytes) / static_cast<double>(plan.arena_bytes - plan.state_bytes);
  auto batch = std::clamp<int64_t>(static_cast<int64_t>(share * static_cast<double>(settings.batch_size)), ranks,
                                   settings.batch_size - 1);
  while (batch % ranks != 0 || settings.total_batch_size % (batch * settings.seq_len) != 0) --batch;
  return batch;
}

}  // namespace

const std::vector<std::string>& training_functions() {
  static const std::vector<std::string> names{"init", "init_state", "micro_step", "update", "evaluate"};
  return names;
}

Program record_with_batch(const BuiltRecipe& recipe, RunSettings& settings, const RunRequest& request) {
  Program program = recipe.record(settings);
  const auto hyper = std::ranges::find(program.hypers, kBatchHyper, &HyperInfo::name);
  if (hyper == program.hypers.end()) return program;
  const std::optional<int64_t> wanted = whole_number<int64_t>(hyper->value);
  if (!wanted || *wanted < 1)
    refuse("{} is {}; it must be a whole number of tokens, from 1", kBatchHyper, hyper->value);
  if (*wanted == settings.total_batch_size) return program;
  const bool is_one_micro_batch = settings.small_run && request.batch_size && !settings.hypers.contains(kBatchHyper);
  if (!request.total_batch_size && !is_one_micro_batch) resize_step(settings, *wanted, request);
  // The recipe may scale its rates by it, and holds it in an int.
  settings.hypers[kBatchHyper] = std::to_string(std::min<int64_t>(settings.total_batch_size, INT32_MAX));
  return recipe.record(settings);
}

PlannedRun plan_rank(Program program, const Layout& layout, int rank, const Target& target,
                     const std::vector<std::string>& functions) {
  RankProgram part = partition(program, functions, layout, rank, target);
  Plan plan = compile(part.program, target);
  plan.keeps_state_on_host = layout.keeps_state_on_host && target.gpu;
  return {std::move(program), std::move(plan), std::move(part.shards), std::move(part.program), layout, rank};
}

PlannedRun plan_run(const BuiltRecipe& recipe, Program program, RunSettings& settings, const Target& target,
                    const Room& room, const Distribution& distribution) {
  const Mesh& mesh = distribution.layout.mesh;
  const int ranks = mesh.replicate * mesh.shard;  // That share a micro-batch.
  const int64_t recorded_batch = settings.batch_size;
  for (const std::string& remark : distribution.remarks) note("{}", remark);
  distribution.fit_batch(settings, room.may_shrink_batch);
  PlannedRun run{settings.batch_size == recorded_batch ? std::move(program) : recipe.record(settings)};
  for (const int64_t usual_batch = settings.batch_size;; run.program = recipe.record(settings)) {
    // The state alone is known at once, and planning a huge model takes a while.
    int64_t state_bytes = 0;
    for (const StateInfo& state : run.program.state) state_bytes += state.bytes();
    state_bytes /= mesh.size() / mesh.replicate;
    if (room.must_fit && !distribution.layout.keeps_state_on_host) require_memory(state_bytes, state_bytes, room.bytes);
    const Layout layout = distribution.layout_for(run.program, settings);
    if (layout.is_plain()) run.plan = compile(run.program, target, training_functions());
    if (!layout.is_plain()) run = plan_rank(std::move(run.program), layout, World::current().rank(), target);
    const int64_t bytes = room.bytes - communicator_bytes(run.plan, target);
    const bool shrinks = device_bytes(run.plan) > bytes && run.plan.state_bytes < bytes && room.may_shrink_batch &&
                         target.gpu && settings.batch_size > ranks;
    const int64_t batch =
        least_of_ranks(shrinks ? smaller_batch(run.plan, settings, bytes, ranks) : settings.batch_size);
    if (std::exchange(settings.batch_size, batch) != batch) continue;
    if (settings.batch_size != usual_batch)
      note("a micro-batch has {} rows, not {}, to fit in {}", settings.batch_size, usual_batch, format_bytes(bytes));
    return run;
  }
}

}  // namespace scoria

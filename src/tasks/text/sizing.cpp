#include "tasks/text/sizing.h"

#include "base/console.h"
#include "base/text.h"
#include "engine/runtime/session.h"

namespace scoria::text {
namespace {

// With m micro-batches in a call, each of p ranks idles for (p - 1) / (m + p - 1) of it. A plan grows with m.
constexpr int64_t kFewestPerRank = 2, kMostPerRank = 8;

// The micro-batches of a step are a pipeline's too, so they must be small enough to fill it. Refuses sizes that the
// ranks cannot share out.
void fit_batch(const Mesh& mesh, RunSettings& settings, bool may_shrink) {
  const int sharers = mesh.replicate * mesh.shard;
  if (settings.batch_size % sharers != 0) {
    const int64_t rows = round_up(settings.batch_size, sharers);
    refuse("{} ranks cannot share a micro-batch of {} evenly\nThese would work: --batch-size {} --total-batch-size {}",
           sharers, count_of(settings.batch_size, "row"), rows,
           round_up(settings.total_batch_size, rows * settings.seq_len));
  }
  if (mesh.context > 1 && settings.seq_len % (2 * mesh.context) != 0) {
    refuse("--seq-len {}: a context degree of {} needs a multiple of {}, such as {}", settings.seq_len, mesh.context,
           2 * mesh.context, round_up(settings.seq_len, 2 * mesh.context));
  }
  if (mesh.pipeline == 1) return;
  const int64_t step_rows = settings.total_batch_size / settings.seq_len;
  for (int64_t rows = settings.batch_size; may_shrink && rows > 0; rows -= sharers) {
    if (step_rows % rows == 0) settings.batch_size = rows;
    if (settings.accumulation() >= kFewestPerRank * mesh.pipeline) break;
  }
  if (settings.accumulation() < mesh.pipeline)
    note("a step has fewer micro-batches than the pipeline has ranks, so those mostly wait");
}

}  // namespace

std::vector<HyperInfo> adopt_step_size(const BuiltRecipe& recipe, RunSettings& settings, const RunRequest& request) {
  std::vector<HyperInfo> hypers = recipe.hypers(settings.model());
  const auto hyper = std::ranges::find(hypers, kBatchHyper, &HyperInfo::name);
  if (hyper == hypers.end()) return hypers;
  const std::optional<int64_t> wanted = whole_number<int64_t>(hyper->value);
  if (!wanted || *wanted < 1)
    refuse("{} is {}; it must be a whole number of tokens, from 1", kBatchHyper, hyper->value);
  if (*wanted == settings.total_batch_size) return hypers;
  const bool is_one_micro_batch = settings.small_run && request.batch_size && !settings.hypers.contains(kBatchHyper);
  if (!request.total_batch_size && !is_one_micro_batch) resize_step(settings, *wanted, request);
  // The recipe may scale its rates by it, and holds it in an int.
  hyper->value = settings.hypers[kBatchHyper] = std::to_string(std::min<int64_t>(settings.total_batch_size, INT32_MAX));
  return hypers;
}

PlannedRun plan_run(const BuiltRecipe& recipe, RunSettings& settings, RunSpec& spec, int rank, const Target& target,
                    const Room& room) {
  Distribution& distribution = spec.distribution;
  const Mesh& mesh = distribution.mesh();
  distribution.float8 = settings.float8;
  fit_batch(mesh, settings, room.may_shrink_batch);
  const auto plan_at = [&](int64_t batch) {
    settings.batch_size = batch;
    int64_t in_call = mesh.pipeline == 1 ? 1 : std::min(settings.accumulation(), kMostPerRank * mesh.pipeline);
    while (settings.accumulation() % in_call != 0) --in_call;
    distribution.micro_batches = static_cast<int>(in_call);
    spec.micro_steps = settings.accumulation() / in_call;
    Program program = record(recipe, settings, Use::training, !spec.sinks.gradients.empty(), {},
                             {distribution.batch_ranks(), mesh.context > 1 ? 2 * mesh.context : 1, in_call});
    // The state alone is known at once, and planning a huge model takes a while.
    int64_t state_bytes = 0;
    for (const StateInfo& state : program.state) state_bytes += state.bytes();
    state_bytes /= mesh.size() / mesh.replicate;
    if (room.must_fit && !distribution.layout.keeps_state_on_host) require_memory(state_bytes, state_bytes, room.bytes);
    const Layout layout = distribution.layout_for(program);
    return plan_rank(std::move(program), layout, rank, target);
  };
  // The largest that divides a step.
  const auto smaller = [&](const Plan& plan, int64_t most) -> std::optional<int64_t> {
    const int ranks = distribution.batch_ranks();
    if (!room.may_shrink_batch || !target.gpu || device_bytes(plan) - plan.arena_bytes + plan.state_bytes >= room.bytes)
      return std::nullopt;
    int64_t batch = std::max<int64_t>(most, ranks);
    while (batch % ranks != 0 || settings.total_batch_size % (batch * settings.seq_len) != 0) --batch;
    return batch;
  };
  return plan_within(room.bytes, settings.batch_size, target, plan_at, smaller);
}

PlanReport describe_run(const PlannedRun& run, const RunSettings& settings, const Target& target, int64_t bytes,
                        const Path& emit) {
  const int in_call = run.layout.pipeline.micro_batches;
  const StepSize last = step_sizes(run.program, settings).back();
  const int64_t rows = last.micro_batch.rows * in_call;
  PlanReport shown = describe_plan(run,
                                   {{{"micro_step", last.tokens / last.micro_batch.length / rows}, {"update", 1}},
                                    rows,
                                    static_cast<double>(last.tokens)},
                                   target, bytes, emit);
  shown.fields.update({{"flops_per_token", flops_per_token(run.program)}, {"batch_size", settings.batch_size}});
  return shown;
}

}  // namespace scoria::text

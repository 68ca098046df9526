#include "tools/bench/workload/setup.h"

#include <algorithm>

#include "base/console.h"
#include "base/text.h"
#include "engine/compiler/parallel/collectives.h"
#include "tools/bench/stock_workloads.h"
#include "train/agreement.h"
#include "train/sets.h"

namespace scoria::bench {
namespace {

BuiltRecipe built(const std::string& name) {
  if (name.ends_with(".cpp")) return BuiltRecipe(Path(name));
  check_stock_workload(name);
  return BuiltRecipe(BuiltRecipe::Stock{"bench/" + name});
}

DType operands_for(const std::string& precision, const Target& target) {
  if (precision == "auto") return target.fastest_precision;
  // Where all products have fp16 operands, TF32 has none left to change.
  if (precision == "fp16" || precision == "tf32-fp16") return DType::f16;
  return precision == "bf16" ? DType::bf16 : DType::f32;
}

std::string name_of_precision(const std::string& wanted, DType operands, const Target& target) {
  if (wanted == "tf32" && target.gpu && target.gpu->family.has_tf32_matrix_unit) return wanted;
  if (operands == DType::f16) return target.gpu ? "fp16" : "fp16, emulated";
  return operands == DType::bf16 ? "bf16" : "fp32";
}

// The workspace grows with the batch.
int64_t smaller_batch(const Plan& plan, int64_t batch, int64_t bytes) {
  const double share =
      static_cast<double>(bytes - plan.state_bytes) / static_cast<double>(plan.arena_bytes - plan.state_bytes);
  const int64_t most = std::clamp<int64_t>(static_cast<int64_t>(share * static_cast<double>(batch)), 1, batch - 1);
  return most >= 16 ? most / 8 * 8 : most;
}

}  // namespace

bool is_tiny(const WorkloadOptions& options, const Target& target) {
  return options.size == "auto" ? !target.gpu : options.size == "tiny";
}

Setup::Setup(const WorkloadOptions& options, Target target, bool evaluates)
    : options_(options),
      target_(std::move(target)),
      recipe_(built(options.name)),
      request_{.name = options.name,
               .hypers = parse_sets(options.sets),
               .is_tiny = is_tiny(options, target_),
               .precision = operands_for(options.precision, target_),
               .batch = options.batch.value_or(0),
               .ranks = options.ranks,
               .evaluates = evaluates},
      precision_(name_of_precision(options.precision, request_.precision, target_)),
      workload_(record_workload(recipe_, request_)) {
  target_.allows_tf32 = precision_ == "tf32";
  if (workload_.batch == 0 && options.batch) refuse("--batch-size: {} has no batch", options.name);
  if (workload_.inputs.empty() && options.ranks > 1)
    refuse("--ngpu {}: {} has no inputs for the ranks to share out", options.ranks, options.name);
}

std::string Setup::precision_obstacle() const {
  const bool is_native = operands() == DType::f32 ? options_.precision != "tf32" || precision_ == "tf32"
                                                  : (target_.gpu ? target_.gpu->family.has_matrix_unit
                                                                 : operands() == target_.fastest_precision);
  if (is_native || !options_.needs_native_precision) return "";
  return fmt::format("{} has no instructions for products in {}", target_.name, options_.precision);
}

PlannedRun Setup::plan(int rank) const {
  const Program& program = workload_.program;
  if (options_.ranks == 1 && !options_.recomputes) return {program, compile(program, target_)};
  Layout layout{.mesh = options_.shards ? Mesh{.shard = options_.ranks} : Mesh{.replicate = options_.ranks}};
  layout.recomputation.every_nth_block = options_.recomputes ? 1 : 0;
  std::vector<std::string> functions(program.functions.size());
  std::ranges::transform(program.functions, functions.begin(), &Function::name);
  return plan_rank(program, layout, rank, target_, functions);
}

PlannedRun Setup::plan_within(int64_t bytes, int rank) {
  for (const int64_t wanted = workload_.batch;; workload_ = record_workload(recipe_, request_)) {
    PlannedRun run = plan(rank);
    const int64_t room = bytes - communicator_bytes(run.plan, target_);
    const bool shrinks = run.plan.arena_bytes > room && workload_.batch > 1;
    request_.batch = least_of_ranks(shrinks ? smaller_batch(run.plan, workload_.batch, room) : workload_.batch);
    if (request_.batch != workload_.batch) continue;
    if (workload_.batch != wanted && run.plan.arena_bytes <= room)
      note("the batch is {}, not {}, to fit in {}", workload_.batch, wanted, format_bytes(room));
    return run;
  }
}

int64_t Setup::state_bytes() const {
  int64_t bytes = 0;
  for (const StateInfo& state : workload_.program.state) {
    if (state.kind == StateKind::parameter || state.parameter >= 0) bytes += state.bytes();
  }
  return options_.shards ? bytes / options_.ranks : bytes;
}

std::map<std::string, int64_t> Setup::repeats() const {
  std::map<std::string, int64_t> counts;
  for (const Stage& stage : workload_.stages) counts[stage.function] = stage.repeats;
  if (workload_.program.find("update") != nullptr) counts["update"] = 1;
  return counts;
}

double Setup::peak_rate(const Plan& plan, Device& device) const {
  const std::optional<gpu::Card> card = target_.gpu ? target_.gpu->card : std::nullopt;
  if (flops_of_step(plan) == 0) return card && workload_.units == "GB" ? 1e-9 * card->bytes_per_second : 0;
  // Every unit that has TF32 takes twice as long for it as for 16 bits.
  const double peak = target_.allows_tf32
                          ? device.peak_flops(DType::bf16) / 2
                          : device.peak_flops(operands() == DType::f16 && !target_.gpu ? DType::f32 : operands());
  return workload_.items * peak * options_.ranks / flops_of_step(plan);
}

double Setup::flops_of_step(const Plan& plan) const {
  double flops = 0;
  for (const auto& [function, count] : repeats()) {
    for (const Launch& launch : plan.functions.at(function).launches)
      flops += static_cast<double>(count) * launch.flops;
  }
  return flops * options_.ranks;
}

}  // namespace scoria::bench

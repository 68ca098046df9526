#include "tasks/synthetic/setup.h"

#include <algorithm>

#include "base/console.h"
#include "base/text.h"
#include "engine/graph/verify.h"
#include "train/run_spec.h"

namespace scoria::synthetic {
namespace {

constexpr int64_t kTinyContext = 64, kFullContext = 2048;

std::string checked_name(const std::string& name) {
  if (const std::string fault = fault_of_model_name(kSyntheticModel, name); !fault.empty()) refuse("{}", fault);
  return name;
}

DType operands_for(const std::string& precision, const Target& target) {
  if (precision == "fp8") return DType::bf16;
  // Where all products have fp16 operands, TF32 has none left to change.
  return precision_named(precision == "tf32-fp16" ? "fp16" : precision, target);
}

std::string name_as_run(const std::string& wanted, DType operands, const Target& target) {
  if (wanted == "fp8") return wanted;
  if (wanted == "tf32" && target.gpu && target.gpu->family.has_tf32_matrix_unit) return wanted;
  return std::string(name_of_precision(operands)) + (is_emulated(operands, target) ? ", emulated" : "");
}

}  // namespace

bool is_tiny(const WorkloadOptions& options, const Target& target) {
  return options.size == "auto" ? !target.gpu : options.size == "tiny";
}

Setup::Setup(const WorkloadOptions& options, Target target, bool evaluates)
    : options_(options),
      target_(std::move(target)),
      recipe_(kSyntheticModel, checked_name(options.name)),
      // A workload may include a language model's recipe, which takes its context from here.
      recording_{operands_for(options.precision, target_), is_tiny(options, target_) ? kTinyContext : kFullContext,
                 is_tiny(options, target_), parse_sets(options.sets)},
      sizes_{options.batch.value_or(0), options.ranks, evaluates},
      precision_(name_as_run(options.precision, operands(), target_)) {
  if (options.precision == "fp8" && options.name != "matmul") refuse("--precision fp8: only matmul has it");
  if (options.precision == "fp8") recording_.settings["float8"] = "true";
  record();
  target_.allows_tf32 = precision_ == "tf32";
  if (workload_.batch == 0 && options.batch) refuse("--batch-size: {} has no batch", options.name);
  if (workload_.inputs.empty() && options.ranks > 1)
    refuse("--ngpu {}: {} has no inputs for the ranks to share out", options.ranks, options.name);
}

std::string Setup::precision_obstacle() const {
  const bool is_float8 = precision_ == "fp8";
  const bool is_native = is_float8                      ? target_.gpu && target_.gpu->family.has_float8_matrix_unit
                         : options_.precision == "tf32" ? precision_ == "tf32"
                                                        : !is_emulated(operands(), target_);
  if (is_native || !(options_.needs_native_precision || is_float8)) return "";
  return fmt::format("{} has no instructions for products in {}", target_.name, options_.precision);
}

void Setup::record() {
  program_ = recipe_.record(recording_, sizes_, workload_);
  if (workload_.stages.empty()) fail_as_damaged("it has no part");
  for (const Stage& stage : workload_.stages) require_functions(program_, {stage.function.c_str()});
}

PlannedRun Setup::plan(int rank) const {
  Layout layout{.mesh = options_.shards ? Mesh{.shard = options_.ranks} : Mesh{.replicate = options_.ranks}};
  layout.recomputation.every_nth_block = options_.recomputes ? 1 : 0;
  return plan_rank(program_, layout, rank, target_);
}

PlannedRun Setup::plan_within(int64_t bytes, int rank) {
  const auto plan_at = [&](int64_t batch) {
    sizes_.batch = batch;
    if (batch != workload_.batch) record();
    return plan(rank);
  };
  return scoria::plan_within(bytes, workload_.batch, target_, plan_at,
                             [](const Plan&, int64_t most) { return most >= 16 ? most / 8 * 8 : most; });
}

int64_t Setup::state_bytes() const {
  int64_t bytes = 0;
  for (const StateInfo& state : program_.state) {
    if (state.kind == StateKind::parameter || state.parameter >= 0) bytes += state.bytes();
  }
  return options_.shards ? bytes / options_.ranks : bytes;
}

std::map<std::string, int64_t> Setup::repeats() const {
  std::map<std::string, int64_t> counts;
  for (const Stage& stage : workload_.stages) counts[stage.function] = stage.repeats;
  if (program_.find("update") != nullptr) counts["update"] = 1;
  return counts;
}

double Setup::peak_rate(const Plan& plan, Device& device) const {
  const std::optional<gpu::Card> card = target_.gpu ? target_.gpu->card : std::nullopt;
  if (flops_of_step(plan) == 0) return card && workload_.units == "GB" ? 1e-9 * card->bytes_per_second : 0;
  // Every unit that has TF32 takes twice as long for it as for 16 bits, and nearly every one half as long for 8.
  const double peak = target_.allows_tf32 ? device.peak_flops(DType::bf16) / 2
                                          : device.peak_flops(operands()) * (precision_ == "fp8" ? 2 : 1);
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

}  // namespace scoria::synthetic

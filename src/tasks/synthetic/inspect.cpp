// What can be told of a workload without running it.
#include "base/text.h"
#include "engine/device/gpu/gpu_device.h"
#include "tasks/synthetic/setup.h"
#include "train/bundle.h"
#include "train/plan_report.h"

namespace scoria::synthetic {

Outcome describe_workload(const WorkloadOptions& options, const Target& target) {
  const Setup setup(options, target);
  const RecordedWorkload& workload = setup.workload();
  Json shapes = Json::object(), inputs = Json::object(), hypers = Json::object();
  for (const StateInfo& state : setup.program().state) {
    if (state.kind == StateKind::parameter) shapes[state.name] = state.shape;
  }
  for (const auto& [name, input] : workload.inputs) inputs[name] = input.shape;
  for (const HyperInfo& hyper : setup.program().hypers) hypers[hyper.name] = hyper.value;
  const std::string text = to_text({{"parameters", count_parameters(setup.program())},
                                    {"trained_parameters", workload.trained_parameters},
                                    {"batch_size", workload.batch},
                                    {"items", workload.items},
                                    {"units", workload.units},
                                    {"hyperparameters", hypers},
                                    {"inputs", inputs},
                                    {"shapes", shapes}});
  return {text + "\n", text};
}

void bundle_workload(const WorkloadOptions& options, const Target& target, const std::string& folder) {
  const Plan plan = Setup(options, target).plan(0).plan;
  write_bundle(folder, gpu::kernels_to_run(plan, target, gpu::Coverage::best_guess), target);
}

Outcome plan_workload(const WorkloadOptions& options, const Target& target, int64_t bytes, const std::string& emit) {
  Setup setup(options, target);
  const PlannedRun run = setup.plan_within(bytes, options.ranks - 1);
  const RecordedWorkload& workload = setup.workload();
  PlanReport shown =
      describe_plan(run, {setup.repeats(), workload.batch, workload.items, workload.units}, target, bytes, emit);
  // Its flops are those of all devices.
  const bool fits = shown.fields["fits"] != false;
  shown.fields.update({{"fits", fits}, {"flops", setup.flops_of_step(run.plan)}, {"precision", setup.precision()}});
  return {shown.text, to_text(shown.fields),
          fits ? "" : fmt::format("{} does not fit in {}", options.name, format_bytes(bytes))};
}

}  // namespace scoria::synthetic

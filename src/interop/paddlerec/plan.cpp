#include "engine/device/gpu/gpu_device.h"
#include "engine/nn/sparse_adam.h"
#include "interop/paddlerec/setup.h"
#include "train/bundle.h"
#include "train/plan_report.h"

namespace scoria::paddlerec {

Outcome plan(const ModelOptions& model, const PlanOptions& options) {
  const bool is_here = options.target.empty() || options.target == "cpu";
  const std::unique_ptr<Device> device =
      is_here ? open_device(options.target.empty() ? chosen_device(model) : "cpu", model.threads) : nullptr;
  const Target target = is_here ? device->target() : gpu::target_named(options.target);
  const Setup setup(model, target.fastest_precision, options.ranks);
  std::vector<std::string> functions{"init", "init_state", "micro_step", "evaluate", "settle"};
  for (const Part part : {Part::train, Part::validation, Part::test}) {
    if (!options.bundle.empty() && setup.has(part))
      std::ranges::copy(setup.functions(part), std::back_inserter(functions));
  }
  const PlannedRun run = setup.plan(target, functions, options.ranks - 1, options.ranks);
  if (!options.bundle.empty()) write_bundle(options.bundle, gpu::kernels_to_run(run.plan, target), target);
  const int64_t batch = setup.settings.sizes.train_batch;
  StepShape step{{{"micro_step", 1}}, batch, static_cast<double>(batch), "samples"};
  if (const auto settle = run.plan.functions.find("settle"); settle != run.plan.functions.end()) {
    for (const Launch& launch : settle->second.launches) step.other_bytes += launch.bytes_moved / kMostPendingSteps;
  }
  return describe_plan(run, step, target, INT64_MAX, options.emit).outcome();
}

}  // namespace scoria::paddlerec

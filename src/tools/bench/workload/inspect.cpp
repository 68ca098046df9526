// What can be told of a workload without running it.
#include "base/text.h"
#include "engine/compiler/parallel/collectives.h"
#include "engine/device/gpu/gpu_device.h"
#include "tools/bench/workload/setup.h"
#include "train/bundle.h"
#include "train/gpu_report.h"
#include "train/language_model.h"

namespace scoria::bench {

Outcome describe_workload(const WorkloadOptions& options, const Target& target) {
  const Setup setup(options, target);
  const RecordedWorkload& workload = setup.workload();
  Json shapes = Json::object(), inputs = Json::object(), hypers = Json::object();
  for (const StateInfo& state : workload.program.state) {
    if (state.kind == StateKind::parameter) shapes[state.name] = state.shape;
  }
  for (const auto& [name, input] : workload.inputs) inputs[name] = input.shape;
  for (const HyperInfo& hyper : workload.program.hypers) hypers[hyper.name] = hyper.value;
  const std::string text = to_text({{"parameters", count_parameters(workload.program)},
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
  if (!emit.empty() && !target.gpu) refuse("--emit needs --plan with a GPU");
  if (!emit.empty()) make_directories(emit);
  Setup setup(options, target);
  const Plan plan = setup.plan_within(bytes, 0).plan;
  const RecordedWorkload& workload = setup.workload();
  int64_t launches = 0;
  for (const auto& [function, count] : setup.repeats())
    launches += count * std::ssize(plan.functions.at(function).launches);
  const bool fits = plan.arena_bytes + communicator_bytes(plan, target) <= bytes;
  const int64_t parameters = count_parameters(workload.program);
  Json result{{"peak_memory_mb", static_cast<double>(plan.arena_bytes) * 0x1p-20},
              {"state_mb", static_cast<double>(plan.state_bytes) * 0x1p-20},
              {"fits", fits},
              {"launches_per_step", launches},
              {"flops", setup.flops_of_step(plan)},
              {"spills", nullptr},
              {"kernels", plan.kernels.size()},
              {"parameters", parameters},
              {"batch_size", workload.batch},
              {"target", target.name},
              {"precision", setup.precision()}};
  GpuReport of_gpu;
  if (target.gpu) of_gpu = report_on_gpu(plan, target, setup.repeats(), 1, emit);
  of_gpu.fields.erase("roofline_estimate");
  result.update(of_gpu.fields);
  return {fmt::format(
              "{}target:       {}, {}\nparameters:   {}\nbatch:        {} a device\npeak memory:  {} a device ({} of "
              "state)\neach step:    {} launches, {:.1f} GFLOP on all devices\n{}",
              of_gpu.table, target.name, setup.precision(), with_commas(parameters), workload.batch,
              format_bytes(plan.arena_bytes), format_bytes(plan.state_bytes), with_commas(launches),
              1e-9 * setup.flops_of_step(plan), of_gpu.summary.substr(0, of_gpu.summary.find("roofline:"))),
          to_text(result), fits ? "" : fmt::format("{} does not fit in {}", options.name, format_bytes(bytes))};
}

}  // namespace scoria::bench

#include "base/text.h"
#include "engine/compiler/gpu/architecture.h"
#include "engine/compiler/parallel/collectives.h"
#include "engine/device/gpu/gpu_device.h"
#include "rec/adam.h"
#include "rec/setup.h"
#include "train/bundle.h"
#include "train/gpu_report.h"
#include "train/language_model.h"

namespace scoria::rec {

Outcome plan(const ModelOptions& model, const PlanOptions& options) {
  const bool is_here = options.target.empty() || options.target == "cpu";
  const std::unique_ptr<Device> device =
      is_here ? open_device(options.target.empty() ? chosen_device(model) : "cpu", model.threads) : nullptr;
  const Target target = is_here ? device->target() : gpu::target_named(options.target);
  if (!options.emit.empty() && !target.gpu) refuse("--emit needs a GPU --target");
  if (!options.emit.empty()) make_directories(options.emit);
  const Setup setup(model, target.fastest_precision, options.ranks);
  const Plan planned =
      setup.plan(target, {"init", "init_state", "micro_step", "settle", "evaluate"}, 0, options.ranks).plan;
  if (!options.bundle.empty()) write_bundle(options.bundle, gpu::kernels_to_run(planned, target), target);

  int64_t launches = 0, moved = 0, sent = 0;
  double flops = 0;
  for (const Launch& launch : planned.functions.at("micro_step").launches) {
    if (const auto* op = std::get_if<CollectiveOp>(&launch.op)) sent += bytes_sent(*op);
    if (is_communication(launch.op)) continue;
    launches += target.gpu ? std::ssize(stages_of(launch, planned, target)) : 1;
    moved += launch.bytes_moved;
    flops += launch.flops;
  }
  if (const auto settle = planned.functions.find("settle"); settle != planned.functions.end()) {
    for (const Launch& launch : settle->second.launches) moved += launch.bytes_moved / kMostPendingSteps;
  }
  const int64_t parameters = count_parameters(setup.model.program);
  Json result{{"peak_memory_mb", static_cast<double>(planned.arena_bytes) * 0x1p-20},
              {"state_mb", static_cast<double>(planned.state_bytes) * 0x1p-20},
              {"launches", launches},
              {"flops", flops},
              {"bytes_moved", moved},
              {"bytes_sent", sent},
              {"spills", nullptr},
              {"kernels", planned.kernels.size()},
              {"parameters", parameters},
              {"target", target.name},
              {"precision", setup.precision()}};
  GpuReport of_gpu;
  if (target.gpu) of_gpu = report_on_gpu(planned, target, {{"micro_step", 1}}, setup.request.train_batch, options.emit);
  of_gpu.fields.erase("roofline_estimate");
  result.update(of_gpu.fields);
  return {
      fmt::format("{}target:       {}, {}\nparameters:   {}\npeak memory:  {} a rank ({} of state)\n"
                  "each step:    {} launches, {:.2f} GFLOP, {} moved, {} sent\n{}",
                  of_gpu.table, target.name, setup.precision(), with_commas(parameters),
                  format_bytes(planned.arena_bytes), format_bytes(planned.state_bytes), launches, 1e-9 * flops,
                  format_bytes(moved), format_bytes(sent), of_gpu.summary.substr(0, of_gpu.summary.find("roofline:"))),
      to_text(result)};
}

}  // namespace scoria::rec

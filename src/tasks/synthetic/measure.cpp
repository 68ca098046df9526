// Runs a workload's steps in the trainer, and tells their rates.
#include <cmath>

#include "base/host.h"
#include "base/text.h"
#include "engine/compiler/parallel/collectives.h"
#include "tasks/synthetic/inputs.h"
#include "tasks/synthetic/observer.h"
#include "tasks/synthetic/setup.h"
#include "train/agreement.h"
#include "train/trainer.h"

namespace scoria::synthetic {
namespace {

// Of the free memory. The rest is for the tuning of kernels and, on a CPU, the process and its collectives.
constexpr double kUsableShare = 0.9;

class Measurement final : public Task {
 public:
  Measurement(const RecordedWorkload& workload, Trainer& trainer, const Duration& duration)
      : workload_(workload), trainer_(trainer), observer_(duration, workload.units) {}

 private:
  bool begin_step() override { return !observer_.is_done(); }

  bool feed(int32_t micro_step) override {
    for (size_t i = 0; micro_step == 0 && i + 1 < workload_.stages.size(); ++i) {
      const auto& [function, repeats] = workload_.stages[i];
      for (int32_t repeat = 0; repeat < repeats; ++repeat) {
        trainer_.session().set_scalar(function, "micro_batch", repeat);
        trainer_.run_clocked(function, 1 / static_cast<double>(repeats));
      }
    }
    return true;
  }

  std::string count(const Step& step, Json& event) override {
    if (trainer_.program().find("update") == nullptr) event.erase("loss");
    if (!std::isfinite(step.reported.value("loss", event.value("loss", 0.0))))
      return fmt::format("the loss is not finite in step {}", trainer_.steps_done() + 1);
    event.update(observer_.add_step(workload_.items * step.reported.value(kCountedShare, 1.0), step.seconds));
    return "";
  }

  const RecordedWorkload& workload_;
  Trainer& trainer_;
  Observer observer_;
};

RunSpec spec_of(const WorkloadOptions& options, const RecordedWorkload& workload) {
  RunSpec spec{.seed = options.seed,
               .micro_steps = workload.stages.back().repeats,
               .sinks = {.trace_every = options.traces ? 1 : 0}};
  if (options.out.empty()) return spec;
  spec.sinks.events = Path(options.out) / "events.jsonl";
  spec.sinks.tensorboard = Path(options.out) / "tb";
  return spec;
}

}  // namespace

void measure_workload(const WorkloadOptions& options, const Duration& duration, Device& device, const View& view) {
  World& world = World::current();
  const auto skip = [&](const std::string& reason) { EventStream(view).emit("skipped", {{"reason", reason}}); };
  Setup setup(options, device.target());
  if (const std::string obstacle = setup.precision_obstacle(); !obstacle.empty()) return skip(obstacle);
  const int sharers = device.target().gpu ? 1 : world.local_size();
  const int64_t usable =
      least_of_ranks(static_cast<int64_t>(kUsableShare * static_cast<double>(device.available_bytes()) / sharers));
  const auto skip_for_memory = [&](int64_t needed) {
    skip(fmt::format("it needs at least {} a device, and {} can be used", format_bytes(needed), format_bytes(usable)));
  };
  if (setup.state_bytes() > usable) return skip_for_memory(setup.state_bytes());
  PlannedRun planned = setup.plan_within(usable, world.rank());
  const int64_t bytes = most_of_ranks(planned.plan.arena_bytes);
  const int64_t needed = bytes + most_of_ranks(communicator_bytes(planned.plan, device.target()));
  if (needed > usable) return skip_for_memory(needed);

  const RecordedWorkload& workload = setup.workload();
  Json facts{{"batch_size", workload.batch},
             {"parameters", count_parameters(setup.program())},
             {"flops_per_item", setup.flops_of_step(planned.plan) / workload.items},
             {"peak_rate", setup.peak_rate(planned.plan, device)},
             {"planned_bytes", bytes},
             {"precision", setup.precision()}};
  Trainer trainer(spec_of(options, workload), std::move(planned), device, view);
  trainer.initialize();
  fill_inputs(workload, options.seed, trainer.session());
  trainer.session().wait();
  std::set<std::string> problems;
  for (const auto& of_rank : world.all_gather(trainer.session().facts().problems))
    problems.insert(of_rank.begin(), of_rank.end());
  facts["problems"] = problems;
  trainer.open_outputs();
  trainer.begin({{"workload", facts}});
  Measurement measurement(workload, trainer, duration);
  const Trainer::Ending ending = trainer.run_steps(measurement);
  const bool has_passed = ending == Trainer::Ending::done;
  trainer.conclude(has_passed ? "passed" : "failed", has_passed && !device.target().gpu
                                                         ? Json{{"resident_mb", peak_resident_bytes() >> 20}}
                                                         : Json::object());
  if (ending == Trainer::Ending::diverged) fail("{}", trainer.fault());
  if (ending == Trainer::Ending::stopped) fail("interrupted after {}", count_of(trainer.steps_done(), "step"));
  if (const std::optional<Error>& unwritten = trainer.events().write_error()) throw Error(*unwritten);
}

}  // namespace scoria::synthetic

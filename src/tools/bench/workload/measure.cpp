// Runs a workload's steps in the training loop, and tells their rates.
#include <cmath>

#include "base/console.h"
#include "base/host.h"
#include "base/text.h"
#include "engine/compiler/parallel/collectives.h"
#include "tools/bench/workload/inputs.h"
#include "tools/bench/workload/observer.h"
#include "tools/bench/workload/setup.h"
#include "train/agreement.h"
#include "train/language_model.h"
#include "train/loop.h"
#include "train/trace.h"

namespace scoria::bench {
namespace {

// Of the free memory. The rest is for the tuning of kernels and, on a CPU, the process and its collectives.
constexpr double kUsableShare = 0.9;

class Measurement final : public TrainingLoop {
 public:
  Measurement(const RecordedWorkload& workload, PlannedRun planned, Device& device, int64_t seed,
              const Duration& duration)
      : TrainingLoop(std::move(planned), device, seed, workload.stages.back().repeats),
        workload_(workload),
        observer_(duration, workload.units) {
    run_seeded("init");
    run_seeded("init_state");
    fill_inputs(workload, seed, session_);
    session_.wait();
  }

  const LoadFacts& facts() const { return session_.facts(); }

  void run(bool traces) {
    if (traces) trace_.emplace();
    const Ending ending = run_steps();
    if (trace_) note("{}", trace_->table());
    if (ending == Ending::diverged) fail("the loss is not finite in step {}", observer_.steps() + 1);
    if (ending == Ending::stopped) fail("interrupted after {}", count_of(observer_.steps(), "step"));
  }

 private:
  int64_t steps_done() const override { return observer_.steps(); }
  double fraction_done() const override { return observer_.fraction_done(); }
  bool begin_step() override {
    if (trace_) timings_ = trace_->begin_step();
    return true;
  }

  bool feed(int32_t micro_step) override {
    for (size_t i = 0; micro_step == 0 && i + 1 < workload_.stages.size(); ++i) {
      const auto& [function, repeats] = workload_.stages[i];
      for (int32_t repeat = 0; repeat < repeats; ++repeat) {
        session_.set_scalar(function, "micro_batch", repeat);
        run_clocked(function, 1 / static_cast<double>(repeats));
      }
    }
    return true;
  }

  bool end_step(const Step& step) override {
    if (trace_) trace_->end_step();
    Json values{{"task", "train"}};
    if (program_.find("update") != nullptr) values["loss"] = step.loss;
    values.update(step.reported);
    if (!std::isfinite(values.value("loss", 0.0))) return false;
    if (values.size() > 1) tell(values);
    observer_.add_step(workload_.items, step.seconds);
    return true;
  }

  const RecordedWorkload& workload_;
  Observer observer_;
  std::optional<Trace> trace_;
};

void skip_for_memory(int64_t needed, int64_t usable) {
  tell({{"skipped", fmt::format("it needs at least {} a device, and {} can be used", format_bytes(needed),
                                format_bytes(usable))}});
}

}  // namespace

void measure_workload(const WorkloadOptions& options, const Duration& duration, Device& device) {
  const World& world = World::current();
  Setup setup(options, device.target());
  if (const std::string obstacle = setup.precision_obstacle(); !obstacle.empty()) return tell({{"skipped", obstacle}});
  const int sharers = device.target().gpu ? 1 : world.local_size();
  const int64_t usable =
      least_of_ranks(static_cast<int64_t>(kUsableShare * static_cast<double>(device.available_bytes()) / sharers));
  if (setup.state_bytes() > usable) return skip_for_memory(setup.state_bytes(), usable);
  PlannedRun planned = setup.plan_within(usable, world.rank());
  const int64_t bytes = -least_of_ranks(-planned.plan.arena_bytes);
  const int64_t needed = bytes - least_of_ranks(-communicator_bytes(planned.plan, device.target()));
  if (needed > usable) return skip_for_memory(needed, usable);

  const RecordedWorkload& workload = setup.workload();
  Json facts{{"batch_size", workload.batch},
             {"parameters", count_parameters(workload.program)},
             {"flops_per_item", setup.flops_of_step(planned.plan) / workload.items},
             {"peak_rate", setup.peak_rate(planned.plan, device)},
             {"planned_bytes", bytes},
             {"precision", setup.precision()}};
  Measurement measurement(workload, std::move(planned), device, options.seed, duration);
  std::set<std::string> problems;
  for (const std::string& of_rank : World::current().all_gather(to_text(measurement.facts().problems)))
    problems.merge(parse_json(of_rank).get<std::set<std::string>>());
  facts["problems"] = problems;
  tell({{"workload", facts}});
  measurement.run(options.traces);
  if (!device.target().gpu) tell({{"resident_mb", peak_resident_bytes() >> 20}});
}

}  // namespace scoria::bench

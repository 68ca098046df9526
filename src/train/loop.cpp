#include "train/loop.h"

#include <algorithm>

#include "base/environment.h"
#include "base/interrupts.h"
#include "engine/compiler/kernel_cache.h"
#include "train/agreement.h"

namespace scoria {

Plan with_kernels_compiled(Plan plan, const Device& device) {
  if (World::current().local_size() == 1) return plan;
  make_directories(scoria_home());
  const FileLock turn(scoria_home() / ("compiling-on-" + host_name()));
  find_or_compile(plan.kernels, device.target(), usable_cpus());
  return plan;
}

TrainingLoop::TrainingLoop(PlannedRun&& planned, Device& device, int64_t seed, int64_t micro_steps)
    : program_(std::move(planned.program)),
      shards_(std::move(planned.shards)),
      layout_(std::move(planned.layout)),
      session_(with_kernels_compiled(std::move(planned.plan), device), device),
      seed_(seed),
      micro_steps_(micro_steps) {}

TrainingLoop::Ending TrainingLoop::run_steps() {
  was_interrupted_ = on_any_rank(interrupt_received() != 0);
  while (fraction_done() < 1) {
    const std::optional<Step> step = !was_interrupted_ && begin_step() ? run_step() : std::nullopt;
    if (!step) return Ending::stopped;
    if (!end_step(*step)) return Ending::diverged;
  }
  return Ending::done;
}

void TrainingLoop::run_seeded(const std::string& function) {
  session_.set_scalar(function, "seed", static_cast<int32_t>(seed_));
  session_.run(function, timings_);
}

void TrainingLoop::run_clocked(const std::string& function, double weight) {
  session_.set_scalar(function, "step", static_cast<int32_t>(steps_done()));
  session_.set_scalar(function, "progress", static_cast<float>(fraction_done()));
  run_seeded(function);
  for (const auto& [name, slot] : session_.plan().functions.at(function).outputs) {
    if (slot.shape.empty())
      session_.read_later(slot, &readings_.emplace_back(Reading{name, weight}).value, sizeof(float));
  }
}

std::optional<TrainingLoop::Step> TrainingLoop::run_step() {
  const Stopwatch watch;
  readings_.clear();
  for (int32_t micro_step = 0; micro_step < micro_steps_; ++micro_step) {
    if (!feed(micro_step)) {
      session_.wait();
      return std::nullopt;
    }
    session_.set_scalar("micro_step", "micro_batch", micro_step);
    run_clocked("micro_step", 1 / static_cast<double>(micro_steps_));
  }
  before_update();
  if (program_.find("update") != nullptr) run_clocked("update", 1);
  // The step's only wait. Weights that a diverged step has spoilt are never saved.
  session_.wait();
  Step step;
  for (const auto& [name, weight, value] : readings_) {
    if (name.starts_with(kReportPrefix)) {
      const std::string key = name.substr(kReportPrefix.size());
      step.reported[key] = step.reported.value(key, 0.0) + weight * value;
    } else {
      step.loss += weight * value;
      step.last_loss = value;
    }
  }
  struct Told {
    double seconds;
    int64_t signal;
  };
  const std::vector<Told> told = World::current().all_gather(Told{watch.seconds(), interrupt_received()});
  step.seconds = told[0].seconds;
  was_interrupted_ = std::ranges::any_of(told, [](const Told& of_rank) { return of_rank.signal != 0; });
  return step;
}

}  // namespace scoria

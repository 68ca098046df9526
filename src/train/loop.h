#pragma once

#include <deque>

#include "base/json.h"
#include "train/planning.h"

namespace scoria {

// A node's ranks need mostly the same kernels, so they take turns, and the later ones find those in the cache.
Plan with_kernels_compiled(Plan plan, const Device& device);

// The training loop, on one rank or many. What derives from it supplies the data, and owns the budget and the records.
class TrainingLoop {
 public:
  virtual ~TrainingLoop() = default;

 protected:
  struct Step {
    double loss = 0;  // The mean over the micro-batches.
    double last_loss = 0;
    double seconds = 0;  // By the first rank's clock.
    Json reported = Json::object();
  };
  enum class Ending : uint8_t { done, stopped, diverged };

  // Each step runs `micro_step` so many times, and then `update`.
  TrainingLoop(PlannedRun&& planned, Device& device, int64_t seed, int64_t micro_steps);

  Ending run_steps();
  void run_seeded(const std::string& function);
  // Within a step. Also asks for the function's loss and reports, each of which will count `weight` times.
  void run_clocked(const std::string& function, double weight);
  // On any rank, by the end of the last step.
  bool was_interrupted() const { return was_interrupted_; }

  // Each must give the same on all ranks.
  virtual int64_t steps_done() const = 0;
  virtual double fraction_done() const = 0;
  // False stops the run.
  virtual bool begin_step() = 0;
  // Sets the inputs of a micro_step. False gives the step up, and stops the run.
  virtual bool feed(int32_t micro_step) = 0;
  // The place to ask for outputs that are not scalars.
  virtual void before_update() {}
  // False if the step has diverged.
  virtual bool end_step(const Step& step) = 0;

  Program program_;
  Shards shards_;
  Layout layout_;
  Session session_;
  std::vector<LaunchTiming>* timings_ = nullptr;  // While set, every launch is timed.

 private:
  // A scalar output, on its way from the device.
  struct Reading {
    std::string name;
    double weight;
    float value = 0;
  };

  std::optional<Step> run_step();

  int64_t seed_, micro_steps_;
  std::deque<Reading> readings_;
  bool was_interrupted_ = false;
};

}  // namespace scoria

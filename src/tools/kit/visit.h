#pragma once

// What the stages of one run of a kit share.

#include <cmath>

#include "base/environment.h"
#include "engine/compiler/gpu/cards.h"
#include "fleet/process.h"
#include "tools/kit/commands.h"
#include "tools/kit/manifest.h"

namespace scoria::kit {

// The first steps load libraries, compile and touch memory, on either side.
constexpr size_t kWarmUpSteps = 2;

// Thrown by a stage that does not apply here. One that fails throws an Error, and keeps what it has put in the report.
struct Skipped {
  std::string reason;
};

class Visit {
 public:
  Visit(const RunOptions& chosen, Manifest held);

  void begin_stage(const std::string& name, double seconds);
  // Of the stage, before SCORIA_TIMEOUT_SCALE stretches them.
  double seconds_left() const { return limit_ - clock_.seconds() / scaled_timeout(1); }

  // Runs it within `seconds` and the stage's limit, and logs its messages.
  ProcessResult run(Command command, double seconds = INFINITY) const;
  ProcessResult scoria(const Words& arguments, const std::map<std::string, std::string>& environment = {}) const;
  // The median step after the warm-up, or null if there is none.
  Json tokens_per_second(const std::vector<double>& step_seconds) const;

  const RunOptions& options;
  const Manifest manifest;
  const TemporaryDirectory work;
  std::string device;  // A value of --device.
  std::optional<gpu::Card> card;
  Json report;

 private:
  Stopwatch clock_;
  double limit_ = 0;
};

// Why a child has failed, in a line.
std::string failure_of(const ProcessResult& result);

// The stages.
void describe_machine(Visit& visit);
void train_on_own_kernels(Visit& visit);
void run_self_test(Visit& visit);
void train_tuned(Visit& visit);
void time_kernels(Visit& visit);
void time_peer(Visit& visit);
void train_job_file(Visit& visit);
void train_dnn(Visit& visit);
void run_tiny_benches(Visit& visit);

}  // namespace scoria::kit

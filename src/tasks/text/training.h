#pragma once

#include "base/outcome.h"
#include "data/packer.h"
#include "engine/device/device.h"
#include "tasks/text/settings.h"

namespace scoria::text {

struct TrainOptions {
  RunRequest request;
  RunSpec spec;  // Its layout, when it saves and stops, and its sinks. TensorBoard's folder lies within the run's.
  std::string out;
  bool resume = false, audits = false;
  Part held_out = Part::whole;
};

// Trains a recipe on packed documents against a budget, and scores it in bits per byte. SIGINT and SIGTERM make it save
// a checkpoint and return.
Outcome train(const TrainOptions& options, Device& device);

}  // namespace scoria::text

#pragma once

#include "base/outcome.h"
#include "data/packer.h"
#include "train/distribution.h"

namespace scoria {

struct TrainOptions {
  RunRequest request;
  std::string out, gradients_file;
  bool resume = false, trace = false, audits = false;
  std::string tensorboard_folder;  // Within the run's. Empty for none.
  Distribution distribution;
  Part held_out = Part::whole;
  std::optional<int64_t> stop_after;  // Steps in all.
  double checkpoint_seconds = 60;
};

// SIGINT and SIGTERM make it save a checkpoint and return.
Outcome train(const TrainOptions& options, Device& device);

}  // namespace scoria

#pragma once

#include "pretrain/dataset.h"

namespace scoria::pretrain {

struct JobOptions {
  std::string precision = "auto";
  std::string gradients_folder;  // For those of the first step, as the optimizer gets them.
};

// As this rank of the job. SIGINT and SIGTERM make it save a checkpoint, if the job has them, and return.
Outcome train_job(const Job& job, const Dataset& data, const JobOptions& options, Device& device);

// Of the pipeline's rank that needs the most memory. It allocates no weights and reads no data.
Outcome plan_job(const Job& job, const std::string& precision, const Target& target, const Room& room,
                 const Path& emit);

}  // namespace scoria::pretrain

#pragma once

#include "base/outcome.h"
#include "interop/torchtitan/dataset.h"

namespace scoria::torchtitan {

// As this rank of the job. SIGINT and SIGTERM make it save a checkpoint, if the job has them, and return. `precision`
// is a value of --precision.
Outcome train_job(const Job& job, const Dataset& data, const std::string& precision, Device& device);

// It allocates no weights and reads no data. `bytes` is a device's memory.
Outcome plan_job(const Job& job, const std::string& precision, const Target& target, int64_t bytes, const Path& emit);

}  // namespace scoria::torchtitan

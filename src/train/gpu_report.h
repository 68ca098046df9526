#pragma once

#include "base/files.h"
#include "base/json.h"
#include "engine/compiler/gpu/candidates.h"

namespace scoria::inline train {

constexpr std::string_view kEmittedRole = "emitted plan";

// The kernels of a launch's best guess.
std::vector<gpu::Stage> stages_of(const Launch& launch, const Plan& plan, const Target& target);

struct GpuReport {
  std::string table, summary;
  Json fields = Json::object();
};

// Compiles the plan's kernels, and tells their resources and the roofline. A step of `tokens` runs each function of
// `repeats` that many times. With `emit`, the source and the compiled kernels are written there.
GpuReport report_on_gpu(const Plan& plan, const Target& target, const std::map<std::string, int64_t>& repeats,
                        double tokens, const Path& emit);

}  // namespace scoria::inline train

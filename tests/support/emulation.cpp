#include "support/emulation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "base/environment.h"
#include "base/error.h"

namespace scoria {

bool is_full_run() { return environment_variable("SCORIA_TEST_FULL").has_value(); }

std::vector<std::string> every_emulated_target() {
  return {"gfx90a",  "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201",
          "gfx1250", "sm_80",  "gfx906", "gfx1151", "sm_75"};
}

std::vector<std::string> emulated_targets() {
  if (kIsSanitized) return {"gfx1201", "sm_80"};
  std::vector<std::string> targets = every_emulated_target();
  if (is_full_run()) return targets;
  for (const char* close_relative : {"gfx906", "gfx1151", "sm_75"}) std::erase(targets, close_relative);
  return targets;
}

Environment emulating(const std::string& gpus, const std::string& faults) {
  const Path folder = program_path().parent_path() / "emulator";
  // The compiler's path is in a kernel's key, and sanitized builds share the release build's kernels.
  const Path released = folder.parent_path().parent_path() / "build/emulator/emulated_compiler";
  const bool shares_kernels = kIsSanitized && std::filesystem::exists(released);
  return {{"EMULATED_GPUS", gpus},
          {"EMULATED_GPU_FAULTS", faults},
          {"SCORIA_GPU_LIBRARIES", fmt::format("{0}/drivers:{0}/gemm", folder.string())},
          {"SCORIA_CXX", shares_kernels ? released : folder / "emulated_compiler"},
          {"SCORIA_GPU_STRICT", "1"},
          {"SCORIA_TIMEOUT_SCALE", "20"}};
}

Environment on_real_gpus() { return {{"SCORIA_GPU_LIBRARIES", ""}, {"SCORIA_SYSROOT", ""}, {"SCORIA_CXX", ""}}; }

Command with(Command command, const Environment& environment) {
  for (const auto& [name, value] : environment) command.environment[name] = value;
  return command;
}

gpu::GpuInfo emulated_gpu(const std::string& target) {
  // The drivers are started once, so they are told of every target.
  std::vector<std::string> targets = emulated_targets();
  if (std::ranges::count(targets, "gfx942") == 0) targets.emplace_back("gfx942");
  for (const auto& [name, value] :
       emulating(fmt::format("{} sm_89 sm_90 gfx1201,megabytes=65536", fmt::join(targets, " "))))
    ::setenv(name.c_str(), value.c_str(), 1);
  const std::vector<gpu::GpuInfo> gpus = gpu::survey_gpus().gpus;
  for (const gpu::GpuInfo& gpu : std::views::reverse(gpus)) {
    if (gpu.architecture == target) return gpu;
  }
  fail("{} is not emulated", target);
}

}  // namespace scoria

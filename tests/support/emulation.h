#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/device/gpu/gpu_device.h"
#include "fleet/process.h"

namespace scoria {

using Environment = std::map<std::string, std::string>;

#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

// Whether ./x test was given --full.
bool is_full_run();
// A target of each family. The sanitizers watch the program and not its kernels, so under them it is one a vendor.
std::vector<std::string> emulated_targets();
// Those of a full run.
std::vector<std::string> every_emulated_target();

// Makes a command see these GPUs; tests/emulator/runtime.h has the words. Any drop or fallback is then an error.
Environment emulating(const std::string& gpus, const std::string& faults = "");
// Lets a command see the machine's own GPUs, which the tests otherwise hide, and the real compiler.
Environment on_real_gpus();
Command with(Command command, const Environment& environment);

// One of emulated_targets(), gfx942, sm_89 or sm_90, in this process.
gpu::GpuInfo emulated_gpu(const std::string& target);

}  // namespace scoria

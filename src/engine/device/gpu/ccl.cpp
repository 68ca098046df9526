#include "engine/device/gpu/ccl.h"

#include <cstdlib>

#include "base/environment.h"
#include "base/module.h"
#include "engine/device/gpu/libraries.h"

namespace scoria::gpu {
namespace {

// 2.10 brought bf16. Older releases also count their versions in another way, with smaller numbers.
constexpr int kOldestVersion = 21000;

Path locate(const Driver& driver) {
  const bool is_amd = driver.vendor() == Vendor::amd;
  const std::vector<Path> folders = library_folders_for(driver.library());
  if (const auto found = find_library(is_amd ? "librccl" : "libnccl", is_amd ? 1 : 2, folders)) return *found;
  const char* name = is_amd ? "librccl.so.1" : "libnccl.so.2";
  if (is_known_to_loader(name)) return name;
  refuse("several GPUs need {} ({}), which was not found\nInstall {}, or add its folder to LD_LIBRARY_PATH.",
         is_amd ? "RCCL" : "NCCL", name, is_amd ? "ROCm's package rccl" : "libnccl2 or the wheel nvidia-nccl-cu12");
}

}  // namespace

Ccl::Ccl(const Driver& driver) : release_(driver.vendor() == Vendor::amd ? "RCCL" : "NCCL") {
  const Path library = locate(driver);
  // Any other value, even "true", makes its calls return before they are done.
  ::setenv("NCCL_COMM_BLOCKING", "1", 1);
  const Module module(library);
  module.bind(GetVersion, "ncclGetVersion");
  module.bind(GetErrorString, "ncclGetErrorString");
  int version = 0;
  check(GetVersion(&version), "tell its version");
  if (version < kOldestVersion) refuse("{} is too old; {} 2.10 or newer is needed", library.string(), release_);
  release_ += fmt::format(" {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
#define SCORIA_BIND_CCL(name, ...) module.bind(name, "nccl" #name);
  SCORIA_CCL_CALLS(SCORIA_BIND_CCL)
}

void Ccl::check(int status, std::string_view action) const {
  if (status != 0)
    fail("{} cannot {}: {} (error {})\nWith NCCL_DEBUG=WARN it says more.", release_, action, GetErrorString(status),
         status);
}

}  // namespace scoria::gpu

#include "fleet/runtime_variables.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/text.h"
#include "fleet/amd.h"

namespace scoria::inline fleet {
namespace {

using Value = const std::string&;

int leading_number(Value value) { return static_cast<int>(std::strtol(value.c_str(), nullptr, 10)); }
bool is_hip_true(Value value) { return value == "true" || leading_number(value) != 0; }

bool always(Value) { return true; }
bool is_filled(Value value) { return !value.empty(); }
bool is_one(Value value) { return value == "1"; }
bool reads_as_zero(Value value) { return leading_number(value) == 0; }
bool is_no_folder(Value value) {
  std::error_code error;
  return !std::filesystem::is_directory(value, error);
}

// The form is [^][=]prefix,... where ^ excludes and = asks for whole names. NCCL ignores one letter or none.
bool names_no_interface(Value value) {
  if (value.size() < 2 || value[0] == '^') return false;
  const bool is_exact = value[0] == '=';
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return false;
  bool is_found = false;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6))
      continue;
    for (const std::string& word : split(value.substr(is_exact ? 1 : 0), ',')) {
      const std::string_view name = entry->ifa_name, wanted = std::string_view(word).substr(0, word.find(':'));
      is_found |= !wanted.empty() && (is_exact ? name == wanted : name.starts_with(wanted));
    }
  }
  ::freeifaddrs(list);
  return !is_found;
}

struct VariableRule {
  const char* name;
  bool (*is_bad)(Value value);
  const char* effect;
  bool stops_gpus = false;
};

constexpr const char *kWaitsForLaunches = "makes the host wait for every launch, which is slow",
                     *kFailsAllocations = "is read as 0%, so every allocation fails",
                     *kHidesUnits = "can keep work off some compute units",
                     *kLosesKernels = "is no folder, so the library finds no kernels and is dropped",
                     *kForbidsJit = "forbids the driver to compile PTX, which all of Scoria's kernels are";

constexpr VariableRule kAmdRules[] = {
    {"GPU_MAX_HEAP_SIZE", reads_as_zero, kFailsAllocations, true},
    {"GPU_SINGLE_ALLOC_PERCENT", reads_as_zero, kFailsAllocations, true},
    {"HSA_MODEL_TOPOLOGY", always, "replaces the GPUs with a model of them", true},
    {"HIP_LAUNCH_BLOCKING", [](Value value) { return (leading_number(value) & 1) != 0; }, kWaitsForLaunches},
    {"AMD_SERIALIZE_KERNEL", [](Value value) { return (leading_number(value) & 2) != 0; }, kWaitsForLaunches},
    {"AMD_SERIALIZE_COPY", [](Value value) { return (leading_number(value) & 2) != 0; },
     "makes the host wait for every copy, which is slow"},
    {"HSA_DISABLE_CACHE", [](Value value) { return value != "0"; }, "leaves the GPU's memory uncached, which is slow"},
    {"HSA_CU_MASK", is_filled, kHidesUnits},
    {"ROC_GLOBAL_CU_MASK", [](Value value) { return std::strtoul(value.c_str(), nullptr, 16) != 0; }, kHidesUnits},
    {"DEBUG_HIP_IGNORE_STREAM_PRIORITY", is_hip_true,
     "lets collectives queue behind the work that they should overlap"},
    {"HSA_NO_SCRATCH_RECLAIM", [](Value value) { return !value.empty() && value != "1"; },
     "is not 1, which RCCL demands on an MI300 or MI350 with older firmware"},
    {"ROCBLAS_TENSILE_LIBPATH", is_no_folder, kLosesKernels},
    {"HIPBLASLT_TENSILE_LIBPATH", is_no_folder, kLosesKernels},
    {"HIPBLASLT_OVERRIDE_COMPUTE_TYPE_XF32", [](Value value) { return !value.empty() && leading_number(value) != 1; },
     "changes the precision of hipBLASLt's TF32 products, or makes them fail"},
};

constexpr VariableRule kNvidiaRules[] = {
    {"CUDA_DISABLE_PTX_JIT", is_one, kForbidsJit, true},
    {"CUDA_DISABLE_JIT", [](Value value) { return is_one(value) && !raw_variable("CUDA_DISABLE_PTX_JIT"); },
     kForbidsJit, true},
    {"CUDA_CACHE_DISABLE", is_one, "makes every process compile all kernels again, which takes minutes"},
    {"CUDA_LAUNCH_BLOCKING", is_one, kWaitsForLaunches},
    {"CUDA_DEVICE_MAX_CONNECTIONS", is_one, "can keep collectives from overlapping the work"},
    {"CUDA_DEVICE_ORDER", [](Value value) { return value != "FASTEST_FIRST" && value != "PCI_BUS_ID"; },
     "is neither FASTEST_FIRST nor PCI_BUS_ID"},
};

// RCCL reads NCCL's names.
constexpr VariableRule kCollectiveRules[] = {
    {"NCCL_COMM_ID", always, "gives all groups of GPUs one address, or none, so a job of several may not start"},
    {"NCCL_HOSTID", [](Value value) { return value.empty(); }, "makes all hosts look like one to collectives"},
    {"NCCL_SOCKET_IFNAME", names_no_interface, "names no interface here, so a job of several GPUs cannot start"},
    {"NCCL_P2P_DISABLE", [](Value value) { return std::strtol(value.c_str(), nullptr, 0) == 1; },
     "sends collectives through the host's memory, which is slow"},
};

}  // namespace

std::optional<std::string> raw_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<bool> hip_switch(const char* name) {
  const std::optional<std::string> value = raw_variable(name);
  return value ? std::optional(is_hip_true(*value)) : std::nullopt;
}

std::string hip_text(const char* name) {
  const std::optional<std::string> value = raw_variable(name);
  if (!value || value->empty()) return value ? " " : "";
  const std::string_view inner = trimmed(*value);
  const bool is_quoted = inner.size() >= 2 && inner.front() == '"' && inner.back() == '"';
  return is_quoted ? std::string(inner.substr(1, inner.size() - 2)) : *value;
}

std::optional<std::string> gfx_override(const std::string& value) {
  unsigned major = 0, minor = 0, step = 0;
  char more = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion, cert-err34-c): libhsakmt's test is sscanf's.
  if (std::sscanf(value.c_str(), "%u.%u.%u%c", &major, &minor, &step, &more) != 3) return std::nullopt;
  if (major > 63 || minor > 255 || step > 255) return std::nullopt;
  return major + minor + step == 0 ? "" : gfx_name(major, minor, step);
}

std::string VariableFault::text() const { return fmt::format("{}='{}' {}", name, value, effect); }

std::vector<VariableFault> variable_faults(Vendor vendor) {
  std::vector<VariableFault> faults;
  const auto apply = [&](const auto& rules) {
    for (const VariableRule& rule : rules) {
      if (const std::optional<std::string> value = raw_variable(rule.name); value && rule.is_bad(*value))
        faults.push_back({rule.name, *value, rule.effect, rule.stops_gpus});
    }
  };
  vendor == Vendor::amd ? apply(kAmdRules) : apply(kNvidiaRules);
  apply(kCollectiveRules);
  return faults;
}

}  // namespace scoria::inline fleet

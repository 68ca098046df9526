#pragma once

// What `doctor` knows so far.

#include "base/json.h"
#include "fleet/machine.h"

namespace scoria::inline doctor {

// A device to examine: a visible GPU, or the CPU, whose key is "cpu".
struct Subject {
  Gpu gpu;
  std::string device;      // A value of --device.
  bool is_listed = true;   // By the kernel or NVML, and not by its runtime alone.
  bool is_chosen = false;  // To be probed.
  int level_passed = 0;
  std::map<std::string, double> measurements;

  bool is_cpu() const { return device == "cpu"; }
  // "hip:1 (0000:43:00.0)".
  std::string name() const;
  // Equal for devices that should perform alike.
  std::string model() const;
};

// After a collective's name, in `measurements`.
constexpr const char* kBusBandwidthSuffix = "_bus_gbps";

using Subjects = std::vector<const Subject*>;

enum class Severity : uint8_t { info, warning, error };
const char* name_of(Severity severity);

struct Finding {
  std::string code;
  Severity severity;
  std::string message, fix;
  std::vector<std::string> gpus;  // The keys of those that it is about.
  bool is_gpu_fault = false;      // They are sick, and not just badly set up.
};

struct Examination {
  Machine machine;
  std::vector<Subject> subjects;
  const Subject* default_gpu = nullptr;
  std::vector<Finding> findings;
  int level = 0;

  void find(const std::string& code, Severity severity, const Subjects& about, const std::string& message,
            const std::string& fix);
  void find_fault(const std::string& code, const Subjects& about, const std::string& message, const std::string& fix);

  Subjects gpus() const;
  // "failed", "warning", "passed", or "unknown" for one that no probe has passed.
  std::string status_of(const Subject& subject) const;
};

// "hip:0 (0000:43:00.0), hip:1 (0000:63:00.0) and 6 more".
std::string names_of(const Subjects& subjects);

// For a GPU that has failed a check.
std::string reset_advice(const Subject& subject);

}  // namespace scoria::inline doctor

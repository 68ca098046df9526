#include "jobs/gpu_check.h"

#include <algorithm>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "report/escape.h"

namespace scoria::jobs {
namespace {

// The probes have their own deadlines, which come well before this.
constexpr double kCheckSeconds = 600;

std::string fault_of(const std::string& key, const ProcessResult& check) {
  const Json report = Json::parse(check.output, nullptr, /*allow_exceptions=*/false);
  if (!report.contains("findings")) {
    warn("{} could not be checked after a failure: doctor {}", key, check.ending());
    return "";
  }
  std::string obstacle;
  for (const Json& finding : report["findings"]) {
    std::string text = fmt::format("{}: {}", finding.value("code", ""), finding.value("message", ""));
    if (finding.value("gpu_fault", false) &&
        std::ranges::count(finding.at("gpus").get<std::vector<std::string>>(), key) > 0)
      return text;
    if (obstacle.empty() && finding.at("severity") == "error" && !finding.value("gpu_fault", false)) obstacle = text;
  }
  if (!obstacle.empty()) warn("{} could not be checked after a failure: {}", key, one_line(obstacle));
  return "";
}

}  // namespace

std::unique_ptr<Process> start_gpu_check(const Leases& leases, const Slots& slots, const Lease& lease) {
  if (!slots.are_gpus() || lease.slots().empty()) return nullptr;
  Command command{{program_path(), "doctor", "--level", "1", "--json"}};
  leases.lend(lease, command);
  try {
    return std::make_unique<Process>(command, kCheckSeconds);
  } catch (const Error& error) {
    warn("a GPU could not be checked after a failure: {}", error.what());
    return nullptr;
  }
}

std::string quarantine_sick_gpus(const Slots& slots, const Lease& lease, const std::string& job_name,
                                 const ProcessResult& job, const ProcessResult* check) {
  std::map<std::string, std::string> faults;
  for (const int slot : slots.are_gpus() ? lease.slots() : SlotNumbers()) {
    const std::string& key = slots[slot].name;
    if (std::string fault = check != nullptr ? fault_of(key, *check) : ""; !fault.empty())
      faults[key] = std::move(fault);
  }
  // That process keeps the lease, so others would wait for ever.
  for (const int slot : slots.are_gpus() && job.is_stuck ? lease.slots() : SlotNumbers())
    faults.emplace(slots[slot].name, "a process on it cannot be killed");
  std::string reason;
  for (const auto& [key, fault] : faults) {
    set_quarantine(key, fmt::format("{} (after the job '{}')", fault, job_name));
    reason = one_line(fmt::format("{} is quarantined: {}", key, fault));
    warn("{}", reason);
  }
  return reason;
}

}  // namespace scoria::jobs

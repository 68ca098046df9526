#include "fleet/gpu_check.h"

#include <algorithm>
#include <ranges>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"

namespace scoria::inline fleet {
namespace {

// The probes have their own deadlines, which come well before this.
constexpr double kCheckSeconds = 600;

std::string fault_of(const std::string& key, const ProcessResult& check) {
  const Json report = try_parse_json(check.output);
  if (!report.contains("findings")) {
    warn("{} could not be checked after a failure: doctor {}", key, check.ending());
    return "";
  }
  std::string obstacle = "no cause is known";
  for (const Json& finding : std::views::reverse(report["findings"])) {
    if (finding.at("severity") != "error") continue;
    const bool is_about_it = std::ranges::count(finding.at("gpus").get<std::vector<std::string>>(), key) > 0;
    std::string text = fmt::format("{}: {}", finding.value("code", ""), finding.value("message", ""));
    if (is_about_it && finding.at("gpu_fault") == true) return text;
    if (is_about_it || finding.at("gpus").empty()) obstacle = std::move(text);
  }
  const Json& gpus = report.at("gpus");
  const auto own = std::ranges::find_if(gpus, [&](const Json& gpu) { return gpu.at("key") == key; });
  if (own == gpus.end()) return fmt::format("it has vanished ({})", obstacle);
  if (own->at("status") == "failed" || own->at("status") == "unknown")
    warn("{} could not be checked after a failure: {}", key, obstacle);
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
    reason = fmt::format("{} is quarantined: {}", key, fault);
    warn("{}", reason);
  }
  return reason;
}

}  // namespace scoria::inline fleet

// Runs the probe of collectives, and turns what it tells into findings.
#include <fmt/ranges.h>

#include <set>

#include "base/text.h"
#include "fleet/messages.h"
#include "fleet/ranks.h"
#include "report/escape.h"
#include "tools/doctor/prober.h"

namespace scoria::inline doctor {
namespace {

// Beyond the ranks' own timeout, which names them, for starting and for reporting.
constexpr double kSpareSeconds = 60;
constexpr const char* kLinkAdvice =
    "Boot with iommu=pt, and turn off PCIe ACS in the BIOS. If it passes with NCCL_P2P_DISABLE=1, the direct path is "
    "at "
    "fault; NCCL_DEBUG=WARN says more";

std::string first_line(const std::string& text) { return one_line(text.substr(0, text.find('\n'))); }

std::string error_of(const ProcessResult& child) {
  const std::string error = error_in(child.errors);
  return error.empty() ? "its process " + child.ending() : first_line(error);
}

// Records the rates of those that were right.
void judge_results(Examination& exam, const std::vector<Subject*>& ranks, const std::vector<Json>& messages) {
  std::vector<std::string> wrong, right;
  std::set<const Subject*> misled;
  for (const Json& message : messages) {
    if (!message.contains("collective")) continue;
    const Json& told = message["collective"];
    const std::string name = told.at("name");
    (told.at("wrong").empty() ? right : wrong).push_back(name);
    for (const Json& rank : told["wrong"]) misled.insert(ranks.at(rank));
    if (!told["wrong"].empty()) continue;
    for (Subject* subject : ranks) subject->measurements[name + kBusBandwidthSuffix] = told.at("gbps");
  }
  if (wrong.empty()) return;
  // Whoever holds a wrong result need not have caused it, so no GPU is called sick.
  exam.find("collective_wrong", Severity::error, {ranks.begin(), ranks.end()},
            fmt::format("{} gave wrong data on {}; right: {}", fmt::join(wrong, ", "),
                        names_of({misled.begin(), misled.end()}),
                        right.empty() ? "none" : fmt::format("{}", fmt::join(right, ", "))),
            std::string("Do not train on these together; try another release of the runtime. ") + kLinkAdvice);
}

}  // namespace

void probe_all_collectives(Examination& examination, const std::vector<Subject*>& ranks, double timeout_seconds,
                           int64_t memory_mb) {
  const Subjects all(ranks.begin(), ranks.end());
  const bool is_cpu = all[0]->is_cpu();
  const auto untested = [&](const std::string& cause, const char* fix) {
    examination.find("collectives_untested", is_cpu ? Severity::info : Severity::warning, {},
                     "collectives were not tested: " + cause, fix);
  };
  if (!find_mpirun())
    return untested("there is no mpirun", "Install Open MPI 5, which training on several devices needs");
  Command command = probe_command_for("collectives", all, examination.machine);
  command.arguments.insert(command.arguments.end(),
                           {"--memory", std::to_string(memory_mb), "--seconds", fmt::format("{}", timeout_seconds)});
  // The doctor has the lease already.
  command.environment["SCORIA_SLOTS"] = "doctor";
  const ProcessResult child = run_process(command, 2 * timeout_seconds + kSpareSeconds);
  const std::vector<Json> messages = messages_in(child.output);
  judge_results(examination, ranks, messages);

  std::string stage = "start-up", stall = child.timed_out ? "the ranks did not end" : "";
  ExitStatus status = ExitStatus::failed;
  for (const Json& message : messages) {
    stage = message.value("stage", stage);
    stall = message.value("stall", stall);
    status = message.value("status", status);
  }
  if (status == ExitStatus::passed) return;
  if (status == ExitStatus::bad_input)
    return untested(error_of(child),
                    "Training on several GPUs needs RCCL or NCCL, 2.10 or newer; install it beside the runtime");
  const std::string where = fmt::format("{} among {}", stage, is_cpu ? "two CPU ranks" : names_of(all));
  if (!stall.empty())
    return examination.find("collective_hung", Severity::error, all, where + " hung: " + first_line(stall),
                            kLinkAdvice);
  // One CPU trains without MPI.
  if (is_cpu) return untested(error_of(child), "Check that mpirun -n 2 hostname works");
  examination.find("collective_failed", Severity::error, all, where + " failed: " + error_of(child), kLinkAdvice);
}

}  // namespace scoria::inline doctor

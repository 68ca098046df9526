// The self-test, and the stages that flags add to a kit.
#include <fmt/ranges.h>

#include "tools/doctor/self_test_report.h"
#include "tools/kit/visit.h"

namespace scoria::kit {
namespace {

// Puts those keys of a training's result in the report.
void train_briefly(Visit& visit, const char* name, const Words& arguments, const Words& keys) {
  const ProcessResult run = visit.scoria(arguments + Words{"--device", visit.device, "--json"});
  const Json result = try_parse_json(run.output);
  for (const std::string& key : keys) {
    if (result.contains(key)) visit.report[name][key] = result[key];
  }
  if (!run.succeeded()) fail("{}", failure_of(run));
}

}  // namespace

void run_self_test(Visit& visit) {
  Words failed;
  const Words names = self_test_checks();
  for (const std::string& name : names) {
    // One that hangs leaves time for the rest.
    const double seconds = visit.seconds_left() / (name == names.back() ? 1 : 2);
    const CheckResult check = seconds > 0 ? run_check(visit.device, name, seconds)
                                          : CheckResult{.name = name, .faults = {"no time was left for it"}};
    visit.report["checks"].push_back(json_of(check));
    if (!check.faults.empty()) failed.push_back(name);
  }
  if (!failed.empty()) fail("these checks failed: {}", fmt::join(failed, ", "));
}

void train_job_file(Visit& visit) {
  train_briefly(visit, "job", {"train", share_directory() / kJobFile, "--out", visit.work / "job"},
                {"tokens_per_second", "parameters", "precision", "float8", "losses", "grad_norms"});
}

void train_dnn(Visit& visit) {
  train_briefly(visit, "rec", {"rec", "train", "-o", "runner.model_save_path=" + (visit.work / "rec").string()},
                {"model", "precision", "epochs"});
}

// The kit has only the best guesses for these, which are checked and not tuned.
void run_tiny_benches(Visit& visit) {
  const ProcessResult run =
      visit.scoria({"bench", "run", "--json", "--size", "tiny", "--ngpu", "1", "--device",
                    visit.device.substr(0, visit.device.find(':')), "--out", visit.work / "bench"},
                   {{"SCORIA_GPU_TUNING_SECONDS", "0"}});
  if (const Json result = try_parse_json(run.output); result.contains("benches"))
    visit.report["bench"] = result["benches"];
  if (!run.succeeded()) fail("{}", failure_of(run));
}

}  // namespace scoria::kit

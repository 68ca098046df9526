#include "tools/validate/judging.h"

#include "base/console.h"
#include "interop/torchtitan/step_folders.h"
#include "report/escape.h"
#include "tasks/text/run_folder.h"

namespace scoria::validate {
namespace {

// A process has buffers of its own, its runtime's and its transport's besides the plan's.
constexpr double kMemoryShare = 0.05, kOtherCpuMegabytes = 16, kOtherGpuMegabytes = 2048;

void compare_rec(const Task& actual, const Task& expected, Comparison& comparison) {
  for (size_t seed = 0; seed < kRecSeeds; ++seed)
    comparison.compare_rec(seed, gradients_of(actual, seed), gradients_of(expected, seed), actual.results[seed],
                           expected.results[seed]);
}

void compare(const Case& next, const Task& actual, const Task& expected, const std::string& which,
             Comparison& comparison) {
  if (!next.flavor->rec.empty()) return compare_rec(actual, expected, comparison);
  if (next.first_steps != nullptr) {
    comparison.compare_recipe(
        which + "the last step", {gradients_of(actual, 0), text::checkpoint_file(actual.folder), actual.results.back()},
        {gradients_of(expected, 0), text::checkpoint_file(expected.folder), expected.results.back()},
        text::checkpoint_file(next.first_steps->folder));
    return;
  }
  for (size_t run = 0; run < next.flavor->runs.size(); ++run) {
    const std::string subject = fmt::format("{}run {}", which, run + 1);
    comparison.compare_gradients(subject, gradients_of(actual, run), gradients_of(expected, run));
    comparison.compare_results(subject, actual.results[run], expected.results[run]);
  }
  if (next.checkpoints.empty()) return;
  const auto saved = torchtitan::checkpoints_in(actual.folder / next.checkpoints);
  if (saved.empty()) return comparison.complain(which + "no checkpoint was saved");
  for (const auto& [step, checkpoint] : torchtitan::checkpoints_in(expected.folder / next.checkpoints)) {
    if (!saved.contains(step)) return comparison.complain(fmt::format("{}step {} was not saved", which, step));
    comparison.compare_weights(fmt::format("{}step {}", which, step), saved.at(step), checkpoint);
  }
}

// What would go unnoticed if one device lacked it too.
void check_features(const Case& next, bool is_on_gpus, Comparison& comparison) {
  const std::vector<Json>& results = next.own->results;
  const size_t runs = next.flavor->runs.size();
  for (size_t run = 1; next.flavor->resumes && run < runs; ++run) {
    if (results[run].at("first_step") != results[run - 1].at("num_steps").get<int64_t>() + 1)
      comparison.complain(fmt::format("run {} did not resume where the one before had ended", run + 1));
  }
  if (next.flavor->samples) {
    comparison.compare_logits(next.own->folder / next.checkpoints / "logits.safetensors",
                              next.baseline->folder / next.checkpoints / "logits.safetensors");
  }
  if (!next.flavor->estimates_memory) return;
  const double planned = results[runs].at("peak_memory_mb"), taken = results[runs - 1].at("measured_memory_mb");
  const double others = is_on_gpus ? kOtherGpuMegabytes : kOtherCpuMegabytes;
  if (taken < (1 - kMemoryShare) * planned || taken > (1 + kMemoryShare) * planned + others)
    comparison.complain(fmt::format("the plan gives a rank {:.1f} MB, but it took {:.1f} MB", planned, taken));
}

}  // namespace

Path gradients_of(const Task& task, size_t run) { return task.folder / fmt::format("gradients-{}", run + 1); }

void settle(Case& next, const char* status, const std::string& reason) {
  next.result.status = status;
  next.result.reason = reason;
  note("{}", line_of(next.result));
}

void judge(Case& next, const std::string& precision, bool is_on_gpus) {
  next.result.seconds = next.own->seconds;
  for (const auto& [task, whose] : {std::pair{next.first_steps, "on the CPU, "},
                                    {next.own, ""},
                                    {next.baseline, "on one device, "},
                                    {next.on_cpu, "on the CPU, "}}) {
    if (task == nullptr || task->failure.empty()) continue;
    next.result.log = task->log;
    return settle(next, "failed", whose + task->failure);
  }
  Comparison comparison(tolerances(precision, next.has_float8));
  try {
    if (next.on_cpu != nullptr) compare(next, *next.baseline, *next.on_cpu, "one GPU against the CPU, ", comparison);
    compare(next, *next.own, *next.baseline, "", comparison);
    check_features(next, is_on_gpus, comparison);
  } catch (const Error& error) {
    comparison.complain(one_line(error.what()));
  } catch (const Json::exception& error) {
    comparison.complain("a run's result is not whole: " + one_line(cause_of(error)));
  }
  next.result.errors = comparison.worst();
  settle(next, comparison.complaint().empty() ? "passed" : "failed", comparison.complaint());
}

}  // namespace scoria::validate

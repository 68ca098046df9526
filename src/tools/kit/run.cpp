// Runs a kit's stages in turn, each within its own time, and keeps the report on the disk up to date.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "base/console.h"
#include "base/text.h"
#include "report/escape.h"
#include "tools/kit/report.h"
#include "tools/kit/visit.h"

namespace scoria::kit {
namespace {

// With the children's grace, that stays under ten minutes.
constexpr double kUsualSeconds = 570;

struct KitStage {
  const char* name;
  void (*run)(Visit& visit);
  double seconds;  // Its least limit, in a run of the usual length.
  bool is_extra = false;
};

// Our own kernels come first, since a vendor's library has been known to hang the whole machine.
constexpr KitStage kStages[] = {
    {"machine", describe_machine, 30}, {"own", train_on_own_kernels, 110}, {"self-test", run_self_test, 130},
    {"tuned", train_tuned, 70},        {"kernels", time_kernels, 30},      {"peer", time_peer, 200},
    {"job", train_job_file, 60, true}, {"rec", train_dnn, 60, true},       {"bench", run_tiny_benches, 240, true}};

Manifest own_manifest() {
  const Path file = share_directory() / kManifestFile;
  if (!std::filesystem::exists(file)) refuse("this program is in no kit; ./x kit TARGET makes one");
  return parse_json(read_file(file));
}

std::set<std::string> stages_named(const char* flag, const Words& lists, const Manifest& manifest) {
  Words held;
  for (const KitStage& stage : kStages) {
    if (!stage.is_extra || manifest.extras.contains(stage.name)) held.emplace_back(stage.name);
  }
  std::set<std::string> names;
  for (const std::string& list : lists) {
    for (const std::string& name : list.empty() ? Words{""} : split(list, ',')) {
      if (std::ranges::count(held, name) == 0)
        refuse("{} '{}': this kit's stages are {}", flag, name, fmt::join(held, ", "));
      names.insert(name);
    }
  }
  return names;
}

// The first always runs, since it chooses the device.
std::vector<KitStage> chosen_stages(const RunOptions& options, const Manifest& manifest) {
  const std::set<std::string> only = stages_named("--only", options.only, manifest),
                              skipped = stages_named("--skip", options.skipped, manifest);
  std::vector<KitStage> stages{kStages[0]};
  for (const KitStage& stage : std::span(kStages).subspan(1)) {
    const bool is_held = !stage.is_extra || manifest.extras.contains(stage.name);
    if (is_held && (only.empty() || only.contains(stage.name)) && !skipped.contains(stage.name))
      stages.push_back(stage);
  }
  return stages;
}

// A visit cannot be had again, so an earlier one's files get a number.
void keep_earlier_files(const Path& out) {
  const auto numbered = [&](const Path& name, int number) {
    return out / (number == 0 ? name.string()
                              : fmt::format("{}.{}{}", name.stem().string(), number, name.extension().string()));
  };
  const Words names{"report.json", "report.md", "log.txt"};
  const auto is_taken = [&](int number) {
    return std::ranges::any_of(names,
                               [&](const Path& name) { return std::filesystem::exists(numbered(name, number)); });
  };
  int number = 0;
  while (is_taken(number)) ++number;
  for (const std::string& name : names) {
    if (std::filesystem::exists(out / name)) std::filesystem::rename(out / name, numbered(name, number));
  }
}

// Its own limit, or more where earlier stages have left time over.
double limit_of(std::span<const KitStage> coming, double total, double left) {
  double of_all = 0;
  for (const KitStage& stage : coming) of_all += stage.seconds;
  return std::min(left, coming[0].seconds * std::max(total / kUsualSeconds, left / of_all));
}

Json run_stage(const KitStage& stage, Visit& visit, double limit) {
  const Stopwatch clock;
  std::string status = "passed", reason;
  try {
    visit.begin_stage(stage.name, limit);
    if (limit < 1) fail("no time was left for it; --only {} runs it alone", stage.name);
    stage.run(visit);
  } catch (const Skipped& skipped) {
    status = "skipped";
    reason = skipped.reason;
  } catch (const std::exception& error) {
    status = "failed";
    reason = error.what();
  }
  note("{}: {} in {}{}", stage.name, status, format_duration(clock.seconds()),
       reason.empty() ? "" : "; " + one_line(reason));
  return {{"name", stage.name},
          {"status", status},
          {"reason", reason},
          {"seconds", clock.seconds()},
          {"limit_seconds", limit}};
}

}  // namespace

Outcome run(const RunOptions& options) {
  const Stopwatch clock;
  const Manifest manifest = own_manifest();
  const std::vector<KitStage> stages = chosen_stages(options, manifest);
  if (manifest.is_for_cpu() && !options.device.empty() && options.device != "cpu")
    refuse("--device {}: this kit is for the CPU", options.device);
  const double total = options.seconds.value_or(kUsualSeconds);
  if (std::isinf(total)) refuse("--time-limit must be finite");
  make_directories(options.out);
  keep_earlier_files(options.out);

  Visit visit(options, manifest);
  // The report is about the kit's own kernels, as this visit finds them. The driver's compiling must be done only once.
  for (const char* name : {"SCORIA_CXX", "CUDA_CACHE_DISABLE"}) ::unsetenv(name);
  ::setenv("SCORIA_GPU_TUNING_FOLDER", (visit.work / "tuning").c_str(), 1);
  visit.report = blank_report(manifest);
  for (size_t i = 0; i < stages.size(); ++i) {
    // This stands if the machine goes down.
    visit.report["stages"].push_back(
        {{"name", stages[i].name}, {"status", "failed"}, {"reason", "the run ended in this stage"}});
    write_report(visit.report, options.out);
    const double limit = limit_of(std::span(stages).subspan(i), total, total - clock.seconds() / scaled_timeout(1));
    const Json ended = run_stage(stages[i], visit, limit);
    visit.report["stages"].back() = ended;
  }
  visit.report["seconds"] = clock.seconds();
  const Json report = write_report(visit.report, options.out);
  const Path page = Path(options.out) / "report.md";
  return {headline_of(report) + fmt::format("The report is in {}\n", page.string()), to_text(report),
          report.at("status") == "passed" ? "" : fmt::format("not every stage passed; {} says why", page.string())};
}

}  // namespace scoria::kit

#include "tools/doctor/doctor.h"

#include <algorithm>

#include "base/outputs.h"
#include "base/text.h"
#include "engine/device/gpu/gpu_device.h"
#include "engine/device/gpu/libraries.h"
#include "fleet/leases.h"
#include "report/escape.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/output.h"
#include "tools/doctor/prober.h"
#include "tools/doctor/self_test_report.h"

namespace scoria::inline doctor {
namespace {

// A timer rewrites it every few minutes, often with no home to remember it in, so it is known by its first line.
void check_metrics_file(const Path& file) {
  if (!std::filesystem::is_regular_file(file) || !MappedFile(file).bytes().starts_with("# HELP scoria_"))
    require_replaceable(file, "metrics");
  AtomicFile{file};
}

constexpr double kReadingSeconds = 30;

void check_options(const DoctorOptions& options, int level) {
  if (!options.runs_self_test && !(options.only + options.report).empty())
    refuse("--only and --report need --self-test");
  if (options.runs_self_test) chosen_checks(options);
  if (options.duration && (level < 3 || std::isinf(*options.duration)))
    refuse("--duration is the length of the burn-in: it must be finite, and needs --level 3");
  if (options.memory_mb && level < 2) refuse("--memory is for the memory test, and needs --level 2 or 3");
  if (!(options.least_disk_gb >= 0)) refuse("--min-disk must be 0 or more");
  // Before hours of burn-in, not after.
  if (!options.prometheus.empty()) check_metrics_file(options.prometheus);
}

// From its file's name, since level 0 loads no runtime.
void add_hip_version(Machine& machine) {
  const std::optional<Path> library = gpu::find_runtime(Vendor::amd);
  std::error_code error;
  const std::string name = library ? std::filesystem::canonical(*library, error).filename() : "";
  if (const size_t at = name.find(".so."); at != std::string::npos) machine.versions["hip"] = name.substr(at + 4);
}

// The one that --device auto takes.
const Subject* best_of(const Subjects& gpus) {
  gpu::Survey survey;
  for (const Subject* subject : gpus) {
    const Gpu& gpu = subject->gpu;
    survey.gpus.push_back({.architecture = gpu.arch,
                           .compute_units = gpu.compute_units,
                           .memory_bytes = gpu.memory_bytes,
                           .is_integrated = gpu.is_integrated});
  }
  return gpus.empty() ? nullptr : gpus[survey.best() - survey.gpus.data()];
}

void list_subjects(Examination& exam, const DoctorOptions& options) {
  exam.machine = read_machine(/*with_readings=*/true, options.timeout.value_or(kReadingSeconds));
  add_hip_version(exam.machine);
  std::map<Vendor, int> counts;
  for (const Gpu& gpu : exam.machine.gpus)
    exam.subjects.push_back({gpu, fmt::format("{}:{}", gpu::kind_of(gpu.vendor), counts[gpu.vendor]++)});
  // After the devices have their names, which the pod's file does not change.
  keep_to_pod(exam.machine);
  std::erase_if(exam.subjects, [&](const Subject& subject) {
    return std::ranges::count(exam.machine.gpus, subject.gpu.key, &Gpu::key) == 0;
  });
  const bool runs_something = exam.level > 0 || options.runs_self_test;
  if (runs_something && options.device != "cpu" && counts.size() < 2) add_unlisted_gpus(exam, options);
  if (runs_something && (options.device == "cpu" || exam.subjects.empty()))
    exam.subjects.push_back({{.key = "cpu", .arch = "cpu"}, "cpu", false});
  exam.default_gpu = best_of(exam.gpus());
}

// Gives the best of them.
const Subject* choose_subjects(Examination& exam, const std::string& device) {
  Subjects chosen;
  for (Subject& subject : exam.subjects) {
    const bool is_passed_over = subject.gpu.is_integrated && !exam.default_gpu->gpu.is_integrated;
    const bool is_among = device == "auto" || subject.device.starts_with(device + ":");
    subject.is_chosen = subject.device == device || (is_among && !is_passed_over);
    if (subject.is_chosen) chosen.push_back(&subject);
  }
  if (chosen.empty() && device != "auto" && device != "cpu")
    refuse("--device {}: expected auto, cpu{}; scoria doctor lists the GPUs, and says why one is missing", device,
           exam.gpus().empty() ? "" : ", or " + names_of(exam.gpus()));
  return best_of(chosen);
}

void probe_under_lease(Examination& exam, const DoctorOptions& options) {
  Machine chosen;
  for (Subject& subject : exam.subjects) {
    // A probe would only repeat what level 0 has said.
    subject.is_chosen &= std::ranges::none_of(exam.findings, [&](const Finding& finding) {
      const bool bars_it =
          finding.code.ends_with("_denied") || finding.code == "kfd_missing" || finding.code == "gpu_hung";
      return bars_it && std::ranges::count(finding.gpus, subject.gpu.key) > 0;
    });
    if (subject.is_chosen && !subject.is_cpu() && subject.is_listed) chosen.gpus.push_back(subject.gpu);
  }
  // Level 1 is light enough to run beside a job. The others take the whole GPU.
  if (exam.level < 2 || chosen.gpus.empty()) return probe_subjects(exam, options);
  const Slots slots = Slots::of_every_gpu(chosen);
  const std::optional<Lease> lease =
      Leases(slots).take({slots.numbers(), slots.lanes(), "scoria doctor", /*takes_all=*/true});
  probe_subjects(exam, options);
}

// Errors and heat show after the load.
void check_health_again(Examination& exam, const DoctorOptions& options) {
  const Machine after = read_machine(/*with_readings=*/true, options.timeout.value_or(kReadingSeconds));
  exam.machine.stalled = after.stalled;
  for (Subject& subject : exam.subjects) {
    const auto same = std::ranges::find(after.gpus, subject.gpu.key, &Gpu::key);
    if (same != after.gpus.end()) subject.gpu.readings = same->readings;
    if (same == after.gpus.end() && subject.is_listed && after.stalled.empty())
      exam.find_fault("gpu_missing", {&subject}, subject.name() + " vanished during the tests", "sudo reboot");
  }
  const std::vector<Finding> before = std::exchange(exam.findings, {});
  check_health(exam);
  std::erase_if(exam.findings, [&](const Finding& again) {
    return std::ranges::any_of(
        before, [&](const Finding& first) { return first.code == again.code && first.gpus == again.gpus; });
  });
  exam.findings.insert(exam.findings.begin(), before.begin(), before.end());
}

}  // namespace

Outcome examine(const DoctorOptions& options) {
  Examination exam{.level = static_cast<int>(options.level.value_or(options.runs_self_test ? 0 : 1))};
  check_options(options, exam.level);
  list_subjects(exam, options);
  const Subject* best = choose_subjects(exam, options.device);
  check_setup(exam, options);
  check_variables(exam, options);
  check_host(exam, options);
  check_health(exam);
  if (exam.level >= 1) probe_under_lease(exam, options);
  if (exam.level >= 2) check_health_again(exam, options);
  Json of_self_test = Json::object();
  const std::string self_test = options.runs_self_test ? run_self_test(exam, *best, options, of_self_test) : "";

  std::ranges::stable_sort(exam.findings, std::greater(), &Finding::severity);
  const bool is_ok =
      exam.findings.empty() || exam.findings[0].severity < (options.is_strict ? Severity::warning : Severity::error);
  Json json = json_of(exam, is_ok);
  json.update(of_self_test);
  Outcome outcome{text_of(exam) + self_test, to_text(json),
                  is_ok ? "" : one_line(exam.findings[0].message) + "\n" + one_line(exam.findings[0].fix)};
  if (!is_ok) outcome.error_after_text = "the machine has not passed; the first finding is " + exam.findings[0].code;
  try {
    if (!options.prometheus.empty()) write_file(options.prometheus, metrics_of(exam, is_ok), false);
  } catch (const Error& error) {
    outcome.error = outcome.error_after_text = error.what();
  }
  return outcome;
}

}  // namespace scoria::inline doctor

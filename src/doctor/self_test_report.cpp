#include "doctor/self_test_report.h"

#include <fmt/ranges.h>

#include "base/console.h"
#include "base/environment.h"
#include "base/text.h"
#include "doctor/prober.h"
#include "doctor/self_test.h"
#include "fleet/messages.h"
#include "report/escape.h"
#include "report/table.h"

namespace scoria {
namespace {

// It names no user, host or home folder, so that it can be posted as it is.
std::string setting_of(const Examination& exam, const Subject& subject) {
  std::vector<std::string> lines{fmt::format("Scoria {}, built with clang {}", release_version(), __clang_major__)};
  for (const auto& [name, version] : exam.machine.versions) lines.push_back(fmt::format("{} {}", name, version));
  for (const Subject* one : exam.gpus()) {
    lines.push_back(fmt::format("{}: {} ({}), {} compute units, {}", one->device, one->gpu.product, one->gpu.arch,
                                one->gpu.compute_units, format_bytes(one->gpu.memory_bytes)));
  }
  const std::string told =
      subject.is_cpu() ? "" : run_process(probe_command_for("libraries", {&subject}, exam.machine), 120).output;
  for (const Json& message : messages_in(told)) {
    if (message.contains("gpu")) lines.push_back(message["gpu"].at("runtime"));
    if (message.contains("library")) lines.push_back(message["library"]);
  }
  for (const char* name : {"HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                           "CUDA_VISIBLE_DEVICES", "SCORIA_GPU_METHOD", "SCORIA_GPU_GRAPHS"}) {
    if (const auto value = environment_variable(name)) lines.push_back(fmt::format("{}={}", name, *value));
  }
  return markdown_block(fmt::format("{}", fmt::join(lines, "\n")));
}

void add_check(const CheckResult& check, Table& table, Json& json) {
  const auto figure = [](double error) { return fmt::format("{:.1e}", error); };
  const char* status = check.faults.empty() ? "passed" : "failed";
  Json& entry = json["checks"].emplace_back(Json{{"name", check.name},
                                                 {"status", status},
                                                 {"error", check.error},
                                                 {"tolerance", check.tolerance},
                                                 {"seconds", check.seconds},
                                                 {"methods", check.methods},
                                                 {"faults", check.faults}});
  table.rows.push_back({check.name, status, figure(check.error), figure(check.tolerance),
                        std::to_string(check.methods.size()), fmt::format("{:.1f}", check.seconds)});
  if (check.gradient_tolerance == 0) return;
  entry.update({{"gradient_error", check.gradient_error}, {"gradient_tolerance", check.gradient_tolerance}});
  table.rows.push_back(
      {check.name + ", gradients", "", figure(check.gradient_error), figure(check.gradient_tolerance), "", ""});
}

}  // namespace

std::vector<std::string> chosen_checks(const DoctorOptions& options) {
  std::vector<std::string> names = self_test_checks();
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(options.only); });
  if (names.empty()) refuse("--only {}: the checks are {}", options.only, fmt::join(self_test_checks(), ", "));
  return names;
}

std::string run_self_test(Examination& examination, const Subject& subject, const DoctorOptions& options, Json& json) {
  const Path file = options.report.empty() ? scoria_home() / "self-test.md" : std::filesystem::absolute(options.report);
  make_directories(file.parent_path());
  AtomicFile(file).write("");  // A folder that cannot be written shows before the checks, not after.
  Table table{{"Check", "Status", "Largest error", "Allowed", "Methods", "Seconds"}};
  std::string faults, methods;
  for (const std::string& name : chosen_checks(options)) {
    show_progress(fmt::format("checking {} on {}", name, subject.device));
    const CheckResult check = run_check(subject.device, name);
    add_check(check, table, json);
    for (const std::string& fault : check.faults) faults += fmt::format("{}: {}\n", name, fault);
    for (const std::string& method : check.methods) methods += fmt::format("{}: {}\n", name, method);
    if (!check.faults.empty())
      examination.find("self_test_failed", Severity::error, {&subject},
                       fmt::format("{} failed on {}", name, subject.device),
                       "Attach " + file.string() + " to a bug report.");
  }
  end_progress();
  const std::string results = table.markdown() + (faults.empty() ? "" : "\n## Faults\n\n" + markdown_block(faults));
  write_file(file, fmt::format("# Scoria self-test on {}\n\n{}\n{}{}", subject.device, setting_of(examination, subject),
                               results,
                               methods.empty() ? ""
                                               : "\n<details><summary>Methods that ran</summary>\n\n" +
                                                     markdown_block(methods) + "\n</details>\n"));
  note("the report is in {}", file.string());
  json.update({{"device", subject.device}, {"report", file.string()}});
  return fmt::format("\n# Self-test on {}\n\n{}", subject.device, results);
}

}  // namespace scoria

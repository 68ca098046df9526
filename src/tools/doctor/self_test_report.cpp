#include "tools/doctor/self_test_report.h"

#include <fmt/ranges.h>

#include "base/console.h"
#include "base/environment.h"
#include "base/outputs.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "fleet/runtime_variables.h"
#include "report/escape.h"
#include "report/table.h"
#include "tools/doctor/prober.h"

namespace scoria::inline doctor {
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
  for (const char* name :
       {"HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
        "SCORIA_GPU_METHOD", "SCORIA_GPU_GRAPHS", "SCORIA_GPU_OWN_KERNELS"}) {
    if (const auto value = raw_variable(name)) lines.push_back(fmt::format("{}={}", name, *value));
  }
  return markdown_block(fmt::format("{}", fmt::join(lines, "\n")));
}

}  // namespace

Json json_of(const CheckResult& check) {
  Json entry{{"name", check.name},       {"status", check.faults.empty() ? "passed" : "failed"},
             {"error", check.error},     {"tolerance", check.tolerance},
             {"seconds", check.seconds}, {"methods", check.methods},
             {"faults", check.faults}};
  if (check.gradient_tolerance != 0)
    entry.update({{"gradient_error", check.gradient_error}, {"gradient_tolerance", check.gradient_tolerance}});
  return entry;
}

std::string markdown_of_checks(const Json& checks) {
  Table table{{"Check", "Status", "Largest error", "Allowed", "Methods", "Seconds"}};
  std::string faults;
  for (const Json& check : checks) {
    const auto figure = [&](const char* key) { return fmt::format("{:.1e}", check.at(key).get<double>()); };
    const std::string name = check.at("name");
    table.rows.push_back({name, check.at("status"), figure("error"), figure("tolerance"),
                          std::to_string(check.at("methods").size()),
                          fmt::format("{:.1f}", check.at("seconds").get<double>())});
    if (check.contains("gradient_error"))
      table.rows.push_back({name + ", gradients", "", figure("gradient_error"), figure("gradient_tolerance"), "", ""});
    for (const std::string fault : check.at("faults")) faults += fmt::format("{}: {}\n", name, fault);
  }
  return table.markdown() + (faults.empty() ? "" : "\n## Faults\n\n" + markdown_block(faults));
}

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
  std::string methods;
  for (const std::string& name : chosen_checks(options)) {
    show_progress(fmt::format("checking {} on {}", name, subject.device));
    const CheckResult check = run_check(subject.device, name);
    json["checks"].push_back(json_of(check));
    for (const std::string& method : check.methods) methods += fmt::format("{}: {}\n", name, method);
    if (!check.faults.empty())
      examination.find("self_test_failed", Severity::error, {&subject},
                       fmt::format("{} failed on {}", name, subject.device),
                       "Attach " + file.string() + " to a bug report.");
  }
  end_progress();
  const std::string results = markdown_of_checks(json["checks"]);
  const std::string page = fmt::format(
      "# Scoria self-test on {}\n\n{}\n{}{}", subject.device, setting_of(examination, subject), results,
      methods.empty()
          ? ""
          : "\n<details><summary>Methods that ran</summary>\n\n" + markdown_block(methods) + "\n</details>\n");
  renew_output(file, "self-test report", [&] { write_file(file, page); });
  note("the report is in {}", file.string());
  json.update({{"device", subject.device}, {"report", file.string()}});
  return fmt::format("\n# Self-test on {}\n\n{}", subject.device, results);
}

}  // namespace scoria::inline doctor

#include "doctor/doctor.h"

#include <fmt/ranges.h>
#include <sys/utsname.h>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "device/gpu/gemm.h"
#include "device/gpu/gpu_device.h"
#include "doctor/self_test.h"
#include "train/settings_json.h"

namespace scoria {
namespace {

class Examination {
 public:
  explicit Examination(const DoctorOptions& options) : options_(options), survey_(gpu::survey_gpus()) {}

  Outcome run() {
    list_gpus();
    if (options_.runs_self_test) run_self_test();
    result_["ok"] = errors_.empty();
    return {text_, to_text(result_), errors_.empty() ? "" : errors_[0]};
  }

 private:
  void find(const char* code, bool is_error, const std::string& message, const std::string& fix) {
    result_["findings"].push_back(
        {{"code", code}, {"severity", is_error ? "error" : "warning"}, {"message", message}, {"fix", fix}});
    if (is_error) errors_.push_back(message + "\n" + fix);
  }

  void list_gpus() {
    for (const gpu::GpuInfo& gpu : survey_.gpus) {
      const bool is_default = &gpu == survey_.best();
      if (is_default) result_["default_gpu"] = result_["gpus"].size();
      result_["gpus"].push_back({{"device", gpu.name()},
                                 {"name", gpu.product},
                                 {"arch", gpu.architecture},
                                 {"compute_units", gpu.compute_units},
                                 {"memory_mb", gpu.memory_bytes >> 20},
                                 {"integrated", gpu.is_integrated}});
      text_ += fmt::format("- {}: {} ({}), {} compute units, {}{}, {}{}\n", gpu.name(), gpu.product, gpu.architecture,
                           gpu.compute_units, format_bytes(gpu.memory_bytes), gpu.is_integrated ? ", integrated" : "",
                           gpu::Driver::of(gpu.vendor).release(), is_default ? " (the default)" : "");
    }
    for (const std::string& complaint : survey_.complaints()) {
      text_ += fmt::format("- {}\n", complaint);
      find("gpu_unusable", survey_.gpus.empty() && options_.device != "cpu", complaint,
           "See docs/gpus.md for installing the runtime.");
    }
    if (text_.empty()) text_ = "- No GPU was found.\n";
  }

  // It names no user, host or home folder, so that it can be posted as it is.
  static std::string setting_of(const std::optional<gpu::GpuInfo>& chosen) {
    utsname system{};
    ::uname(&system);
    std::string text =
        fmt::format("- Scoria {}, built with clang {}, on Linux {}\n", SCORIA_VERSION, __clang_major__, system.release);
    if (chosen) {
      gpu::Stream stream(*chosen);
      for (const auto& library : gpu::find_gemm_libraries(stream))
        text += fmt::format("- {}: {}\n", library->name(),
                            std::filesystem::weakly_canonical(library->file()).filename().string());
    }
    for (const char* name : {"HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                             "CUDA_VISIBLE_DEVICES", "SCORIA_GPU_METHOD", "SCORIA_GPU_GRAPHS"}) {
      if (const auto value = environment_variable(name)) text += fmt::format("- {}={}\n", name, *value);
    }
    return text;
  }

  void run_self_test() {
    const std::optional<gpu::GpuInfo> chosen = gpu_named(options_.device);
    const std::string device = chosen ? chosen->name() : "cpu";
    std::vector<std::string> names = self_test_checks();
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(options_.only); });
    if (names.empty()) refuse("--only {}: the checks are {}", options_.only, fmt::join(self_test_checks(), ", "));
    text_ = fmt::format(
        "# Scoria self-test on {}\n\n{}{}\n| Check | Status | Largest error | Allowed | Methods | Seconds "
        "|\n|---|---|---|---|---|---|\n",
        device, setting_of(chosen), text_);
    const Path file =
        options_.report.empty() ? scoria_home() / "self-test.md" : std::filesystem::absolute(options_.report);
    make_directories(file.parent_path());
    std::string faults, methods;
    for (const std::string& name : names) {
      show_progress(fmt::format("checking {} on {}", name, device));
      const CheckResult check = run_check(device, name);
      const char* status = check.faults.empty() ? "passed" : "failed";
      result_["checks"].push_back({{"name", name},
                                   {"status", status},
                                   {"error", check.error},
                                   {"tolerance", check.tolerance},
                                   {"seconds", check.seconds},
                                   {"methods", check.methods},
                                   {"faults", check.faults}});
      text_ += fmt::format("| {} | {} | {:.1e} | {:.1e} | {} | {:.1f} |\n", name, status, check.error, check.tolerance,
                           check.methods.size(), check.seconds);
      if (check.gradient_tolerance > 0) {
        result_["checks"].back().update(
            {{"gradient_error", check.gradient_error}, {"gradient_tolerance", check.gradient_tolerance}});
        text_ += fmt::format("| {}, gradients | | {:.1e} | {:.1e} | | |\n", name, check.gradient_error,
                             check.gradient_tolerance);
      }
      for (const std::string& fault : check.faults) faults += fmt::format("{}: {}\n", name, fault);
      for (const std::string& method : check.methods) methods += fmt::format("{}: {}\n", name, method);
      if (!check.faults.empty())
        find("self_test_failed", true, fmt::format("{} failed on {}", name, device),
             "Attach " + file.string() + " to a bug report.");
    }
    end_progress();
    if (!faults.empty()) text_ += "\n## Faults\n\n```text\n" + faults + "```\n";
    write_file(file, text_ + (methods.empty() ? ""
                                              : "\n<details><summary>Methods that ran</summary>\n\n```text\n" +
                                                    methods + "```\n\n</details>\n"));
    note("the report is in {}", file.string());
    result_.update({{"device", device}, {"report", file.string()}});
  }

  const DoctorOptions& options_;
  const gpu::Survey survey_;
  Json result_{{"ok", true}, {"gpus", Json::array()}, {"default_gpu", nullptr}, {"findings", Json::array()}};
  std::string text_;
  std::vector<std::string> errors_;
};

}  // namespace

Outcome examine(const DoctorOptions& options) {
  if (!options.runs_self_test && !(options.only + options.report).empty())
    refuse("--only and --report need --self-test");
  return Examination(options).run();
}

}  // namespace scoria

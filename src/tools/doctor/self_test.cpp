#include "tools/doctor/self_test.h"

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/device/gpu/gpu_device.h"
#include "fleet/messages.h"
#include "fleet/process.h"
#include "tasks/text/language_model.h"
#include "tools/doctor/op_suite.h"
#include "tools/doctor/tiny_training.h"

namespace scoria::inline doctor {
namespace {

struct TrainingCheck {
  const char* name;
  DType precision;
  double tolerance;
  double gradient_tolerance;  // Also of an update.
};
constexpr TrainingCheck kTrainings[] = {{"training-fp32", DType::f32, 1e-5, 5e-4},
                                        {"training-bf16", DType::bf16, 1e-3, 5e-2}};

void tell_methods(const Session& session) {
  for (const std::string& method : session.facts().methods) tell_parent("method", method);
  for (const std::string& problem : session.facts().problems) tell_parent("fault", problem);
}

void tell_errors(const char* key, const std::map<std::string, double>& errors, double tolerance,
                 const std::string& context = "") {
  for (const auto& [name, error] : errors) {
    // JSON has no infinity.
    tell_parent(key, std::min(error, 1e30));
    if (error > tolerance) tell_parent("fault", fmt::format("{} is off by {:.2g}{}", name, error, context));
  }
}

void check_operations(const std::string& device_name, const OpCheck& check) {
  const std::optional<gpu::GpuInfo> chosen = gpu_named(device_name);
  const Program program = check.program_for(chosen ? gpu::target_named(chosen->architecture) : Target{});
  const Reference reference(program);
  for (int method = 0, methods = 1; method < methods; ++method) {
    tell_parent("context", fmt::format(" with SCORIA_GPU_METHOD={}", method));
    const std::unique_ptr<Device> device =
        chosen ? gpu::make_device(*chosen, {.forced_method = method,
                                            .uses_libraries = gpu::GpuOptions::from_environment().uses_libraries,
                                            .is_trial = true})
               : open_device("cpu", 0);
    Plan plan = compile(program, device->target());
    if (chosen && method == 0)
      find_or_compile(gpu::kernels_to_run(plan, device->target()), device->target(), usable_cpus());
    Session session(std::move(plan), *device);
    methods = session.facts().most_methods;
    tell_methods(session);
    tell_errors("error", reference.errors_of(session), check.tolerance,
                methods > 1 ? fmt::format(" with SCORIA_GPU_METHOD={}", method) : "");
  }
}

void check_training(const std::string& device_name, const TrainingCheck& check) {
  const Program program = record_tiny_gpt(check.precision);
  const std::unique_ptr<Device> device = open_device(device_name, 0);
  Session session(compile(program, device->target(), text::training_functions()), *device);
  const TinyTraining::Errors errors = TinyTraining(program).errors_of(session);
  tell_methods(session);
  tell_errors("error", errors.losses, check.tolerance);
  tell_parent("gradient_tolerance", check.gradient_tolerance);
  tell_errors("gradient_error", errors.changes, check.gradient_tolerance);
}

}  // namespace

std::vector<std::string> self_test_checks() {
  std::vector<std::string> names;
  for (const OpCheck& check : op_suite()) names.push_back(check.name);
  for (const TrainingCheck& check : kTrainings) names.emplace_back(check.name);
  return names;
}

CheckResult run_check(const std::string& device, const std::string& name, double seconds) {
  const Stopwatch clock;
  const ProcessResult child = run_process({{program_path(), "check", device, name}}, seconds);
  CheckResult result{.name = name, .seconds = clock.seconds()};
  std::string context;
  for (const Json& message : messages_in(child.output)) {
    result.error = std::max(result.error, message.value("error", 0.0));
    result.tolerance = message.value("tolerance", result.tolerance);
    result.gradient_error = message.value("gradient_error", result.gradient_error);
    result.gradient_tolerance = message.value("gradient_tolerance", result.gradient_tolerance);
    context = message.value("context", context);
    if (message.contains("fault")) result.faults.push_back(message["fault"]);
    if (message.contains("method") && std::ranges::count(result.methods, message["method"].get<std::string>()) == 0)
      result.methods.push_back(message["method"]);
  }
  const std::string said = child.errors.substr(child.errors.size() - std::min<size_t>(child.errors.size(), 1000));
  if (!child.succeeded()) result.faults.push_back(fmt::format("the check {}{}: {}", child.ending(), context, said));
  return result;
}

void check_in_this_process(const std::string& device, const std::string& name) {
  const auto run_if_named = [&](const auto& check, auto run) {
    if (check.name != name) return;
    tell_parent("tolerance", check.tolerance);
    run(device, check);
  };
  for (const OpCheck& check : op_suite()) run_if_named(check, check_operations);
  for (const TrainingCheck& check : kTrainings) run_if_named(check, check_training);
}

std::vector<KernelSource> self_test_kernels(const Target& target) {
  std::vector<KernelSource> kernels;
  const auto add = [&](const Plan& plan) {
    std::ranges::move(gpu::kernels_to_run(plan, target), std::back_inserter(kernels));
  };
  for (const OpCheck& check : op_suite()) add(compile(check.program_for(target), target));
  for (const TrainingCheck& check : kTrainings)
    add(compile(record_tiny_gpt(check.precision), target, text::training_functions()));
  return kernels;
}

}  // namespace scoria::inline doctor

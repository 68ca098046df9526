// The first stage: chooses the device, and tells what it is.
#include <fmt/ranges.h>
#include <sched.h>

#include <cstdlib>

#include "engine/device/cpu/cpu_device.h"
#include "fleet/messages.h"
#include "fleet/runtime_variables.h"
#include "tools/kit/visit.h"

namespace scoria::kit {
namespace {

// All later children, the peer too, inherit the instruction set and the processors that the kernels were planned for.
void choose_cpu(Visit& visit) {
  visit.device = "cpu";
  int threads = std::min(usable_cpus(), kThreadCounts[0]);
  for (const int count : kThreadCounts) threads = count <= usable_cpus() ? count : threads;
  cpu_set_t mask{};
  for (const int cpu : allowed_cpus()) {
    if (CPU_COUNT(&mask) < threads) CPU_SET(cpu, &mask);
  }
  if (::sched_setaffinity(0, sizeof mask, &mask) != 0)
    fail("cannot keep to {} processors: {}", threads, system_error_text());
  const bool is_named = environment_variable("SCORIA_CPU_ISA").has_value();
  for (const cpu::Isa& isa : is_named ? std::vector{cpu::chosen_isa()} : cpu::supported_isas()) {
    if (std::ranges::count(visit.manifest.isas, isa.name) == 0) continue;
    ::setenv("SCORIA_CPU_ISA", isa.name.c_str(), 1);
    visit.report["card"] = cpu::make_device(isa, threads)->description();
    return;
  }
  fail("this kit has kernels only for {}", fmt::join(visit.manifest.isas, ", "));
}

void choose_gpu(Visit& visit) {
  const std::string &target = visit.manifest.target, kind = target.starts_with("gfx") ? "hip" : "cuda";
  visit.device = visit.options.device.empty() ? kind : visit.options.device;
  const ProcessResult listed = visit.scoria({"probe", "list", kind});
  if (!listed.succeeded()) fail("listing the GPUs failed: {}", failure_of(listed));
  Words others;
  for (const Json& message : messages_in(listed.output)) {
    if (message.contains("obstacle")) others.push_back(message["obstacle"]);
    if (!message.contains("gpu")) continue;
    const Json& gpu = message["gpu"];
    const std::string device = gpu.at("device"), product = gpu.at("product"), arch = gpu.at("arch");
    others.push_back(fmt::format("{} is {} ({})", device, product, arch));
    if (arch != target || (visit.device != kind && visit.device != device)) continue;
    visit.device = device;
    visit.card = gpu::card_of(arch, product, gpu.at("compute_units"));
    visit.report.update({{"card", product},
                         {"compute_units", gpu.at("compute_units")},
                         {"memory_mb", gpu.at("memory_bytes").get<uint64_t>() >> 20},
                         {"driver", gpu.at("runtime")}});
    for (const Json& told : messages_in(visit.scoria({"probe", "libraries", device}).output)) {
      if (told.contains("library")) visit.report["libraries"].push_back(told["library"]);
    }
    return;
  }
  fail("this kit needs a GPU of the target {}, but {}", target,
       others.empty() ? "the machine has none" : fmt::format("{}", fmt::join(others, "; ")));
}

void add_findings(Visit& visit) {
  const Json told = try_parse_json(visit.scoria({"doctor", "--level", "0", "--json"}).output);
  if (!told.contains("findings")) return;
  visit.report["versions"] = told.at("versions");
  for (const Json& finding : told["findings"]) {
    if (finding.at("severity") != "info") visit.report["findings"].push_back(finding.at("message"));
  }
}

}  // namespace

void describe_machine(Visit& visit) {
  for (const char* name : {"SCORIA_GPU_METHOD", "SCORIA_GPU_GRAPHS", "SCORIA_GPU_OWN_KERNELS", "SCORIA_TIMEOUT_SCALE",
                           "HSA_OVERRIDE_GFX_VERSION"}) {
    if (const std::optional<std::string> value = raw_variable(name)) visit.report["variables"][name] = *value;
  }
  try {
    visit.manifest.is_for_cpu() ? choose_cpu(visit) : choose_gpu(visit);
  } catch (const Error&) {
    add_findings(visit);
    throw;
  }
  add_findings(visit);
}

}  // namespace scoria::kit

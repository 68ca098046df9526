#include "fleet/machine.h"

#include "base/environment.h"
#include "base/error.h"
#include "fleet/amd.h"
#include "fleet/messages.h"
#include "fleet/nvml.h"
#include "fleet/process.h"
#include "fleet/visibility.h"

namespace scoria::inline fleet {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceFile, access, group)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuLink, is_fabric, weight)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, vendor, key, address, uuid, product, arch, overridden_arch, device_id,
                                   compute_units, memory_bytes, vram_bytes, hive, is_integrated, partition,
                                   compute_partition, memory_partition, node, runtime_node, minor, index, numa_node,
                                   cpus, file, links, hidden_by)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, gpus, hidden, has_topology, unreadable_nodes, versions, nvml_error,
                                   mask_notes)

std::string Gpu::file_name() const {
  return fmt::format("{}{}", vendor == Vendor::amd ? "dri/renderD" : "nvidia", minor);
}

std::optional<double> Gpu::reading(const std::string& name) const {
  const auto found = readings.find(name);
  return found != readings.end() ? std::optional(found->second) : std::nullopt;
}

Machine read_machine(bool with_readings, double timeout_seconds) {
  Command command{{program_path().parent_path() / "scoria", "machine"}};
  if (with_readings) command.arguments.emplace_back("--readings");
  const ProcessResult child = run_process(command, timeout_seconds);
  Machine machine;
  std::string asking = "the topology";
  for (const Json& message : messages_in(child.output)) {
    if (message.contains("machine")) machine = message["machine"].get<Machine>();
    asking = message.value("asking", asking);
    if (!message.contains("readings")) continue;
    for (std::vector<Gpu>* gpus : {&machine.gpus, &machine.hidden}) {
      for (Gpu& gpu : *gpus) {
        if (gpu.address == asking) message["readings"].get_to(gpu.readings);
      }
    }
  }
  if (child.timed_out) machine.stalled = asking;
  if (!child.timed_out && !child.succeeded()) fail("reading {} {}: {}", asking, child.ending(), child.errors);
  return machine;
}

void read_machine_in_this_process(bool with_readings) {
  Machine machine;
  add_visible(machine, read_amd_gpus(machine));
  tell_parent("machine", machine);
  tell_parent("asking", "NVML");
  const Nvml nvml(machine);
  if (!machine.nvml_error.empty() || !nvml.gpus().empty()) {
    add_visible(machine, nvml.gpus());
    tell_parent("machine", machine);
  }
  std::map<std::string, const Gpu*> packages;
  for (const std::vector<Gpu>* gpus : {&machine.gpus, &machine.hidden}) {
    for (const Gpu& gpu : *gpus) {
      if (with_readings) packages.emplace(gpu.address, &gpu);
    }
  }
  for (const auto& [address, gpu] : packages) {
    tell_parent("asking", address);
    tell_parent("readings", gpu->vendor == Vendor::amd ? amd_readings(*gpu) : nvml.readings(*gpu));
  }
}

}  // namespace scoria::inline fleet

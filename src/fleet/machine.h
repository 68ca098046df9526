#pragma once

// The machine's GPUs as the kernel and NVML describe them. No compute runtime is needed.

#include "fleet/gpus.h"
#include "fleet/system_files.h"

namespace scoria::inline fleet {

struct GpuLink {
  bool is_fabric = false;  // xGMI or NVLink.
  int weight = 0;          // Less is nearer.
};

// A GPU, or one partition of it. A number that is not known is 0, or -1 where 0 has a meaning.
struct Gpu {
  Vendor vendor = Vendor::amd;
  std::string key;      // Its PCI address, with the partition as the function. The same in every container.
  std::string address;  // Of the whole package.
  std::string uuid, product, arch;
  std::string overridden_arch;  // What HSA_OVERRIDE_GFX_VERSION makes of it.
  int device_id = 0, compute_units = 0;
  uint64_t memory_bytes = 0, vram_bytes = 0, hive = 0;
  bool is_integrated = false;
  int partition = -1;
  std::string compute_partition, memory_partition;  // As in CPX and NPS1.
  int node = -1;                                    // In KFD's topology.
  int runtime_node = -1;  // Among the nodes that this process can open, which is how the runtime counts.
  int minor = -1;         // Of its render node, or of /dev/nvidiaN.
  int index = -1;         // Among those whose device file is there, before any mask.
  int numa_node = -1;
  std::vector<int> cpus;  // Near it.
  DeviceFile file;
  std::map<std::string, GpuLink> links;    // By the other GPU's key.
  std::map<std::string, double> readings;  // Sensors and counters; docs/doctor.md lists them. Unknown ones are absent.
  std::string hidden_by;                   // For a GPU that is not visible: a variable's name, or one of these:
  static constexpr const char *kNoNode = "no compute node", *kNoFile = "no device file";

  // "dri/renderD128" or "nvidia0".
  std::string file_name() const;
  std::optional<double> reading(const std::string& name) const;
};

struct Machine {
  std::vector<Gpu> gpus;    // The visible ones, in each runtime's order. AMD's come first.
  std::vector<Gpu> hidden;  // The rest.
  bool has_topology = false;
  int unreadable_nodes = 0;  // Other containers' GPUs.
  std::map<std::string, std::string> versions;
  std::string nvml_error;
  std::vector<std::string> mask_notes;  // What is odd about the variables that hide GPUs.
  // What did not answer in time: "NVML", "the topology" or a GPU's address. Whatever came after it is unknown.
  std::string stalled;
};

// Reads in a child process, since a hung GPU blocks those who ask about it.
Machine read_machine(bool with_readings, double timeout_seconds = 30);
// What that child does: `scoria machine`.
void read_machine_in_this_process(bool with_readings);

}  // namespace scoria::inline fleet

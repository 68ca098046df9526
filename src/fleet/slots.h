#pragma once

#include "fleet/machine.h"
#include "fleet/process.h"

namespace scoria::inline fleet {

// What one job can have to itself: a GPU, or on a machine with none, a set of cores.
struct JobSlot {
  std::string name;  // The GPU's key, or "cpu-N".
  std::optional<Gpu> gpu;
  std::vector<int> cpus;           // Empty if it is not known which are near.
  std::vector<std::string> locks;  // All that a lease must hold.

  // "amd", "nvidia" or "cpu".
  std::string vendor() const;
  std::string arch() const { return gpu ? gpu->arch : "cpu"; }
  // For a runner of `count` such slots, as in linux.rocm.gpu.gfx90a.1.
  std::string label(int count = 1) const;
};

// Indices into a list of slots.
using SlotNumbers = std::vector<int>;

class Slots {
 public:
  // The visible GPUs, less integrated ones beside discrete ones. With none, `count` sets of cores, by default one a
  // core. Refuses if the machine has GPUs and none is usable, or fewer than `count`.
  Slots(Machine machine, std::optional<int64_t> count);
  static Slots of_every_gpu(Machine machine);

  const Machine& machine() const { return machine_; }
  const std::vector<JobSlot>& all() const { return slots_; }
  const JobSlot& operator[](int number) const { return slots_[number]; }
  SlotNumbers numbers() const;
  bool are_gpus() const { return slots_[0].gpu.has_value(); }
  // How many one runner may use at once.
  int lanes() const { return lanes_; }

  // `count` of one architecture, as near each other as can be, that break up the fewest fabrics. Empty if there are not
  // so many.
  SlotNumbers best_linked(const SlotNumbers& among, int count) const;
  // Whether xGMI or NVLink joins every pair.
  bool share_a_fabric(const SlotNumbers& numbers) const;

  // Makes the command see those slots' GPUs alone, and run on their cores.
  void confine(const SlotNumbers& numbers, Command& command) const;
  // For docker run or podman run.
  std::string container_flags(const SlotNumbers& numbers) const;

 private:
  explicit Slots(Machine machine) : machine_(std::move(machine)) {}
  void add_gpus(bool with_integrated);
  void add_cores(int count);
  std::vector<int> cpus_of(const SlotNumbers& numbers) const;

  Machine machine_;
  std::vector<JobSlot> slots_;
  std::vector<std::vector<int>> distances_;  // Between GPUs.
  int lanes_ = 0;
};

// Whether this process runs under a lease of cores, and so is meant to do without the GPUs.
bool is_lent_cores();

// The machine as a runner may use it. `device` is auto or cpu. In a pod, /etc/podinfo/gha-render-devices narrows it.
Machine machine_for_jobs(const std::string& device);
// Hides the GPUs that the pod's file does not list, if there is one.
void keep_to_pod(Machine& machine);

}  // namespace scoria::inline fleet

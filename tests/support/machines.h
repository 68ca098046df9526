#pragma once

// Synthetic trees for SCORIA_SYSROOT, in the layout of the kernel's own.

#include "base/json.h"
#include "support/emulation.h"
#include "support/support.h"

namespace scoria {

struct SyntheticGpu {
  int version = 90010, device_id = 0x740f, compute_units = 104;
  uint64_t bytes = uint64_t{64} << 30;
  int hive = 0, numa_node = 0;
  int bus = -1, partition = 0;  // By default a GPU of its own, at the address that the emulator gives it.
};

class SyntheticMachine {
 public:
  // Nodes 0 and 1 are the processors, so GPU n is node n + 2, with the render node 128 + n.
  explicit SyntheticMachine(const std::vector<SyntheticGpu>& gpus);

  const Path& root() const { return root_.path(); }
  Path operator/(const Path& file) const { return root_ / file; }
  Path node(int number) const { return root_ / "sys/class/kfd/kfd/topology/nodes" / std::to_string(number); }
  Path card(int gpu) const { return root_ / "sys/bus/pci/devices" / key(gpu); }
  static std::string key(int gpu) { return fmt::format("0000:{:02x}:00.0", 0x10 + gpu); }

  // `scoria ARGUMENTS` on this machine, with its own lock folder and no mask but those given.
  Command command(std::vector<std::string> arguments, const Environment& environment = {}) const;
  // Adds --json, and gives the object whatever the exit status.
  Json json(std::vector<std::string> arguments, const Environment& environment = {}) const;

 private:
  void add_gpu(const std::vector<SyntheticGpu>& gpus, int number) const;

  TemporaryDirectory root_;
};

// Makes its folder too.
void put(const Path& file, const std::string& text);

// Of doctor's report. `finding` throws unless there is exactly one with that code.
Json finding(const Json& report, const std::string& code);
// Of errors and warnings.
std::vector<std::string> problem_codes(const Json& report);

// One key of each of a list's objects.
template <class T>
std::vector<T> column(const Json& list, const char* key) {
  std::vector<T> values;
  for (const Json& entry : list) values.push_back(entry.at(key).get<T>());
  return values;
}

}  // namespace scoria

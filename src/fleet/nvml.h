#pragma once

#include "fleet/machine.h"
#include "fleet/nvml_api.h"

namespace scoria::inline fleet {

class Nvml : NvmlApi {
 public:
  // Gives the machine the driver's version, and why a GPU that it has cannot be listed.
  explicit Nvml(Machine& machine);

  const std::vector<Gpu>& gpus() const { return gpus_; }
  std::map<std::string, double> readings(const Gpu& gpu) const;

 private:
  void check(int status, const std::string& action) const;
  void add_gpu(unsigned index);
  void add_links();

  std::vector<Gpu> gpus_;
  std::map<std::string, void*> handles_;  // By key.
};

}  // namespace scoria::inline fleet

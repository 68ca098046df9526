#include "device/device.h"

#include "base/error.h"
#include "base/host.h"
#include "device/cpu/cpu_device.h"

namespace scoria {

std::unique_ptr<Device> open_device(const std::string& name, int threads) {
  if (name.starts_with("hip:") || name.starts_with("cuda:"))
    refuse("--device {}: this build runs on the CPU only", name);
  if (name != "auto" && name != "cpu") refuse("--device {}: expected auto, cpu, hip:N or cuda:N", name);
  return cpu::make_device(cpu::chosen_isa(), threads > 0 ? threads : usable_cpus());
}

}  // namespace scoria

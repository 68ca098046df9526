#include <fmt/format.h>

#include <algorithm>

#include "fleet/leases.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/standards.h"

namespace scoria::inline doctor {
namespace {

using enum Severity;

// The partitions of one card, which share its sensors and links.
class Package {
 public:
  Package(Examination& examination, const Subjects& parts)
      : exam_(examination),
        parts_(parts),
        gpu_(parts[0]->gpu),
        name_(parts.size() == 1 ? parts[0]->name() : "the card at " + gpu_.address) {}

  void check() {
    check_temperatures();
    check_memory();
    check_pcie();
    check_against_siblings();
    if (exam_.machine.stalled == gpu_.address)
      exam_.find_fault("gpu_hung", parts_, name_ + " does not answer when its sensors are read",
                       reset_advice(*parts_[0]));
  }

 private:
  double count(const char* reading) const { return gpu_.reading(reading).value_or(0); }

  void check_temperatures() {
    constexpr double kNear = 5;
    for (const auto& [sensor, place] : {std::pair{"temperature", ""},
                                        {"junction_temperature", " at its junction"},
                                        {"memory_temperature", " in its memory"}}) {
      const auto celsius = gpu_.reading(sensor + std::string("_c")),
                 limit = gpu_.reading(sensor + std::string("_limit_c"));
      if (!celsius || !limit || *limit <= 0 || *celsius < *limit - kNear) continue;
      const std::string message =
          fmt::format("{} is at {} °C{}, and its limit is {} °C", name_, *celsius, place, *limit);
      const char* fix = "Check its fans and airflow; sensors shows the temperatures";
      *celsius >= *limit ? exam_.find_fault("gpu_overheating", parts_, message, fix)
                         : exam_.find("gpu_hot", warning, parts_, message, fix);
    }
  }

  void check_memory() {
    const std::string reset = reset_advice(*parts_[0]);
    const std::string watch =
        "scoria doctor --level 2 tests the memory; have the card replaced if the count keeps rising";
    if (count("ecc_uncorrected") > 0)
      exam_.find_fault("ecc_uncorrected", parts_,
                       fmt::format("{} has had uncorrectable errors: {}", name_, count("ecc_uncorrected")), reset);
    if (count("pages_unretirable") + count("pages_pending") > 0) {
      exam_.find_fault("bad_pages_in_use", parts_,
                       fmt::format("{} has bad memory pages that are not retired: {} pending, {} failed", name_,
                                   count("pages_pending"), count("pages_unretirable")),
                       reset);
    }
    if (count("ecc_corrected") > 0)
      exam_.find("ecc_corrected", warning, parts_,
                 fmt::format("{} has had corrected errors: {}", name_, count("ecc_corrected")), watch);
    if (count("pages_retired") > 0)
      exam_.find("bad_pages_retired", warning, parts_,
                 fmt::format("{} has retired memory pages: {}", name_, count("pages_retired")), watch);
    if (!gpu_.reading("ecc_uncorrected"))
      exam_.find("ecc_unknown", info, parts_, "where there are no ECC counters, memory errors go unrecorded",
                 "scoria doctor --level 2 tests the memory");
  }

  void check_pcie() {
    const std::string fix = fmt::format(
        "sudo lspci -vv -s {} shows the link; reseat the card, or check the slot's BIOS setting", gpu_.address);
    if (count("pcie_uncorrected") > 0)
      exam_.find("pcie_errors", warning, parts_,
                 fmt::format("{} has had uncorrectable PCIe errors: {}", name_, count("pcie_uncorrected")), fix);
    if (!gpu_.is_integrated && count("pcie_lanes") > 0 && count("pcie_lanes") < count("pcie_max_lanes"))
      exam_.find("pcie_narrow", warning, parts_,
                 fmt::format("{} uses {} of its {} PCIe lanes", name_, count("pcie_lanes"), count("pcie_max_lanes")),
                 fix);
    // Other cards lower the speed while idle.
    const Acceptance* standard = acceptance_of(gpu_);
    if (standard != nullptr && count("pcie_gts") > 0 && count("pcie_gts") < standard->pcie_gts)
      exam_.find("pcie_slow", warning, parts_,
                 fmt::format("{} links at {} GT/s, and AMD requires {}", name_, count("pcie_gts"), standard->pcie_gts),
                 fix);
  }

  static int64_t fabric_links(const Gpu& gpu) {
    return std::ranges::count_if(gpu.links, [](const auto& link) { return link.second.is_fabric; });
  }

  // Masks hide partitions one by one, so all that can be read are counted.
  int64_t partitions_at(const std::string& address) const {
    return std::ranges::count(exam_.machine.gpus, address, &Gpu::address) +
           std::ranges::count(exam_.machine.hidden, address, &Gpu::address);
  }

  void check_against_siblings() {
    double most_watts = 0;
    int64_t most_links = 0, most_partitions = 0;
    for (const Subject* other : exam_.gpus()) {
      if (other->model() != parts_[0]->model()) continue;
      most_watts = std::max(most_watts, other->gpu.reading("power_cap_w").value_or(0));
      // Hives may differ in size.
      if (other->gpu.hive == gpu_.hive || gpu_.hive == 0) most_links = std::max(most_links, fabric_links(other->gpu));
      most_partitions = std::max(most_partitions, partitions_at(other->gpu.address));
    }
    const bool is_amd = gpu_.vendor == Vendor::amd;
    if (count("power_cap_w") > 0 && count("power_cap_w") < kShareOfSiblings * most_watts) {
      exam_.find("power_cap_low", warning, parts_,
                 fmt::format("{} is capped at {} W, and its siblings at {} W", name_, count("power_cap_w"), most_watts),
                 fmt::format("sudo {} {} {} {}", is_amd ? "amd-smi set --gpu" : "nvidia-smi -i", gpu_.address,
                             is_amd ? "--power-cap" : "-pl", most_watts));
    }
    if (fabric_links(gpu_) < most_links) {
      exam_.find("fabric_link_missing", warning, parts_,
                 fmt::format("{} reaches {} GPUs over {}, and its siblings {}", name_, fabric_links(gpu_),
                             is_amd ? "xGMI" : "NVLink", most_links),
                 fmt::format("{} shows the links; sudo reboot trains them again",
                             is_amd ? "amd-smi topology" : "nvidia-smi topo -m"));
    }
    if (gpu_.partition >= 0 && exam_.machine.unreadable_nodes == 0 && partitions_at(gpu_.address) < most_partitions) {
      exam_.find("partition_missing", warning, parts_,
                 fmt::format("{} shows {} partitions, and its siblings {}", name_, partitions_at(gpu_.address),
                             most_partitions),
                 "ls /dev/dri: older kernels have only 64 render nodes for all devices, so a newer one may be needed");
    }
  }

  Examination& exam_;
  const Subjects& parts_;
  const Gpu& gpu_;
  std::string name_;
};

}  // namespace

void check_health(Examination& examination) {
  std::map<std::string, Subjects> packages;
  for (const Subject* subject : examination.gpus()) {
    packages[subject->gpu.address].push_back(subject);
    if (const std::string reason = quarantine_of(subject->gpu.key); !reason.empty()) {
      examination.find("gpu_quarantined", error, {subject},
                       fmt::format("{} is quarantined since {}", subject->name(), reason),
                       "When it is mended: scoria jobs slots --release " + subject->gpu.key);
    }
  }
  for (const auto& [address, parts] : packages) Package(examination, parts).check();
  if (const std::string& stalled = examination.machine.stalled; !stalled.empty() && !packages.contains(stalled))
    examination.find("driver_hung", error, {}, stalled + " does not answer, so what comes after it is unknown",
                     "sudo reboot");
}

}  // namespace scoria::inline doctor

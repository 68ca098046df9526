#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/environment.h"
#include "base/text.h"
#include "tools/doctor/checks.h"

namespace scoria::inline doctor {
namespace {

using enum Severity;
using Access = DeviceFile::Access;

class SetupCheck {
 public:
  SetupCheck(Examination& examination, const DoctorOptions& options)
      : exam_(examination), machine_(examination.machine), options_(options) {}

  void run() {
    check_amd_driver();
    check_permissions(Vendor::amd);
    check_permissions(Vendor::nvidia);
    if (!machine_.nvml_error.empty()) {
      exam_.find("nvml_failed", loss_of(Vendor::nvidia), {}, "an NVIDIA GPU cannot be listed: " + machine_.nvml_error,
                 "sudo modprobe nvidia; after a driver's update, sudo reboot; for a container, docker run --gpus all");
    }
    check_masks();
    check_override();
    check_integrated();
    check_count();
  }

 private:
  Subjects gpus_of(Vendor vendor) const {
    Subjects gpus = exam_.gpus();
    std::erase_if(gpus, [&](const Subject* subject) { return subject->gpu.vendor != vendor; });
    return gpus;
  }

  // A vendor's GPUs being out of reach is no error if the work would go to the other's.
  Severity loss_of(Vendor vendor) const {
    const auto has_discrete = [&](Vendor of) {
      return std::ranges::any_of(gpus_of(of), [](const Subject* subject) { return !subject->gpu.is_integrated; });
    };
    const bool has_other = has_discrete(vendor == Vendor::amd ? Vendor::nvidia : Vendor::amd);
    return options_.device == "cpu" || (has_other && !has_discrete(vendor)) ? warning : error;
  }

  std::vector<const Gpu*> hidden_by(const std::string& cause) const {
    std::vector<const Gpu*> gpus;
    for (const Gpu& gpu : machine_.hidden) {
      if (gpu.vendor == Vendor::amd && gpu.hidden_by == cause) gpus.push_back(&gpu);
    }
    return gpus;
  }

  void check_amd_driver() {
    const Severity loss = loss_of(Vendor::amd);
    const Subjects visible = gpus_of(Vendor::amd);
    const size_t withheld = hidden_by(Gpu::kNoFile).size() + machine_.unreadable_nodes;
    const std::string flags =
        "docker run --device /dev/kfd --device /dev/dri --group-add \"$(stat -c %g /dev/kfd)\", or apptainer run "
        "--rocm";
    if (!machine_.has_topology && !hidden_by(Gpu::kNoNode).empty()) {
      return exam_.find(
          "driver_not_loaded", loss, {},
          fmt::format("there is an AMD GPU at {}, but no compute driver (KFD)", hidden_by(Gpu::kNoNode)[0]->address),
          "sudo modprobe amdgpu, and read sudo dmesg if that fails");
    }
    for (const Gpu* gpu : hidden_by(Gpu::kNoNode)) {
      exam_.find("gpu_dropped", visible.empty() ? loss : warning, {},
                 fmt::format("the AMD GPU at {} (1002:{:04x}) is on the bus, but the compute driver has left it out",
                             gpu->address, gpu->device_id),
                 "sudo dmesg | grep -i -e kfd -e amdgpu");
    }
    if (machine_.has_topology && device_file("kfd").access == Access::missing && (withheld > 0 || !visible.empty())) {
      exam_.find("kfd_missing", loss, visible, "the driver is loaded, but /dev/kfd was not passed into this container",
                 flags);
    } else if (withheld > 0 && visible.empty() && withheld >= machine_.hidden.size() + machine_.unreadable_nodes) {
      exam_.find("render_node_missing", loss, {}, "no GPU's render node under /dev/dri was passed into this container",
                 flags);
    } else if (withheld > 0) {
      exam_.find("gpus_withheld", info, {}, fmt::format("this container was not given {} of the node's GPUs", withheld),
                 "To add one: docker run --device /dev/dri/renderDN");
    } else if (machine_.stalled.empty() && visible.empty() && has_gpu_of(Vendor::amd) &&
               std::ranges::count(machine_.hidden, Vendor::amd, &Gpu::vendor) == 0) {
      exam_.find("topology_empty", warning, {},
                 "AMD's compute driver (KFD) is here, but no node of its topology has compute units",
                 "If this machine has an AMD GPU: sudo dmesg | grep -i -e kfd -e amdgpu");
    }
  }

  void check_permissions(Vendor vendor) {
    const Subjects visible = gpus_of(vendor);
    const auto deny = [&](const char* code, const Subjects& about, const std::string& file, int64_t group) {
      exam_.find(
          code, loss_of(vendor), about,
          fmt::format("this user may not open {}, of the group {} (gid {})", file, group_name(group), group),
          fmt::format("sudo usermod -aG {} \"$USER\" and log in again; for a container, docker run --group-add {}",
                      group_name(group), group));
    };
    const DeviceFile control = device_file(control_file(vendor));
    if (control.access == Access::denied)
      deny(vendor == Vendor::amd ? "kfd_denied" : "gpu_file_denied", visible,
           fmt::format("/dev/{}", control_file(vendor)), control.group);
    for (const Subject* subject : visible) {
      if (subject->gpu.file.access == Access::denied)
        deny("gpu_file_denied", {subject}, vendor == Vendor::amd ? "a render node in /dev/dri" : "a /dev/nvidiaN",
             subject->gpu.file.group);
      if (subject->is_listed && control.access == Access::unknown)
        exam_.find("access_unknown", info, {subject}, "this root has no dev folder, so access to its GPUs is unknown",
                   "Run scoria doctor on the machine itself.");
    }
  }

  void check_masks() {
    std::set<std::string> masks;
    for (const Gpu& gpu : machine_.hidden) {
      if (gpu.hidden_by != Gpu::kNoFile && gpu.hidden_by != Gpu::kNoNode) masks.insert(gpu.hidden_by);
    }
    const bool is_override = masks.size() == 1 && masks.begin()->starts_with("HSA_");
    const std::string fix =
        is_override ? fmt::format("unset {}, which Scoria does not need", *masks.begin())
                    : "unset HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES, and then set one alone: "
                      "ROCR_VISIBLE_DEVICES for AMD, or CUDA_VISIBLE_DEVICES for NVIDIA";
    const std::string notes = fmt::format("{}", fmt::join(machine_.mask_notes, "; "));
    if (!masks.empty() && exam_.gpus().empty()) {
      exam_.find(
          "gpus_masked", options_.device == "cpu" ? warning : error, {},
          notes.empty() ? fmt::format("{} leaves no GPU", fmt::join(masks, " with ")) : "no GPU is visible: " + notes,
          fix);
    } else if (!notes.empty()) {
      exam_.find("mask_odd", warning, {}, notes, fix);
    }
  }

  void check_override() {
    Subjects changed;
    std::vector<std::string> changes;
    std::string by_node;
    bool breaks_one = false;
    for (const Subject* subject : exam_.gpus()) {
      const Gpu& gpu = subject->gpu;
      if (gpu.overridden_arch.empty()) continue;
      // Code for one target runs at most on others that differ in the last digit.
      const bool is_kin = gpu.overridden_arch.size() == gpu.arch.size() &&
                          gpu.overridden_arch.starts_with(gpu.arch.substr(0, gpu.arch.size() - 1));
      if (gpu.overridden_arch == gpu.arch) continue;
      if (is_kin)
        by_node += fmt::format(" HSA_OVERRIDE_GFX_VERSION_{}={}", gpu.runtime_node,
                               environment_variable("HSA_OVERRIDE_GFX_VERSION").value_or("X.Y.Z"));
      breaks_one |= !is_kin && !gpu.arch.empty();
      changed.push_back(subject);
      changes.push_back(fmt::format("{} is {} but runs as {}", subject->name(), gpu.arch, gpu.overridden_arch));
    }
    if (changed.empty()) return;
    exam_.find("gfx_override", breaks_one ? error : warning, changed,
               fmt::format("HSA_OVERRIDE_GFX_VERSION is set: {}", fmt::join(changes, "; ")),
               "unset HSA_OVERRIDE_GFX_VERSION, which Scoria does not need" +
                   (breaks_one && !by_node.empty() ? ". For other programs, set it by node: export" + by_node : ""));
  }

  void check_integrated() {
    const Subjects gpus = exam_.gpus();
    std::vector<int> discrete;
    for (const Subject* subject : gpus_of(Vendor::amd)) {
      if (!subject->gpu.is_integrated) discrete.push_back(subject->gpu.index);
    }
    for (const Subject* subject : gpus) {
      if (!subject->gpu.is_integrated || exam_.default_gpu->gpu.is_integrated) continue;
      const bool misleads = !discrete.empty() && subject->is_listed;
      exam_.find("integrated_gpu", misleads ? warning : info, {subject},
                 fmt::format("{} is integrated. Scoria uses {}, but other programs may not", subject->name(),
                             exam_.default_gpu->name()),
                 fmt::format("export ROCR_VISIBLE_DEVICES={}", fmt::join(discrete, ",")));
    }
  }

  void check_count() {
    const auto count = std::ssize(exam_.gpus());
    if (!options_.expected_gpus || count == *options_.expected_gpus) return;
    const std::string message =
        fmt::format("expected {}, but found {}", count_of(*options_.expected_gpus, "GPU"), count);
    if (count < *options_.expected_gpus) {
      exam_.find("gpu_missing", error, {}, message,
                 "lspci -d 1002: (10de: for NVIDIA) shows those on the bus; if one is gone, sudo reboot");
    } else {
      exam_.find("gpus_unexpected", warning, {}, message,
                 "scoria jobs slots prints the flags that give a container its own GPUs alone");
    }
  }

  Examination& exam_;
  const Machine& machine_;
  const DoctorOptions& options_;
};

}  // namespace

void check_setup(Examination& examination, const DoctorOptions& options) { SetupCheck(examination, options).run(); }

}  // namespace scoria::inline doctor

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/environment.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "engine/device/gpu/verdicts.h"
#include "report/escape.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/standards.h"

namespace scoria::inline doctor {
namespace {

using enum Severity;

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

void check_boot_options(Examination& exam) {
  std::set<std::string> packages;
  for (const Subject* subject : exam.gpus()) {
    if (subject->is_listed && subject->gpu.vendor == Vendor::amd && !subject->gpu.is_integrated)
      packages.insert(subject->gpu.address);
  }
  if (packages.size() < 2) return;
  const std::string options = system_text(system_root() / "proc/cmdline");
  const auto fix = [](const char* option) {
    return fmt::format("Add {} to GRUB_CMDLINE_LINUX in /etc/default/grub, then sudo update-grub && sudo reboot",
                       option);
  };
  if (options.empty())
    return exam.find("iommu_unknown", info, {}, "the kernel's options cannot be read, so the IOMMU's mode is unknown",
                     "cat /proc/cmdline on the host");
  if (!has(options, "iommu=pt") && !has(options, "iommu=off") && !has(options, "iommu.passthrough=1"))
    exam.find("iommu_not_passthrough", warning, {},
              "the kernel was started without iommu=pt, and copies between GPUs can hang without it", fix("iommu=pt"));
  if (acceptance_of(exam.gpus()[0]->gpu) != nullptr && !has(options, "realloc=off"))
    exam.find("pci_realloc_on", warning, {},
              "the kernel was started without pci=realloc=off, which AMD requires for these GPUs",
              fix("pci=realloc=off"));
}

std::optional<std::string> kernel_log(const DoctorOptions& options) {
  if (!options.kernel_log.empty()) return read_text(options.kernel_log, kMostResultBytes);
  const Descriptor ring(::open((system_root() / "dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (ring.get() < 0) return std::nullopt;
  std::string log;
  std::array<char, 8192> record;
  // EPIPE says that old records were overwritten meanwhile.
  for (ssize_t bytes = 0;
       (bytes = ::read(ring.get(), record.data(), record.size())) > 0 || (bytes < 0 && errno == EPIPE);)
    log.append(record.data(), std::max<ssize_t>(bytes, 0));
  return log;
}

void check_kernel_log(Examination& exam, const DoctorOptions& options) {
  const std::optional<std::string> log = kernel_log(options);
  if (exam.machine.gpus.empty() && exam.machine.hidden.empty()) return;
  if (!log)
    return exam.find("kernel_log_unknown", info, {}, "the kernel's log cannot be read",
                     "sudo dmesg > kernel.log && scoria doctor --kernel-log kernel.log");
  std::map<Subjects, std::pair<int, std::string>> errors;  // How many, and the last.
  for (const std::string& record : split(*log, '\n')) {
    // /dev/kmsg puts numbers and a semicolon first.
    const bool has_prefix = record.find(';') < record.find(' ');
    const std::string line = one_line(trimmed(record.substr(has_prefix ? record.find(';') + 1 : 0, 200)));
    for (Finding& finding : exam.findings) {
      const size_t ids = line.find("1002:");
      if (finding.code != "gpu_dropped" || !has(line, "PCI rejects atomics") || ids == std::string::npos ||
          !has(finding.message, line.substr(ids, 9)))
        continue;
      if (!has(finding.message, "atomics")) finding.message += ", since its slot refuses PCIe atomics";
      finding.fix = "Move it to a slot wired to the CPU, not the chipset; lspci -t shows the path";
    }
    const bool is_of_amd = has(line, "amdgpu") && (has(line, "*ERROR*") || has(line, " timeout") ||
                                                   has(line, "GPU reset begin") || has(line, "uncorrectable"));
    if (!is_of_amd && !has(line, "NVRM: Xid")) continue;
    Subjects about = exam.gpus();
    // NVIDIA's driver leaves the function out.
    std::erase_if(about, [&](const Subject* subject) {
      return !has(line, subject->gpu.address.substr(0, subject->gpu.address.rfind('.')));
    });
    errors[about] = {errors[about].first + 1, line};
  }
  for (const auto& [about, lines] : errors) {
    exam.find("kernel_log_errors", warning, about,
              fmt::format("the kernel has logged {}{}; the last is: {}", count_of(lines.first, "GPU error"),
                          about.empty() ? "" : " of " + names_of(about), lines.second),
              "sudo dmesg | grep -e amdgpu -e NVRM");
  }
}

void check_disks(Examination& exam, double least_gb) {
  for (Path folder : {scoria_home(), std::filesystem::absolute(environment_variable("TMPDIR").value_or("/tmp")),
                      std::filesystem::current_path()}) {
    while (!is_there(folder) && folder.has_relative_path()) folder = folder.parent_path();
    std::error_code failure;
    const uint64_t free = std::filesystem::space(folder, failure).available;
    // A folder that cannot be written, as in a read-only image, needs no room.
    if (failure || ::access(folder.c_str(), W_OK) != 0 || static_cast<double>(free) >= least_gb * (1 << 30)) continue;
    return exam.find(
        "disk_full", error, {},
        fmt::format("{} has {} free, less than {} GB", folder.string(), format_bytes(free), least_gb),
        fmt::format("du -xh --max-depth 2 {} | sort -h | tail, or docker system prune", shell_word(folder.string())));
  }
}

void check_dropped_kernels(Examination& exam) {
  for (const auto& [address, problems] : gpu::stored_problems()) {
    Subjects about = exam.gpus();
    std::erase_if(about, [&](const Subject* subject) { return subject->gpu.address != address; });
    if (about.empty()) continue;
    exam.find("kernel_dropped", warning, about,
              fmt::format("the self-check on {} found {}, such as: {}", names_of(about),
                          count_of(problems.size(), "problem"), *problems.begin()),
              fmt::format("scoria doctor --self-test writes a report; rm -r {} has them checked again",
                          shell_word(gpu::tuning_folder().string())));
  }
}

}  // namespace

void check_host(Examination& examination, const DoctorOptions& options) {
  check_boot_options(examination);
  check_kernel_log(examination, options);
  check_disks(examination, options.least_disk_gb);
  check_dropped_kernels(examination);
}

}  // namespace scoria::inline doctor

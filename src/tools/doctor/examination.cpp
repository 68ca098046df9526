#include "tools/doctor/examination.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace scoria::inline doctor {

std::string Subject::name() const { return is_cpu() ? "the CPU" : fmt::format("{} ({})", device, gpu.key); }

std::string Subject::model() const {
  return fmt::format("{} {} {} {} {}", gpu.arch, gpu.device_id, gpu.product, gpu.compute_units, gpu.memory_partition);
}

const char* name_of(Severity severity) { return std::array{"info", "warning", "error"}[static_cast<int>(severity)]; }

void Examination::find(const std::string& code, Severity severity, const Subjects& about, const std::string& message,
                       const std::string& fix) {
  // One obstacle often stops every GPU.
  auto same = std::ranges::find_if(
      findings, [&](const Finding& other) { return other.code == code && other.message == message; });
  Finding& finding = same != findings.end() ? *same : findings.emplace_back(Finding{code, severity, message, fix});
  for (const Subject* subject : about) finding.gpus.push_back(subject->gpu.key);
}

void Examination::find_fault(const std::string& code, const Subjects& about, const std::string& message,
                             const std::string& fix) {
  Finding& finding =
      findings.emplace_back(Finding{code, Severity::error, message, fix, {}, !about.empty() && !about[0]->is_cpu()});
  for (const Subject* subject : about) finding.gpus.push_back(subject->gpu.key);
}

Subjects Examination::gpus() const {
  Subjects result;
  for (const Subject& subject : subjects) {
    if (!subject.is_cpu()) result.push_back(&subject);
  }
  return result;
}

std::string Examination::status_of(const Subject& subject) const {
  const auto has = [&](Severity severity) {
    return std::ranges::any_of(findings, [&](const Finding& finding) {
      return finding.severity == severity && std::ranges::count(finding.gpus, subject.gpu.key) > 0;
    });
  };
  if (has(Severity::error)) return "failed";
  if (level == 0 || subject.level_passed < level) return "unknown";
  return has(Severity::warning) ? "warning" : "passed";
}

std::string names_of(const Subjects& subjects) {
  constexpr size_t kMostNamed = 2;
  std::string text;
  for (size_t i = 0; i < std::min(subjects.size(), kMostNamed); ++i)
    text += (i == 0 ? "" : subjects.size() == 2 ? " and " : ", ") + subjects[i]->name();
  return subjects.size() > kMostNamed ? fmt::format("{} and {} more", text, subjects.size() - kMostNamed) : text;
}

std::string reset_advice(const Subject& subject) {
  if (subject.is_cpu())
    return "Turn off overclocking, run sudo memtester 4G, and have the machine serviced if it fails again.";
  return fmt::format("sudo {} {}, or sudo reboot. If it fails again, have the card replaced.",
                     subject.gpu.vendor == Vendor::amd ? "amd-smi reset --gpureset --gpu" : "nvidia-smi --gpu-reset -i",
                     subject.gpu.address);
}

}  // namespace scoria::inline doctor

#include "tools/doctor/standards.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/compiler/plan.h"

namespace scoria::inline doctor {
namespace {

// From AMD's system acceptance guide of July 2026: one die of an MI250, and an MI300X.
constexpr Acceptance kAcceptances[] = {{0x740c, 16, 30, 1200, 30}, {0x74a1, 32, 94.1, 4180, 33.9}};
// Low, since a Radeon's published fp32 peak counts dual issue, which few kernels reach.
constexpr double kShareOfPeakFlops = 0.2, kShareOfPeakBandwidth = 0.5;

constexpr const char* kSlowAdvice =
    "Stop other work on it, check its power cap and cooling with scoria doctor --level 0, and repeat.";

struct Floor {
  double value;
  std::string source;
};

std::map<std::string, Floor> floors_of(const Subject& subject) {
  if (const Acceptance* figures = subject.gpu.partition < 0 ? acceptance_of(subject.gpu) : nullptr) {
    const char* source = "AMD's acceptance figure";
    return {{"gemm_tflops", {figures->gemm_tflops, source}},
            {"memory_gbps", {figures->memory_gbps, source}},
            {"peer_gbps", {figures->peer_gbps, source}}};
  }
  const std::optional<gpu::Card> card = subject.is_cpu() ? std::nullopt : gpu::target_named(subject.gpu.arch).gpu->card;
  if (!card || subject.gpu.compute_units == 0)
    return {{"gemm_tflops",
             {kShareOfPeakFlops * subject.measurements.at("peak_tflops"),
              fmt::format("{:.0f}% of its measured peak", 100 * kShareOfPeakFlops)}}};
  const double scale = static_cast<double>(subject.gpu.compute_units) / card->compute_units;
  const auto floor = [&](double share, double peak) {
    return Floor{share * scale * peak, fmt::format("{:.0f}% of the peak of {} compute units of {}", 100 * share,
                                                   subject.gpu.compute_units, card->name)};
  };
  return {{"gemm_tflops", floor(kShareOfPeakFlops, card->f32_flops / 1e12)},
          {"memory_gbps", floor(kShareOfPeakBandwidth, card->bytes_per_second / 1e9)}};
}

}  // namespace

const Acceptance* acceptance_of(const Gpu& gpu) {
  const auto* found = std::ranges::find(kAcceptances, gpu.device_id, &Acceptance::device_id);
  return gpu.vendor == Vendor::amd && found != std::end(kAcceptances) ? found : nullptr;
}

void compare_siblings(Examination& examination, const std::map<const Subject*, Rates>& rates, const std::string& what) {
  for (const auto& [subject, own] : rates) {
    std::vector<const Rates*> siblings;
    int64_t size = own.rbegin()->first;
    for (const auto& [other, theirs] : rates) {
      if (other == subject || other->model() != subject->model()) continue;
      siblings.push_back(&theirs);
      size = std::min(size, theirs.rbegin()->first);
    }
    if (siblings.empty()) continue;
    std::ranges::sort(siblings, {}, [&](const Rates* sibling) { return sibling->at(size); });
    const double share = own.at(size) / siblings[siblings.size() / 2]->at(size);
    if (share < kShareOfSiblings)
      examination.find_fault(
          "gpu_slow", {subject},
          fmt::format("{} is {:.0f}% behind its siblings in {}", subject->name(), 100 * (1 - share), what),
          kSlowAdvice);
  }
}

void compare_with_standard(Examination& examination, const Subject& subject) {
  const std::map<std::string, std::string> units{{"gemm_tflops", "TFLOPS in fp32 matmul"},
                                                 {"memory_gbps", "GB/s in its memory"},
                                                 {"peer_gbps", "GB/s to its best peer"}};
  const std::map<std::string, Floor> floors = floors_of(subject);
  for (const auto& [name, floor] : floors) {
    if (!subject.measurements.contains(name) || subject.measurements.at(name) >= floor.value) continue;
    // Only a warning: the figures come from other kernels than ours.
    examination.find("below_standard", Severity::warning, {&subject},
                     fmt::format("{} reaches {:.4g} {}, below {:.4g}, which is {}", subject.name(),
                                 subject.measurements.at(name), units.at(name), floor.value, floor.source),
                     kSlowAdvice);
  }
  if (!floors.contains("memory_gbps"))
    examination.find("standard_unknown", Severity::info, {&subject},
                     "no peak is known for this model's memory bandwidth, so it was not judged",
                     "Compare it with a machine of the same kind.");
}

}  // namespace scoria::inline doctor

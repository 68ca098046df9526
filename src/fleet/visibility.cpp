#include "fleet/visibility.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "fleet/amd.h"

namespace scoria {
namespace {

using List = std::vector<Gpu*>;

constexpr const char *kRocr = "ROCR_VISIBLE_DEVICES", *kHip = "HIP_VISIBLE_DEVICES", *kCuda = "CUDA_VISIBLE_DEVICES";

// An index, or the start of exactly one UUID.
Gpu* gpu_named_by(const std::string& entry, const List& gpus) {
  if (const auto index = whole_number<size_t>(entry)) return *index < gpus.size() ? gpus[*index] : nullptr;
  const std::string start = lower_case(entry);
  const auto matches = [&](const Gpu* gpu) {
    return gpu->uuid != "GPU-XX" && lower_case(gpu->uuid).starts_with(start);
  };
  return start.size() > 4 && std::ranges::count_if(gpus, matches) == 1 ? *std::ranges::find_if(gpus, matches) : nullptr;
}

enum class Repeat : uint8_t { ends_the_list, is_skipped, hides_all };

// `earlier` names the mask that has already been applied, if any.
List masked(const List& gpus, const char* mask, Repeat repeat, const char* earlier, Machine& machine) {
  const std::string value = environment_variable(mask).value_or("");
  List kept;
  for (const std::string& entry : split(value, ',')) {
    Gpu* gpu = gpu_named_by(std::string(trimmed(entry)), gpus);
    const bool is_repeat = std::ranges::count(kept, gpu) > 0;
    if (is_repeat && repeat == Repeat::is_skipped) continue;
    if (gpu != nullptr && !is_repeat) {
      kept.push_back(gpu);
      continue;
    }
    if (is_repeat && repeat == Repeat::hides_all) kept.clear();
    const std::string among = earlier != nullptr ? fmt::format(" that {} leaves, numbered from 0", earlier) : "";
    machine.mask_notes.push_back(fmt::format(
        "{}={} leaves {}: '{}' {}", mask, value, count_of(kept.size(), "GPU"), entry,
        is_repeat ? "is repeated" : fmt::format("names none of the {}{}", count_of(gpus.size(), "GPU"), among)));
    break;
  }
  if (value.empty()) machine.mask_notes.push_back(fmt::format("{} is empty, which hides every GPU", mask));
  for (Gpu* gpu : gpus) {
    if (std::ranges::count(kept, gpu) == 0) gpu->hidden_by = mask;
  }
  return kept;
}

List visible_to_hip(List gpus, Machine& machine) {
  const char* earlier = std::getenv(kRocr) != nullptr ? kRocr : nullptr;
  if (earlier != nullptr) gpus = masked(gpus, kRocr, Repeat::ends_the_list, nullptr, machine);
  for (const char* mask : {kHip, kCuda}) {
    if (gpus.empty() || std::getenv(mask) == nullptr) continue;
    if (environment_variable(mask)) return masked(gpus, mask, Repeat::is_skipped, earlier, machine);
    if (mask == kHip)
      machine.mask_notes.push_back(fmt::format("{} is empty, which HIP reads as unset, so it hides no GPU", mask));
  }
  return gpus;
}

std::string overridden_arch(const Gpu& gpu) {
  std::optional<std::string> value = environment_variable(fmt::format("HSA_OVERRIDE_GFX_VERSION_{}", gpu.node).c_str());
  if (!value) value = environment_variable("HSA_OVERRIDE_GFX_VERSION");
  if (!value) return "";
  std::vector<uint64_t> parts;
  for (const std::string& part : split(*value, '.')) parts.push_back(whole_number<uint64_t>(part).value_or(UINT64_MAX));
  return parts.size() == 3 && std::ranges::max(parts) < 256 ? gfx_name(parts[0], parts[1], parts[2]) : *value;
}

}  // namespace

void add_visible(Machine& machine, std::vector<Gpu> gpus) {
  List visible;
  for (Gpu& gpu : gpus) {
    if (gpu.vendor == Vendor::amd) gpu.overridden_arch = overridden_arch(gpu);
    if (gpu.file.access == DeviceFile::Access::missing) gpu.hidden_by = Gpu::kNoFile;
    if (!gpu.hidden_by.empty()) continue;
    gpu.index = static_cast<int>(visible.size());
    visible.push_back(&gpu);
  }
  if (!visible.empty() && visible[0]->vendor == Vendor::amd) {
    visible = visible_to_hip(visible, machine);
  } else if (!visible.empty() && std::getenv(kCuda) != nullptr) {
    visible = masked(visible, kCuda, Repeat::hides_all, nullptr, machine);
  }
  for (const Gpu* gpu : visible) machine.gpus.push_back(*gpu);
  std::ranges::copy_if(gpus, std::back_inserter(machine.hidden), [](const Gpu& gpu) { return !gpu.hidden_by.empty(); });
}

void show_only(const std::vector<const Gpu*>& gpus, const Machine& machine, Command& command) {
  const bool is_amd = !gpus.empty() && gpus[0]->vendor == Vendor::amd;
  std::vector<std::string> entries;
  entries.reserve(gpus.size());
  // AMD's partitions share a UUID, while CUDA's order need not be NVML's.
  for (const Gpu* gpu : gpus) entries.push_back(is_amd ? std::to_string(gpu->index) : gpu->uuid);
  for (const char* mask : {kRocr, kHip, kCuda, "GPU_DEVICE_ORDINAL"}) {
    command.environment.erase(mask);
    command.unset.emplace_back(mask);
  }
  command.environment[is_amd ? kRocr : kCuda] = fmt::format("{}", fmt::join(entries, ","));
  if (!is_amd) command.environment[kRocr] = "";
  if (!is_amd || !machine.versions.contains("nvidia")) return;
  // CUDA's mask must hide NVIDIA's GPUs. With HIP's set, programs for AMD's do not consult it.
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = std::to_string(i);
  command.environment[kHip] = fmt::format("{}", fmt::join(entries, ","));
  command.environment[kCuda] = "";
}

}  // namespace scoria

#include "fleet/visibility.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "fleet/runtime_variables.h"

namespace scoria::inline fleet {
namespace {

using List = std::vector<Gpu*>;

constexpr const char *kRocr = "ROCR_VISIBLE_DEVICES", *kHip = "HIP_VISIBLE_DEVICES", *kCuda = "CUDA_VISIBLE_DEVICES";

// The one GPU whose UUID begins so.
Gpu* only_with_prefix(const std::string& prefix, const List& gpus, bool folds_case) {
  const auto matches = [&](const Gpu* gpu) {
    return gpu->uuid != "GPU-XX" &&
           (folds_case ? lower_case(gpu->uuid).starts_with(lower_case(prefix)) : gpu->uuid.starts_with(prefix));
  };
  return prefix.size() > 4 && std::ranges::count_if(gpus, matches) == 1 ? *std::ranges::find_if(gpus, matches)
                                                                        : nullptr;
}

Gpu* gpu_at(int64_t index, const List& gpus) { return index >= 0 && index < std::ssize(gpus) ? gpus[index] : nullptr; }

// ROCr trims an entry, ignores its case, and reads a number as C does, so that 010 is 8.
Gpu* named_for_rocr(const std::string& padded, const List& gpus) {
  const std::string entry(trimmed(padded));
  if (lower_case(entry).starts_with('g')) return only_with_prefix(entry, gpus, /*folds_case=*/true);
  char* end = nullptr;
  const int64_t index = std::strtol(entry.c_str(), &end, 0);
  return *end == '\0' ? gpu_at(index, gpus) : nullptr;
}

// HIP takes a number only as it would print it, so "0, 1" is one GPU. Any part of a UUID names the first that has it.
Gpu* named_for_hip(const std::string& entry, const List& gpus) {
  for (Gpu* gpu : gpus) {
    if (entry.find("GPU-") != std::string::npos && gpu->uuid.find(entry) != std::string::npos) return gpu;
  }
  const int index = whole_number<int>(entry).value_or(-1);
  return entry == std::to_string(index) ? gpu_at(index, gpus) : nullptr;
}

// NVIDIA's driver is closed, so this follows its manual and PyTorch's model of it: a number may have any tail, and the
// first entry decides whether all are numbers or UUIDs.
Gpu* named_for_cuda(const std::string& padded, const List& gpus) {
  const std::string entry(trimmed(padded));
  if (raw_variable(kCuda).value_or("").starts_with("GPU-")) return only_with_prefix(entry, gpus, /*folds_case=*/false);
  char* end = nullptr;
  const int64_t index = std::strtol(entry.c_str(), &end, 10);
  return end != entry.c_str() ? gpu_at(index, gpus) : nullptr;
}

struct MaskReader {
  Gpu* (*gpu_named)(const std::string& entry, const List& gpus);
  enum class Repeat : uint8_t { ends_the_list, is_skipped, hides_all } repeat;
  bool is_rocr = false;  // It reads no more entries than there are GPUs, and does not start if one is empty.
};
constexpr MaskReader kRocrReader{named_for_rocr, MaskReader::Repeat::ends_the_list, true},
    kHipReader{named_for_hip, MaskReader::Repeat::is_skipped},
    kCudaReader{named_for_cuda, MaskReader::Repeat::hides_all};

void hide_all_but(const List& kept, const List& gpus, const std::string& variable) {
  for (Gpu* gpu : gpus) {
    if (std::ranges::count(kept, gpu) == 0) gpu->hidden_by = variable;
  }
}

// `earlier` names the mask that has already been applied, if any.
List masked(const List& gpus, const char* mask, const std::string& value, const MaskReader& reader, const char* earlier,
            Machine& machine) {
  using enum MaskReader::Repeat;
  const bool is_empty = raw_variable(mask) == "";
  std::vector<std::string> entries = split(is_empty ? "" : value, ',');
  if (value.ends_with(',') && entries.back().empty()) entries.pop_back();
  if (reader.is_rocr && entries.size() > gpus.size()) entries.resize(gpus.size());
  List kept;
  for (const std::string& entry : entries) {
    const bool is_fatal = reader.is_rocr && trimmed(entry).empty();
    Gpu* gpu = is_fatal ? nullptr : reader.gpu_named(entry, gpus);
    const bool is_repeat = std::ranges::count(kept, gpu) > 0;
    if (is_repeat && reader.repeat == is_skipped) continue;
    if (gpu != nullptr && !is_repeat) {
      kept.push_back(gpu);
      continue;
    }
    if (is_fatal || (is_repeat && reader.repeat == hides_all)) kept.clear();
    const std::string among = earlier != nullptr ? fmt::format(" that {} leaves, numbered from 0", earlier) : "";
    const std::string fault = is_fatal    ? "is an empty entry, with which the runtime cannot start"
                              : is_repeat ? "is repeated"
                              : entry.starts_with("MIG-")
                                  ? "is a MIG instance, which can train but not be examined or leased"
                                  : fmt::format("names none of the {}{}", count_of(gpus.size(), "GPU"), among);
    machine.mask_notes.push_back(
        fmt::format("{}={} leaves {}: '{}' {}", mask, value, count_of(kept.size(), "GPU"), entry, fault));
    break;
  }
  if (is_empty) machine.mask_notes.push_back(fmt::format("{} is empty, which hides every GPU", mask));
  hide_all_but(kept, gpus, mask);
  return kept;
}

// A malformed value for any GPU that the process can open, masked or not, keeps the runtime from starting.
List overridden(const List& gpus, Machine& machine) {
  for (Gpu* gpu : gpus) {
    std::string name = fmt::format("HSA_OVERRIDE_GFX_VERSION_{}", gpu->runtime_node);
    if (!raw_variable(name)) name = "HSA_OVERRIDE_GFX_VERSION";
    const std::optional<std::string> value = raw_variable(name), target = value ? gfx_override(*value) : "";
    gpu->overridden_arch = target.value_or("");
    if (target) continue;
    machine.mask_notes.push_back(
        fmt::format("{}='{}' is not of the form 11.0.0, so the runtime cannot start", name, value.value_or("")));
    hide_all_but({}, gpus, name);
    return {};
  }
  return gpus;
}

List visible_to_hip(List gpus, Machine& machine) {
  gpus = overridden(gpus, machine);
  const std::optional<std::string> of_rocr = raw_variable(kRocr);
  if (of_rocr && !gpus.empty()) gpus = masked(gpus, kRocr, *of_rocr, kRocrReader, nullptr, machine);
  for (const char* mask : {kHip, kCuda}) {
    if (const std::string value = hip_text(mask); !value.empty() && !gpus.empty())
      return masked(gpus, mask, value, kHipReader, of_rocr ? kRocr : nullptr, machine);
  }
  return gpus;
}

List visible_to_cuda(const List& gpus, Machine& machine) {
  const std::optional<std::string> value = raw_variable(kCuda);
  if (!value) return gpus;
  List kept = masked(gpus, kCuda, *value, kCudaReader, nullptr, machine);
  const bool are_alike = std::ranges::all_of(gpus, [&](const Gpu* gpu) { return gpu->product == gpus[0]->product; });
  if (!kept.empty() && !are_alike && !value->starts_with("GPU-") && raw_variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID")
    machine.mask_notes.push_back(fmt::format(
        "{}={} is read here in PCI order, but CUDA counts unlike GPUs fastest first; set CUDA_DEVICE_ORDER=PCI_BUS_ID",
        kCuda, *value));
  return kept;
}

}  // namespace

void add_visible(Machine& machine, std::vector<Gpu> gpus) {
  List visible;
  for (Gpu& gpu : gpus) {
    if (gpu.file.access == DeviceFile::Access::missing) gpu.hidden_by = Gpu::kNoFile;
    if (!gpu.hidden_by.empty()) continue;
    gpu.index = static_cast<int>(visible.size());
    visible.push_back(&gpu);
  }
  if (!visible.empty())
    visible = visible[0]->vendor == Vendor::amd ? visible_to_hip(visible, machine) : visible_to_cuda(visible, machine);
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

}  // namespace scoria::inline fleet

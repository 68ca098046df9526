#include "tools/bench/devices.h"

#include <algorithm>

#include "base/text.h"

namespace scoria::bench {
namespace {

// Enough for the benches that run on several devices.
constexpr int kUsualCoreSets = 2;
constexpr double kReadingTimeoutSeconds = 5;

double megabytes_of(const Gpu& gpu) { return static_cast<double>(gpu.memory_bytes >> 20); }

}  // namespace

Slots slots_for(const std::string& device, std::optional<int64_t> count) {
  Machine machine = machine_for_jobs(device);
  if (machine.gpus.empty()) {
    if (device == "hip" || device == "cuda")
      refuse("--device {}: there is no such GPU here; scoria doctor says why", device);
    if (count > usable_cpus())
      refuse("--ngpu {}: the run has no GPU, and only {} to stand for them", *count, count_of(usable_cpus(), "core"));
    return {std::move(machine), count.value_or(std::min(usable_cpus(), kUsualCoreSets))};
  }
  const Slots all(machine, std::nullopt);
  int alike = all.lanes();
  while (all.best_linked(all.numbers(), alike).empty()) --alike;
  if (count > alike) refuse("--ngpu {}: this machine has only {} of one kind", *count, count_of(alike, "GPU"));
  return {std::move(machine), count.value_or(alike)};
}

SlotNumbers chosen_slots(const Slots& slots) { return slots.best_linked(slots.numbers(), slots.lanes()); }

std::string device_kind(const Slots& slots) {
  return !slots.are_gpus() ? "cpu" : slots[chosen_slots(slots)[0]].vendor() == "amd" ? "hip" : "cuda";
}

Json describe_system(const Slots& slots, const SlotNumbers& numbers) {
  Json gpus = Json::object();
  for (const int number : numbers) {
    if (const std::optional<Gpu>& gpu = slots[number].gpu)
      gpus[std::to_string(number)] = {{"product", gpu->product.empty() ? gpu->arch : gpu->product},
                                      {"address", gpu->key},
                                      {"memory", {{"total", megabytes_of(*gpu)}}}};
  }
  return {{"cpu", {{"count", usable_cpus()}, {"brand", processor_name()}}},
          {"os", {{"sysname", "Linux"}, {"nodename", host_name()}}},
          {"accelerators", {{"arch", device_kind(slots)}, {"gpus", gpus}}},
          {"versions", slots.machine().versions}};
}

Json sample_gpus(const Slots& slots, const SlotNumbers& numbers) {
  const Machine machine = read_machine(/*with_readings=*/true, kReadingTimeoutSeconds);
  Json samples = Json::object();
  for (const int number : numbers) {
    const auto gpu = std::ranges::find(machine.gpus, slots[number].name, &Gpu::key);
    if (gpu == machine.gpus.end()) continue;
    const auto reading = [&](const char* name, double unit = 1) {
      const std::optional<double> value = gpu->reading(name);
      return value ? Json(*value / unit) : Json();
    };
    // Instinct cards have no sensor at the edge.
    const char* sensor = gpu->reading("temperature_c") ? "temperature_c" : "junction_temperature_c";
    samples[std::to_string(number)] = {{"memory", {reading("memory_used_mb"), megabytes_of(*gpu)}},
                                       {"load", reading("busy_percent", 100)},
                                       {"temperature", reading(sensor)},
                                       {"power", reading("power_w")}};
  }
  return samples;
}

}  // namespace scoria::bench

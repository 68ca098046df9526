#include "fleet/slots.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "fleet/visibility.h"

namespace scoria::inline fleet {
namespace {

// Added to a link's weight.
constexpr int kOverPcie = 1000, kUnlinked = 2000;
constexpr const char* kPodFile = "/etc/podinfo/gha-render-devices";

std::vector<std::string> pod_render_nodes() {
  std::vector<std::string> names;
  const std::string text = system_text(system_root() / (kPodFile + 1));
  for (size_t at = 0; (at = text.find("dri/renderD", at)) != std::string::npos; at += names.back().size())
    names.push_back(text.substr(at, text.find_first_not_of("0123456789", at + 11) - at));
  return names;
}

}  // namespace

std::string JobSlot::vendor() const { return gpu ? lower_case(name_of(gpu->vendor)) : "cpu"; }

std::string JobSlot::label(int count) const {
  if (!gpu) return fmt::format("linux.cpu.{}", count);
  return fmt::format("linux.{}.gpu.{}.{}", gpu->vendor == Vendor::amd ? "rocm" : "cuda",
                     gpu->arch.empty() ? "unknown" : gpu->arch, count);
}

Slots::Slots(Machine machine, std::optional<int64_t> count) : machine_(std::move(machine)) {
  add_gpus(std::ranges::all_of(machine_.gpus, &Gpu::is_integrated));
  if (slots_.empty()) add_cores(static_cast<int>(count.value_or(usable_cpus())));
  if (count > std::ssize(slots_)) refuse("--slots {}: there are only {}", *count, count_of(slots_.size(), "GPU"));
  lanes_ = static_cast<int>(count.value_or(std::ssize(slots_)));
}

Slots Slots::of_every_gpu(Machine machine) {
  Slots slots(std::move(machine));
  slots.add_gpus(/*with_integrated=*/true);
  slots.lanes_ = static_cast<int>(slots.slots_.size());
  return slots;
}

void Slots::add_gpus(bool with_integrated) {
  const std::vector<int> allowed = allowed_cpus();
  for (const Gpu& gpu : machine_.gpus) {
    if (gpu.is_integrated && !with_integrated) continue;
    JobSlot& slot = slots_.emplace_back(JobSlot{gpu.key, gpu, {}, {gpu.key}});
    std::ranges::set_intersection(gpu.cpus, allowed, std::back_inserter(slot.cpus));
  }
  for (const JobSlot& from : slots_) {
    std::vector<int>& row = distances_.emplace_back();
    for (const JobSlot& to : slots_) {
      const auto link = from.gpu->links.find(to.name);
      const bool is_linked = link != from.gpu->links.end();
      row.push_back(&from == &to ? 0
                    : is_linked  ? link->second.weight + (link->second.is_fabric ? 0 : kOverPcie)
                                 : kUnlinked);
    }
  }
}

// Locks are named by core, so that runners which cut the cores differently still keep out of each other's way.
void Slots::add_cores(int count) {
  const std::vector<int> cpus = allowed_cpus();
  const int cores = static_cast<int>(cpus.size());
  for (int number = 0; number < count; ++number) {
    JobSlot& slot = slots_.emplace_back(JobSlot{fmt::format("cpu-{}", number)});
    const int first = count > cores ? number % cores : number * cores / count;
    slot.cpus.assign(cpus.begin() + first, cpus.begin() + (count > cores ? first + 1 : (number + 1) * cores / count));
    for (const int cpu : slot.cpus) slot.locks.push_back(fmt::format("core-{}-{}", cpu, number / cores));
  }
}

SlotNumbers Slots::numbers() const {
  SlotNumbers numbers(slots_.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

SlotNumbers Slots::best_linked(const SlotNumbers& among, int count) const {
  if (std::ssize(among) < count) return {};
  if (!are_gpus()) return {among.begin(), among.begin() + count};
  SlotNumbers best;
  std::tuple<int, int, int64_t> least{INT32_MAX, 0, 0};
  for (const int seed : among) {
    SlotNumbers set{seed}, rest;
    std::ranges::copy_if(among, std::back_inserter(rest),
                         [&](int other) { return other != seed && slots_[other].gpu->arch == slots_[seed].gpu->arch; });
    if (std::ssize(rest) + 1 < count) continue;
    std::vector<int> farthest = distances_[seed];
    int worst = 0, total = 0;
    while (std::ssize(set) < count) {
      const int next = *std::ranges::min_element(rest, {}, [&](int other) { return farthest[other]; });
      worst = std::max(worst, farthest[next]);
      for (const int member : set) total += distances_[next][member];
      for (const int other : rest) farthest[other] = std::max(farthest[other], distances_[next][other]);
      set.push_back(next);
      std::erase(rest, next);
    }
    const std::tuple cost{worst, total,
                          std::ranges::count_if(rest, [&](int other) { return farthest[other] < kOverPcie; })};
    if (cost < least) std::tie(least, best) = std::pair(cost, set);
  }
  std::ranges::sort(best);
  return best;
}

bool Slots::share_a_fabric(const SlotNumbers& numbers) const {
  return are_gpus() && std::ranges::all_of(numbers, [&](int from) {
           return std::ranges::all_of(numbers, [&](int to) { return distances_[from][to] < kOverPcie; });
         });
}

std::vector<int> Slots::cpus_of(const SlotNumbers& numbers) const {
  std::set<int> cpus;
  for (const int number : numbers) {
    if (slots_[number].cpus.empty()) return {};
    cpus.insert(slots_[number].cpus.begin(), slots_[number].cpus.end());
  }
  return {cpus.begin(), cpus.end()};
}

void Slots::confine(const SlotNumbers& numbers, Command& command) const {
  std::vector<const Gpu*> gpus;
  std::vector<std::string> names;
  for (const int number : numbers) {
    if (slots_[number].gpu) gpus.push_back(&*slots_[number].gpu);
    names.push_back(slots_[number].name);
  }
  show_only(gpus, machine_, command);
  command.cpus = cpus_of(numbers);
  command.environment["SCORIA_SLOTS"] = fmt::format("{}", fmt::join(names, ","));
  command.environment["SCORIA_CONTAINER_FLAGS"] = container_flags(numbers);
}

std::string Slots::container_flags(const SlotNumbers& numbers) const {
  std::vector<std::string> flags;
  std::set<int64_t> groups;
  for (const int number : numbers) {
    const std::optional<Gpu>& gpu = slots_[number].gpu;
    if (gpu && gpu->vendor == Vendor::nvidia) flags.push_back("--device nvidia.com/gpu=" + gpu->uuid);
    if (!gpu || gpu->vendor == Vendor::nvidia) continue;
    if (flags.empty()) flags.emplace_back("--device /dev/kfd");
    flags.push_back("--device /dev/" + gpu->file_name());
    groups.insert({device_file("kfd").group, gpu->file.group});
  }
  // By number, since names differ inside a container.
  for (const int64_t group : groups) {
    if (group > 0) flags.push_back(fmt::format("--group-add {}", group));
  }
  if (const std::vector<int> cpus = cpus_of(numbers); !cpus.empty())
    flags.push_back("--cpuset-cpus " + cpu_list_text(cpus));
  return fmt::format("{}", fmt::join(flags, " "));
}

bool is_lent_cores() { return environment_variable("SCORIA_SLOTS").value_or("").starts_with("cpu-"); }

void keep_to_pod(Machine& machine) {
  const std::vector<std::string> listed = pod_render_nodes();
  std::erase_if(machine.gpus, [&](const Gpu& gpu) {
    if (listed.empty() || gpu.vendor != Vendor::amd || std::ranges::count(listed, gpu.file_name()) > 0) return false;
    machine.hidden.push_back(gpu);
    machine.hidden.back().hidden_by = kPodFile;
    return true;
  });
}

Machine machine_for_jobs(const std::string& device) {
  if (device == "cpu") return {};
  Machine machine = read_machine(/*with_readings=*/false);
  if (!machine.stalled.empty()) fail("{} does not answer; see scoria doctor", machine.stalled);
  if (!machine.nvml_error.empty()) warn("{}; see scoria doctor", machine.nvml_error);
  keep_to_pod(machine);
  using enum DeviceFile::Access;
  const DeviceFile::Access kfd = device_file("kfd").access;
  std::erase_if(machine.gpus, [&](const Gpu& gpu) {
    return gpu.file.access == denied ||
           (gpu.vendor == Vendor::amd && (kfd == denied || kfd == missing || gpu.node < 0));
  });
  // Tests for a GPU often pass, by skipping, where there is none.
  if (machine.gpus.empty() && (has_gpu_of(Vendor::amd) || has_gpu_of(Vendor::nvidia)))
    refuse(
        "this machine has a GPU, but none can be used\nscoria doctor says why; --device cpu shares out cores instead.");
  if (device == "hip" || device == "cuda")
    std::erase_if(machine.gpus, [&](const Gpu& gpu) { return (gpu.vendor == Vendor::amd) != (device == "hip"); });
  return machine;
}

}  // namespace scoria::inline fleet

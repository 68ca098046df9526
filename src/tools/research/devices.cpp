#include "tools/research/devices.h"

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/environment.h"
#include "base/text.h"
#include "engine/device/device.h"
#include "engine/device/gpu/driver.h"

namespace scoria::research {
namespace {

constexpr double kResetSeconds = 10;

std::string kind_of(const Gpu& card) { return gpu::kind_of(card.vendor); }

std::string describe(const Gpu& gpu) {
  return fmt::format("{}{}{} compute units", gpu.product.empty() ? "" : gpu.product + ", ",
                     gpu.arch.empty() ? "" : gpu.arch + ", ", gpu.compute_units);
}

// With only the GPUs that a value of --device names.
Slots slots_for(const std::string& device, std::optional<int64_t> count) {
  const std::string kind = device.substr(0, device.find(':'));
  const std::optional<int> only = kind == device ? std::nullopt : whole_number<int>(device.substr(kind.size() + 1));
  if (device != "auto" && device != "cpu" && ((kind != "hip" && kind != "cuda") || (kind != device && !only)))
    refuse("--device {}: expected auto, cpu, hip:N or cuda:N", device);
  Machine machine = machine_for_jobs(device == "cpu" ? "cpu" : "auto");
  const bool has_gpus = !machine.gpus.empty();
  if (!has_gpus && kind != "auto" && kind != "cpu")
    refuse("--device {}: there is no such GPU; see scoria doctor", device);
  return {std::move(machine), has_gpus ? count : count.value_or(1)};
}

}  // namespace

std::string resolved_device(const std::string& name) {
  const Slots slots = slots_for(name, std::nullopt);
  if (name != "auto") return name;
  if (!slots.are_gpus()) return "cpu";
  return kind_of(*std::ranges::max(slots.all(), {}, [](const JobSlot& slot) { return slot.gpu->memory_bytes; }).gpu);
}

Devices::Devices(const Workspace& workspace, std::optional<int64_t> slots)
    : workspace_(workspace), protocol_(workspace.history().protocol), slots_(slots_for(protocol_.device, slots)) {
  if (slots_.are_gpus()) {
    choose_gpus();
  } else {
    usable_ = slots_.numbers();
    const int share = std::max(usable_cpus() / slots_.lanes(), 1);
    const int threads = protocol_.threads > 0 ? static_cast<int>(protocol_.threads) : share;
    description_ = open_device("cpu", threads)->description();
    flags_ = {"--device", "cpu", "--threads", std::to_string(threads)};
  }
  lanes_ = std::min(slots_.lanes(), static_cast<int>(usable_.size()));
}

void Devices::choose_gpus() {
  for (const int number : slots_.numbers()) {
    const Gpu& gpu = *slots_[number].gpu;
    int ordinal = 0;
    for (const Gpu& other : slots_.machine().gpus) {
      if (other.key == gpu.key) break;
      ordinal += other.vendor == gpu.vendor ? 1 : 0;
    }
    if (protocol_.device == kind_of(gpu) || protocol_.device == fmt::format("{}:{}", kind_of(gpu), ordinal))
      usable_.push_back(number);
  }
  if (usable_.empty()) refuse("--device {}: there is no such GPU; see scoria doctor", protocol_.device);
  const Gpu& largest =
      *slots_[std::ranges::max(usable_, {}, [&](int slot) { return slots_[slot].gpu->compute_units; })].gpu;
  description_ = describe(largest);
  std::erase_if(usable_, [&](int slot) { return describe(*slots_[slot].gpu) != description_; });
  flags_ = {"--device", kind_of(largest)};
}

uint64_t Devices::memory_bytes() const {
  return are_gpus() ? slots_[usable_[0]].gpu->memory_bytes : available_memory();
}

Devices::Ending Devices::run(const Task& task) const {
  const Stopwatch clock;
  const StopRequest& stop = workspace_.stop_request();
  Scheduler scheduler(slots_);
  std::shared_ptr<const Lease> lease =
      scheduler.take({usable_, 1, "research in " + workspace_.root().string()}, [&] { stop.check(); });
  if (!lease) throw Stopped();
  Ending result{{}, clock.seconds()};
  Command command{.arguments = {program_path()}, .log = task.log};
  for (const auto* words : {&task.arguments, &flags_})
    command.arguments.insert(command.arguments.end(), words->begin(), words->end());
  const auto watch = [&, has_told = false](Process& process) mutable {
    if (has_told || !task.should_end || !task.should_end()) return has_told;
    process.send_signal(SIGTERM);
    return has_told = true;
  };
  const auto ended = [&](const scoria::Ending& ending) {
    static_cast<scoria::Ending&>(result) = ending;
    return std::nullopt;
  };
  scheduler.start({.command = command,
                   .timeout = task.deadline,
                   .is_scoria = true,
                   .examined_as = "research",
                   .reset_seconds = kResetSeconds,
                   .watch = watch,
                   .ended = ended},
                  std::move(lease));
  for (; !scheduler.is_idle(); scheduler.wait(0.1)) stop.check();
  return result;
}

void in_parallel(int count, const std::function<void(int)>& work) {
  if (count == 1) return work(0);
  std::mutex mutex;
  std::exception_ptr first_error;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      try {
        work(number);
      } catch (...) {
        const std::lock_guard guard(mutex);
        if (!first_error) first_error = std::current_exception();
      }
    });
  }
  threads.clear();
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace scoria::research

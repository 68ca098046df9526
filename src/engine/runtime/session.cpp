#include "engine/runtime/session.h"

#include "base/error.h"
#include "base/text.h"
#include "engine/device/world.h"

namespace scoria::inline runtime {
namespace {

void check_range(const Slot& slot, int64_t bytes, int64_t start) {
  if (start < 0 || start + bytes > slot.bytes())
    fail("'{}' has {} bytes, not {}", slot.name, slot.bytes(), start + bytes);
}

void require_host_memory(int64_t needed) {
  const uint64_t available = available_memory() / World::current().local_size();
  if (static_cast<uint64_t>(needed) <= available) return;
  refuse(
      "the state that is offloaded needs {} of the host's memory, but {} is available to this rank\n"
      "Shard it over more hosts, or choose a smaller model.",
      format_bytes(needed), format_bytes(available));
}

}  // namespace

void require_memory(int64_t needed, int64_t of_state, uint64_t available) {
  if (static_cast<uint64_t>(needed) <= available) return;
  refuse(
      "the model needs {} of memory ({} for weights, gradients and optimizer state), but {} is available\n"
      "Choose a smaller model, batch or context; `plan` shows the need without training.",
      format_bytes(needed), format_bytes(of_state), format_bytes(available));
}

Session::Session(Plan plan, Device& device) : plan_(std::move(plan)), device_(&device) {
  if (plan_.keeps_state_on_host && device.kind() != "cpu") {
    require_host_memory(plan_.state_bytes);
    require_memory(plan_.arena_bytes - plan_.state_bytes, 0, device.available_for(plan_));
  } else {
    require_memory(plan_.arena_bytes, plan_.state_bytes, device.available_for(plan_));
  }
  loaded_ = device.load(plan_);
  for (const auto& [name, function] : plan_.functions) {
    std::vector<std::function<void()>>& prepared = launches_[name];
    for (const Launch& launch : function.launches) prepared.push_back(loaded_->prepare(launch));
    functions_[name] = loaded_->repeatable(
        [&prepared, &function] { function.for_each_run([&](int64_t launch) { prepared[launch](); }); });
  }
}

void Session::write(const Slot& slot, const void* data, int64_t bytes, int64_t start) {
  check_range(slot, bytes, start);
  loaded_->write(slot.offset + start, data, bytes);
}

void Session::read(const Slot& slot, void* data, int64_t bytes, int64_t start) {
  read_later(slot, data, bytes, start);
  wait();
}

void Session::read_later(const Slot& slot, void* data, int64_t bytes, int64_t start) {
  check_range(slot, bytes, start);
  loaded_->read(slot.offset + start, data, bytes);
}

void Session::run(const std::string& function, std::vector<LaunchTiming>* timings) {
  if (timings == nullptr) return functions_.at(function)();
  const std::vector<std::function<void()>>& launches = launches_.at(function);
  plan_.functions.at(function).for_each_run([&](int64_t i) {
    const double start = clock_.seconds();
    timings->push_back({&plan_.functions.at(function).launches[i], start, device_->seconds_of(launches[i])});
  });
}

}  // namespace scoria::inline runtime
